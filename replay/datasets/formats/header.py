"""Finds the header of a CSV of steps, and what each column of any such table holds."""

import re
import warnings
from typing import TextIO

from ....envs.monitoring.csv_log import COLUMNS, SHORT_COLUMNS
from ....utils.errors import InputError
from ....utils.io.csv_files import Header, cell_name, possible_headers
from ..boundaries import AGENTS

_NUMBERED = r"(?:_?(?:id|idx|index|no|nr|num|number))?"
# Names are matched in lower case, with an underscore for each run of punctuation. Of two spellings the first wins.
_SINGLES = {
    "reward": (r"(?:next_?)?(?:rewards?|rews?)(?:_t)?", r"r(?:_t)?"),
    "terminated": (r"(?:next_?|is_?)?(?:terminated|terminals?|terminations?|term)",),
    "truncated": (r"(?:next_?|is_?|time_?limit_?)?(?:truncated|truncations?|trunc|time_?outs?|timed_?out)",),
    "done": (r"(?:next_?|is_?)?dones?", r"episode_?(?:ends?|terminals?|done)|end|d"),
    "episode": (rf"(?:episodes?|eps?){_NUMBERED}", rf"(?:trajectory|traj|rollout|trial){_NUMBERED}"),
    "masked": (r"masks", r"mask|not_?dones?"),
    "env": (rf"(?:env|environment){_NUMBERED}",),
    **{lane: (rf"{lane}_?id", rf"{lane}{_NUMBERED}") for lane in ("worker", "actor", "run")},
    "agent": tuple(word + ending for word in AGENTS for ending in (r"_?id", _NUMBERED, r"_?name")),
    "step": (rf"(?:episode|ep)_?step{_NUMBERED}", rf"(?:time_?)?step{_NUMBERED}", rf"t|frame{_NUMBERED}"),
}
# A word takes any suffix, and a single letter only a number.
_PART, _INDEX = r"(?:_t)?(?:_?(\d.*)|_(.+))?", r"(?:_t)?(?:_?(\d+))?()"
_FAMILIES = {
    "observations": (rf"(?:observations?|obs?){_PART}", rf"states?{_PART}", rf"[so]{_INDEX}"),
    "actions": (rf"(?:actions?|acts?){_PART}", rf"a{_INDEX}"),
    "action_masks": (rf"(?:infos?_)?(?:actions?|acts?)_?masks?{_PART}",),
}
_NEXT = re.compile(r"^(?:next|new)_?|_?(?:next|prime|tp1)(?![a-z])")
_ABOUT_AN_ACTION = re.compile(
    r"(?:^|_)(?:log_?)?(?:logp|probs?|probability|logits?|masks?|name|label|dist|mean|std)(?:_|$)"
)
_VALUE_ESTIMATE = re.compile(r"(?:state|action)_(?:values?|val|v|q)(?:_|$)")
_EXAMPLES = {"observations": "obs_0, obs_1", "actions": "action, or action_0, action_1", "reward": "reward"}


def read_header(file: TextIO, source: str) -> tuple[Header, dict[str, list[int]]]:
    """Also the columns of each role that the file fills, such as "actions" or "done", in reading order."""
    closest: tuple[int, str] = (0, "")
    for header in possible_headers(file):
        keys = [_key(name) for name in header.names]
        missing = [role for role in _EXAMPLES if not _matches(role, keys)]
        if not missing:
            return header, _places(header.names, source)
        if any(set(columns) <= set(keys) for columns in (COLUMNS, SHORT_COLUMNS)):
            raise InputError(
                f"{source} is a monitor log, with a row for each episode and no steps to learn from; to plot it, "
                f"run: pathrl report {source}"
            )
        if len(keys) > 2 and len(_EXAMPLES) - len(missing) > closest[0]:
            problem = f"the header on line {header.line} has no column for the {missing[0]}"
            closest = len(_EXAMPLES) - len(missing), f"{problem}; use names such as {_EXAMPLES[missing[0]]}"
    raise InputError(
        closest[1]
        or "it is not HDF5, .npz or a CSV with a header such as episode,obs_0,obs_1,action,reward,terminated; "
        "check the path, or add that line"
    )


def column_roles(names: list[str], source: str) -> dict[str, list[int]]:
    """The same for a table whose names are known. It need have no rewards."""
    for role in ("observations", "actions"):
        if not _matches(role, [*map(_key, names)]):
            held = ", ".join(repr(name[:40]) for name in names[:8]) or "nothing"
            raise InputError(f"it has no column for the {role}, only {held}; use names such as {_EXAMPLES[role]}")
    return _places(names, source)


