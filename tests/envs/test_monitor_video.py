import json
import shutil
import subprocess
import sys
from pathlib import Path

import av
import gymnasium
import numpy as np
import pytest

from pathrl.envs import Monitor, VideoRecorder
from support.envs import FakeContinuousEnv, FakeImageEnv
from support.monitors import COLOURS, Painted, frames, names, play

VIDEOS = Path("monitor/videos")


def filmed(env=None, prefix=None, **options):
    return Monitor(env or FakeImageEnv(max_steps=10), prefix=prefix, video=True, video_kwargs=options)


def scheduled(env, episodes):
    picked = []
    for _ in range(episodes):
        play(env, 1)
        picked += [env.stats.episodes] * env.tools[1].need_record
    return picked


def assert_closed(env):
    stats, video = env.tools
    assert (stats.closed, video._enabled, video._recorder.closed) == (True, False, True)


def only(pattern):
    (path,) = VIDEOS.glob(pattern)
    return path


def test_every_episode_leaves_two_files_and_force_guards_them():
    env = filmed(interval=1)
    assert env.tools[1]._recorder is None
    assert scheduled(env, 10) == list(range(1, 11))
    env.close()
    env.close()
    assert_closed(env)
    stems = [f"ep{n + 1:06}.{10 * n}-{10 * n + 10}" for n in range(10)]
    assert names(VIDEOS) == [f"{stem}.{end}" for stem in stems for end in ("metadata.json", "video.mp4")]
    assert json.loads(only("ep000002*.json").read_text()) == {
        "content_type": "video/mp4",
        "encoder_version": f"PyAV {av.__version__}, libx264",
        "video_info": {"width": 64, "height": 64, "input_fps": 30, "output_fps": 30},
        "episode_info": {"episode": 2, "start_steps": 10, "end_steps": 20, "episode_length": 10, "episode_rewards": 55},
    }
    with pytest.raises(RuntimeError, match="not empty"):
        filmed(force=False)
    assert len(Path("monitor/monitor.csv").read_text().splitlines()) == 12


def test_the_default_schedule_takes_cubes_then_thousands():
    env = filmed()
    assert scheduled(env, 10) == [1, 8]
    assert env.tools[1]._recorder.closed
    env.close()
    assert_closed(env)
    assert [name[:8] for name in names(VIDEOS)] == ["ep000001"] * 2 + ["ep000008"] * 2
    picked = []
    for env.stats.episodes in range(1, 3001):
        picked += [env.stats.episodes] * env.tools[1].need_record
    assert picked == [n**3 for n in range(1, 11)] + [2000, 3000]


@pytest.mark.parametrize(("interval", "picked"), [(np.int64(2), [2, 4]), (lambda episode: episode == 3, [3])])
def test_other_schedules(interval, picked):
    env = filmed(Painted(), interval=interval)
    assert scheduled(env, 5) == picked
    assert [int(name[2:8]) for name in names(VIDEOS)[::2]] == picked


def test_files_start_with_the_prefix_even_while_they_are_written():
    env = filmed(FakeImageEnv(max_steps=100), prefix="eval")
    env.reset()
    for _ in range(25):
        env.step(0)
    assert [name[:5] for name in names(VIDEOS)] == ["eval."]
    env.close()
    assert Path("monitor/eval.monitor.csv").exists()
    assert names(VIDEOS) == ["eval.ep000001.0-25.metadata.json", "eval.ep000001.0-25.video.mp4"]


def test_the_monitor_works_on_after_its_video_recorder_is_closed():
    env = filmed(interval=1)
    env.tools[1].close()
    assert scheduled(env, 10) == list(range(1, 11))
    assert (names(VIDEOS), env.stats.ep_rewards) == ([], [55] * 10)


def test_a_bad_frame_breaks_the_recording_and_nothing_else(caplog):
    env = filmed(interval=1)
    env.reset()
    env.step(0)
    recorder = env.tools[1]._recorder
    recorder._encode_image_frame(np.zeros((64, 64, 3), np.float32))
    assert recorder.broken
    assert "float32" in caplog.text
    for frame, message in (("text", "type str"), (np.zeros((64, 32, 3), np.uint8), "the first had")):
        with pytest.raises(RuntimeError, match=message):
            recorder.encoder.capture_frame(frame)
    assert (recorder.closed, env.tools[0].closed, env.tools[1]._enabled) == (False, False, True)
    play(env, 1)
    env.close()
    assert json.loads(only("ep000001*").read_text())["broken"]
    assert len(frames(only("ep000002*.mp4"))) == 11


