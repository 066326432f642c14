"""Virtual patients like those of the MMPK-SciML paper, whose own are not public. All of them are simulated."""

from pysciml.cohorts.published import fluorouracil, sunitinib

__all__ = ["fluorouracil", "sunitinib"]
