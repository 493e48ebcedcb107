import pathlib

import numpy as np
import pytest

from pathrl.replay.datasets import load_dataset
from pathrl.utils.errors import InputError
from support import FIXTURES

pytestmark = [pytest.mark.filterwarnings("error"), pytest.mark.usefixtures("any_blocks")]

HEADER = "episode,step,obs_0,obs_1,action,reward,terminated,truncated"
ROWS = [
    "0,0,0.5,-1,1,0.25,0,0",
    "0,1,1.125,-2,0,1.125,0,0",
    "0,2,2.5,-3,1,4,0,1",
    "1,0,10.5,-4,2,1.125,0,0",
    "1,1,11.5,-5,0,-2,1,0",
]
PLAIN = "\n".join([HEADER, *ROWS, ""])
PATHS = [
    ([[0.5, -1], [1.125, -2], [2.5, -3]], [1, 0], [0.25, 1.125], False),
    ([[10.5, -4], [11.5, -5], [11.5, -5]], [2, 0], [1.125, -2], True),
]


def load(text, encoding="utf-8", **options):
    pathlib.Path("log").write_bytes(text.encode(encoding))
    return load_dataset("log", **options)


def listed(dataset):
    return [(*(column.tolist() for column in tuple(path)[:3]), path.terminated) for path in dataset]


def table(row_format, header=None, order=range(5)):
    """The same steps, with each row's eight cells put into a format."""
    rows = [row_format.format(*ROWS[index].split(",")) for index in order]
    return "\n".join([header or row_format.format(*HEADER.split(",")), *rows])


def renamed(header):
    return PLAIN.replace(HEADER, header)


def vectors(cell):
    return table(f'{{0}},"{cell}",{{4}},{{5}},{{6}}', "episode,state,action,reward,terminated")


