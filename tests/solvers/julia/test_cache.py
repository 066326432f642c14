from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from pysciml.errors import JuliaError
from pysciml.solvers.julia import cache, installation

ANSWER = """
    from pathlib import Path
    from pysciml.solvers.julia import cache
    cache.CORE = Path(os.environ["CORE"])
    print(load("using PySciML; f(n) = PySciML.answer() + n; entry_point() = @cfunction(f, Int, (Int,))")(0))
"""


@pytest.fixture
def core(tmp_path, julia, empty_home):
    """A one-line core that the tests may edit, and an empty cache."""
    empty_home.mkdir()
    installation.record(julia)
    folder = tmp_path / "core"
    (folder / "src").mkdir(parents=True)
    (folder / "Project.toml").write_bytes((cache.CORE / "Project.toml").read_bytes())
    (folder / "src" / "PySciML.jl").write_text('module PySciML\ninclude("answer.jl")\nend')
    (folder / "src" / "answer.jl").write_text("answer() = 1")
    return folder


def files_in(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*")}


def test_a_kernel_is_compiled_once_and_again_when_the_core_changes(core, fresh, tmp_path):
    def answer(_=None):
        return fresh(ANSWER, CORE=str(core))

    sources = files_in(core)
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(answer, range(2))) == ["1", "1"]
    assert files_in(core) == sources

    # Julia's loader says so when it finds a cache stale and compiles again.
    compiled = files_in(installation.home())
    script = "    sys.stderr.flush(); os.dup2(1, 2)" + ANSWER
    log = fresh(script, CORE=str(core), JULIA_DEBUG="loading")
    assert "Loading object cache file" in log
    assert "Precompiling" not in log
    assert files_in(installation.home()).keys() == compiled.keys()

    (core / "src" / "answer.jl").write_text("answer() = 2")
    assert answer() == "2"


def test_each_julia_has_its_own_cache(julia):
    assert cache.Cache(julia).folder == cache.Cache(julia).folder
    assert cache.Cache(julia).folder != cache.Cache(replace(julia, version="1.99.0")).folder


def test_a_cache_that_cannot_be_written_names_the_remedy(julia, empty_home):
    empty_home.write_text("a file is in the way")
    with pytest.raises(JuliaError, match="Set PYSCIML_HOME"):
        cache.Cache(julia).compile_core()
