"""Fit a dgpsi GP to each output of each stage of a chain, link them, and predict."""

import json
import sys
import time

import dgpsi
import numpy as np


def emulate(points, stages, test):
    inputs, test, layers = np.array(points), np.array(test), []
    start = time.process_time()
    for outputs in map(np.array, stages):
        centre, scale = outputs.mean(axis=0), outputs.std(axis=0)
        outputs, layer = (outputs - centre) / scale, []
        for column in outputs.T:
            kernel = dgpsi.kernel(length=np.ones(inputs.shape[1]), scale_est=True)
            model = dgpsi.gp(inputs, column[:, None], kernel)
            model.train()
            layer.append(dgpsi.container(model.export(), np.arange(inputs.shape[1])))
        layers.append(layer)
        inputs = outputs
    linked = dgpsi.lgp(layers, N=1)
    fitted = time.process_time()
    mean = linked.predict(test)[0][0]
    return {
        "fit": fitted - start,
        "predict": time.process_time() - fitted,
        "mean": (centre + scale * mean).ravel().tolist(),
    }


cases = json.load(sys.stdin)
# The first call compiles, and is not counted.
emulate(**cases[0])
print(json.dumps([emulate(**case) for case in cases]))
