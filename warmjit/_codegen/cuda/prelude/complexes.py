"""Complex numbers and `cmath`. The inverse functions follow Kahan's "Branch Cuts" (1987)."""

# For each function: its result, its parameters, and its body. C stands for Complex<T>.
_FUNCTIONS = {
    "add": ("C", "C a, C b", "return {a.re + b.re, a.im + b.im};"),
    "sub": ("C", "C a, C b", "return {a.re - b.re, a.im - b.im};"),
    "mul": (
        "C",
        "C a, C b",
        "return {fma(a.re, b.re, -(a.im * b.im)), fma(a.re, b.im, a.im * b.re)};",
    ),
    "truediv": (
        "C",
        "C a, C b",
        """\
// Smith's method, which does not overflow where the quotient does not.
if (b.re == 0 && b.im == 0) return {a.re / fabs(b.re), a.im / fabs(b.im)};
if (fabs(b.re) < fabs(b.im)) a = {a.im, -a.re}, b = {b.im, -b.re};
T ratio = b.im / b.re, scale = b.re + b.im * ratio;
return {(a.re + a.im * ratio) / scale, (a.im - a.re * ratio) / scale};""",
    ),
    "eq": ("bool", "C a, C b", "return a.re == b.re && a.im == b.im;"),
    "ne": ("bool", "C a, C b", "return a.re != b.re || a.im != b.im;"),
    "nonzero": ("bool", "C a", "return a.re != 0 || a.im != 0;"),
    "isnan": ("bool", "C a", "return isnan(a.re) || isnan(a.im);"),
    "isinf": ("bool", "C a", "return isinf(a.re) || isinf(a.im);"),
    "isfinite": ("bool", "C a", "return isfinite(a.re) && isfinite(a.im);"),
    "neg": ("C", "C a", "return {-a.re, -a.im};"),
    "conjugate": ("C", "C a", "return {a.re, -a.im};"),
    "left": ("C", "C a", "return {-a.im, a.re};  // Times i."),
    "right": ("C", "C a", "return {a.im, -a.re};  // Divided by i."),
    "abs": ("T", "C a", "return hypot(a.re, a.im);"),
    "phase": ("T", "C a", "return atan2(a.im, a.re);"),
    "rect": (
        "C",
        "T length, T angle",
        """\
if (angle == 0) return {length, isfinite(length) ? length * angle : angle};
if (length == 0 && !isfinite(angle)) return {0, 0};
return {length * cos(angle), length * sin(angle)};""",
    ),
    "exp": (
        "C",
        "C a",
        """\
if (!(a.re > 80)) return complex_rect<T>(exp(a.re), a.im);
T root = exp(a.re / 2);  // The length can overflow although neither part does.
C part = complex_rect(root, a.im);
return {part.re * root, a.im == 0 ? a.im : part.im * root};""",
    ),
    "log": (
        "C",
        "C a",
        """\
T big = fmax(fabs(a.re), fabs(a.im)), small = fmin(fabs(a.re), fabs(a.im));
T length = complex_abs(a), angle = complex_phase(a);
if (length > T(0.7) && length < T(1.7))
    return {log1p(fma(small, small, (big - 1) * (big + 1))) / 2, angle};
if (isinf(length)) return {log(hypot(a.re / 2, a.im / 2)) + T(0.6931471805599453), angle};
return {log(length), angle};""",
    ),
    "log10": (
        "C",
        "C a",
        """\
a = complex_log(a);
return {a.re / T(2.302585092994046), a.im / T(2.302585092994046)};""",
    ),
    "pow": (
        "C",
        "C a, C b",
        """\
if (b.im == 0 && b.re == rint(b.re) && fabs(b.re) <= 100) {
    C product = {1, 0};
    bool first = true;
    for (int left = (int)fabs(b.re); left; left >>= 1, a = complex_mul(a, a))
        if (left & 1) product = first ? a : complex_mul(product, a), first = false;
    return b.re < 0 ? complex_truediv<T>({1, 0}, product) : product;
}
if (!complex_nonzero(a)) return b.re > 0 ? C{0, 0} : complex_truediv<T>({0, 0}, a);
return complex_exp(complex_mul(complex_log(a), b));""",
    ),
    "sqrt": (
        "C",
        "C a",
        """\
if (!complex_nonzero(a)) return {0, a.im};
if (isinf(a.im)) return {fabs(a.im), a.im};
// Scaled by a square, so that the sum below neither overflows nor loses bits.
T scale = fmax(fabs(a.re), fabs(a.im)) > 1 ? T(0.25) : T(0x1p30);
T x = fabs(a.re) * scale * scale, y = a.im * scale * scale;
T big = sqrt((x + hypot(x, y)) / 2) / scale, small = fabs(a.im) / (2 * big);
return a.re >= 0 ? C{big, copysign(small, a.im)} : C{small, copysign(big, a.im)};""",
    ),
    "sinh": (
        "C",
        "C a",
        """\
if (a.im == 0) return {sinh(a.re), a.im};
return {sinh(a.re) * cos(a.im), cosh(a.re) * sin(a.im)};""",
    ),
    "cosh": (
        "C",
        "C a",
        """\
if (a.im == 0) return {cosh(a.re), copysign(T(1), a.re) * a.im};
return {cosh(a.re) * cos(a.im), sinh(a.re) * sin(a.im)};""",
    ),
    "tanh": (
        "C",
        "C a",
        """\
if (fabs(a.re) > 20)
    return {copysign(T(1), a.re), 4 * sin(a.im) * cos(a.im) * exp(-2 * fabs(a.re))};
T t = tan(a.im), s = sinh(a.re), secant = 1 + t * t, scale = 1 + secant * s * s;
return {secant * sqrt(1 + s * s) * s / scale, t / scale};""",
    ),
    "asinh": (
        "C",
        "C a",
        """\
C p = complex_sqrt<T>({1 + a.im, -a.re}), q = complex_sqrt<T>({1 - a.im, a.re});
return {asinh(p.re * q.im - q.re * p.im), atan2(a.im, p.re * q.re - p.im * q.im)};""",
    ),
    "acosh": (
        "C",
        "C a",
        """\
C p = complex_sqrt<T>({a.re - 1, a.im}), q = complex_sqrt<T>({a.re + 1, a.im});
return {asinh(p.re * q.re + p.im * q.im), 2 * atan2(p.im, q.re)};""",
    ),
    "acos": (
        "C",
        "C a",
        """\
C p = complex_sqrt<T>({1 - a.re, -a.im}), q = complex_sqrt<T>({1 + a.re, a.im});
return {2 * atan2(p.re, q.re), asinh(q.re * p.im - q.im * p.re)};""",
    ),
    "atanh": (
        "C",
        "C a",
        """\
T x = fabs(a.re), y = a.im, length = complex_abs(a);
if (length > T(1e15))
    return {isinf(length) ? 0 : a.re / length / length, copysign(T(1.5707963267948966), y)};
T gap = hypot(1 - x, y);
T size = gap < T(1e-15) ? log(2 / gap) / 2 : log1p(4 * x / gap / gap) / 4;
T angle = x == 1 ? atan2(copysign(T(2), y), -fabs(y)) : atan2(2 * y, (1 - x) * (1 + x) - y * y);
return {copysign(size, a.re), x == 1 && y == 0 ? y : angle / 2};""",
    ),
    "cos": ("C", "C a", "return complex_cosh(complex_left(a));"),
    **{
        name: ("C", "C a", f"return complex_right(complex_{name}h(complex_left(a)));")
        for name in ("sin", "tan", "asin", "atan")
    },
}


def _definition(name: str, result: str, parameters: str, body: str) -> str:
    lines = "".join(f"    {line}\n" for line in body.splitlines())
    text = f"template <class T> INLINE {result} complex_{name}({parameters}) {{\n{lines}}}"
    return text.replace("C ", "Complex<T> ").replace("C{", "Complex<T>{")


PARTS = {
    "Complex": "template <class T> struct Complex { T re, im; };",
    "complex_cast": """\
template <class T, class S> INLINE Complex<T> complex_cast(Complex<S> a) {
    return {(T)a.re, (T)a.im};
}""",
    **{f"complex_{name}": _definition(name, *row) for name, row in _FUNCTIONS.items()},
}
