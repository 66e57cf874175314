"""Fit hetgpy's heteroscedastic GP to each case with both its kernels, and predict with it."""

import contextlib
import json
import sys
import time

import numpy as np
from hetgpy import hetGP


def emulate(kernel, points, values, test):
    points, values, test = map(np.array, (points, values, test))
    centre, scale = values.mean(), values.std()
    start = time.process_time()
    model = hetGP()
    model.mle(points, (values - centre) / scale, covtype=kernel)
    prediction = model.predict(test)
    return {
        "seconds": time.process_time() - start,
        "mean": (centre + scale * prediction["mean"]).tolist(),
        "variance": (scale**2 * (prediction["sd2"] + prediction["nugs"])).tolist(),
    }


cases = json.load(sys.stdin)
with contextlib.redirect_stdout(sys.stderr):
    replies = {
        item: [emulate(item, **case) for case in cases] for item in ("Gaussian", "Matern5_2")
    }
print(json.dumps(replies))
