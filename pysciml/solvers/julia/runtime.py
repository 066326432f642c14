"""Starts the embedded Julia, once and lazily.

Julia gets a thread of its own, which then waits inside Julia's scheduler for the life of the process. Python's
threads enter only through C function pointers, so none of them can hold up Julia's garbage collector or its
event loop, and the signals that Julia blocks on its first thread still reach Python.
"""

import ctypes
import os
import signal
import threading
from concurrent.futures import Future
from pathlib import Path

from pysciml.errors import JuliaError
from pysciml.solvers.julia import installation
from pysciml.solvers.julia.installation import Installation

_Loader = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_char_p, ctypes.c_char_p, ctypes.POINTER(ctypes.c_char_p))

_lock = threading.Lock()
_loader: Future[int] = Future()
_process: int | None = None


def is_set_up() -> bool:
    """Say whether there is a Julia to start. This starts nothing and downloads nothing."""
    return bool(installation.requested() or installation.recorded())


def check_process() -> None:
    """Refuse to enter Julia in a forked child, where its threads are gone and it would hang."""
    if _process is not None and _process != os.getpid():
        raise JuliaError(
            "This process was forked after Julia had started, and Julia does not survive a fork. "
            'Start workers with multiprocessing.get_context("spawn"), or pass engine="torch".'
        )


def start(julia: Installation) -> None:
    """Begin starting Julia in the background, unless that has been done."""
    global _process
    with _lock:
        if _process is None:
            _process = os.getpid()
            threading.Thread(target=_host, args=(julia,), name="julia", daemon=True).start()


def load(cache: Path, name: str) -> int:
    """Load a package from `cache` into the started Julia and return its `entry_point()`."""
    message = ctypes.c_char_p()
    with _lock:
        address = _Loader(_loader.result())(os.fsencode(cache), name.encode(), ctypes.byref(message))
        if not address:
            raise JuliaError(
                f"Julia could not load {name}: {(message.value or b'').decode(errors='replace')}\n"
                f'Delete {cache} and try again, or pass engine="torch".'
            )
    return address


def _host(julia: Installation) -> None:
    python = ctypes.PyDLL(None)
    python.PyOS_getsig.restype = ctypes.c_void_p
    on_interrupt = ctypes.c_void_p(python.PyOS_getsig(signal.SIGINT))
    try:
        try:
            library = _start_library(julia)
        finally:
            python.PyOS_setsig(signal.SIGINT, on_interrupt)
        library.jl_eval_string.restype = library.jl_unbox_voidpointer.restype = ctypes.c_void_p
        boxed = library.jl_eval_string(Path(__file__).with_name("loader.jl").read_bytes())
        _loader.set_result(library.jl_unbox_voidpointer(ctypes.c_void_p(boxed)))
    except Exception as error:
        _loader.set_exception(JuliaError(f"Julia did not start: {error}\nRun `pysciml setup` again."))
    else:
        library.jl_eval_string(b"while true; wait(); end")


def _threads() -> str:
    return os.environ.get("PYTHON_JULIACALL_THREADS") or os.environ.get("JULIA_NUM_THREADS") or "auto"


def _start_library(julia: Installation) -> ctypes.CDLL:
    library = ctypes.CDLL(julia.library, mode=ctypes.RTLD_GLOBAL)
    options = [os.fsencode(julia.executable), f"--threads={_threads()}".encode()]
    argv = ctypes.pointer((ctypes.c_char_p * len(options))(*options))
    library.jl_parse_opts(ctypes.byref(ctypes.c_int(len(options))), ctypes.byref(argv))
    library.jl_init_with_image(os.fsencode(Path(julia.executable).parent), None)
    return library
