"""The NumPy back end. Start reading at `executable.py`."""
