"""Sharing one Julia with a user who also calls juliacall."""

import pytest

pytestmark = pytest.mark.sciml


@pytest.fixture
def variables(julia):
    if not julia.project:
        pytest.skip("juliacall's environment is not installed: it needs Julia's servers")
    return {"PYTHON_JULIACALL_EXE": julia.executable, "PYTHON_JULIACALL_PROJECT": julia.project}


def test_juliacall_may_be_used_after_a_kernel(variables, fresh):
    fresh("""
        kernel = load()
        from juliacall import Main
        assert Main.sum([1, 2, 3]) == 6
        Main.GC.gc()
        assert kernel(5000) == 5000
    """)


@pytest.mark.parametrize(
    "options", [{}, {"PYTHON_JULIACALL_THREADS": "2", "PYTHON_JULIACALL_HANDLE_SIGNALS": "yes"}]
)
def test_an_imported_juliacall_is_joined(variables, fresh, options):
    script = """
        from concurrent.futures import ThreadPoolExecutor
        from juliacall import Main
        project = Main.Base.active_project()
        assert load()(5000) == 5000
        with ThreadPoolExecutor(1) as pool:
            assert pool.submit(lambda: load(BODY + "# another")(5000)).result() == 5000
        Main.GC.gc()
        assert Main.Base.active_project() == project
    """
    fresh(script, **variables, **options)


def test_joining_from_another_thread_is_refused_rather_than_hanging(variables, fresh):
    script = """
        from concurrent.futures import ThreadPoolExecutor
        import juliacall
        with ThreadPoolExecutor(1) as pool:
            print(pool.submit(load).exception())
        assert load()(10) == 10
    """
    assert "Run one solve on that thread first" in fresh(script, **variables)
