import json
import random
from types import SimpleNamespace

import numpy as np
import pytest

from pathrl import InputError
from pathrl.utils.schedules import ConstantScheduler, ExponentialScheduler, LinearScheduler, Scheduler
from pathrl.utils.seeding import new_seed, set_seed


@pytest.mark.parametrize(
    ("scheduler", "values"),
    [
        (ConstantScheduler(0.3), [0.3, 0.3, 0.3]),
        (LinearScheduler(1, 0.1, 1000), [1, 0.55, 0.1]),
        (ExponentialScheduler(1, 0.01, 1e3), [1, 0.1, 0.01]),
        (LinearScheduler(0, 1, 10, counter="num_gradsteps"), [0.2, 0.2, 0.2]),
    ],
)
def test_a_scheduler_reads_its_models_counters_and_survives_json(scheduler, values):
    counters = SimpleNamespace(num_timesteps=0, num_gradsteps=2)
    bound = Scheduler.from_config(json.loads(json.dumps(scheduler.get_config()))).bound_to(counters)
    assert bound == scheduler != LinearScheduler(1, 0.01, 1000)
    for counters.num_timesteps, value in zip([0, 500, 5000], values, strict=True):
        assert bound() == pytest.approx(value)


def test_a_number_is_a_constant_and_nonsense_is_refused():
    assert Scheduler.from_config(2) == ConstantScheduler(2) == 2
    for make, message in [
        (lambda: Scheduler.from_config("fast"), "'fast' is no schedule"),
        (lambda: LinearScheduler(1, 0, 0), "steps=0"),
        (lambda: LinearScheduler(1, 0, 5, "steps"), "num_timesteps"),
        (lambda: ExponentialScheduler(1, 0, 5), "above 0"),
    ]:
        with pytest.raises(InputError, match=message):
            make()


def test_set_seed_decides_python_numpy_and_new_models():
    def draws(seed):
        set_seed(seed)
        return random.random(), np.random.random(), new_seed()  # noqa: NPY002

    assert draws(1) == draws(1)
    assert not set(draws(1)) & set(draws(2))
