"""Ready models. Print one to see its equations, and change its values with `with_values`."""

from pysciml.models.compartmental import compartmental
from pysciml.models.published import fluorouracil, sunitinib

__all__ = ["compartmental", "fluorouracil", "sunitinib"]
