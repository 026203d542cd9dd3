"""The Numba settings of every kernel, and the two instructions that Numba lacks."""

from collections.abc import Callable
from typing import Any, cast

from llvmlite import ir
from numba import extending, njit, types
from numba.core import cgutils
from numba.core.caching import IndexDataCacheFile

from remscale.data_specs.versions import package_digest


class _PackageIndex(IndexDataCacheFile):
    """The index of a kernel's cached code, stamped with the whole package.

    Numba stamps a kernel with its own file alone, though it compiles in the constants and kernels of other files, and
    has no public way to change that. Without a cache, every command would compile its kernels again.
    """

    def _load_index(self) -> Any:
        try:
            return super()._load_index()
        except (AttributeError, ImportError):  # it names a class of another version, and its stamp is not reached
            return {}


def _compiler(**options: Any) -> Any:
    options |= {"nogil": True, "error_model": "numpy"}

    def compile_lazily(function: Callable[..., Any]) -> Any:
        try:
            compiled = njit(cache=True, **options)(function)
        except RuntimeError:  # neither the package's folder nor the user's cache can be written
            return njit(**options)(function)
        if extending.is_jitted(compiled):
            cache = cast(Any, compiled)._cache
            cache._cache_file = _PackageIndex(cache.cache_path, cache._impl.filename_base, package_digest())
        return compiled

    return compile_lazily


# Most kernels allocate nothing, so they do without reference counts, whose atomic updates dominate a small helper
# that takes several arrays: 5M totals from the pair index take 8 ms, and 230 ms with them.
kernel = _compiler(_nrt=False)
summing_kernel = _compiler(_nrt=False, fastmath={"reassoc", "contract"})  # may reorder sums to use SIMD
# A call copies every array descriptor in a tuple of arrays, which costs more than a small helper's own work.
inline_kernel = _compiler(_nrt=False, forceinline=True)
fused_kernel = _compiler(_nrt=False, forceinline=True, fastmath={"contract"})  # may round a * b + c only once
allocating_kernel = _compiler(fastmath={"contract"})
parallel_kernel = _compiler(parallel=True)

intrinsic: Any = extending.intrinsic  # its stubs keep the typing context as a parameter


@intrinsic
def bytes_at(context: Any, address: Any) -> Any:
    """Point to the int8 values at an address, in whichever mapped file it lies.

    2M cosines of 384 elements take 0.06 s in place, and 0.7 s if NumPy first gathers the vectors.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], cgutils.voidptr_t)

    return types.CPointer(types.int8)(types.int64), generate


@intrinsic
def prefetch(context: Any, address: Any) -> Any:
    """Start to load an address into the cache. Cosines are then 5.7 times as fast, and finding edges 1.7 times."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        read, keep, data = (cgutils.int32_t(flag) for flag in (0, 3, 1))
        builder.call(function, [builder.inttoptr(arguments[0], cgutils.voidptr_t), read, keep, data])

    return types.void(types.int64), generate