SPELLINGS = {
    "plain": PLAIN,
    "tabs and CRLF": PLAIN.replace(",", "\t").replace("\n", "\r\n"),
    "a blank line after each": PLAIN.replace("\n", "\r\r\n"),
    "decimal commas": PLAIN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": table(",".join(f'"{{{i}}}"' for i in range(8))).replace(".", ","),
    "numpy.savetxt": "# " + PLAIN.replace(",", " "),
    "title and empty rows": "Robot log, day 2\n\n" + PLAIN.replace("\n1,0", "\n,,,\n# a note\n1,0") + ",,,,,,,\n",
    "spaces and capitals": PLAIN.upper().replace(",", " , "),
    "words for flags": PLAIN.replace(",0,0\n", ",FALSE,no\n").replace(",0,1\n", ",,yes\n").replace("1,0\n", "True,0.0"),
    "index and notes": table('7,{0},"a, b",{2},{3},{4},{5},{6},', ",episode,note,obs_0,obs_1,action,reward,terminal,"),
    "columns in any order": table("{7},{3},{5},{2},{4},{6}"),
    "brackets": renamed("ep,t,obs[0],obs[1],a,r,terminal,timeout"),
    "dots": renamed(
        "Episode ID,Time step,observation.y,observation.x,act,Reward (points),is_terminal,TimeLimit.truncated"
    ),
    "digits": table("{0},{3},{2},{4},{5},{6},0.5", "traj_id,state10,state9,a_1,rew,terminated,action_log_prob"),
    "done, and a timeout": table("{2},{3},{4},{5},{6},{7}", "s0,s1,a,r,done,timeout").replace(",0,1\n", ",1,1\n"),
    "done that timeouts leave unset": table("{0},{2},{3},{4},{5},{6}", "episode,s0,s1,a,r,done"),
    "steps that start again": table("{1},{2},{3},{4},{5},{6}"),
    "interleaved": table("{0},{2},{3},{4},{5},{6}", order=[0, 3, 1, 4, 2]),
    "sorted by something else": table("{0},{1},{2},{3},{4},{5},{6}", order=[2, 4, 0, 3, 1]),
    "lanes": table("{0},0,{2},{3},{4},{5},{6}", "env_id,episode,s0,s1,a,r,terminated", [0, 3, 1, 4, 2]),
    "two logs joined": PLAIN.replace("\n1,0,", f"\n{HEADER}\n0,0,").replace("\n1,1,", "\n0,1,"),
    "labels on first rows": PLAIN.replace("\n0,1", "\n,1").replace("\n0,2", "\n,2").replace("\n1,1", "\n,1"),
    "a time in place of steps": table("{0},12:0{1},{2},{3},{4},{5},{6}", "episode,t,s0,s1,a,r,terminated"),
    "a value estimate": table("{0},{2},{3},9,{4},{5},{6}", "episode,state_0,state_1,state_value,a,r,terminated"),
    "estimates beside short names": table("{0},{2},{3},9,{4},9,{5},{6}", "ep,s0,s1,state_value,a,action_value,r,term"),
    "a word that is a feature": table("{0},{2},{3},{4},{5},{6}", "episode,obs_pos_0,obs_speed,a,r,terminated"),
    "agents": table("0,{0},{2},{3},{4},{5},{6}", "episode,agent_id,s0,s1,a,r,terminated", [0, 3, 1, 4, 2]),
    "agents in step": table("0,p{0},{1},{2},{3},{4},{5},{6}", "env,Player,t,s0,s1,a,r,terminated", [0, 3, 1, 4, 2]),
    "agents as typed": "agent,s0,s1,a,r,terminal,timeout\nnorth,.5,-1,1,.25,0,0\nsouth,10.5,-4,2,1.125,0,0\n"
    "North.,1.125,-2,0,1.125,0,0\nNaN,2.5,-3,1,4,0,1\n\uff53outh,11.5,-5,0,-2,1,0",
    "agents alone": table("{0},{2},{3},{4},{5},{6},{7}", "agent,s0,s1,a,r,terminal,timeout", [0, 3, 1, 4, 2]),
    "workers of one env": table("E-v0,{0},0,{2},{3},{4},{5},{6}", "env_id,worker,ep,s0,s1,a,r,term", [0, 3, 1, 4, 2]),
    "a flag on the last two rows": PLAIN.replace("2,1.125,0,0", "2,1.125,1,0"),
    "the same, interleaved": table("{0},{2},{3},{4},{5},{6}", order=[0, 3, 1, 4, 2]).replace("2,1.125,0", "2,1.125,1"),
    "a flag inside an episode": PLAIN.replace("0.25,0,0", "0.25,1,0"),
    "bootstrap masks": "s0,s1,a,r,terminals,masks\n.5,-1,1,.25,0,1\n1.125,-2,0,1.125,0,1\n2.5,-3,1,4,1,1\n"
    "10.5,-4,2,1.125,0,0.99\n11.5,-5,0,-2,1,0",
    "another kind of mask": table("{2},{3},{4},{5},{6},{7},{0}", "s0,s1,a,r,terminal,timeout,mask"),
    "lists": vectors("[{2}, {3}]"),
    "tuples of scalars": vectors("(np.float32({2}), np.float32({3}))"),
    "arrays over two lines": vectors("array([{2},\n  {3}], dtype=float32)"),
    "printed arrays": vectors("[ {2}  {3} ]"),
    "vectors with decimal commas": vectors("[{2}; {3}]").replace(",", "|").replace(".", ","),
}


@pytest.mark.parametrize("text", SPELLINGS.values(), ids=list(SPELLINGS))
def test_every_spelling_gives_the_same_paths(text):
    dataset = load(text)
    assert listed(dataset) == PATHS
    assert (dataset.format, dataset.dropped_rows, dataset.returns.tolist()) == ("csv", 1, [5.375, -0.875])
    assert dataset.spaces.action.discrete


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_encodings(encoding):
    assert listed(load("Données\n" + PLAIN, encoding)) == listed(load(PLAIN, encoding)) == PATHS


@pytest.mark.parametrize("names", ["obs,next_obs", "s,s'", "state_t,state_t+1", "obs_0,obs_next_0", "Obs,NextObs"])
def test_next_observations_keep_every_row(names):
    dataset = load(f"{names},a_0,a_1,r,terminal,timeout\n0,1,.5,1,1,0,0\n1,2,0,1,1,0,1\n10,11,0,2,1,1,0")
    assert listed(dataset) == [
        ([[0], [1], [2]], [[0.5, 1], [0, 1]], [1, 1], False),
        ([[10], [11]], [[0, 2]], [1], True),
    ]


