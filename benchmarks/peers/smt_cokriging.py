"""Fit SMT's multi-fidelity kriging, with its defaults, to each case, and predict with it."""

import contextlib
import json
import sys
import time

import numpy as np
from smt.applications.mfk import MFK


def emulate(coarse_points, coarse_values, points, values, test):
    start = time.process_time()
    model = MFK(theta0=[1.0] * len(points[0]), print_global=False)
    model.set_training_values(np.array(coarse_points), np.array(coarse_values), name=0)
    model.set_training_values(np.array(points), np.array(values))
    model.train()
    mean, variance = model.predict_values(np.array(test)), model.predict_variances(np.array(test))
    seconds = time.process_time() - start
    return {
        "seconds": seconds,
        "mean": mean.ravel().tolist(),
        "variance": variance.ravel().tolist(),
    }


cases = json.load(sys.stdin)
with contextlib.redirect_stdout(sys.stderr):
    replies = [emulate(**case) for case in cases]
print(json.dumps(replies))
