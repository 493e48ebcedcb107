"""Public files that other libraries wrote. They are kept outside the repository."""

import pytest

from pathrl.replay.datasets import load_dataset
from pathrl.utils.errors import InputError
from support import ROOT

DATA = ROOT.parent / "shared" / "data"

pytestmark = pytest.mark.skipif(not DATA.is_dir(), reason="the real files are not at ../shared/data")


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize(
    ("name", "limit", "rows", "episodes", "mean_return", "terminated"),
    [
        ("d3rlpy/cartpole_v1.1.0.h5", None, 99_866, 1_582, 63.1, 1_448),
        ("d3rlpy/pendulum_v1.1.0.h5", None, 99_500, 500, -180.5, 0),
        ("minari/D4RL/door/human-v2", 200, 6_729, 25, 802.8, 0),
        ("sb_expert/expert_pendulum.npz", 200, 20_000, 100, -149.9, 0),
        ("imitation/cartpole_final.npz", 500, 26_964, 57, 473.1, 42),
    ],
)
def test_counts_and_returns(name, limit, rows, episodes, mean_return, terminated):
    if name.startswith("minari"):
        pytest.importorskip("minari")
    dataset = load_dataset(DATA / name, max_episode_steps=limit)
    assert (dataset.num_steps + dataset.dropped_rows, len(dataset)) == (rows, episodes)
    assert (round(dataset.returns.mean(), 1), dataset.terminated.sum()) == (mean_return, terminated)


@pytest.mark.parametrize("name", ["ppo-CartPole-v1", "ppo-Hopper-v3", "tqc-FetchReach-v1"])
def test_monitor_logs_are_sent_to_report(name):
    with pytest.raises(InputError, match="pathrl report"):
        load_dataset(DATA / "monitor" / f"{name}.monitor.csv")
