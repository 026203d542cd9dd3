"""A quick hash of whole numbers, which is the same on every machine."""

import numpy as np
from numpy.typing import NDArray


def scramble(keys: NDArray[np.integer]) -> NDArray[np.uint64]:
    """Hash ids, which need not be hashes already, by two of SplitMix64's multiplications."""
    mixed = keys.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    return (mixed ^ (mixed >> np.uint64(29))) * np.uint64(0xBF58476D1CE4E5B9)
