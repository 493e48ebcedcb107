"""The published tables are those of the result files, and the results those of the packaged configs."""

import importlib
import sys

import pytest

from pathrl import load_config
from pathrl.configs._schema import as_json, flatten_keywords
from pathrl.trainers.drivers.migrations import FIRST_VERSION, UNSET, defaults_changed_since
from support import ROOT


@pytest.fixture(scope="module")
def tables():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(ROOT / "benchmarks")
        yield importlib.import_module("harness.tables")
    for name in ("scores", "harness", "harness.tables", "harness.results", "harness.common"):
        del sys.modules[name]


def test_the_pages_show_the_results(tables):
    for page in tables.PAGES:
        text = page.read_text("utf-8")
        assert tables.BLOCK.search(text)
        assert tables.filled(text) == text, "run benchmarks/publish.py --only"


def test_every_result_has_its_place_and_every_miss_is_listed(tables):
    marked = {match[2] for match in tables.BLOCK.finditer(tables.PAGES[0].read_text("utf-8"))}
    assert set(tables.measured()) <= marked
    table = ["Task", "Ratio"], [["slow", "1x (target 2x: **missed**)"], ["fast", "3x (target 2x: met)"]]
    assert tables.misses({"speed": table})[1] == [["speed", "slow", "Ratio: 1x (target 2x: **missed**)"]]


def test_each_score_is_of_its_config_as_it_is_packaged(tables, monkeypatch):
    monkeypatch.chdir(ROOT)  # a trial may name an example by its path
    results, scores = tables.score_results(), tables.scores
    assert set(scores.TUNED) <= set(results)
    for name, result in results.items():
        trial = scores.TRIALS[name]
        packaged, used = map(flatten_keywords, (as_json(load_config(trial.config, trial.overrides)), result["config"]))
        # The table names the release that it was measured with, and only the defaults listed since then may differ.
        for change in defaults_changed_since(result["config"] | {FIRST_VERSION: 1}):
            if (used.get(change.key), packaged.get(change.key, UNSET)) == (change.before, change.after):
                del used[change.key]
        # A run fills `schedule_steps` in.
        shared = (packaged.keys() & used.keys()) - {"schedule_steps"}
        shared |= {key for key in packaged.keys() | used.keys() if key.startswith("env_kwargs.")}
        assert {key: used.get(key) for key in shared} == {key: packaged.get(key) for key in shared}, name
        assert [run["seed"] for run in result["runs"]] == [*trial.seeds]
