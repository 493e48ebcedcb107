"""Turns the result files into the tables of docs/benchmarks.md and the README."""

import re

import scores

from harness.common import ROOT
from harness.results import MISSED, markdown, read

PAGES = [ROOT / "docs" / "benchmarks.md", ROOT / "README.md"]
BLOCK = re.compile(r"(<!-- table: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)


def score_results():
    return read("scores/*/*.json")


def other_results():
    return read("*/*.json")


def measured():
    """Each header and its rows, by the table's name. The results named TABLE.PART make one table."""
    found, tables = score_results(), {}
    for group, trials in scores.GROUPS.items():
        tables[group] = scores.table({name: found[name] for name in trials if name in found}, trials)
    for name, result in other_results().items():
        tables.setdefault(name.partition(".")[0], (result["header"], []))[1].extend(result["rows"])
    return tables


def misses(tables):
    rows = [
        [
            name,
            row[0],
            "; ".join(f"{column}: {cell}" for column, cell in zip(header, row, strict=True) if MISSED in cell),
        ]
        for name, (header, rows) in tables.items()
        for row in ([*map(str, row)] for row in rows)
        if any(MISSED in cell for cell in row)
    ]
    return ["Table", "Row", "Target"], rows or [["None", "", ""]]


def machines():
    """A row for each machine and day. A package's versions are those of all its tables."""
    groups = {}
    for name, result in [*(("scores", result) for result in score_results().values()), *other_results().items()]:
        names, versions = groups.setdefault((result["machine"], result["date"]), ({}, set()))
        names[name] = None
        versions.update(f"{package} {version}" for package, version in result["versions"].items())
    rows = [[*key, ", ".join(names), ", ".join(sorted(found, key=str.lower))] for key, (names, found) in groups.items()]
    return ["Machine", "Date", "Tables", "Versions"], rows


def speed_headline(tables):
    def ratio(table, row, column):
        header, rows = tables[table]
        return next(cells for cells in rows if cells[0].startswith(row))[header.index(column)].split()[0]

    def host(workload):
        return f"**{ratio('speed', workload, 'Steady')}** ({ratio('speed', workload, 'Whole')} with start-up)"

    def sooner(table, peer):
        return [
            [f"Launch to a return: {x[0]}", peer, f"**{ratio(table, x[0], 'Sooner by')}**"] for x in tables[table][1]
        ]

    faster, zoo = "the faster of SB3 and SBX", "SB3 with the Zoo's settings"
    return ["On two CPU cores", "Against", "Faster by"], [
        ["PPO's steps, CartPole", faster, host("ppo-cartpole")],
        ["PPO's steps, HalfCheetah", faster, host("ppo-halfcheetah")],
        ["DQN's steps, CartPole", faster, host("dqn-cartpole")],
        ["PPO's steps, Ant, 256-256", faster, host("ppo-ant")],
        ["PPO's steps, Pong", "SB3", host("ppo-pong")],
        ["DQN's steps, Pong", "SB3", host("dqn-pong")],
        ["SAC's steps, HalfCheetah, 256-256", "SBX", host("sac-halfcheetah")],
        ["SAC's steps, Pendulum, 64-64", "RLtools, in C++", host("sac-pendulum")],
        ["PPO's steps, gymnax CartPole", "rejax", f"**{ratio('compiled', 'cpu-ppo', 'Steady')}**"],
        ["DQN's steps, gymnax CartPole", "rejax", f"**{ratio('compiled', 'cpu-dqn', 'Steady')}**"],
        *sooner("time_to_result", zoo),
        *sooner("time_beside_sbx", "SBX's SAC with its defaults"),
    ]


def score_headline():
    found, algorithms, rows = score_results(), ("ppo", "awr", "dqn", "sac", "td3"), []
    for task, targets in scores.TARGETS.items():
        results = {
            name: found[key] for name, target in targets.items() if target and (key := f"{name}_{task}") in found
        }
        cells = {name: f"**{scores.mean_of(x, 'final'):,.0f}** ({targets[name]:,})" for name, x in results.items()}
        envs = [result["config"]["env"] for result in results.values()]
        rows += [[env, *(cells.get(name, "") for name in algorithms)] for env in envs[:1]]
    return ["Final return (target)", *map(str.upper, algorithms)], rows


def filled(text):
    """`text`, with each marked table written anew."""
    tables = measured()
    tables |= {"misses": misses(tables), "machines": machines()}
    tables |= {"speed_headline": speed_headline(tables), "score_headline": score_headline()}

    def block(match):
        table = markdown(*tables[match[2]]) if match[2] in tables else "**Not measured.**"
        return f"{match[1]}\n{table}\n\n{match[3]}"

    return BLOCK.sub(block, text)
