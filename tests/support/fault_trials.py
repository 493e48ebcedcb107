"""Trials that break a run, repeat its command, and compare its end with that of a run that was left alone.

A trial that fails raises AssertionError. The tests make a few; benchmarks/faults.py makes many.
"""

import collections
import json
import re
import shutil
import signal
import tempfile
import time
from pathlib import Path

from pathrl.trainers.drivers.checkpoints import Checkpoints
from support.forked import Forked
from support.fragile_envs import ORDER
from support.runs import learner_bits, small_flags

DRIVERS = {"host": ("cartpole", "pendulum"), "compiled": ("stride", "walk")}
"""Each one's environments in `fragile_envs`: with Discrete actions, and with a Box."""

_ACCEPT = "--accept_env_change"

SAYS_WHERE = {
    "raise": r"(?s)(?=.*the simulator broke)(?=.*(environment \d|fragile_envs\.py))",
    "hang": r"error: .*worker \d.*env_timeout",
    "nan": r"error: .*non-finite reward.* step \d+",
    "divergence": r"error: update \d+ \(step \d+ of the run\) gave non-finite .*new workdir",
}


def _flip(place):
    def flip(data, random):
        header_end = 8 + int.from_bytes(data[:8], "little")
        index = random.randrange(*{"header": (header_end,), "array": (header_end, len(data))}[place])
        return data[:index] + bytes([data[index] ^ 1 << random.randrange(8)]) + data[index + 1 :]

    return flip


DAMAGES = {
    "a bit of the header": _flip("header"),
    "a bit of an array": _flip("array"),
    "cut short": lambda data, random: data[: random.randrange(len(data))],
    "deleted": lambda data, random: None,
}


def ending(run):
    """All that two ends must share. Equal bytes of metrics.jsonl leave no room for a repeated, missing or torn line."""
    return {
        "the learner's state": learner_bits(run),
        "metrics.jsonl": (run / "metrics.jsonl").read_bytes(),
        "the best checkpoint": Checkpoints(run).path("best").read_bytes(),
        "the summary": {k: v for k, v in json.loads((run / "summary.json").read_text()).items() if "second" not in k},
        "temporary files": litter(run),
    }


def litter(run):
    return [path.name for path in run.rglob(".*") if path.name != ".lock"]


