"""On `Ladder`, which pays for action 1 and succeeds with action 0."""

import json

import pytest

from pathrl import InputError, Range, evaluate, export, load_policy, report, search
from pathrl.main import main
from support.runs import rows, small_config, small_flags, stop_at

LADDER = {"env": "", "env_fn": "support.curricula:ladder", "total_steps": 400, "eval_episodes": 10}


def test_the_winner_follows_the_metric_and_stands_for_the_sweep(capsys):
    flags = [*small_flags("ppo", LADDER), "--sweep=agent.learning_rate=0,0.1", "--sweep=seed=0..2", "--jobs=1"]
    assert main([*flags, "--workdir=s"]) == 0
    best = json.loads(capsys.readouterr().out.splitlines()[-1])["best"]
    assert (best["settings"], best["iqm"], len(best["workdirs"])) == ({"agent.learning_rate": 0.1}, 7, 3)
    assert evaluate("s", trust=True)["workdir"] == best["workdirs"][0]
    assert f"using {best['workdirs'][0]}, the best of 3" in capsys.readouterr().err
    assert (load_policy("s")([0.5]), export("s", "policy.onnx").exists()) == (1, True)

    assert report("s", rank_by="-return").ranking[0]["settings"] == {"agent.learning_rate": 0}
    with pytest.raises(InputError, match=r"no run has evaluated 'sucess'; .* eval/info/success"):
        report("s", rank_by="sucess")
    assert main([*flags, "--workdir=s", "--rank_by=success"]) == 0
    assert "IQM success" in capsys.readouterr().out
    (first, last) = report("s").ranking
    assert (first["settings"], last["iqm"]) == ({"agent.learning_rate": 0}, 0)
    assert evaluate("s", trust=True)["info"]["success"] == max(first["returns"]) > min(first["returns"])


def test_a_search_scores_by_the_metric_also_where_a_callback_stops_a_trial(capsys):
    ranges, options = {"agent.learning_rate": Range(0.05, 0.1)}, {"trials": 1, "seeds": [0], "jobs": 1}
    result = search(small_config("ppo", LADDER), ranges, "s", **options, rank_by="-length", callbacks=[stop_at(200)])
    assert "trial 1 of 1 scored 7:" in capsys.readouterr().err
    assert rows(result.comparison.ranking[0]["workdirs"][0])[-1]["step"] == 200
    with pytest.raises(InputError, match="other ranges, seeds or rank_by"):
        search(small_config("ppo", LADDER), ranges, "s", **options, rank_by="success")
