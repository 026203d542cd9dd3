"""Kernels on int8 vectors. A slot is ``chunk << 32 | row``, and a negative one means that a node has no vector."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from remscale.pipeline.runtime.compiled import bytes_at, kernel, prefetch

_AHEAD = 12  # pairs: their 144 cache lines cover the time of a load from memory


@kernel
def fill_addresses(
    slots: NDArray[np.int64],
    bases: NDArray[np.int64],
    width: int,
    nodes: NDArray[np.int64],
    out: NDArray[np.int64],
) -> None:
    """Find where each node's vector lies in memory, or 0."""
    for i in range(nodes.size):
        out[i] = slots[nodes[i]]
    for i in range(nodes.size):
        out[i] = 0 if out[i] < 0 else bases[out[i] >> 32] + (out[i] & 0xFFFFFFFF) * width


@kernel
def fill_cosines(first: NDArray[np.int64], second: NDArray[np.int64], width: int, out: NDArray[np.float32]) -> None:
    """Take the cosine of the vectors at each pair of addresses. The sums are exact, so machines agree."""
    for i in range(out.size):
        if i + _AHEAD < out.size:
            for ahead in (first[i + _AHEAD], second[i + _AHEAD]):
                for line in range(ahead & -64, ahead + width, 64):
                    prefetch(line)
        out[i] = np.nan
        if first[i] and second[i]:
            a, b = bytes_at(first[i]), bytes_at(second[i])
            ab = aa = bb = np.int32(0)
            for k in range(width):
                x, y = np.int32(a[k]), np.int32(b[k])
                ab, aa, bb = np.int32(ab + x * y), np.int32(aa + x * x), np.int32(bb + y * y)
            if aa and bb:
                out[i] = ab / np.sqrt(np.float64(aa) * bb)


@kernel
def _nearest_child(address: int, children: NDArray[np.int8], scales: NDArray[np.float64]) -> int:
    vector, best, nearest = bytes_at(address), -np.inf, 0
    for child in range(len(children)):
        centre, product = children[child], np.int32(0)
        for k in range(centre.size):
            product = np.int32(product + np.int32(vector[k]) * np.int32(centre[k]))
        if product * scales[child] > best:
            best, nearest = product * scales[child], child
    return nearest


@kernel
def fill_nearest(
    addresses: NDArray[np.int64], centres: NDArray[np.int8], scales: NDArray[np.float64], out: NDArray[np.int32]
) -> None:
    """See ``Vectors.nearest``. ``scales`` is one over the length of each centre."""
    for i in range(out.size):
        end = _nearest_child(addresses[i], centres[0], scales[0]) if addresses[i] else -1
        if end >= 0 and len(centres) > 1:
            end = end * centres.shape[1] + _nearest_child(addresses[i], centres[1 + end], scales[1 + end])
        out[i] = end


@kernel
def fill_hashes(words: NDArray[np.uint64], out: NDArray[np.uint64]) -> None:
    """Hash each row."""
    for i in range(out.size):
        state = np.uint64(0x9E3779B97F4A7C15)
        for word in words[i]:
            state = (state ^ word) * np.uint64(0xD6E8FEB86659FD93)
            state ^= state >> np.uint64(32)
        out[i] = state


@kernel
def fill_transposed(columns: NDArray[Any], out: NDArray[Any]) -> None:
    """Transpose in strips that stay in the cache."""
    for start in range(0, out.shape[0], 64):
        for k in range(out.shape[1]):
            for i in range(start, min(start + 64, out.shape[0])):
                out[i, k] = columns[k, i]
