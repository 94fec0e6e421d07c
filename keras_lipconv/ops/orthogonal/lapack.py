"""LAPACK's eigendecomposition, called so that several layers can be in it at once.

SciPy's own wrapper holds Python's lock, and NumPy's computes in float64, at twice the cost.
"""

import contextlib
import ctypes
import functools
import threading
from collections.abc import Callable, Iterator

import numpy as np
import scipy
import threadpoolctl
from scipy.linalg import cython_lapack

# For each dtype, the routines that make a matrix tridiagonal, form the basis in which it is, and
# decompose the tridiagonal one. They take less time than `syevd`, which does not form the basis.
_ROUTINES = {
    "float32": ("ssytrd", "sorgtr", "sstedc"),
    "float64": ("dsytrd", "dorgtr", "dstedc"),
    "complex64": ("chetrd", "cungtr", "sstedc"),
    "complex128": ("zhetrd", "zungtr", "dstedc"),
}
# Rows that lie a power of two apart push each other out of the cache.
_ROW_PADDING = 16


def eigh_in_place(matrix: np.ndarray) -> np.ndarray:
    """Overwrite a Hermitian U diag(l) U' with U', and return l. Both are NaN if that fails."""
    side = len(matrix)
    real = matrix.real.dtype
    if not np.isfinite(matrix.trace()):
        matrix.fill(np.nan)
        return np.full(side, np.nan, real)
    reduce, form_basis, decompose = _ROUTINES[matrix.dtype.name]
    stride = side + _ROW_PADDING
    room = side * side + 64 * side + 4200  # Enough for each routine to work in blocks.
    work = np.empty(room, matrix.dtype)

    basis = np.empty((side, stride), matrix.dtype)
    basis[:, :side] = matrix
    values, beside = np.empty((2, side), real)
    factors = np.empty(side, matrix.dtype)
    _call(reduce, b"U", side, basis, stride, values, beside, factors, work, room)
    _call(form_basis, b"U", side, basis, stride, factors, work, room)

    turn = np.empty((side, stride), real)
    places = np.empty(5 * side + 3, np.intc)
    if _call(decompose, b"I", side, values, beside, turn, stride, work, room, places, len(places)):
        turn.fill(np.nan)
        values.fill(np.nan)
    # LAPACK's columns are NumPy's rows. A real matrix multiplies both parts of a complex one alike.
    np.matmul(turn[:, :side], basis[:, :side].view(real), out=matrix.view(real))
    return values


def _call(name: str, *arguments: bytes | int | np.ndarray) -> int:
    """Call a routine with all of its arguments but the last, and return that: 0 for success."""
    status = np.zeros(1, np.intc)
    arrays = [np.asarray(np.intc(each) if isinstance(each, int) else each) for each in arguments]
    _routine(name)(*(ctypes.c_void_p(array.ctypes.data) for array in [*arrays, status]))
    return int(status[0])


@functools.cache
def _routine(name: str) -> Callable[..., None]:
    """Return a routine of SciPy's Cython interface, which takes a pointer for each argument."""
    callback = scipy.LowLevelCallable.from_cython(cython_lapack, name)
    signature = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    address_of = signature(("PyCapsule_GetPointer", ctypes.pythonapi))
    return ctypes.CFUNCTYPE(None)(address_of(callback.function, callback.signature.encode()))


class _OneThread:
    """Keeps BLAS to one thread while anyone is inside, since more spin against the backend's."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._inside = 0
        self._limit = contextlib.ExitStack()

    @functools.cached_property
    def _libraries(self) -> threadpoolctl.ThreadpoolController:
        return threadpoolctl.ThreadpoolController().select(user_api="blas")

    @contextlib.contextmanager
    def __call__(self) -> Iterator[None]:
        with self._lock:
            if not self._inside:
                self._limit.enter_context(self._libraries.limit(limits=1))
            self._inside += 1
        try:
            yield
        finally:
            with self._lock:
                self._inside -= 1
                if not self._inside:
                    self._limit.close()


one_thread = _OneThread()
