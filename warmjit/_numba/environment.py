"""Reads numba's settings, and repeats what it detects about its environment, without importing it.

What shapes all code is a setting, and so a part of every key. What only some code depends on is a
condition of the entries that hold such code. A setting that observes a compile keeps functions off
the cache, since a hit would give it nothing to observe.
"""

from __future__ import annotations

import ctypes
import functools
import os
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from warmjit._base import host
from warmjit._base.imports import import_whole, imported
from warmjit._numba import installed, processor, runtime, support
from warmjit._program import library

# Each variable that shapes CPU code, without its NUMBA_ prefix, with its default and its attribute
# in `numba.config`. numba's other variables are in no key.
_SETTINGS = {
    "BOUNDSCHECK": ("", "BOUNDSCHECK"),  # 0 is not the default: it overrides the option.
    "CPU_FEATURES": ("", "CPU_FEATURES"),
    "CPU_NAME": ("", "CPU_NAME"),
    "DEBUGINFO": ("0", "DEBUGINFO_DEFAULT"),
    "DEBUG_ARRAY_OPT_RUNTIME": ("0", "DEBUG_ARRAY_OPT_RUNTIME"),
    "DEBUG_JIT": ("0", "DEBUG_JIT"),
    "DEBUG_NRT": ("0", "DEBUG_NRT"),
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
    "USE_LEGACY_TYPE_SYSTEM": ("1", "USE_LEGACY_TYPE_SYSTEM"),
}
# Each variable under which a compile prints, warns, or reports to another tool, with its attribute
# in `numba.config`. Those that turn others on come first.
_OBSERVERS = {
    name: {"DUMP_ANNOTATION": "ANNOTATE", "DUMP_HTML": "HTML"}.get(name, name)
    for name in """DEBUG DEBUG_FRONTEND DEBUG_TYPEINFER ALWAYS_WARN_UNINIT_VAR CHROME_TRACE
    DEBUG_ARRAY_OPT DEBUG_ARRAY_OPT_STATS DEBUG_INLINE_CLOSURE DEBUG_NRT_STACK_LIMIT
    DEBUG_PRINT_AFTER DEBUG_PRINT_BEFORE DEBUG_PRINT_WRAP DIFF_IR DUMP_ANNOTATION DUMP_ASSEMBLY
    DUMP_BYTECODE DUMP_CFG DUMP_FUNC_OPT DUMP_HTML DUMP_IR DUMP_LLVM DUMP_OPTIMIZED DUMP_SSA
    ENABLE_PROFILING JIT_COVERAGE PARALLEL_DIAGNOSTICS TRACE""".split()
}
_OFF = (None, 0, "", "0", "none")
#: The end of the uncacheable reason that such a variable gives.
OBSERVED = "is set, which needs a compile"
# These change the defaults of others, by rules that are left to numba.
_INDIRECT = ("NUMBA_DEBUG", "NUMBA_DEVELOPER_MODE", "NUMBA_ENABLE_PROFILING", "VS_PROFILER")
_TYPED_POINTERS = "LLVMLITE_ENABLE_IR_LAYER_TYPED_POINTERS"

_SVML_LIBRARIES = {"linux": "libsvml.so", "darwin": "libsvml.dylib", "win32": "svml_dispmd"}
# numba leaves AVX off on these models unless it is asked to use it.
_SLOW_WITH_AVX = ("corei7-avx", "core-avx-i", "sandybridge", "ivybridge", "nocona")
_BLAS, _BLAS_INTEGERS, _THREADS = "SciPy's BLAS", "the integers of BLAS", "NUMBA_NUM_THREADS"
_BLAS_SYMBOLS = ("numba_xx", "numba_ez_", "numba_raw_")


