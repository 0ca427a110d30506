"""Functions that take a function: derivatives, `scan`, `checkpoint` and `vmap`."""