@pytest.mark.parametrize(
    "text",
    [
        "obs,action,reward,terminated,truncated\n0,1,1,0,1\n1,,,,\n10,0,2,0,0\n11,,,1,0\n",
        "episode,obs,action,reward,terminated\na,0,1,1,0\nb,10,0,2,1\nb,11\na,1,,,\n",
    ],
    ids=["in order", "interleaved"],
)
def test_a_row_with_only_an_observation_is_the_final_one(text):
    assert listed(load(text)) == [([[0], [1]], [1], [1], False), ([[10], [11]], [0], [2], True)]


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        (table("{2},{3},{4},{5},{6}"), "does not mark timeouts"),
        (table("{2},{3},{4},{5},{6}{7}", "s0,s1,a,r,done").replace(",00", ",0").replace(",01", ",1")[:-1], "not tell"),
    ],
    ids=["terminations", "done"],
)
def test_the_step_limit_tells_timeouts(text, warning):
    assert listed(load(text, max_episode_steps=3)) == PATHS
    with pytest.warns(UserWarning, match=f"{warning}.*max_episode_steps"):
        load(text)


def test_an_unfinished_episode_does_not_make_done_mean_terminated():
    text = "env,obs,action,reward,done\n0,0,0,1,0\n1,0,0,1,0\n0,0,0,1,0\n1,0,0,1,0\n1,0,0,1,1"
    assert load(text, max_episode_steps=3).terminated.tolist() == [False, False]


def test_with_no_flags_only_the_limit_shows_terminations():
    text = "episode,obs,action,reward\n" + "".join(f"{episode},0,0,1\n" for episode in "aaabbcc")
    assert load(text, max_episode_steps=3).terminated.tolist() == [False, True, False]
    with pytest.warns(UserWarning, match="no end flags"):
        assert not load(text).terminated.any()


def test_a_step_never_crosses_missing_rows():
    text = "episode,step,obs,action,reward,terminated\n" + "".join(f"0,{t},{t},0,1,0\n" for t in (0, 1, 2, 5, 6))
    with pytest.warns(UserWarning, match="steps are missing after line 4"):
        assert [path.observations.ravel().tolist() for path in load(text)] == [[0, 1, 2], [5, 6]]


def test_columns_that_are_left_out_are_named():
    with pytest.warns(UserWarning, match="'state' that are left out"):
        assert listed(load(table("{0},on,{2},{3},{4},{5},{6}", "ep,state,obs0,obs1,a,r,terminal"))) == PATHS


def test_the_decimal_mark_holds_for_the_whole_file():
    dataset = load("episode;obs;action;reward;terminal\n0;0,5;0;1;0\n" + "0;1,250;0;1.000;0\n" * 3 + "0;1;0;2.000;1")
    np.testing.assert_array_equal(dataset.rewards, [1, 1000, 1000, 1000, 2000])
    np.testing.assert_array_equal(dataset.observations[1:4], [[1.25]] * 3)


THOUSANDS = "ep;s;a;r;terminal\n0;1;0;950;0\n0;2;1;1.250;0\n0;3;0;1.200;1\n"


@pytest.mark.parametrize(("mark", "rewards"), [(",", [950, 1250, 1200]), (".", [950, 1.25, 1.2])])
def test_there_are_three_ways_to_show_the_decimal_mark(mark, rewards):
    assert load(THOUSANDS, decimal=mark).rewards.tolist() == rewards
    for line in (f"decimal={mark}", f'"# Decimal = {mark}";;;;'):
        assert load(f"{line}\n{THOUSANDS}").rewards.tolist() == rewards
    later = "1;0;0;0;0\n" * 4 + f"1;0{mark}5;0;0;1"
    assert load(THOUSANDS + later).rewards[:3].tolist() == rewards
    with pytest.raises(InputError, match="not 'comma'"):
        load(THOUSANDS, decimal="comma")


def test_lerobot_columns():
    rows = [(0, 0, False), (0, 1, True), (0, 2, True), (1, 0, True), (1, 1, True)]
    text = "observation.state,action,episode_index,frame_index,timestamp,next.reward,next.done,next.success,index\n"
    text += "".join(f"[{e}. {t}.],[0.5 1.],{e},{t},0.{t},1,{done},False,7\n" for e, t, done in rows)
    dataset = load(text, max_episode_steps=300)
    assert (dataset.lengths.tolist(), dataset.terminated.tolist()) == ([3, 2], [True, True])


def test_agents_that_play_whole_episodes_keep_the_order_of_the_file():
    text = "agent,s,a,r,terminal,timeout\n" + "".join(f"{name},0,0,{r},1,0\n" for r, name in enumerate("aba"))
    assert load(text).returns.tolist() == [0, 1, 2]


