import dataclasses
import importlib
import re
import shlex

import pytest

from pathrl import load_config
from pathrl.main import main
from support import ROOT
from support.redis_server import RedisServer

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
API = (ROOT / "docs" / "api.md").read_text()
SECTIONS = dict(re.findall(r"(?s)## `([\w.]+)`\n(.*?)(?=\n## |\Z)", API))


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def commands(page):
    return [shlex.split(line)[1:] for block in blocks(page, "sh") for line in re.findall(r"(?m)^pathrl .*", block)]


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python") or commands(p)], ids=lambda p: p.name)
def test_examples_run(page, request, monkeypatch, tmp_path):
    if "PATHRL_REDIS_URL" in "".join(blocks(page, "python")):
        request.addfinalizer((server := RedisServer(tmp_path / "redis")).close)
        monkeypatch.setenv("PATHRL_REDIS_URL", server.url)
    for arguments in commands(page):
        assert main(arguments) == 0
    namespace = {"__name__": "example"}
    for block in blocks(page, "python"):
        exec(compile(block, page.name, "exec"), namespace)


def test_links_lead_somewhere():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text())]
    assert links
    assert [link for page, link in links if not (page.parent / link).exists()] == []


@pytest.mark.parametrize("algorithm", ["awr", "ppo", "dqn", "sac", "td3", "iql", "td3bc"])
def test_every_config_key_is_documented(algorithm):
    config = load_config(algorithm)
    for settings, page in ((config, "configs.md"), (config.agent, "algorithms.md")):
        text = (ROOT / "docs" / page).read_text()
        assert [f.name for f in dataclasses.fields(settings) if f"`{f.name}`" not in text] in ([], ["agent"])


@pytest.mark.parametrize(("name", "section"), SECTIONS.items(), ids=list(SECTIONS))
def test_every_public_name_exists_and_is_documented(name, section):
    module = importlib.import_module(name)
    for public in module.__all__:
        assert hasattr(module, public)
        assert re.search(rf"`{public}[`(]", section)
