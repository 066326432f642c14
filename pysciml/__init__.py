"""Population pharmacokinetics with scientific machine learning, accelerated by Julia."""

import gc

import lazy_loader

__version__ = "0.1.0"

# The names in __init__.pyi load on first use, so that `pysciml --help` does not wait for PyTorch.
_load, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    # PyTorch, pandas and SymPy make a heap of lasting objects as they load, which the garbage collector would
    # search again and again. Freezing and thawing puts them straight among the old ones.
    if not gc.isenabled() or gc.get_freeze_count():
        return _load(name)
    gc.disable()
    try:
        return _load(name)
    finally:
        gc.freeze()
        gc.unfreeze()
        gc.enable()