@pytest.mark.parametrize("render", [lambda: None, lambda: np.zeros((4, 4), np.uint8), lambda: 1 / 0])
def test_a_renderer_that_fails_costs_only_the_video(render):
    inner = Painted()
    inner.render = render
    with filmed(inner) as env:
        assert play(env, 1)["episode"]["length"] == 3
    assert json.loads(only("*").read_text())["broken"]


@pytest.mark.parametrize("make", [lambda: FakeContinuousEnv(max_steps=1), lambda: Painted(1, render_mode=None)])
def test_an_environment_that_cannot_render_only_warns(make):
    with pytest.warns(UserWarning, match="render_mode='rgb_array'"):
        env = filmed(make())
    env.reset()
    env.step(env.action_space.sample())
    env.close()
    assert (names(VIDEOS), env.stats.ep_lengths) == ([], [1])


@pytest.mark.parametrize("channels", [3, 4])
def test_each_episode_is_in_its_own_colour_at_an_odd_size(channels):
    with filmed(Painted(shape=(31, 33, channels)), interval=1) as env:
        play(env, 3)
    videos = [frames(path) for path in sorted(VIDEOS.glob("*.mp4"))]
    assert [video.shape for video in videos] == [(4, 32, 34, 3)] * 3
    assert all(abs(video - colour).max() <= 4 for video, colour in zip(videos, COLOURS, strict=True))


@pytest.mark.parametrize("wrap", [lambda env: env, gymnasium.wrappers.RenderCollection])
def test_frames_run_from_the_reset_to_the_last_step(wrap):
    with filmed(wrap(Painted(shaded=True)), interval=2) as env:
        play(env, 3)
    assert frames(only("*.mp4")).mean(axis=(1, 2, 3)) == pytest.approx([0, 50, 100, 150], abs=3)


def test_size_rate_place_and_metadata():
    metadata = {"seed": np.int64(3), "tags": ["a"]}
    env = Monitor(Painted(shape=(20, 40, 3)), prefix="unused")
    env.add_tool(VideoRecorder(VIDEOS, prefix="file:x", width=80, fps=7.5, metadata=metadata))
    metadata["tags"].append("b")
    play(env, 1)
    env.close()
    described = json.loads(only("file:x.*.json").read_text())
    assert (described["seed"], described["tags"]) == (3, ["a"])
    assert described["video_info"] == {"width": 80, "height": 40, "input_fps": 12, "output_fps": 7.5}
    assert abs(frames(only("*.mp4")) - np.full((4, 40, 80, 3), COLOURS[0])).max() <= 4
    with av.open(str(only("*.mp4"))) as video:
        assert (video.streams.video[0].codec_context.name, video.streams.video[0].average_rate) == ("h264", 7.5)


def test_closing_tolerates_a_deleted_directory():
    env = filmed()
    play(env, 1)
    shutil.rmtree("monitor")
    env.close()
    assert_closed(env)
    assert not Path("monitor").exists()


def test_without_pyav_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(RuntimeError, match=r"pip install '.\[video\]'"):
        filmed()
    assert not Path("monitor").exists()


LONG_EPISODE = """
from pathrl.envs import Monitor
from support.monitors import Painted

def resident():
    return int(open("/proc/self/statm").read().split()[1]) * 4096

env = Monitor(Painted(1000, (400, 600, 3)), video=True)
env.reset()
before = resident()
for _ in range(300):
    env.step(0)
print(resident() - before)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads the process's memory from /proc")
def test_frames_are_not_kept_and_a_video_is_finished_at_exit():
    assert int(subprocess.check_output([sys.executable, "-c", LONG_EPISODE])) < 300 * 400 * 600 * 3 / 3
    with av.open(str(only("*.mp4"))) as video:
        assert video.streams.video[0].frames == 301
    assert len(names(VIDEOS)) == 2
