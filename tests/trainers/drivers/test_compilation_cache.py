import os
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import numpy as np
import pytest
from jax.experimental.compilation_cache.compilation_cache import reset_cache

from pathrl.trainers.drivers import compilation_cache

SETTINGS = "jax_compilation_cache_dir", "jax_persistent_cache_min_compile_time_secs"


@pytest.fixture
def use(tmp_path, monkeypatch):
    """`use(chosen)` starts as a process does whose user gave JAX that folder, or None. It returns the cache's."""
    before = {name: jax.config.values[name] for name in SETTINGS}
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(compilation_cache, "_own_folder", None)

    def start(chosen):
        jax.config.update(SETTINGS[0], chosen and str(tmp_path / chosen))
        reset_cache()
        compilation_cache.enable_compilation_cache()
        jax.config.update(SETTINGS[1], 0)
        return Path(jax.config.values[SETTINGS[0]])

    yield start
    for name, value in before.items():
        jax.config.update(name, value)
    reset_cache()


def run(name):
    """Each call makes a new function, so that only the cache on disk can know it."""

    def program(x):
        return x + 1

    program.__name__ = name
    assert int(jax.jit(program)(np.int32(1))) == 2  # comparing arrays would compile a second program


def programs(folder):
    return sorted(path.name.split("-")[0].removeprefix("jit_") for path in folder.glob("*-cache"))


def leave(path, size, used):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        file.truncate(size)  # sparse
    os.utime(path, (used, used))


@pytest.mark.parametrize("chosen", [None, "mine"])
@pytest.mark.parametrize("share", [0, 0.5])
def test_a_program_that_was_cut_short_is_replaced_without_a_word(use, chosen, share, caplog):
    folder = use(chosen)
    run("a")
    (entry,) = folder.glob("*-cache")
    os.truncate(entry, int(entry.stat().st_size * share))
    with warnings.catch_warnings(action="error"), jax.log_compiles():
        run("a")
        assert "cache hit" not in caplog.text
        run("a")
        assert "cache hit for 'jit_a'" in caplog.text


def test_the_least_recently_used_go_first(use):
    folder = use(None)
    assert folder == Path.cwd() / "pathrl" / "compiled"
    for used, name in enumerate("ab"):
        run(name)
        os.utime(next(folder.glob(f"jit_{name}-*")), (used, used))
    for used in (10, 20, 30):
        leave(folder / f"jit_old{used}-0-cache", 400 << 20, used)
    leave(tuned := folder / "xla_gpu_per_fusion_autotune_cache_dir" / "0.textproto", 300, 5)
    leave(notes := folder / "notes.txt", 300, 5)
    run("a")
    assert len(programs(folder)) == 5, "a start with a warm cache does not list it"
    run("c")
    assert programs(folder) == ["a", "c", "old20", "old30"]
    assert (tuned.exists(), notes.exists()) == (False, True)


def test_small_programs_are_bounded_in_number_also_when_many_write_at_once(use, monkeypatch):
    monkeypatch.setattr(compilation_cache, "_MOST_BYTES", 4 * compilation_cache._LEAST_BYTES_A_FILE)
    folder = use(None)
    for used in range(300):
        leave(folder / f"jit_old-{used}-cache", 1, used)
    with warnings.catch_warnings(action="error"), ThreadPoolExecutor(4) as threads:
        list(threads.map(run, "abcd"))
        run("e")
    assert programs(folder) == list("abcde")


@pytest.mark.parametrize("chosen", ["mine", "pathrl/compiled"])
def test_a_folder_that_the_user_chose_is_never_pruned(use, chosen):
    folder = use(chosen)
    leave(folder / "jit_old-0-cache", 2 << 30, 1)
    run("a")
    assert programs(folder) == ["a", "old"]
