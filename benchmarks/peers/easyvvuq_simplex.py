"""Refine EasyVVUQ's simplex collocation on a function with a jump, and predict with it."""

import contextlib
import json
import queue
import sys
import time
import types

import chaospy
import numpy as np
import pandas as pd
from easyvvuq.analysis import SSCAnalysis
from easyvvuq.sampling import SSCSampler, simplex_stochastic_collocation


def in_this_process(target, args):
    return types.SimpleNamespace(start=lambda: target(*args), is_alive=lambda: False)


def jump(points):
    a, b = points.T
    return np.where(b <= 0.75 - 0.6 * a**2, a + b - 1, a**3 + b**2 + 1)


def refine(n_run, batch, tests):
    start = time.process_time()
    sampler = SSCSampler({name: chaospy.Uniform(0, 1) for name in "ab"})
    analysis = SSCAnalysis(sampler, ["y"])
    while True:
        values = jump(sampler.tri.points)
        frame = pd.DataFrame({("run_id", 0): np.arange(len(values)) + 1, ("y", 0): values})
        analysis.update_surrogate("y", frame)
        if len(values) >= n_run:
            break
        analysis.adapt_locally(min(batch, n_run - len(values), sampler.n_elements // 2))
    predicted = [float(np.squeeze(analysis.surrogate("y", point))) for point in tests]
    return {"seconds": time.process_time() - start, "predicted": predicted}


# It forks for each element, which costs several times the work itself. This spares it that.
simplex_stochastic_collocation.mp = types.SimpleNamespace(
    Process=in_this_process, Queue=queue.Queue
)
request = json.load(sys.stdin)
replies = []
for seed in request["seeds"]:
    np.random.seed(seed)  # noqa: NPY002 - the only way to seed it
    with contextlib.redirect_stdout(None):
        replies.append(refine(request["n_run"], request["batch"], np.array(request["tests"])))
print(json.dumps(replies))
