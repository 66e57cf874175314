"""The function of Ishigami and Homma (1990)."""

import math


def simulate(x1: float, x2: float, x3: float, a: float = 7.0, b: float = 0.1) -> dict[str, float]:
    return {"y": math.sin(x1) * (1 + b * x3**4) + a * math.sin(x2) ** 2}
