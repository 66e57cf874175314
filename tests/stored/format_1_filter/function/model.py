import os
import time


def advance(state, step, gain=0.8):
    """Advance one state, slowly enough that its result is cached until the step is saved."""
    with open(os.environ["SOLVER_LOG"], "a") as log:
        print(step, file=log)
    time.sleep(0.11)
    return gain * state
