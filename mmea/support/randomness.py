"""Independent random streams, so that a change to one part of a run does not affect the samples of another."""

import zlib

import numpy as np


def stream(seed: int, *purpose: object) -> np.random.Generator:
    """Return a random generator that is determined by `seed` and the labels in `purpose`."""
    return np.random.default_rng([seed, zlib.crc32(repr(purpose).encode())])
