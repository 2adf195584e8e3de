"""The types of the functions in NVIDIA's libdevice, under the names that numba.cuda gives them."""

from __future__ import annotations

from typing import NamedTuple

_TYPES = {"d": "float64", "f": "float32", "h": "int16", "i": "int32", "l": "int64"}
#: The words in the names of conversions, and the types that they stand for. numba.cuda declares
#: the unsigned types as signed.
_CONVERTED = {"double": "d", "float": "f", "int": "i", "uint": "i", "ll": "l", "ull": "l"}
_ROUNDINGS = ("rd", "rn", "ru", "rz")


class Function(NamedTuple):
    """The names of the types of a function's parameters and results."""

    parameters: tuple[str, ...]
    results: tuple[str, ...]


# Each key is the letters of the parameters' types and of the results' types. The functions here
# have two versions: one in which x is float64, and one with the suffix f in which x is float32.
_OF_BOTH_PRECISIONS = {
    "x>x": """acos acosh asin asinh atan atanh cbrt ceil cos cosh cospi erf erfc erfcinv erfcx
        erfinv exp exp10 exp2 expm1 fabs floor j0 j1 lgamma log log10 log1p log2 logb nearbyint
        normcdf normcdfinv rcbrt rint round rsqrt sin sinh sinpi sqrt tan tanh tgamma trunc y0
        y1""",
    "xx>x": "atan2 copysign fdim fmax fmin fmod hypot nextafter pow remainder",
    "xxx>x": "fma",
    "xi>x": "ldexp powi scalbn",
    "ix>x": "jn yn",
    "x>i": "ilogb",
    "x>l": "llrint llround",
    "x>xi": "frexp",
    "x>xx": "modf sincos sincospi",
    "xx>xi": "remquo",
}
_OTHERS = {
    "i>i": "abs brev clz ffs popc",
    "ii>i": "hadd max min mul24 mulhi rhadd uhadd umax umin umul24 umulhi urhadd",
    "iii>i": "byte_perm sad usad",
    "l>i": "clzll ffsll popcll",
    "l>l": "brevll llabs",
    "ll>l": "llmax llmin mul64hi ullmax ullmin umul64hi",
    "f>f": """fast_cosf fast_exp10f fast_expf fast_log10f fast_log2f fast_logf fast_sinf fast_tanf
        frsqrt_rn saturatef""",
    "ff>f": "fast_fdividef fast_powf",
    "f>ff": "fast_sincosf",
    "f>i": "finitef float_as_int isinff isnanf signbitf",
    "d>i": "double2hiint double2loint isfinited isinfd isnand signbitd",
    "d>l": "double_as_longlong",
    "l>d": "longlong_as_double",
    "i>f": "int_as_float",
    "ii>d": "hiloint2double",
    "i>d": "int2double_rn uint2double_rn",
    "f>h": "float2half_rn",
    "h>f": "half2float",
}
# Each of these has a version for every rounding.
_ROUNDED = {
    "d>d": "drcp dsqrt",
    "dd>d": "dadd ddiv dmul",
    "ddd>d": "fma",
    "f>f": "frcp fsqrt",
    "ff>f": "fadd fdiv fmul fsub",
    "fff>f": "fmaf",
}
_CONVERSIONS = """double2float double2int double2ll double2uint double2ull float2int float2ll
    float2uint float2ull int2float ll2double ll2float uint2float ull2double ull2float"""


def _functions() -> dict[str, Function]:
    letters = {name: key for key, names in _OTHERS.items() for name in names.split()}
    for key, names in _OF_BOTH_PRECISIONS.items():
        for name in names.split():
            letters |= {name: key.replace("x", "d"), f"{name}f": key.replace("x", "f")}
    rounded = {name: key for key, names in _ROUNDED.items() for name in names.split()}
    for name in _CONVERSIONS.split():
        rounded[name] = ">".join(_CONVERTED[word] for word in name.split("2"))
    letters |= {f"{name}_{way}": key for name, key in rounded.items() for way in _ROUNDINGS}
    return {
        name: Function(*(tuple(_TYPES[letter] for letter in side) for side in key.split(">")))
        for name, key in sorted(letters.items())
    }


#: Every function, by its name.
FUNCTIONS = _functions()
