"""Reports on a fit."""
