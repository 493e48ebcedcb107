import json
import sys

import nbformat
import pytest
from jupyter_client import AsyncKernelManager
from jupyter_client.kernelspec import KernelSpecManager
from nbclient import NotebookClient

from support import ROOT

NOTEBOOKS = sorted((ROOT / "examples").glob("*.ipynb"))
CARTPOLE = ROOT.parent / "shared" / "data" / "d3rlpy" / "cartpole_v1.1.0.h5"
WITHOUT_JAX = ("padding", "path_buffer")
WITHOUT_SUMMARIES = ("padding",)


@pytest.fixture
def kernel(tmp_path, monkeypatch):
    """This interpreter, whatever kernels the machine has, reached through sockets in the test's own directory."""
    for name in ("IPYTHONDIR", "JUPYTER_RUNTIME_DIR"):
        monkeypatch.setenv(name, str(tmp_path / name.lower()))
    monkeypatch.setenv("CARTPOLE_DATA", str(CARTPOLE) if CARTPOLE.exists() else "")
    monkeypatch.delenv("MPLBACKEND", raising=False)
    spec = tmp_path / "kernels" / "own" / "kernel.json"
    spec.parent.mkdir(parents=True)
    command = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    spec.write_text(json.dumps({"argv": command, "display_name": "own", "language": "python"}))
    specs = KernelSpecManager(kernel_dirs=[str(tmp_path / "kernels")])
    # A relative name, because a socket's path is limited to about 100 bytes.
    place = {"transport": "ipc", "ip": "socket", "connection_file": str(tmp_path / "connection.json")}
    return AsyncKernelManager(kernel_name="own", kernel_spec_manager=specs, **place)


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_runs_and_shows_its_pictures_and_summaries(path, kernel):
    notebook = nbformat.read(path, as_version=4)
    nbformat.validate(notebook)
    assert not any(cell.get("outputs") for cell in notebook.cells), "commit notebooks without their outputs"
    if path.stem in WITHOUT_JAX:
        notebook.cells.append(nbformat.v4.new_code_cell("import sys; assert 'jax' not in sys.modules"))
    NotebookClient(notebook, km=kernel, timeout=300, shutdown_kernel="immediate").execute(cleanup_kc=True)
    shown = [output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", ())]
    assert any("image/png" in data for data in shown)
    assert path.stem in WITHOUT_SUMMARIES or any("<table" in data.get("text/html", "") for data in shown)
