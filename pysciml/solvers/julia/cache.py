"""Compiles the Julia core and generated kernels to native code, once, in a folder on disk.

Each pair of a Julia and a version of the core has its own folder, which serves Julia as a depot and, under
`packages/`, as an environment. The core is copied into it, so nothing is written beside the installed package
and an edit to the sources cannot reach a process that is already running. That copy is an environment too,
since Julia 1.10 looks for extensions only in those with a project file.
"""

import hashlib
import os
import re
import subprocess
from pathlib import Path

from filelock import FileLock

from pysciml.errors import JuliaError
from pysciml.solvers.julia.installation import Installation, home, read_project

_PACKAGE = Path(__file__).parents[2]

# A wheel carries the Julia package inside the Python one, where it cannot collide with PyJulia's `julia`.
CORE = _PACKAGE / "_julia" if (_PACKAGE / "_julia").is_dir() else _PACKAGE.parent / "julia"

_COMPILE = """
cache, name, environment... = ARGS
pushfirst!(DEPOT_PATH, cache)
packages = joinpath(cache, "packages")
copy!(LOAD_PATH, [joinpath(packages, "PySciML"), packages, environment..., "@stdlib"])
try
    Base.compilecache(Base.identify_package(name)) isa Exception && exit(1)
catch error
    showerror(stderr, error)
    exit(1)
end
"""
# Before it writes a package and exits, Julia would collect its garbage, for a fifth of a kernel's time.
_MODULE = """\
module {name}
{body}
ccall(:jl_generating_output, Cint, ()) == 1 && GC.enable(false)
end
"""


class Cache:
    """The compiled packages for one Julia and the core's sources as they are now."""

    def __init__(self, julia: Installation) -> None:
        self.julia = julia
        paths = [CORE / "Project.toml", *sorted(CORE.glob("src/**/*.jl")), *sorted(CORE.glob("ext/**/*.jl"))]
        self._core = {f"PySciML/{path.relative_to(CORE).as_posix()}": path.read_bytes() for path in paths}
        self._loader = {"PySciMLLoader.jl": Path(__file__).with_name("loader.jl").read_bytes()}
        # The library's size and time reveal a Julia that was upgraded in place after setup.
        library = os.stat(julia.library)
        key = (julia.version, julia.library, library.st_size, library.st_mtime_ns, self._core, self._loader)
        self.folder = home() / "cache" / _digest(repr(key))

    def compile_core(self) -> None:
        """Compile PySciML.jl and the loader of kernels, unless the cache has them."""
        self._compile("PySciMLLoader", self._loader)
        self._compile("PySciML", self._core)

    def compile_kernel(self, body: str) -> str:
        """Compile a module body as a package unless the cache has it, and return the package's name."""
        self.compile_core()
        # A kernel may use the packages of juliacall's environment.
        environment = read_project(self.julia.project) if self.julia.project else ""
        name = f"Kernel_{_digest(f'{body}{environment}')}"
        self._compile(name, {f"{name}.jl": _MODULE.format(name=name, body=body).encode()})
        return name

    def count_kernels(self) -> int:
        """Return the number of compiled kernels."""
        return len(list(self.folder.glob("ready/Kernel_*")))

    def _compile(self, name: str, files: dict[str, bytes]) -> None:
        ready = self.folder / "ready" / name
        if ready.exists():
            return
        try:
            ready.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(self.folder / "locks" / name):
                if ready.exists():
                    return
                for relative, content in files.items():
                    path = self.folder / "packages" / relative
                    path.parent.mkdir(parents=True, exist_ok=True)
                    path.write_bytes(content)
                self._run_compiler(name)
                ready.touch()
        except OSError as error:
            raise JuliaError(
                f"Cannot compile into {self.folder}: {error}. "
                "Set PYSCIML_HOME to a folder that you can write to, and run `pysciml setup`."
            ) from error

    def _run_compiler(self, name: str) -> None:
        # In a process of its own, Ctrl-C stops the compiler and its messages can be put into the error.
        command = [self.julia.executable, "--startup-file=no", "-e", _COMPILE, str(self.folder), name]
        command += [self.julia.project] if self.julia.project else []
        result = subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace")
        if result.returncode:
            reason = re.sub(r"(?m)^(Stacktrace:| +\[\d+\] | +@ |.*Kernel_\w+\.jl).*\n?", "", result.stderr)
            raise JuliaError(
                f"Julia {self.julia.version} could not compile {name} in {self.folder / 'packages'}:\n"
                f"{reason.strip()}\n"
                "Unless that is a mistake in your own Julia code, check Julia with `pysciml doctor`."
            )


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:20]
