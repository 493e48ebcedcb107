import base64
import itertools
import json
import re
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from matplotlib.image import imread

from pathrl import InputError, load_config, report
from pathrl.experiments.reports.groups import estimate, interquartile_mean, rank
from pathrl.experiments.reports.results import read_results
from pathrl.experiments.run.directory import RunDirectory
from pathrl.experiments.run.metrics_log import ClockLog, read_clock
from pathrl.main import main


def write_run(path, returns, overrides=None, config="ppo_cartpole", finished=True, pace=1):
    """An evaluation every 100 steps, which take `pace` seconds."""
    run = RunDirectory(path)
    run.path.mkdir(parents=True)
    run.write_config(load_config(config, overrides), {})
    lines = [{"step": 100 * n, "eval/return": x, "train/return": x / 2} for n, x in enumerate(returns, start=1)]
    run.metrics.write_text("".join(json.dumps(line) + "\n" for line in lines))
    for line in lines:
        ClockLog(run.clock).note(line["step"], pace * line["step"] / 100)
    if finished:
        run.summary.write_text(json.dumps({"steps": 100 * len(returns), "steps_per_second": 20}))
    return run


def write_group(name, finals, overrides=None, **options):
    settings = [(overrides or {}) | {"seed": seed} for seed in range(len(finals))]
    return [write_run(f"runs/{name}{x['seed']}", [0, y], x, **options) for x, y in zip(settings, finals, strict=True)]


def test_the_interquartile_mean_drops_a_quarter_from_each_end():
    assert interquartile_mean([1000, 1, 2, 3, 4, 5, 6, -1000]) == 3.5
    assert interquartile_mean([1, 2, 6]) == 3
    assert interquartile_mean([9, 1, 2, 3, 0]) == 2


def test_the_interval_is_that_of_every_possible_resample():
    values = np.array([1.0, 4, 2, 8, 16])
    exact = np.percentile([interquartile_mean(x) for x in itertools.product(values, repeat=5)], [1.5, 3.5, 96.5, 98.5])
    value, low, high = estimate(np.stack([values, -values], axis=1))
    assert value.tolist() == pytest.approx([14 / 3, -14 / 3])
    assert exact[0] - 1e-9 <= low[0] <= exact[1] + 1e-9
    assert exact[2] - 1e-9 <= high[0] <= exact[3] + 1e-9
    assert estimate([5.0]) == (5, 5, 5)


def test_seeds_are_grouped_and_ranked_by_interquartile_mean(capsys):
    write_group("lucky", [1, 2, 4, 1000], {"agent.gamma": 0.9})
    write_group("steady", [10, 10, 10, 10], {"agent.hidden_sizes": "8,8", "eval_every": 7})
    assert main(["report", "runs", "runs/lucky0", "--out=here"]) == 0
    lines = [re.split(r"\s\s+", line.strip()) for line in capsys.readouterr().out.splitlines()]
    assert lines[:3] == [
        ["CartPole-v1"],
        ["rank", "agent.gamma", "agent.hidden_sizes", "seeds", "IQM return", "95% interval"],
        ["1", "0.99", "8,8", "4", "10", "10 to 10"],
    ]
    assert lines[3][:5] == ["2", "0.9", "64,64", "4", "3"]
    printed = json.loads(lines[-1][0])
    assert (printed["page"], printed["picture"], printed["best"]["iqm"]) == ("here/report.html", "here/report.png", 10)


def test_ties_failures_and_unfinished_runs():
    write_run("runs/slow", [0, 9], {"agent.epochs": 1})
    write_run("runs/quick", [8, 9], {"agent.epochs": 2})
    write_group("lost", [99, 99], {"agent.epochs": 3})[1].mark_failed(None, "diverged")
    write_run("runs/going", [5], {"agent.epochs": 4}, finished=False)
    write_run("runs/unborn", [], {"agent.epochs": 5}, finished=False)
    comparison = report("runs")
    found = [(x["settings"]["agent.epochs"], x["iqm"], x["failed"], x["unfinished"]) for x in comparison.ranking]
    assert found == [(2, 9, 0, 0), (1, 9, 0, 0), (4, 5, 0, 1), (3, 99, 1, 0), (5, None, 0, 1)]
    assert "1 failed" in comparison.table


