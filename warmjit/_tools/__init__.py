"""The `warmjit` command, the profiler, and the hooks for PyInstaller."""
