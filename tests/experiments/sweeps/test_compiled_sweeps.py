import csv
import json
import shutil
from pathlib import Path

import pytest

from pathrl import InputError, Range, evaluate, load_policy, search, sweep, train
from pathrl.experiments.sweeps import sweeper
from support.runs import WALK, command, contents, learner_bits, rows, small_config, small_flags

GRID = {"seed": range(2), "agent.temperature": [0.3, 1]}
NAMES = [f"agent.temperature={temperature}_seed={seed}" for temperature in (0.3, 1.0) for seed in (0, 1)]
CONFIG = small_config("awr", WALK)


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return sweep(CONFIG, GRID, tmp_path_factory.mktemp("whole"), width=2)


def assert_same_members(one, other):
    for name in NAMES:
        assert (learner_bits(one / name), rows(one / name)) == (learner_bits(other / name), rows(other / name))


def test_each_member_is_a_run_of_its_own(whole):
    table = list(csv.DictReader((whole.workdir / "sweep.csv").open()))
    assert [(row["member"], row["status"]) for row in table] == [(name, "finished") for name in NAMES]
    assert len({row["eval_return"] for row in table}) == 4
    member = whole.workdir / NAMES[3]
    assert json.loads((member / "config.json").read_text())["agent"]["temperature"] == 1
    assert evaluate(member, trust=True)["return_mean"] == pytest.approx(float(table[3]["eval_return"]), rel=1e-4)
    assert load_policy(member)([0.5]).shape == (1,)
    assert (member / "curve.png").stat().st_size > 5000
    assert sorted(x["settings"]["agent.temperature"] for x in whole.comparison.ranking) == [0.3, 1]


def test_a_member_learns_as_it_would_alone(whole):
    train(small_config("awr", WALK | {"seed": 1, "agent.temperature": 1, "total_steps": 300}), "alone")
    assert rows("alone")[:2] == [pytest.approx(row, rel=1e-3) for row in rows(whole.workdir / NAMES[3])[:2]]


def test_several_devices_compile_once_and_give_the_same_bits(whole):
    Path("grid.flags").write_bytes(b"\xef\xbb\xbf--sweep=seed=0..1\r\n\r\n--sweep agent.temperature=0.3, 1  # two\r\n")
    flags = [*small_flags("awr", WALK), "--flagfile=grid.flags", "--workdir=spread"]
    done = command(*flags, XLA_FLAGS="--xla_force_host_platform_device_count=2", JAX_LOG_COMPILES="1")
    assert done.returncode == 0, done.stderr
    (compiled,) = [line for line in done.stderr.splitlines() if line.startswith("Compiling jit(train_chunk)")]
    assert "Mesh('devices': 2" in compiled
    assert done.stdout.startswith(whole.comparison.table)
    assert json.loads(done.stdout.splitlines()[-1])["members"] == 4
    assert_same_members(Path("spread"), whole.workdir)


def test_an_interrupted_sweep_does_only_what_is_left_at_the_same_width(whole, monkeypatch):
    third = Path("cut", NAMES[2], "metrics.jsonl")
    with monkeypatch.context() as patch:
        patch.setattr(sweeper.Sweeper, "stopping", lambda _: third.exists() and third.stat().st_size > 0)
        cut = sweep(CONFIG, GRID, "cut", width=2)
    assert [member["status"] for member in cut.members] == ["finished"] * 2 + ["unfinished"] * 2
    shutil.rmtree(Path("cut", NAMES[3]))
    finished = contents(Path("cut", NAMES[0]))
    sweep(CONFIG, GRID, "cut", width=1)
    assert contents(Path("cut", NAMES[0])) == finished
    assert_same_members(Path("cut"), whole.workdir)


def test_a_member_that_diverges_or_is_damaged_is_marked_and_the_rest_finish():
    grid = {"agent.learning_rate": [1e30, 1e-3, 2e-3, 3e-3]}
    first = sweep(small_config("awr", WALK | {"total_steps": 300}), grid, "a", width=2)
    assert [member["status"] for member in first.members] == ["failed"] + ["finished"] * 3
    assert "gave non-finite" in first.members[0]["error"]
    assert first.comparison.ranking[-1]["failed"] == 1
    Path("a", first.members[2]["member"], "checkpoints/latest.safetensors").write_bytes(b"torn")
    extended = sweep(CONFIG, {"agent.learning_rate": [1e-3, 2e-3, 3e-3]}, "a").members
    assert [member["status"] for member in extended] == ["failed", "finished", "failed", "finished"]
    assert "restore it from a copy" in extended[2]["error"]
    assert extended[3]["steps"] >= 1200


def test_members_of_several_programs_go_to_the_pool():
    result = sweep(small_config("ppo", WALK), {"seed": [0, 1], "agent.epochs": [1, 2]}, "a", jobs=2)
    assert [rows(Path("a", x["member"]))[0]["train/gradient_steps"] for x in result.members] == [2, 2, 4, 4]


def test_another_sweep_or_a_run_is_refused(whole):
    before = contents(whole.workdir)
    with pytest.raises(InputError, match=r"holds a sweep over agent\.temperature, seed, not seed"):
        sweep(CONFIG, {"seed": [0]}, whole.workdir)
    with pytest.raises(InputError, match=r"agent\.gamma is 0\.99 there and 0\.5 here"):
        sweep(small_config("awr", WALK | {"agent.gamma": 0.5}), GRID, whole.workdir)
    with pytest.raises(InputError, match="holds a sweep; repeat its --sweep flags"):
        train(CONFIG, whole.workdir)
    with pytest.raises(InputError, match="holds a single run"):
        sweep(CONFIG, GRID, whole.workdir / NAMES[0])
    assert evaluate(whole.workdir, trust=True)["workdir"] == whole.comparison.ranking[0]["workdirs"][0]
    assert contents(whole.workdir) == before


def test_a_search_scores_seeds_and_resumes_with_the_same_proposals():
    config = small_config("awr", WALK | {"total_steps": 300})
    run = lambda workdir, trials: search(config, ranges, workdir, trials=trials, seeds=[0, 1], width=2)  # noqa: E731
    ranges = {"agent.learning_rate": Range(1e-5, 1e-1, log=True), "agent.temperature": [0.3, 1]}
    whole = run("whole", 10)
    assert len(run("pieces", 3).members) == 6
    assert str(run("pieces", 10).comparison.ranking).replace("pieces/", "whole/") == str(whole.comparison.ranking)
    assert [len(group["returns"]) for group in whole.comparison.ranking] == [2] * 10
    assert all(1e-5 <= member["agent.learning_rate"] <= 0.1 for member in whole.members)
    ranges["agent.temperature"] = [0.3, 2]
    with pytest.raises(InputError, match="other ranges, seeds or rank_by"):
        run("whole", 10)
