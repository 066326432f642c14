"""MMPK-SciML: an encoder from a patient's covariates and samples to their random effects."""
