"""The CPU and CUDA, each behind `interface.Target`."""
