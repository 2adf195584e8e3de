"""Kernel IR to CUDA C, and through NVRTC to PTX and cubin."""
