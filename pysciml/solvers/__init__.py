"""The Solver and its two engines."""
