"""Runs compiled kernels: the runtime that all GPUs share, and a driver for each back end."""
