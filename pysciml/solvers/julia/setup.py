"""Finds or installs a Julia and compiles the core. Nothing else in pysciml downloads."""

import asyncio
import shutil
from collections.abc import Callable

from filelock import FileLock

from pysciml.errors import JuliaError
from pysciml.solvers.julia import installation
from pysciml.solvers.julia.cache import Cache
from pysciml.solvers.julia.installation import Installation, home


def set_up(say: Callable[[str], None] = print) -> Installation:
    """Choose a Julia for this Python environment and compile the core, telling `say` each step."""
    home().mkdir(parents=True, exist_ok=True)
    with FileLock(home() / "setup.lock"):
        julia = _from_path(say) or _from_conda_forge(say)
        say(f"Compiling the core with Julia {julia.version}.")
        Cache(julia).compile_core()
        installation.record(julia)
    return julia


def _from_path(say: Callable[[str], None]) -> Installation | None:
    if executable := shutil.which("julia"):
        try:
            return installation.describe(executable)
        except JuliaError as error:
            say(f"Passing over the Julia on PATH: {error}")
    return None


def _from_conda_forge(say: Callable[[str], None]) -> Installation:
    import rattler

    prefix = home() / "conda"

    async def install() -> None:
        records = await rattler.solve(
            ["conda-forge"], ["julia >=1.10"], virtual_packages=rattler.VirtualPackage.detect()
        )
        await rattler.install(records, prefix)

    if not (prefix / "bin" / "julia").exists():
        say("Installing Julia from conda-forge.")
        asyncio.run(install())
    return installation.describe(str(prefix / "bin" / "julia"))