def settings() -> dict[str, str]:
    """Return the key's part for each setting, given or detected, that differs from its default."""
    config = _config()
    found = _detected_settings(config)
    variables = config._env_reloader.old_environ if config else host.variables()
    for name, (default, attribute) in _SETTINGS.items():
        value = str(variables.get(f"NUMBA_{name}", default)).strip()
        # Code may have overridden the variable, unless this version of numba lacks the setting.
        if attribute and hasattr(config, attribute):
            actual = getattr(config, attribute)
            if isinstance(actual, int):
                actual = "max" if getattr(actual, "is_opt_max", False) else int(actual)
            value = default if actual is None else str(actual)
        if value != default:
            found[f"NUMBA_{name}"] = value
    return found


def reason_to_compile() -> str | None:
    """Name a setting that observes compiles, as an uncacheable reason, if one is on."""
    config = _config()
    names = (name for name, attribute in _OBSERVERS.items() if _is_on(config, name, attribute))
    return next((f"NUMBA_{name} {OBSERVED}" for name in names), None)


def monitors_calls() -> bool:
    """Whether NUMBA_ENABLE_SYS_MONITORING is on."""
    return _is_on(_config(), "ENABLE_SYS_MONITORING", "ENABLE_SYS_MONITORING")


def _is_on(config: Any, name: str, attribute: str) -> bool:
    value = getattr(config, attribute, None) if config else os.environ.get(f"NUMBA_{name}")
    return value not in _OFF


def is_disabled() -> bool:
    """Whether NUMBA_DISABLE_JIT is on."""
    if config := _config():
        return bool(config.DISABLE_JIT)
    if numba := imported("numba"):
        return bool(numba.config.DISABLE_JIT)
    text = os.environ.get("NUMBA_DISABLE_JIT", "").strip()
    return text.isdecimal() and int(text) != 0


def plain_options(given: Mapping[str, Any]) -> dict[str, Any]:
    """Return a decorator's options, with sets and dicts in place of numba's option objects."""
    return {name: _plain_option(value) for name, value in given.items()}


def _plain_option(value: Any) -> Any:
    if library.is_numba_class(type(value), "FastMathOptions"):
        return set(value.flags)
    if library.is_numba_class(type(value), "ParallelOptions"):
        return value.enabled and {part: getattr(value, part) for part in value.__slots__[1:]}
    return value


def _config() -> Any:
    """Return `numba.config`, up to date, or None if only the environment variables count."""
    if not imported("numba"):
        is_indirect = any(map(host.variables().get, _INDIRECT))
        if not is_indirect and not os.access(".numba_config.yaml", os.F_OK):
            return None
    if support.fault_after_import():
        return None
    config = import_whole("numba.core.config")
    config.reload_config()  # The compiler would do this, but after the key was made.
    return config


def _detected_settings(config: Any) -> dict[str, str]:
    """Return the detected settings that are unusual. `config` is numba's, if it is imported."""
    found = {}
    uses_svml = getattr(config, "USING_SVML", None)
    if _finds_svml() if uses_svml is None else uses_svml:
        found["NUMBA_USING_SVML"] = "1"
    variables = config._env_reloader.old_environ if config else {}
    if config and "NUMBA_ENABLE_AVX" not in variables and _is_avx_overridden(config):
        found["NUMBA_ENABLE_AVX"] = str(int(config.ENABLE_AVX))
    if _system_hides_avx():
        found["NUMBA_OS_SUPPORTS_AVX"] = "0"
    has_typed_pointers = getattr(
        sys.modules.get("llvmlite"), "ir_layer_typed_pointers_enabled", None
    )
    if has_typed_pointers is None:
        has_typed_pointers = host.variables().get(_TYPED_POINTERS, "1") == "1"
    if not has_typed_pointers:
        found[_TYPED_POINTERS] = "0"
    if (sys.hash_info.algorithm, sys.hash_info.cutoff) != ("siphash13", 0):
        found["Python's string hash"] = f"{sys.hash_info.algorithm} {sys.hash_info.cutoff}"
    return found