def _key(name: str) -> str:
    name = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", "_", name)
    name = re.sub(r"(?<=\w)'|t ?\+ ?1", "_next_", name.strip("'") if name.startswith("'") else name)  # s', s_t+1
    name = re.sub(r"\s[(\[]\D*[)\]]$", "", name)  # a unit
    return re.sub(r"[\W_]+", "_", cell_name(name)).strip("_")


def _matches(role: str, keys: list[str]) -> list[dict[int, str]]:
    """For each spelling of `role` that is in use, its columns and their suffixes."""
    found = []
    for pattern in _FAMILIES.get(role) or _SINGLES[role]:
        matches = {place: re.fullmatch(pattern, key) for place, key in enumerate(keys) if not _is_other(role, key)}
        found.append({place: "".join(match.groups("")) for place, match in matches.items() if match})
    if any(_is_plain(part) for columns in found for part in columns.values()):
        found = [{place: x for place, x in some.items() if not _VALUE_ESTIMATE.match(keys[place])} for some in found]
    return [columns for columns in found if columns]


def _is_plain(part: str) -> bool:
    """Of a suffix: a number or none, and not a word."""
    return not part or part[0].isdigit()


def _is_other(role: str, key: str) -> bool:
    """Names such as obs_next and action_prob only start like those of their family."""
    return role in _FAMILIES and bool(_NEXT.search(key) or (role == "actions" and _ABOUT_AN_ACTION.search(key)))


def _places(names: list[str], source: str) -> dict[str, list[int]]:
    keys = [_key(name) for name in names]
    chosen = {role: found[0] for role in (*_FAMILIES, *_SINGLES) if (found := _matches(role, keys))}
    left_out = [place for others in _matches("observations", keys)[1:] for place in others]

    actions = chosen["actions"]
    plain = {place: part for place, part in actions.items() if _is_plain(part)}
    chosen["actions"] = plain or actions
    left_out += [place for place in actions if place not in chosen["actions"]]
    if left_out:
        warnings.warn(
            f"{source} has columns such as {names[left_out[0]]!r} that are left out; to use them, name all "
            "observations obs_0, obs_1 and so on, and all actions action_0, action_1",
            stacklevel=2,
        )
    if following := _matches("observations", [_NEXT.sub("", key) if _NEXT.search(key) else "" for key in keys]):
        chosen["next_observations"] = following[0]
    _check_features(chosen["observations"], {*chosen.get("next_observations", {}).values()}, names)
    # Gymnasium's word leaves no doubt about which ends are terminations.
    if any("terminated" in keys[place] for place in chosen.get("terminated", ())):
        chosen.pop("masked", None)

    by_part = {role: _by_part(columns, names) for role, columns in chosen.items()}
    order = {role: _in_order(list(parts)) for role, parts in by_part.items()}
    if by_part["observations"].keys() == {"", "2"}:
        second = names[by_part["observations"]["2"]]
        raise InputError(
            f"the column {second!r} may be a part of the observation or the next one; name it obs_1 or next_obs"
        )
    if following:
        own, others = by_part["observations"], by_part["next_observations"]
        if unmatched := [(own | others)[part] for part in sorted(own.keys() ^ others.keys())]:
            raise InputError(
                f"the column {names[unmatched[0]]!r} has no counterpart; give the observations and the next "
                "observations the same columns"
            )
        order["next_observations"] = order["observations"]
    return {role: [by_part[role][part] for part in parts] for role, parts in order.items()}


def _check_features(columns: dict[int, str], next_parts: set[str], names: list[str]) -> None:
    """A word among numbered columns may name a feature or a note about the state, unless the next state has it too."""
    numbered = any(map(_is_plain, columns.values()))
    for place, part in columns.items():
        estimate = len(columns) > 1 and _VALUE_ESTIMATE.match(_key(names[place]))
        if estimate or (numbered and not _is_plain(part) and part not in next_parts):
            raise InputError(
                f"the column {names[place]!r} may or may not be a part of the observation; if it is, name the parts "
                f"obs_0, obs_1 and so on, and if not, rename it to info_{part}"
            )


def _by_part(columns: dict[int, str], names: list[str]) -> dict[str, int]:
    places: dict[str, int] = {}
    for place, part in columns.items():
        if places.setdefault(part, place) != place:
            raise InputError(
                f"the columns {names[places[part]]!r} and {names[place]!r} mean the same; remove or rename one"
            )
    return places


def _in_order(parts: list[str]) -> list[str]:
    """Words keep the file's order and numbers rise, since a header sorted as text has obs_10 before obs_2."""
    words = {part: re.sub(r"\d+", "", part) for part in parts}
    rank = {word: index for index, word in enumerate(dict.fromkeys(words.values()))}
    return sorted(parts, key=lambda part: (rank[words[part]], [int(x) for x in re.findall(r"\d+", part)]))
