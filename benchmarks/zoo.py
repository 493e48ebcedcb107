"""Loads every entry of the rl-zoo3 package's files, and trains three of them beside the Zoo's published scores."""

import argparse
import collections
import contextlib
import io
import re
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

from harness.common import pathrl_command, run
from harness.results import report, spread

from pathrl import InputError, load_config
from pathrl.configs._zoo import read_entries

VERSION = "2.9.2"
STAND_INS = {"atari": "PongNoFrameskip-v4", "default": "Unlisted-v0"}
# From the Zoo's benchmark.md, which has one run of each.
PUBLISHED = {("ppo", "CartPole-v1"): 500, ("dqn", "CartPole-v1"): 500, ("sac", "Pendulum-v1"): -157}


def fetch(folder):
    """Only the files: the package itself needs PyTorch."""
    download = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", f"rl-zoo3=={VERSION}", "-d", folder]
    subprocess.run(download, check=True)
    zipfile.ZipFile(next(folder.glob("*.whl"))).extractall(folder)
    return folder / "rl_zoo3" / "hyperparams"


def count(files):
    rows = []
    for file in (files / f"{name}.yml" for name in ("ppo", "dqn", "sac", "td3")):
        names, loading, causes = read_entries(file), 0, collections.Counter()
        for name in names:
            try:
                with contextlib.redirect_stderr(io.StringIO()):
                    load_config(file, {"env": STAND_INS.get(name, name)})
                loading += 1
            except InputError as error:
                words = re.findall(r"(?:: |\. )([\w.]+)=", str(error))
                causes["use_sde" if "use_sde" in words else words[0]] += 1
        refused = ", ".join(f"`{word}` ({number})" for word, number in causes.most_common())
        rows.append([file.name, len(names), loading, refused])
    report("learning/zoo_entries", ["File", "Entries", "That load", "Refused for"], rows, {"rl-zoo3": VERSION})


def train(files, seeds, scratch):
    rows = []
    for (name, env), published in PUBLISHED.items():
        settings = {"env": env, "eval_every": 0, "eval_episodes": 100}
        commands = [
            pathrl_command(files / f"{name}.yml", settings | {"seed": x}, scratch / f"{name}{x}") for x in seeds
        ]
        rows.append([f"{name}.yml", env, spread([run(command)[0]["eval_return"] for command in commands]), published])
    report("learning/zoo_scores", ["File", "Entry", "Final: mean (seeds)", "The Zoo's"], rows, {"rl-zoo3": VERSION})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", nargs="*", type=int, default=[0, 1, 2], help="with none, it trains nothing")
    seeds = parser.parse_args().seeds
    with tempfile.TemporaryDirectory() as scratch:
        count(files := fetch(Path(scratch)))
        if seeds:
            train(files, seeds, Path(scratch))


if __name__ == "__main__":
    main()
