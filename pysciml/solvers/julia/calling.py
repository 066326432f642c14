"""Calling a kernel, so that Ctrl-C can stop it."""

import ctypes
import sys
import threading
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import cache

import numpy as np

from pysciml.errors import JuliaError
from pysciml.solvers.julia.kernels import load_kernel

# How many derivatives a dual number may carry. The widest fills an AVX-512 register; more take more passes.
WIDTHS = (4, 8)

_KERNEL = ctypes.CFUNCTYPE(ctypes.c_bool, ctypes.c_void_p)
_MESSAGE_BYTES = 4096

# A kernel reuses its workspaces, so it serves one caller at a time.
_LOCK = threading.Lock()
# Python sees Ctrl-C only while its main thread is in Python, so a solve that may be long runs beside it.
_BESIDE = ThreadPoolExecutor(1, "julia-solve")


class Batch(ctypes.Structure):
    """`Batch` of julia/src/records.jl."""

    _fields_ = (
        *((name, ctypes.c_void_p) for name in ("records", "spans", "inputs", "predictions", "jacobian")),
        *((name, ctypes.c_void_p) for name in ("failures", "message")),
        *((name, ctypes.c_int64) for name in ("subjects", "draws", "directions", "threads")),
        *((name, ctypes.c_double) for name in ("rtol", "atol")),
        *((name, ctypes.c_int64) for name in ("handover", "only_stiff")),
        *((name, ctypes.c_void_p) for name in ("cancelled", "system", "cotangents")),
    )


def call_kernel(source: str, batch: Batch, *, brief: bool, shared: str = "") -> str:
    """Solve `batch` with the kernel of this source, and return what it had to say of its failures."""
    kernel = _KERNEL(load_kernel(source, shared))
    message, cancelled = ctypes.create_string_buffer(_MESSAGE_BYTES), ctypes.c_int64()
    batch.message, batch.cancelled = ctypes.addressof(message), ctypes.addressof(cancelled)
    with _LOCK:
        if brief:
            finished = kernel(ctypes.addressof(batch))
        else:
            running = _BESIDE.submit(kernel, ctypes.addressof(batch))
            try:
                finished = running.result()
            finally:
                cancelled.value = 1
                _wait_for(running)
    text = message.value.decode(errors="replace")
    if not finished:
        raise JuliaError(f"Julia stopped with an error: {text}")
    return text


def _wait_for(running: Future[bool]) -> None:
    """Julia is writing into the caller's memory, so not even a second Ctrl-C may cut this short."""
    while not running.done():
        try:
            wait([running])
        except KeyboardInterrupt:
            continue


@cache
def hand_over(function: object) -> tuple[int, object]:
    """Return the address of a Julia reference to a juliacall function, and the reference, which keeps it."""
    main = sys.modules["juliacall"].Main
    reference = main.Ref[main.Any](function)
    return int(main.UInt(main.pointer_from_objref(reference))), reference


def addresses(*arrays: np.ndarray) -> list[int]:
    return [array.ctypes.data for array in arrays]
