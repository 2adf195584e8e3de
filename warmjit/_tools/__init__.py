"""The `warmjit` command and the profiler."""
