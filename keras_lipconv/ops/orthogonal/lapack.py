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

_ROUTINES = {
    "float32": "ssyevd",
    "float64": "dsyevd",
    "complex64": "cheevd",
    "complex128": "zheevd",
}


def eigh_in_place(matrix: np.ndarray) -> np.ndarray:
    """Overwrite a Hermitian U diag(l) U' with U', and return l. Both are NaN if that fails."""
    side = len(matrix)
    values = np.empty(side, matrix.real.dtype)
    # This is above what each routine asks for, and lets it work in blocks.
    room = 2 * side * side + 70 * side + 5000
    workspaces = [np.empty(room, matrix.dtype)]
    if np.iscomplexobj(matrix):
        workspaces.append(np.empty(room, values.dtype))
    workspaces.append(np.empty(5 * side + 3, np.intc))

    status = np.zeros(1, np.intc)
    sides = np.array([side], np.intc)
    with_vectors = np.array([b"V"])
    lower_triangle = np.array([b"L"])
    arrays = [with_vectors, lower_triangle, sides, matrix, sides, values]
    for workspace in workspaces:
        arrays += [workspace, np.array([workspace.size], np.intc)]
    arrays.append(status)

    assert matrix.shape == (side, side) and matrix.flags.c_contiguous
    is_finite = np.isfinite(matrix.trace())
    if is_finite:
        routine = _routine(_ROUTINES[matrix.dtype.name])
        routine(*(ctypes.c_void_p(array.ctypes.data) for array in arrays))
    if not is_finite or status[0]:
        matrix.fill(np.nan)
        values.fill(np.nan)
    return values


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
