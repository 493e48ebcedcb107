"""What the benchmark scripts share."""

import contextlib
import json
import os
import platform
import re
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def pathrl_command(config, overrides, workdir):
    flags = [f"--config.{key}={value}" for key, value in overrides.items()]
    return [sys.executable, str(ROOT / "main.py"), f"--config={config}", f"--workdir={workdir}", *flags]


def run(command, cwd=None, **environment):
    """Runs a command to its end. Returns the JSON on its last line, and the seconds it took."""
    started = time.perf_counter()
    done = subprocess.run(command, cwd=cwd, env=os.environ | environment, capture_output=True, text=True)
    seconds = time.perf_counter() - started
    if done.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stderr[-3000:]}")
    return json.loads(done.stdout.splitlines()[-1]), seconds


def machine():
    name = platform.processor() or platform.machine()
    with contextlib.suppress(OSError, TypeError):
        name = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[1]
    return f"{name}, {os.cpu_count()} cores, Python {platform.python_version()}"


def print_table(header, rows):
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(str, row)) + " |")
