"""The table of what numba-cuda computes on a real GPU, for each operation, type and edge value.

To record it again, run this file on a machine with an NVIDIA GPU and numba-cuda.
"""

import cmath
import concurrent.futures
import functools
import io
import itertools
import lzma
import math
import multiprocessing
import sys
from pathlib import Path

import numpy as np

TABLE = Path(__file__).with_name("answers.npz.xz")
TYPES = """bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64 complex64
    complex128""".split()
#: Stands for a store of `a` in an array. The array's type follows.
STORE = "store in "

_UNARY = [
    *"-a +a ~a abs(a) round(a) int(a) float(a) bool(a) complex(a) a.real a.imag".split(),
    *["not a", "a.conjugate()", "round(a, 1)", "round(a, -1)", "a ** 2", "a ** -2", "a ** 0.5"],
    *["a << 64", "a >> 64", "a << 33", "a % 3", "a // -3", "a / 0", "a * 0.5", "math.pow(a, 2)"],
    *["min(a, 0)", "max(a, 0.0)", "max(a, a, 1.0)", "min(np.float32(1), a, 2)", "min((a, 1.0))"],
    *(f"math.{name}(a)[{part}]" for name in ("frexp", "modf") for part in (0, 1)),
    *(
        f"math.{name}(a)"
        for name in """floor ceil trunc fabs sqrt exp exp2 expm1 log log2 log10 log1p sin cos tan
        asin acos atan sinh cosh tanh asinh acosh atanh erf erfc gamma lgamma degrees radians isnan
        isinf isfinite""".split()
    ),
    *(
        f"cmath.{name}(a)"
        for name in """exp log log10 sqrt sin cos tan sinh cosh tanh asin acos atan asinh acosh
        atanh isnan isinf isfinite phase""".split()
    ),
    *(
        f"np.{name}(a)"
        for name in """sin cos tan arcsin arccos arctan sinh cosh tanh arcsinh arccosh arctanh
        deg2rad rad2deg exp exp2 expm1 log log2 log10 log1p sqrt cbrt fabs absolute rint floor ceil
        trunc sign signbit square reciprocal negative positive conjugate invert logical_not isnan
        isinf isfinite""".split()
    ),
    *(f"cuda.{name}(a)" for name in ("popc", "clz", "ffs", "brev", "cbrt")),
    *(f"np.{name.replace('bool', 'bool_')}(a)" for name in TYPES),
    *(STORE + name for name in TYPES),
]
_BINARY = [
    *(f"a {symbol} b" for symbol in "+ - * / // % ** << >> & | ^ < <= > >= == != and or".split()),
    *["min(a, b)", "max(a, b)", "divmod(a, b)[0]", "divmod(a, b)[1]", "complex(a, b)"],
    *["a if a else b", "cuda.selp(a != 0, a, b)", "cuda.fma(a, b, b)"],
    *(
        f"math.{name}(a, b)"
        for name in "pow atan2 hypot copysign fmod remainder nextafter ldexp".split()
    ),
]
_UFUNCS = [
    f"np.{name}(a, b)"
    for name in """add subtract multiply divide floor_divide remainder fmod power arctan2 hypot
    copysign maximum minimum fmax fmin greater greater_equal less less_equal equal not_equal
    logical_and logical_or logical_xor bitwise_and bitwise_or bitwise_xor left_shift
    right_shift""".split()
]
_COMMON = {"int32", "int64", "uint64", "float32", "float64"}
#: Each combination of the arguments' types.
CASES = [*itertools.product(TYPES), *itertools.product(TYPES, repeat=2)]


def edge_values(name, is_alone):
    """Return the values to try for a type. The only argument of an operation gets more."""
    dtype, inf, nan = np.dtype(name), math.inf, math.nan
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind in "iu":
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        more = [3, 31, 63, 127, 255, 40000, -40000, 2**31, 2**32] if is_alone else []
        wanted = [0, 1, 2, 7, 33, 64, -1, -7, 2**32 + 1, 2**53 + 1, low, high, *more]
        return np.array([n for n in dict.fromkeys(wanted) if low <= n <= high], dtype)
    if dtype.kind == "c":
        return np.array(
            [0, 1, -2, 1j, 0.5 - 1.5j, -3 + 4j, complex(inf, 1), complex(1, nan)], dtype
        )
    wanted = [0.0, -0.0, 1.0, -1.0, 0.5, 3.0, -2.5, 1e17, np.finfo(dtype).smallest_subnormal]
    more = [1.5, -0.25, 200, -200, 300, 40000, -40000, 70000, 4e9, -4e9, 1e19, -1e19, 1e30]
    with np.errstate(over="ignore"):
        return np.array([*wanted, inf, -inf, nan, *(more if is_alone else [])]).astype(dtype)


def columns(case):
    """Return an array for each argument, which together hold every combination of values."""
    axes = [edge_values(name, len(case) == 1) for name in case]
    return [grid.ravel() for grid in np.meshgrid(*axes, indexing="ij")]


