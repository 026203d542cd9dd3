"""The Numba settings of every kernel."""

from typing import Any

from numba import njit

# Kernels allocate nothing, so they do without reference counts, whose atomic updates would
# dominate a small helper that takes several arrays.
_OPTIONS: dict[str, Any] = {"cache": True, "nogil": True, "error_model": "numpy", "_nrt": False}

kernel: Any = njit(**_OPTIONS)
summing_kernel: Any = njit(**_OPTIONS, fastmath={"reassoc", "contract"})  # may reorder sums to use SIMD
# A call copies every array descriptor in a tuple of arrays, which costs more than a small helper's own work.
inline_kernel: Any = njit(**_OPTIONS, forceinline=True)
