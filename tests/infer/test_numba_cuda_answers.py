"""Every operator, function and cast, against what numba-cuda computes on a real GPU."""

import cmath
import contextlib
import math
import re

import numpy as np
import pytest
from support import answers
from support.kernels import in_groups, kernel_of
from support.project import define

from warmjit import CompileError
from warmjit._infer.program import Inference
from warmjit._program.architectures import CudaArch
from warmjit._program.freezing import Describer
from warmjit._program.program import Program
from warmjit._program.types.model import NAMED
from warmjit._specialize.carrying import PartialApplication
from warmjit._specialize.residual import specialize

#: The expressions where numba.cuda contradicts Python and NumPy. docs/kernels.md lists them.
KEPT = re.compile(
    r"a (%|//|\*\*|<<|>>|/) |divmod|round\(a, |np\.(left|right)_shift|cmath\.exp|np\.(tanh|arccosh)"
)
#: The expressions whose results have exactly the recorded bits, unless they are complex.
EXACT = re.compile(
    r"(?!.*(\*\*|fma))(?!c?math\.|np\.|cuda\.cbrt)|math\.(floor|ceil|trunc|fabs|sqrt|fmod|remainder|"
    r"copysign|nextafter|ldexp|frexp|modf)|np\.(float|f?max|f?min)"
)
QUICK = ["float64", "float16", "int16", "float32 float32", "int64 int64", "float32 int32"]
QUICK_ON_VULKAN = ["float64 float32", "int8 int64"]


def is_refused(text, case):
    """numba.cuda converts anything to an integer for these, and drops an imaginary part."""
    is_bitwise = re.match(r"cuda\.(popc|clz|brev)", text) and np.dtype(case[0]).kind not in "iu"
    is_real_store = text.startswith(answers.STORE) and not re.search("complex|bool", text)
    return is_bitwise or (is_real_store and case[0].startswith("complex"))


def is_denormal(number):
    return number.dtype.kind == "f" and 0 < abs(number) < np.finfo(number.dtype).tiny


def agree(text, case, ours, theirs):
    """Compare two arrays or numbers of one type, with the accuracy that the docs promise."""
    kind = ours.dtype.kind
    if kind not in "fc":
        return ours == theirs
    same = (ours == theirs) | (np.isnan(ours) & np.isnan(theirs))
    if kind == "f" and EXACT.match(text):
        return same & ((np.signbit(ours) == np.signbit(theirs)) | np.isnan(ours))
    # numba.cuda computes some functions of a complex64 with its precision, but widens the result.
    eps = np.finfo("f4" if "complex64" in case and "cmath" in text else ours.dtype).eps
    size = np.maximum(abs(theirs), 1 if "lgamma" in text else np.finfo(ours.dtype).tiny)
    steps = 16 if kind == "c" else 4 if eps < 1e-4 else 1
    return same | (np.isfinite(theirs) & (abs(ours - theirs) <= steps * eps * size))


def references(text, arguments, dtype):
    """Yield the results of Python and of NumPy, on the arguments as given and as converted."""
    if text.startswith(answers.STORE):
        text = "int(a)"
    if dtype.kind in "iu" and text == "a ** b":  # NumPy's result, which wraps around.
        base, exponent = map(int, arguments)
        is_fraction = exponent < 0 and abs(base) > 1
        yield np.uint64(0 if is_fraction else pow(base, abs(exponent), 2**64)).astype(dtype)
        return
    converted = [each.astype(dtype) for each in arguments] if "**" not in text else arguments
    for given in (arguments, converted):
        plain = [each.item() for each in given]
        for numbers in [given] if text == "a << b" else (given, plain):
            scope = {"np": np, "math": math, "cmath": np if numbers is given else cmath}
            scope |= zip("ab", numbers, strict=False)
            with contextlib.suppress(ArithmeticError, TypeError, ValueError):
                yield np.array(eval(text, scope)).astype(dtype)


def is_complex_power(text, arguments, ours, theirs):
    """numba.cuda goes through polar form, which magnifies rounding and mistakes special values."""
    base, exponent = (complex(each) for each in (*arguments, 2)[:2])
    if not (base and cmath.isfinite(base) and cmath.isfinite(exponent) and np.isfinite(ours)):
        return True
    condition = 1 + abs(exponent * cmath.log(base))
    slack = 16 * np.finfo(ours.dtype).eps * condition
    candidates = [theirs, *references(text, arguments, ours.dtype)]
    return slack > 1 or any(abs(ours - each) <= slack * abs(each) for each in candidates)


def is_contradicted(text, case, arguments, ours, theirs):
    """Whether Python or NumPy gives our result, and neither gives numba.cuda's."""
    if "**" in text and ours.dtype.kind == "c":
        return is_complex_power(text, arguments, ours, theirs)
    if not (KEPT.match(text) or (case == ("float16",) and ours.dtype.kind in "iu")):
        return False
    found = list(references(text, arguments, ours.dtype))
    return any(agree(text, case, ours, each) for each in found) and not any(
        agree(text, case, theirs, each) for each in found
    )


def types_of(texts, case):
    header = (
        f"import cmath\ncuda = gpu\n@gpu.jit(device=True)\ndef f({', '.join('ab'[: len(case)])}):"
    )
    function = define(f"{header}\n    return {', '.join(f'({text})' for text in texts)}").f
    root = Program(function._function, Describer()).root
    partial = PartialApplication(root, {}, dict(zip("ab", map(NAMED.get, case), strict=False)))
    result = Inference(partial, CudaArch(90)).run()[0].result
    return dict(zip(texts, map(str, result.items), strict=True))