class Trials:
    """On one small run, which is first made without faults. `random` is a `random.Random`."""

    def __init__(self, folder, algorithm, driver, random, settings=None):
        self._folder, self._random, self._name = folder, random, f"{algorithm} on the {driver} driver"
        name = DRIVERS[driver][algorithm not in ("ppo", "awr", "dqn")]
        env_fn = f"support.fragile_envs:{name}"
        settings = {"env": "", "env_fn": env_fn, "max_episode_steps": None, "checkpoint_every": 200} | (settings or {})
        self._driver, self._offline = driver, algorithm in ("iql", "td3bc")
        if self._offline:  # at first, so that kills hit both phases
            settings |= {"dataset": self._recording(settings), "offline_updates": 2000, "offline_eval_every": 200}
            settings["eval_env_fn"] = f"support.fragile_envs:sound_{name}"  # or faults would never reach training
        self._flags = [*small_flags(algorithm, settings), "--workdir=run"]
        self._whole = self._new_run()
        self._finish(self._whole)
        self._ending, self._start_seconds = ending(self._whole), 0.0
        assert not self._ending["temporary files"]

    def __str__(self):
        return self._name

    def kills(self, count):
        """Kills one run up to `count` times. Counts the kills that hit it, by what it was doing."""
        run, moments, random = self._new_run(), collections.Counter(), self._random
        for share in sorted(random.uniform(0, 0.95) for _ in range(count)):
            if moment := self._kill(run, share * len(self._ending["metrics.jsonl"])):
                moments[moment] += 1
        assert "warning" not in self._resume(run)
        return moments

    def _kill(self, run, logged_bytes):
        """At a random moment of the start, or once so much is logged; half of those wait for the next save."""
        random, logs, started = self._random, set(run.glob("events.*")), time.perf_counter()
        process = Forked(run.parent, self._flags)

        def wait_for(condition, pause):
            while process.running and not condition():
                time.sleep(pause)

        def training():
            return set(run.glob("events.*")) > logs

        def saving():
            return any(run.glob("checkpoints/.*.partial"))

        if self._start_seconds and random.random() < 0.1:
            time.sleep(random.uniform(0, self._start_seconds))
        else:
            wait_for(training, 0.002)
            self._start_seconds = time.perf_counter() - started
            wait_for(lambda: (run / "metrics.jsonl").stat().st_size >= logged_bytes, 0.0005)
            time.sleep(random.uniform(0, 0.005))
            if random.random() < 0.5:
                wait_for(saving, 0.0001)
        status, said = process.kill()
        assert status in (0, -signal.SIGKILL), said
        assert "warning" not in said, said
        if status == 0 or (run / "summary.json").exists():
            return None
        return "starting" if not training() else "saving" if saving() else "training"

    def damage(self, kind):
        """The latest checkpoint of a finished run is damaged."""
        run = shutil.copytree(self._whole, self._new_run())
        latest = Checkpoints(run).path("latest")
        data = DAMAGES[kind](latest.read_bytes(), self._random)
        latest.unlink() if data is None else latest.write_bytes(data)
        assert re.search(r"warning: .*latest\.safetensors is .*; using the previous", said := self._resume(run)), said

    def full_disk(self, file):
        """No file can grow as large as `file` does by the end of the run. Returns the error."""
        run = self._new_run()
        sizes = {path.name: path.stat().st_size for path in self._whole.rglob("*")}
        status, said = Forked(run.parent, self._flags, file_limit=sizes[file] * 9 // 10).wait()
        return self._after_full_disk(run, status, said, make_room=lambda: None)

    def full_file_system(self, mount, make_room):
        """The run's directory is in `mount`, which is too small for it until `make_room()`. Returns the error."""
        return self._after_full_disk(mount / "run", *Forked(mount, self._flags).wait(), make_room)

    def _after_full_disk(self, run, status, said, make_room):
        *before, error = said.splitlines()
        assert status == 1, said
        assert re.fullmatch(r"error: cannot write run/\S+: (File too large|No space left on device); make .*", error)
        assert not any(line.startswith(("error", "Traceback")) for line in before), said
        assert not litter(run)
        assert self._ending["metrics.jsonl"].startswith(logged := (run / "metrics.jsonl").read_bytes())
        assert not logged.rpartition(b"\n")[2]
        assert Checkpoints(run).latest_is_whole() or not Checkpoints(run).path("latest").exists()
        make_room()
        assert "warning" not in self._resume(run)
        return error

    def fault(self, kind, steps):
        """The environment goes wrong after `steps` of its own, and is then mended. Returns the checkpoint's step."""
        run = self._new_run()
        (run.parent / ORDER).write_text(json.dumps([kind, steps]))
        workers = ["--config.env_workers=1"] if kind == "hang" else []
        status, said = Forked(run.parent, self._flags + workers + ["--config.env_timeout=1"] * len(workers)).wait()
        assert status == 1, said
        assert re.search(SAYS_WHERE[kind], said), said
        assert not (run / "summary.json").exists()
        step = Checkpoints(run).load_policy("latest")[1]
        (run.parent / ORDER).unlink()
        # A compiled environment's trace is played at the start, so it has seen the huge rewards, which are now gone.
        changed = kind == "divergence" and self._driver == "compiled"
        said = self._resume(run, workers + [_ACCEPT] * changed)
        afresh = "resuming at offline update" if self._offline else "training:"
        assert (f"resuming at step {step:,}:" if step else afresh) in said, said
        return step

    def _recording(self, settings):
        """Episodes of a policy that has hardly trained."""
        folder = self._new_run().parent
        train = small_flags("sac", settings | {"total_steps": 200})
        for flags in train, ["record", "--trust", "--sample", "--episodes=30", "--out=log.hdf5"]:
            status, said = Forked(folder, [*flags, "--workdir=run"]).wait()
            assert status == 0, said
        return folder / "log.hdf5"

    def _new_run(self):
        return Path(tempfile.mkdtemp(dir=self._folder)) / "run"

    def _finish(self, run, more_flags=()):
        status, said = Forked(run.parent, [*self._flags, *more_flags]).wait()
        assert status == 0, said
        return said

    def _resume(self, run, more_flags=()):
        said = self._finish(run, more_flags)
        afresh = ("the best checkpoint", "the summary") if _ACCEPT in more_flags else ()  # it starts `best` anew
        different = [part for part, found in ending(run).items() if found != self._ending[part] and part not in afresh]
        assert not different, f"{run} differs from the uninterrupted run in {', '.join(different)}"
        return said
