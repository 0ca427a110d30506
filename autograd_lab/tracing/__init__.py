"""Runs a model's Python on tensors that have no values, and notices when that run is out of date.

Start reading at `recording.py`.
"""