def test_a_failed_run_alone_and_a_repeated_seed():
    write_run("runs/a", [1]).mark_failed(None, "diverged")
    assert report("runs").ranking[0]["iqm"] is None
    write_run("runs/b", [1])
    with pytest.warns(UserWarning, match="repeats a seed"):
        report("runs")


def test_environments_are_ranked_apart_and_algorithms_by_name_alone():
    write_run("runs/a", [1])
    write_run("runs/b", [2], {"total_steps": 100_000, "num_envs": 8}, config="awr_cartpole")
    write_run("runs/c", [-100], config="ppo_pendulum")
    ranking = report("runs").ranking
    assert [(x["env"], x["rank"], x["settings"]) for x in ranking] == [
        ("CartPole-v1", 1, {"algorithm": "awr"}),
        ("CartPole-v1", 2, {"algorithm": "ppo"}),
        ("Pendulum-v1", 1, {}),
    ]


def test_curves_follow_steps_and_each_runs_own_clock():
    write_run("runs/fast", [0, 10, 20], pace=1)
    write_run("runs/slow", [0, 10, 20], {"seed": 1}, pace=2)
    (group,) = rank(read_results(["runs"]))[0].groups
    steps, by_step = group.curve("eval/return", against_time=False)
    seconds, by_time = group.curve("eval/return", against_time=True)
    assert (steps.tolist(), by_step.value.tolist()) == ([100, 200, 300], [0, 10, 20])
    assert (seconds.tolist(), by_time.value.tolist()) == ([2, 4, 6], [5, 15, 20])
    assert (by_time.low[0], by_time.high[0]) == (0, 10)


def test_a_run_without_a_clock_keeps_an_even_pace():
    write_run("a", [0, 10]).clock.unlink()
    assert rank(read_results(["a"]))[0].groups[0].curve("eval/return", True)[0].tolist() == [5, 10]


def test_the_clock_follows_a_run_back_to_its_checkpoint():
    path = Path("clock.jsonl")
    path.write_text('{"step": 1, "seconds": 1}\n{"step": 5, "seconds": 5}\n{"step": 6, "sec')
    ClockLog(path).note(3, 4.0)
    assert read_clock(path) == [(1, 1), (3, 4)]


class Tags(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(page)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_the_page_holds_its_picture_and_users_text_stays_text():
    hostile = '<script>alert("$\\frac{")</script> $x$ 日本'
    write_group("a", [1, 2], {"env": hostile, "env_kwargs.<i>": hostile})
    write_group("b", [3, 4], {"env": hostile})
    comparison = report("runs")
    page = Tags(comparison.page.read_text())
    assert not page.tags & {"script", "i"}
    assert page.text.count(hostile) >= 3
    assert all(link.startswith("data:") for link in page.links)
    assert base64.b64decode(page.links[-1].partition(",")[2]) == comparison.picture.read_bytes()
    colours = {tuple(pixel) for pixel in (imread(comparison.picture)[::2, ::2, :3] * 255).round().reshape(-1, 3)}
    assert {(0x00, 0x72, 0xB2), (0xD5, 0x5E, 0x00)} <= colours


def test_damaged_files_are_skipped_with_a_warning():
    good, bad = write_group("a", [1, 2])
    with good.metrics.open("a") as file:
        file.write('{"step": "x"}\n{"step": 250, "eval/return": NaN}\n{"step": 300, "eval/ret')
    bad.config.write_text("{")
    with pytest.warns(UserWarning, match="left out of the report.*a1"):
        assert report("runs").ranking[0]["returns"] == [1]
    with pytest.raises(InputError, match="not valid JSON"):
        report(bad.path)
    good.metrics.write_text("[]")
    with pytest.raises(InputError, match="has no evaluation"):
        report(good.path)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [([], "nothing to report on"), (["nope"], "nope is not a directory"), (["."], "holds no run")],
)
def test_bad_paths_are_named(arguments, message, capsys):
    assert main(["report", *arguments]) == 2
    assert message in capsys.readouterr().err