def kernel_source(case, typed):
    """Return a function that stores each expression in a row of the array for its result's type.

    Each result has a thread of its own, because some operations end their thread in numba-cuda.
    """
    names, kinds = "ab"[: len(case)], list(dict.fromkeys(typed.values()))
    parameters = ", ".join(f"all_{name}" for name in [*names, *kinds])
    lines = [f"def kernel(finished, {parameters}):", "k, i = cuda.grid(2)"]
    lines += [f"{name} = all_{name}[i]" for name in names]
    rows = dict.fromkeys(kinds, 0)
    for number, (text, kind) in enumerate(typed.items()):
        value = "a" if text.startswith(STORE) else text
        lines.append(f"if k == {number}: all_{kind}[{rows[kind]}, i] = {value}")
        rows[kind] += 1
    return "\n    ".join([*lines, "finished[k, i] = 1"])


def run(kernel, case, typed):
    """Launch a kernel from `kernel_source`, and return the results of each expression.

    A result is masked if its thread ended without one.
    """
    given, kinds = columns(case), list(typed.values())
    outs = {kind: np.zeros((kinds.count(kind), len(given[0])), kind) for kind in kinds}
    finished = np.zeros((len(typed), len(given[0])), np.int32)
    kernel[(1, len(given[0])), len(typed)](finished, *given, *outs.values())
    rows = {kind: iter(out) for kind, out in outs.items()}
    pairs = zip(typed.items(), finished, strict=True)
    return {text: np.ma.array(next(rows[kind]), mask=row == 0) for (text, kind), row in pairs}


@functools.cache
def _stored():
    return np.load(io.BytesIO(lzma.decompress(TABLE.read_bytes())))


def recorded(case):
    """Return numba-cuda's results of each expression that it compiles for these types."""
    table, found = _stored(), {}
    for kind in TYPES:
        if (name := f"{' '.join(case)} to {kind}") in table:
            rows = np.ma.array(table[name], mask=table[f"{name} mask"])
            found |= zip(table[f"{name} by"].astype(str).tolist(), rows, strict=True)
    return found


def _define(source):
    from numba import cuda

    scope = {"np": np, "math": math, "cmath": cmath, "cuda": cuda}
    exec(source, scope)
    return scope["kernel"]


def _result_type(text, case):
    """Return the name of the type that numba-cuda gives an expression, or None if it has none."""
    from numba.cuda import compiler, types
    from numba.cuda.core.typed_passes import type_inference_stage
    from numba.cuda.descriptor import cuda_target

    if text.startswith(STORE):
        return text.removeprefix(STORE)
    function = _define(f"def kernel({', '.join('ab'[: len(case)])}): return {text}")
    given = [getattr(types, name.replace("bool", "boolean")) for name in case]
    contexts = cuda_target.typing_context, cuda_target.target_context
    for context in contexts:
        context.refresh()
    try:
        result = type_inference_stage(*contexts, compiler.run_frontend(function), given, None)[1]
    except Exception:
        return None
    return name if (name := str(types.unliteral(result))) in TYPES else None


def _answers(case, typed):
    """Run the expressions on numba-cuda, leaving out those that it types but cannot compile."""
    from numba import cuda

    try:
        return run(cuda.jit(_define(kernel_source(case, typed))), case, typed) if typed else {}
    except Exception:
        items, middle = list(typed.items()), len(typed) // 2
        halves = (items[:middle], items[middle:]) if middle else ()
        return {k: v for half in halves for k, v in _answers(case, dict(half)).items()}


def _record(case):
    np.row_stack = np.vstack  # numba-cuda 0.30 needs this name, which NumPy 2.5 has dropped.
    has_ufuncs = len({*case}) == 1 or {*case} <= _COMMON
    texts = _UNARY if len(case) == 1 else _BINARY + (_UFUNCS if has_ufuncs else [])
    typed = {text: kind for text in texts if (kind := _result_type(text, case))}
    answers, arrays = _answers(case, typed), {}
    for kind in {typed[text] for text in answers}:
        name, chosen = f"{' '.join(case)} to {kind}", [t for t in answers if typed[t] == kind]
        rows = np.ma.stack([answers[text] for text in chosen])
        arrays[name], arrays[f"{name} mask"] = rows.data, np.ma.getmaskarray(rows)
        arrays[f"{name} by"] = np.array(chosen, "S")
    return arrays


if __name__ == "__main__":
    context, packed = multiprocessing.get_context("spawn"), io.BytesIO()
    with concurrent.futures.ProcessPoolExecutor(mp_context=context) as pool:
        found = {name: array for each in pool.map(_record, CASES) for name, array in each.items()}
    np.savez(packed, **dict(sorted(found.items())))
    Path(sys.argv[1] if sys.argv[1:] else TABLE).write_bytes(lzma.compress(packed.getvalue()))
