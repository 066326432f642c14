"""Simulated patients like those of the MMPK-SciML paper, whose own are not public."""

from pysciml.cohorts.published import fluorouracil, sunitinib

__all__ = ["fluorouracil", "sunitinib"]
