import math


def simulate(a, b):
    return {
        "step": math.sin(2 * b) + 3 * (a > 1.5),
        "decades": math.exp(4 * b) * a**3,
        "profile": [math.sin(a * x / 4) + b * x / 8 for x in range(6)],
    }