def used_by(queries: bytes, imports: Iterable[str]) -> list[str]:
    """Return the label of each condition of new code, given its stored queries and its imports."""
    from warmjit._numba.extensions import stored_queries

    queries_about = functools.partial(stored_queries.load, queries)
    labels = []
    # `convolve` and `correlate` use BLAS for floats if it is there, and otherwise a loop.
    for query in queries_about("function numba.np.arraymath._np_correlate_core"):
        dtypes = [str(getattr(kind, "dtype", "float")) for kind in query.types[:2]]
        if all(name.startswith(("float", "complex")) for name in dtypes):
            labels.append(_BLAS)
    if calls_blas(imports):
        labels.append(_BLAS_INTEGERS)
    if queries_about("function numba.np.ufunc.parallel.set_num_threads"):
        labels.append(_THREADS)
    return labels


def calls_blas(imports: Iterable[str]) -> bool:
    """Whether code that imports these symbols calls SciPy's BLAS or LAPACK."""
    return any(name.startswith(_BLAS_SYMBOLS) for name in imports)


def conditions(labels: Iterable[str]) -> dict[str, str]:
    """Return the present value of each of these conditions that is about the environment."""
    return {label: _CONDITIONS[label]() for label in labels if label in _CONDITIONS}


def conditions_on_blas(conditions: Mapping[str, str]) -> dict[str, str]:
    """Return those of an entry's conditions without which a call of BLAS would corrupt memory."""
    return {label: text for label, text in conditions.items() if label == _BLAS_INTEGERS}


def thread_limit() -> str:
    """Return the number that code which calls `set_num_threads` checks its argument against."""
    return str(import_whole("numba").config.NUMBA_NUM_THREADS)


def _numbas_blas() -> Any:
    """Return a value that is true if numba finds SciPy's BLAS, or None before its first compile."""
    return getattr(sys.modules.get("numba.np.arraymath"), "_HAVE_BLAS", None)


def settled_blas() -> bool | None:
    """Whether numba has BLAS, or None if it will look only when it needs to know."""
    return found if type(found := _numbas_blas()) is bool else None


def _blas() -> str:
    """Say whether numba has found SciPy's BLAS, or would find it."""
    is_present = _numbas_blas()
    if is_present is None:
        try:
            is_present = bool(import_whole("scipy.linalg.cython_blas"))
        except Exception:  # A broken installation can raise anything.
            is_present = False
    return "present" if is_present else "absent"


_CONDITIONS: dict[str, Callable[[], str]] = {
    _BLAS: _blas,
    _BLAS_INTEGERS: runtime.blas_integers,
    _THREADS: thread_limit,
}


def _finds_svml() -> bool:
    """Whether numba would use Intel's vector library."""
    return _has_svml() and os.environ.get("NUMBA_DISABLE_INTEL_SVML", "0").strip() == "0"


@functools.cache
def _has_svml() -> bool:
    """Whether Intel's vector library loads, and llvmlite was built to call it."""
    try:
        ctypes.CDLL(_SVML_LIBRARIES[sys.platform])
    except (OSError, KeyError):
        return False
    if sys.platform != "linux":
        return bool(import_whole("llvmlite.binding").targets.has_svml())
    try:
        llvm = ctypes.CDLL(f"{installed.package_folder('llvmlite')}/binding/libllvmlite.so")
    except OSError:
        return False
    return bool(llvm.LLVMPY_HasSVMLSupport())


def _is_avx_overridden(config: Any) -> bool:
    """Whether the program has assigned to `numba.config.ENABLE_AVX`."""
    return bool(config.ENABLE_AVX) != _default_avx(config, config.CPU_NAME)


@functools.cache
def _default_avx(config: Any, cpu_name: str | None) -> bool:
    model = cpu_name or config.ll.get_host_cpu_name()
    return config._os_supports_avx() and model not in _SLOW_WITH_AVX


@functools.cache
def _system_hides_avx() -> bool:
    """Whether /proc/cpuinfo lacks AVX though the process can execute it. numba then avoids it."""
    if "avx" not in processor.describe().split():
        return False
    try:
        with open("/proc/cpuinfo", "rb", buffering=1024) as file:
            flags = next((line for line in file if line.startswith(b"flags")), b"")
    except OSError:
        return False
    return b"avx" not in flags.split()
