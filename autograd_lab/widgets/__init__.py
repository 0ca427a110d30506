"""The notebook widgets. Each is a thin view over a plain object, and loads on first use."""
