"""Runs a block as loops that Numba compiles. `executable.py` is the place to start reading."""
