import math


def compute_flux(a):
    return {"flux": math.sin(2 * a)}


def compute_temperature(flux, b):
    return {"temperature": flux**2 + b}
