"""One timed run of RLtools' SAC, whose defaults are 64-64 networks, batches of 100 and an update a step.

Usage: rltools_run.py SETTINGS_JSON. The last line of stdout is JSON with `steps_per_second`.
"""

import json
import os
import sys
import time

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # its fastest

import gymnasium
import rltools

WARM_STEP = 300


def main():
    settings = json.loads(sys.argv[1])

    def make():
        return gymnasium.wrappers.RescaleAction(gymnasium.make(settings["env"]), -1, 1)

    # Without a BLAS it would still run, eight times as slowly.
    state = rltools.SAC(make, enable_evaluation=False, force_blas=True, STEP_LIMIT=settings["total_steps"]).State(0)
    for step in range(settings["total_steps"]):
        if step == WARM_STEP:
            started = time.perf_counter()
        state.step()
    print(json.dumps({"steps_per_second": (settings["total_steps"] - WARM_STEP) / (time.perf_counter() - started)}))


if __name__ == "__main__":
    main()
