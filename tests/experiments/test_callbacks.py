import dataclasses
import json
import signal
from pathlib import Path

import numpy as np
import pytest

from pathrl import InputError, evaluate, load_policy, sweep, train
from pathrl.envs.host.curriculum import CallLog
from pathrl.main import main
from support.curricula import Counting, harder
from support.runs import WALK, command, learner_bits, rows, small_config, small_flags, stop_at

LADDER = {"env": "", "env_fn": "support.curricula:ladder", "checkpoint_every": 300}
pytestmark = pytest.mark.filterwarnings("error:environments .* could not be replayed")


def test_a_curriculum_that_is_killed_and_resumed_equals_one_that_was_not():
    flags = [*small_flags("ppo", LADDER), "--callback=support.curricula:harder"]
    assert main([*flags, "--workdir=whole"]) == 0
    Path("kill").touch()
    assert command(*flags, "--workdir=killed").returncode == -signal.SIGKILL
    assert main([*flags, "--workdir=killed"]) == 0
    assert (learner_bits("killed"), rows("killed")) == (learner_bits("whole"), rows("whole"))
    last = rows("whole")[-1]
    assert (last["level"], last["train/return"] >= 70, last["eval/return"] <= 7) == (12, True, True)


@pytest.mark.parametrize(
    "more", [{"env_workers": 2}, {"env_fn": "support.curricula:ladders"}], ids=["workers", "vector"]
)
def test_it_reaches_workers_and_vector_environments_and_resumes_there(more):
    config = small_config("ppo", LADDER | more | {"total_steps": 600, "eval_episodes": 0})

    def each_call(report):
        report.set_env_attr("wind", [-1, report.step / 100])
        return {"level": min(report.call_envs("climb"))}

    train(config, "whole", callbacks=[each_call])
    train(config, "parts", callbacks=[each_call, stop_at(300)])
    train(config, "parts", callbacks=[each_call])
    assert (learner_bits("parts"), rows("parts")) == (learner_bits("whole"), rows("whole"))
    assert rows("whole")[-1]["level"] == len(rows("whole"))


def test_the_log_keeps_only_the_last_value_between_methods():
    log, method = CallLog(), {"name": "climb", "arguments": (), "keywords": {}}
    sets = [{"name": name, "value": value} for value, name in enumerate("abaab")]
    for call in (*sets[:3], method, {"name": "read"}, *sets[3:]):
        log.add(3, call)
    log.reset()
    log.add(2, method)
    assert log.saved()["calls"] == [*((-1, x) for x in (*sets[1:3], method, *sets[3:])), (2, method)]


@pytest.mark.parametrize(
    ("more", "callback", "message"),
    [
        ({}, lambda report: report.set_env_attr("levl", 1), "no attribute 'levl'; did you mean 'level'"),
        ({}, lambda report: report.set_env_attr("level", object()), "could not keep what is passed to level"),
        ({}, lambda report: report.save_policy(report.workdir), "holds a run"),
        ({"eval_on_train_env": True}, harder, "would change evaluation too"),
        (WALK, harder, "the environments are compiled"),
    ],
)
def test_what_a_callback_cannot_do_is_named(more, callback, message):
    with pytest.raises(InputError, match=message):
        train(small_config("ppo", LADDER | more), "run", callbacks=[callback])


def test_a_saved_policy_can_be_loaded_evaluated_and_started_from():
    config, seen = small_config("ppo"), {}

    def save(report):
        if "eval/return" in report.metrics:
            seen[report.save_policy()] = report.metrics["eval/return"], report.policy.params["network"][0]["kernel"]
            report.save_policy("newest")

    train(config, "run", callbacks=[save])
    assert [*seen] == [Path("run/policies", name) for name in ("400", "800", "1200")]
    for folder, (score, kernel) in seen.items():
        assert evaluate(folder)["return_mean"] == score
        assert np.array_equal(load_policy(folder).params["network"][0]["kernel"], kernel)
    assert evaluate("newest")["step"] == 1200
    assert train(dataclasses.replace(config, init_from="run/policies/400", total_steps=1), "later").summary["steps"]


def test_each_member_of_a_sweep_has_its_own_copy(capsys):
    sweep(small_config("ppo", WALK), {"seed": [0, 1]}, "vmap", callbacks=[Counting()], width=2)
    flags = ["--sweep=seed=0,1", "--jobs=1", "--callback=support.curricula:counting", "--workdir=pool"]
    assert main([*small_flags("ppo"), *flags]) == 0
    for member in ("vmap/seed=0", "vmap/seed=1", "pool/seed=0", "pool/seed=1"):
        assert [row["rows"] for row in rows(member)] == list(range(1, 13))
    assert json.loads(capsys.readouterr().out.splitlines()[-1])["best"]["workdirs"][0].startswith("pool/seed=")
    for wrong in ("counting", "support.curricula:absent", "support.runs:WALK"):
        assert main([*small_flags("ppo"), f"--callback={wrong}", "--workdir=never"]) == 2
    assert not Path("never").exists()
