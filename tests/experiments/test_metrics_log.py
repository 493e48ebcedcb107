"""The records are read back with the protocol's own generated classes."""

import contextlib
import math
import time
from pathlib import Path

import pytest
from tensorboard.compat.proto.event_pb2 import SessionLog

from pathrl.experiments.run.metrics_log import MetricsLog
from support.runs import read_events


def events_of(rows, start=0):
    with contextlib.closing(MetricsLog(Path("metrics.jsonl"), start)) as log:
        log.write(rows)
    return read_events(next(Path().glob("events.out.tfevents.*")).read_bytes())


def test_a_file_opens_with_its_version_and_the_step_it_starts_from():
    version, restart = events_of([], start=2**40)
    assert version.file_version == "brain.Event:2"
    assert (restart.step, restart.session_log.status) == (2**40 + 1, SessionLog.START)
    assert restart.wall_time == pytest.approx(time.time(), abs=600)


@pytest.mark.parametrize("step", [0, 127, 128, 10**12])
def test_scalars_keep_their_tags_and_fit_float32(step):
    *_, event = events_of([(step, {"a/é" * 50: -1.5, "count": 3, "\ud800": 1e300, "missing": None})])
    assert event.step == step
    found = {value.tag: value.simple_value for value in event.summary.value}
    assert found == {"a/é" * 50: -1.5, "count": 3, "?": math.inf}
