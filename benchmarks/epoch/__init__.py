"""One training epoch of MMPK-SciML with the published settings."""