def _cases():
    for device in ("emulated_gpu", "real_gpu", "vulkan_gpu"):
        for case in answers.CASES:
            name = " ".join(case)
            is_quick = device == "real_gpu" or name in (
                QUICK_ON_VULKAN if device == "vulkan_gpu" else QUICK
            )
            marks = [] if is_quick else [pytest.mark.long]
            yield pytest.param(device, case, marks=marks, id=f"{device}-{name}")


@pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::numpy.exceptions.ComplexWarning")
@pytest.mark.parametrize("any_gpu, case", [*_cases()], indirect=["any_gpu"])
def test_types_and_values_are_numba_cudas(any_gpu, case):
    recorded, columns, wrong = answers.recorded(case), answers.columns(case), []
    texts = [text for text in recorded if not is_refused(text, case)]
    assert len(texts) > 5
    computed = [text for text in texts if not text.startswith(answers.STORE)]
    assert types_of(computed, case) == {text: recorded[text].dtype.name for text in computed}
    for group in in_groups(texts, 16):
        typed = {text: recorded[text].dtype.name for text in group}
        source = answers.kernel_source(case, typed)
        kernel = define(f"import cmath\ncuda = gpu\n@gpu.jit\n{source}").kernel
        for text, ours in answers.run(kernel, case, typed).items():
            theirs = recorded[text]
            differs = ~(agree(text, case, ours.data, theirs.data) | theirs.mask) | ours.mask
            for row in np.flatnonzero(differs):
                given = [column[row] for column in columns]
                if any_gpu == "vulkan" and any(map(is_denormal, given)):
                    continue  # A driver may take it for 0.
                if not is_contradicted(text, case, given, ours.data[row], theirs.data[row]):
                    wrong.append(f"{text} of {given} is {ours[row]}, not {theirs[row]}")
    assert not wrong, "\n".join(wrong)


@pytest.mark.parametrize("text, dtype", [("gpu.popc(a)", "f4"), ("gpu.brev(a)", "?")])
def test_bit_functions_refuse_what_is_no_integer(text, dtype):
    function = define(f"@gpu.jit(device=True)\ndef f(a):\n    return {text}").f
    with pytest.raises(CompileError, match="not defined for"):
        function.entry(np.dtype(dtype).type(1), arch="sm_90")


def folded_answers(texts, case):
    """Yield each expression that the specializer folds, with the row of its arguments."""
    names = "ab"[: len(case)]
    header = f"import cmath\ncuda = gpu\n@gpu.jit(device=True)\ndef f({', '.join(names)}):"
    function = define(f"{header}\n    return {', '.join(f'({text})' for text in texts)}").f
    root = Program(function._function, Describer()).root
    for row, given in enumerate(zip(*answers.columns(case), strict=True)):
        partial = PartialApplication(root, dict(zip(names, given, strict=True)), {})
        residual = specialize(partial, kernel=True)
        for text, node in zip(texts, residual.tree.body[-1].value.elts, strict=True):
            if node in residual.values:
                yield text, row, given, np.array(residual.values[node])[()]


@pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::numpy.exceptions.ComplexWarning")
@pytest.mark.parametrize(
    "case",
    [
        pytest.param(case, id=name, marks=[] if name in QUICK else [pytest.mark.long])
        for case in answers.CASES
        for name in [" ".join(case)]
    ],
)
def test_the_specializer_folds_to_numba_cudas_answers(case):
    recorded, wrong = answers.recorded(case), []
    texts = [t for t in recorded if not (is_refused(t, case) or t.startswith(answers.STORE))]
    texts = [text for text in texts if not re.search(" (and|or|if) ", text)]  # Pruning retypes.
    for text, row, given, ours in folded_answers(texts, case):
        theirs = recorded[text].data[row]
        is_right = recorded[text].mask[row] or agree(text, case, ours, theirs)
        if ours.dtype != theirs.dtype or not (
            is_right or is_contradicted(text, case, given, ours, theirs)
        ):
            wrong.append(f"{text} of {given} is {ours!r}, not {theirs!r}")
    assert not wrong, "\n".join(wrong)


@pytest.mark.parametrize("options", ["", "specialize=['big', 'nan', 'width']"])
def test_constants_give_the_results_of_variables(any_gpu, options):
    expected = {
        "math.floor(big) * math.ceil(big)": 1.6e19,
        "math.isnan(math.trunc(nan))": 1,
        "min(nan, big) + max(big, nan)": 8e9,
        "math.copysign(1, min(0 * big, 0 * -big)) < 0": 1,
        "math.isnan(min(nan, big, big))": 1,
        "(1 << width) + (-8 >> width) + (8 >> -width)": -1,
        "np.int32(big)": 2**31 - 1,
        "np.uint16(-big) + np.uint8(big)": 255,
        "np.int64(nan)": -(2**63),
        "np.int32(np.float32(nan))": 0,
        "math.pow(np.float32(big / 4e10), np.int32(1))": np.float32(0.1),
    }
    body = "\n".join(f"out[{n}] = {text}" for n, text in enumerate(expected))
    body += "\nstep = 1\nwhile step:\n    step <<= width\n    out[-1] += 1"
    out = np.zeros(len(expected) + 1)
    kernel_of("out, big, nan, width", body, options)[1, 1](out, 4e9, math.nan, 64)
    assert out.tolist() == [*expected.values(), 1]
