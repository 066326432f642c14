from . import cohorts as cohorts
from . import models as models
from .data.dataset import Dataset as Dataset
from .data.reading import read_dataset as read_dataset
from .diagnostics.goodness import goodness_of_fit as goodness_of_fit
from .errors import DataError as DataError
from .errors import JuliaError as JuliaError
from .errors import ModelError as ModelError
from .errors import PyscimlError as PyscimlError
from .errors import SolveError as SolveError
from .estimation.fitting import fit as fit
from .estimation.mmpk.options import MMPK as MMPK
from .estimation.result import Fit as Fit
from .language.builder import model as model
from .language.expression import exp as exp
from .language.expression import log as log
from .language.expression import sqrt as sqrt
from .language.expression import where as where
from .language.model import Model as Model
from .language.residual import Additive as Additive
from .language.residual import Combined as Combined
from .language.residual import Fixed as Fixed
from .language.residual import LogNormal as LogNormal
from .language.residual import Proportional as Proportional
from .solvers.solver import Solver as Solver

__version__: str
