"""Those of numba's settings that shape its code."""

from __future__ import annotations

import os
from typing import Any

from warmjit._base.imports import import_whole, imported
from warmjit._numba import environment

# Each variable, without its NUMBA_ prefix: its default, and its attribute in `numba.config`.
_SETTINGS = {
    "BOUNDSCHECK": ("", "BOUNDSCHECK"),  # 0 is not the default: it overrides the option.
    "CPU_FEATURES": ("", "CPU_FEATURES"),
    "CPU_NAME": ("", "CPU_NAME"),
    "DEBUGINFO": ("0", "DEBUGINFO_DEFAULT"),
    "DEBUG_ARRAY_OPT": ("0", "DEBUG_ARRAY_OPT"),  # A parallel loop then prints as it runs.
    "DEBUG_ARRAY_OPT_RUNTIME": ("0", "DEBUG_ARRAY_OPT_RUNTIME"),
    "DEBUG_JIT": ("0", "DEBUG_JIT"),
    "DEBUG_NRT": ("0", "DEBUG_NRT"),
    "DEBUG_NRT_STACK_LIMIT": ("0", "DEBUG_NRT_STACK_LIMIT"),
    "DISABLE_INTEL_SVML": ("0", "DISABLE_INTEL_SVML"),
    "ENABLE_AVX": ("", None),
    "EXTEND_VARIABLE_LIFETIMES": ("0", "EXTEND_VARIABLE_LIFETIMES"),
    "FULL_TRACEBACKS": ("0", "FULL_TRACEBACKS"),  # A failed bounds check then prints.
    "GDB_BINARY": ("", None),
    "LLVM_REFPRUNE_FLAGS": ("all", "LLVM_REFPRUNE_FLAGS"),
    "LLVM_REFPRUNE_PASS": ("1", "LLVM_REFPRUNE_PASS"),
    "LOOP_VECTORIZE": ("1", "LOOP_VECTORIZE"),
    "OPT": ("3", "OPT"),
    "PARFOR_MAX_TUPLE_SIZE": ("100", "PARFOR_MAX_TUPLE_SIZE"),
    "SLP_VECTORIZE": ("0", "SLP_VECTORIZE"),
}
# These change the defaults of others, by rules that are left to numba.
_INDIRECT = ("NUMBA_DEBUG", "NUMBA_DEVELOPER_MODE", "NUMBA_ENABLE_PROFILING", "VS_PROFILER")


def settings() -> dict[str, str]:
    """The key's part for each setting, given or detected, that differs from its default."""
    config = _config()
    found = environment.settings(config)
    variables = config._env_reloader.old_environ if config else os.environ
    for name, (default, attribute) in _SETTINGS.items():
        value = str(variables.get(f"NUMBA_{name}", default)).strip()
        if config and attribute:  # Code may have overridden the variable.
            actual = getattr(config, attribute)
            if isinstance(actual, int):
                actual = "max" if getattr(actual, "is_opt_max", False) else int(actual)
            value = default if actual is None else str(actual)
        if value != default:
            found[f"NUMBA_{name}"] = value
    return found


def is_disabled() -> bool:
    """Whether NUMBA_DISABLE_JIT is on."""
    if config := _config():
        return bool(config.DISABLE_JIT)
    text = os.environ.get("NUMBA_DISABLE_JIT", "").strip()
    return text.isdecimal() and int(text) != 0


def _config() -> Any:
    """`numba.config`, up to date; None if the variables tell all."""
    if not imported("numba"):
        is_indirect = any(map(os.environ.get, _INDIRECT))
        if not is_indirect and not os.access(".numba_config.yaml", os.F_OK):
            return None
    config = import_whole("numba.core.config")
    config.reload_config()  # The compiler would do this, but after the key was made.
    return config
