"""With the real clients: W&B offline, and MLflow on a local store."""

import json
import socket
import sys
from pathlib import Path

import pytest

from pathrl import sweep, train
from pathrl.main import main
from support.runs import WALK, rows, small_config, small_flags


@pytest.fixture(autouse=True)
def _local(monkeypatch, tmp_path):
    variables = {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "MLFLOW_DISABLE_TELEMETRY": "true"}
    variables |= {f"WANDB_{name}DIR": str(tmp_path) for name in ("", "CACHE_", "CONFIG_", "DATA_")}
    for name, value in (variables | {"MLFLOW_TRACKING_URI": f"sqlite:///{tmp_path}/mlflow.db"}).items():
        monkeypatch.setenv(name, value)
    yield
    if "wandb" in sys.modules:
        sys.modules["wandb"].teardown()


def wandb_records(folder):
    """The log is in LevelDB's format: after 7 bytes, blocks of 32 KiB hold pieces with 7 bytes of their own."""
    from wandb.proto.wandb_internal_pb2 import Record

    data, place, pieces = next(folder.glob("*.wandb")).read_bytes(), 7, b""
    while place + 7 <= len(data):
        size, kind = int.from_bytes(data[place + 4 : place + 6], "little"), data[place + 6]
        pieces, place = pieces + data[place + 7 : place + 7 + size], place + 7 + size
        place += -place % 32768 if -place % 32768 < 7 else 0
        if kind in (1, 4):
            yield Record.FromString(pieces)
            pieces = b""


def wandb_runs():
    """Each start's id, group, config and rows."""
    for folder in sorted(Path("wandb").glob("offline-run-*")):
        records = list(wandb_records(folder))
        (run, *_), config = (x.run for x in records if x.HasField("run")), {}
        for record in records:
            config |= {item.key: json.loads(item.value_json) for item in record.config.update}
        logged = [x.history.item for x in records if x.HasField("history")]
        history = [{x.key or x.nested_key[0]: json.loads(x.value_json) for x in items} for items in logged]
        yield run.run_id, run.run_group, config, [{k: x for k, x in row.items() if k[0] != "_"} for row in history]


def mlflow_runs():
    import mlflow

    client = mlflow.MlflowClient()
    return client, client.search_runs([client.get_experiment_by_name("pathrl").experiment_id])


def odd_name(report):
    return {"my metric/../%": 1.5}


@pytest.mark.filterwarnings("error:.* lacks some of this run")
def test_a_resumed_run_goes_on_in_the_same_tracked_run():
    train(small_config("ppo", {"total_steps": 400}), "run", track=["wandb", "mlflow"], callbacks=[odd_name])
    assert main([*small_flags("ppo"), "--workdir=run", "--track=wandb", "--track=mlflow"]) == 0
    first, second = wandb_runs()
    assert (first[0], first[2]["total_steps"], second[2]["total_steps"]) == (second[0], 400, 1200)
    assert first[3] + second[3] == rows("run")
    client, (run,) = mlflow_runs()
    assert (run.info.status, run.data.params["agent.epochs"], run.data.tags["total_steps"]) == ("FINISHED", "2", "1200")
    history = client.get_metric_history(run.info.run_id, "loss/actor")
    assert sorted((x.step, x.value) for x in history) == [(row["step"], row["loss/actor"]) for row in rows("run")]
    assert run.data.metrics["my metric/_./_"] == 1.5


@pytest.mark.filterwarnings("error:.* lacks some of this run")
def test_a_sweeps_members_are_grouped():
    sweep(small_config("ppo", WALK), {"seed": [0, 1]}, "rates", width=2, track=["wandb", "mlflow"])
    assert sorted((group, config["seed"], logged) for _, group, config, logged in wandb_runs()) == [
        ("rates", seed, rows(f"rates/seed={seed}")) for seed in (0, 1)
    ]
    named = sorted((run.info.run_name, run.data.tags["sweep"]) for run in mlflow_runs()[1])
    assert named == [("seed=0", "rates"), ("seed=1", "rates")]


@pytest.mark.parametrize("listening", [False, True], ids=["refuses", "hangs"])
def test_a_tracker_that_fails_does_not_end_training(listening, monkeypatch):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    monkeypatch.setattr("pathrl.experiments.run.trackers._CLOSE_SECONDS", 1 if listening else 60)
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        if listening:
            server.listen()
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{server.getsockname()[1]}")
        with pytest.warns(UserWarning, match="mlflow lacks some of this run"):
            assert train(small_config("ppo"), "run", track="mlflow").summary["steps"] == 1200


def test_an_unknown_or_missing_tracker_is_refused_before_any_work(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "mlflow", None)
    for name, message in (("neptune", "use wandb or mlflow"), ("mlflow", "needs the 'mlflow' extra")):
        assert main([*small_flags("ppo"), "--workdir=run", f"--track={name}"]) == 2
        assert message in capsys.readouterr().err
    assert not Path("run").exists()
