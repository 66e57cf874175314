import numpy as np


def simulate(rate):
    t = np.linspace(0, 1, 300 + int(10 * rate))
    return {"y": np.exp(-rate * t), "t": t}
