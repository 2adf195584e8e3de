"""The programs that people run: `cli` is the `warmjit` command, and `profile` is the profiler."""
