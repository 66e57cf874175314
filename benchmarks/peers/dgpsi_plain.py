"""Fit dgpsi's plain Matern GP, with a length scale for each input, and predict with it."""

import json
import sys
import time

import dgpsi
import numpy as np


def emulate(points, values, test):
    points, values, test = map(np.array, (points, values, test))
    centre, scale = values.mean(), values.std()
    start = time.process_time()
    kernel = dgpsi.kernel(length=np.ones(points.shape[1]), name="matern2.5", scale_est=True)
    model = dgpsi.gp(points, (values[:, None] - centre) / scale, kernel)
    model.train()
    mean, _ = model.predict(test)
    return {
        "seconds": time.process_time() - start,
        "mean": (centre + scale * mean.ravel()).tolist(),
    }


cases = json.load(sys.stdin)
# The first call compiles, and is not counted.
emulate(*(item[:30] for item in cases[0]))
print(json.dumps([emulate(*case) for case in cases]))
