"""Checkpoints, and ONNX in both directions. Each loads on first use."""
