"""Finds or installs a Julia and compiles the core. Nothing else in pysciml downloads."""

import asyncio
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import astuple
from pathlib import Path

import juliapkg
import rattler
from filelock import FileLock

from pysciml.errors import JuliaError
from pysciml.solvers.julia import installation, sciml
from pysciml.solvers.julia.cache import Cache
from pysciml.solvers.julia.calling import WIDTHS
from pysciml.solvers.julia.installation import Installation, home

Say = Callable[[str], None]

_TRIAL = """
import ssl, sys
from pysciml.solvers.julia import cache, installation, runtime
julia = installation.Installation(*sys.argv[1:])
runtime.start(julia, cache.Cache(julia).folder)
runtime.load("PySciMLLoader")
"""

_MONTH = 30 * 24 * 3600
# The numbers of states for which Rodas5P's gradient is compiled now. Any other waits for its first model.
_USUAL_SIZES = range(2, 6)


def set_up(say: Say = print) -> Installation:
    """Choose a Julia for this Python environment and compile the core, telling `say` each step."""
    try:
        home().mkdir(parents=True, exist_ok=True)
        with FileLock(home() / "setup.lock"):
            if own := installation.requested():
                julia = _prepare(installation.describe(*own), say)
            else:
                julia = _from_juliapkg(say) or _from_path(say) or _from_conda_forge(say)
                installation.record(julia)
            _precompile_stiff_gradients(julia, say)
            _remove_old_caches(keep=Cache(julia).folder)
    except OSError as error:
        raise JuliaError(
            f"Cannot set Julia up in {home()}: {error}. Set PYSCIML_HOME to a folder that you can write to."
        ) from error
    return julia


def _prepare(julia: Installation, say: Say) -> Installation:
    say(f"Compiling the core with Julia {julia.version}.")
    Cache(julia).compile_core()
    # A Julia that needs a newer OpenSSL than Python has loaded ends the process that embeds it.
    command = [sys.executable, "-c", _TRIAL, *filter(None, astuple(julia))]
    trial = subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace")
    if trial.returncode:
        reason = "\n".join(trial.stderr.splitlines()[:3])
        raise JuliaError(
            f"{julia.executable} does not start inside this Python:\n{reason}\n"
            "Use an official Julia, or conda-forge's 1.12 or newer."
        )
    return julia


def _precompile_stiff_gradients(julia: Installation, say: Say) -> None:
    if sciml.missing(sciml.packages("Rodas5P")):
        return
    say("Precompiling stiff gradients by DifferentialEquations.jl, which at first takes minutes.")
    compile_kernel = Cache(julia).compile_kernel
    first, *others = (sciml.shared_source("Rodas5P", n, width) for n in _USUAL_SIZES for width in WIDTHS)
    # The first also compiles the extension, which the others need. Each takes about 1 GB.
    compile_kernel(first)
    with ThreadPoolExecutor(min(os.cpu_count() or 1, 4)) as pool:
        list(pool.map(compile_kernel, others))


def _from_juliapkg(say: Say) -> Installation | None:
    if juliapkg.offline(None):
        say("PYTHON_JULIAPKG_OFFLINE is set, so the core is set up alone.")
        return None
    say("Installing juliacall and DifferentialEquations.jl, which at first take minutes to compile.")
    try:
        return _prepare(installation.describe(juliapkg.executable(), juliapkg.project()), say)
    except Exception as error:  # juliapkg raises bare Exceptions
        say(f"juliapkg gave no working environment, so the core is set up alone. The reason: {error}")
        return None


def _from_path(say: Say) -> Installation | None:
    if executable := shutil.which("julia"):
        try:
            return _prepare(installation.describe(executable), say)
        except JuliaError as error:
            say(f"Passing over the Julia on PATH: {error}")
    return None


def _from_conda_forge(say: Say) -> Installation:
    prefix = home() / "conda"
    # An interrupted install can leave the executable without its libraries.
    complete = prefix / "complete"
    if not complete.exists():
        say("Installing Julia from conda-forge.")
        try:
            asyncio.run(_install(prefix))
        except Exception as error:  # rattler's errors have no common base
            raise JuliaError(
                f"Could not install Julia from conda-forge: {error}\n"
                "Put Julia 1.10 or newer on PATH and run `pysciml setup` again."
            ) from error
        complete.touch()
    return _prepare(installation.describe(str(prefix / "bin" / "julia")), say)


async def _install(prefix: Path) -> None:
    machine = rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], ["julia >=1.10"], virtual_packages=machine)
    await rattler.install(records, prefix)


def _remove_old_caches(keep: Path) -> None:
    # A recent cache may still serve a running process, or another Julia of the user's.
    for folder in keep.parent.iterdir():
        if folder != keep and time.time() - folder.stat().st_mtime > _MONTH:
            shutil.rmtree(folder, ignore_errors=True)
