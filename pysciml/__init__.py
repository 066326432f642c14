"""Population pharmacokinetics with scientific machine learning, accelerated by Julia."""

import lazy_loader

__version__ = "0.1.0"

# The names in __init__.pyi load on first use, so that `pysciml --help` does not wait for PyTorch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
