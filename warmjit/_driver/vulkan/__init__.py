"""Loads SPIR-V and runs it through wgpu. It knows no compiler."""
