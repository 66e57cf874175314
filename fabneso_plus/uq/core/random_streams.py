"""Random streams that depend on a seed and a purpose, never on what was drawn before."""

import zlib

import numpy as np


def create_generator(seed: int, *purpose: str | int) -> np.random.Generator:
    """Return the generator for one purpose, such as ``create_generator(seed, "wave", 3)``.

    A resumed method gets the same numbers without having saved any generator's state.
    """
    spawn_key = [
        zlib.crc32(label.encode()) if isinstance(label, str) else label for label in purpose
    ]
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=spawn_key))