def test_a_named_feature_among_numbered_ones_has_a_next_value():
    dataset = load("obs_0,obs_speed,next_obs_0,next_obs_speed,a,r,terminated\n1,2,3,4,0,0,1")
    assert dataset.observations.tolist() == [[1, 2], [3, 4]]


@pytest.mark.parametrize(
    ("names", "cells"),
    [
        ("action_mask_0,action_mask_1,action_mask_2", "{},{},{}"),
        ("info.action_masks[2],info.action_masks[0],info.action_masks[1]", "{2},{0},{1}"),
        ("Action Mask", "[{} {} {}]"),
    ],
)
def test_mask_columns_are_masks(names, cells):
    first, second, third = cells.format(1, 0, 1), cells.format(False, True, False), cells.format(1, 1, 0)
    dataset = load(f"ep,s,a,r,terminal,{names}\n0,0,0,1,0,{first}\n1,5,1,1,1,{third}\n0,1,1,1,0,{second}\n0,2")
    assert dataset.spaces.masked
    assert dataset.spaces.action.choices == 3
    assert dataset.observations["action_mask"].tolist() == [[1, 0, 1], [0, 1, 0], [1, 1, 1], [1, 1, 0], [1, 1, 1]]
    assert dataset.observations["observation"].ravel().tolist() == [0, 1, 2, 5, 5]


def test_continuous_actions_have_no_masks():
    assert load("ep,s,a0,a1,action_mask_0,action_mask_1,r,terminal\n0,7,.5,.5,1,0,1,1").observations.tolist() == [
        [7],
        [7],
    ]


BAD = {
    "line 5 of log has, under 'obs_0', 'nan', which is not finite": PLAIN.replace("10.5", "nan"),
    "line 6 of log has, under 'reward', 'n/a', which is no number": PLAIN.replace("0,-2,", "0,n/a,"),
    "line 5 of log has, under 'action', no value": PLAIN.replace("-4,2", "-4,"),
    "line 6 of log has, under 'terminated', '2', which is no flag": PLAIN.replace("-2,1,0", "-2,2,0"),
    "line 5 of log has more cells than the header": PLAIN.replace("10.5", "10,5"),
    "line 7 of log has, under 'episode', 'Total'": PLAIN + "Total,4,1,1,1,1,1,1",
    "line 5 of log has, under 'state', '.1, 2, -4.', a vector of 3": vectors("[{2}, {3}]").replace("10.5", "1, 2"),
    "line 2 of log has, under 'state', .*, a vector shortened": vectors("[{2} ... {3}]"),
    "line 2 of log .* may mark decimals or thousands": "ep;s;a;r;done\n0;1,250;0;1;1",
    "line 3 of log has no action and no reward": PLAIN.replace("-2,0,1.125", "-2,,"),
    "line 4 of log ends an episode, but the episode column never changes": table(
        "0,{2},{4},{5},{6},{7}", "ep,s,a,r,terminal,timeout"
    ),
    "line 3 of log has, under 'r', '1.250', whose point may mark.*decimal=,.*load_dataset": THOUSANDS,
    "'state_noise' may or may not be a part": "ep,state_0,state_1,state_noise,a,r",
    "'state_value' may or may not be a part": "ep,state_x,state_y,state_value,a,r",
    "line 2 of log has, under 'action_mask', '101'": "ep,s,a,r,action_mask\n0,0,0,0,101",
    "line 3 of log has the same step": PLAIN.replace(ROWS[1], f"{ROWS[1]}\n{ROWS[1]}"),
    "line 2 of log has a later step": table("{1},{2},{4},{5},{6}", order=[2, 1, 0]),
    "line 1 has no column for the reward": PLAIN.replace("reward", "score"),
    "line 1 has no column for the observations": PLAIN.replace("obs_", "x"),
    "nothing says where episodes end": table("{2},{4},{5}"),
    "'reward' and 'Rewards' mean the same": PLAIN.replace("step", "reward").replace("reward,term", "Rewards,term"),
    "'obs_1' has no counterpart": PLAIN.replace("step", "next_obs_0"),
    "'s2' may be a part of the observation or the next one": "s,a,r,s2,d\n0,0,1,1,1",
    "a header but no rows": HEADER + "\n\n",
    "monitor log.*pathrl report log": (FIXTURES / "v1" / "monitor.csv").read_text(),
}


@pytest.mark.parametrize(("message", "text"), BAD.items(), ids=list(BAD))
def test_bad_files_name_the_cause(message, text):
    with pytest.raises(InputError, match=f"{message}[^\n]*$"):
        load(text)
