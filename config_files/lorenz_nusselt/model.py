"""Heat flux through a convecting layer, by the Lorenz model (AQUIFER report, section 5.2)."""

TIME_STEP = 0.01
SETTLING_SHARE = 0.1


def simulate(rayleigh, prandtl, beta=1.0, steps=100_000):
    """Return the Nusselt number 1 + 2 mean(z) / rayleigh, over `steps` steps after settling.

    `rayleigh` is relative to the onset of convection. It and `prandtl` may be arrays, which is
    quicker than one call per point from about 50 points on.
    """

    def rate(x, y, z):
        return prandtl * (y - x), x * (rayleigh - z) - y, x * y - beta * z

    half, sixth = TIME_STEP / 2, TIME_STEP / 6
    x = y = z = 1.0
    total = 0.0
    for step in range(-int(SETTLING_SHARE * steps), int(steps)):
        x1, y1, z1 = rate(x, y, z)
        x2, y2, z2 = rate(x + half * x1, y + half * y1, z + half * z1)
        x3, y3, z3 = rate(x + half * x2, y + half * y2, z + half * z2)
        x4, y4, z4 = rate(x + TIME_STEP * x3, y + TIME_STEP * y3, z + TIME_STEP * z3)
        x = x + sixth * (x1 + 2 * (x2 + x3) + x4)
        y = y + sixth * (y1 + 2 * (y2 + y3) + y4)
        z = z + sixth * (z1 + 2 * (z2 + z3) + z4)
        if step >= 0:
            total = total + z
    return {"nusselt": 1 + 2 * total / int(steps) / rayleigh}
