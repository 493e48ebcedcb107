"""Runs the benchmarks, keeps their results in results/, and from those rewrites the docs' tables and picture."""

import argparse
import os
import subprocess
import sys

from harness import score_curves, tables
from harness.common import ROOT
from harness.results import KEEP

# One after another, since most of them are timed.
PARTS = {
    name: [f"{name}.py"]
    for name in (
        *("scores", "time_to_result", "speed", "compiled", "stepping", "wide_sweep", "mjx"),
        *("objects", "spaces", "units", "faults"),
        *("datasets", "offline_control", "zoo"),
        *("actors", "rollouts", "stores", "frames", "memory", "device_buffer"),
    )
} | {"fine_tuning": ["offline.py"]}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="*", metavar="PART", help="the parts to run; with none, it only rewrites")
    parser.add_argument("--data", help="a folder with d3rlpy/ and minari/; adds `offline` and `offline_methods`")
    parser.add_argument("--gpu", action="store_true", help="adds the part `gpu`")
    arguments, parts = parser.parse_args(), dict(PARTS)
    if arguments.data:
        parts["offline"] = ["offline.py", f"--data={arguments.data}/d3rlpy"]
        parts["offline_methods"] = ["offline_control.py", f"--data={arguments.data}"]
    if arguments.gpu:
        parts["gpu"] = ["compiled.py", "--device=gpu"]
    names = parts if arguments.only is None else arguments.only
    if unknown := [name for name in names if name not in parts]:
        parser.error(f"there is no part {unknown[0]!r}; choose from {', '.join(parts)}, or add --data or --gpu")
    failed = []
    for name in names:
        script, *flags = parts[name]
        command = [sys.executable, ROOT / "benchmarks" / script, *flags]
        if subprocess.run(command, env=os.environ | {KEEP: "1"}).returncode:
            failed.append(name)
    for page in tables.PAGES:
        page.write_text(tables.filled(page.read_text("utf-8")), "utf-8")
    score_curves.draw(tables.score_results(), ROOT / "docs" / "images" / "scores.png")
    if failed:
        sys.exit(f"these parts failed, and may show earlier results: {', '.join(failed)}")


if __name__ == "__main__":
    main()
