"""Fit dgpsi's default deep GP to each case, and predict with it."""

import json
import sys
import time

import dgpsi
import numpy as np


def emulate(points, values, test, n_iteration=500):
    points, values, test = map(np.array, (points, values, test))
    centre, scale = values.mean(), values.std()
    np.random.seed(0)  # noqa: NPY002
    dgpsi.nb_seed(0)
    start = time.process_time()
    model = dgpsi.dgp(points, (values[:, None] - centre) / scale)
    model.train(N=n_iteration, disable=True)
    emulator = dgpsi.emulator(model.estimate())
    fitted = time.process_time()
    mean, variance = emulator.predict(test)
    return {
        "fit": fitted - start,
        "predict": time.process_time() - fitted,
        "mean": (centre + scale * mean.ravel()).tolist(),
        "variance": (scale**2 * variance.ravel()).tolist(),
    }


cases = json.load(sys.stdin)
# The first call compiles, and is not counted.
emulate(**cases[0], n_iteration=4)
print(json.dumps([emulate(**case) for case in cases]))
