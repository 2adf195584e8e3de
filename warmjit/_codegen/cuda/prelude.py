"""The C++ that gives operators Python's meaning. A kernel gets only the parts that it names."""

from __future__ import annotations

import re

# In order of dependence. As on numba.cuda, dividing an integer by zero gives 0.
_PARTS = {
    "i64": "typedef long long i64;",
    "u64": "typedef unsigned long long u64;",
    "wrap": "INLINE i64 wrap(i64 i, i64 extent) { return i < 0 ? i + extent : i; }",
    "Array": """\
template <class T, int N> struct Array {
    T* data;
    i64 shape[N], strides[N];  // Strides count items.

    template <class... I> INLINE T& operator()(I... i) const {
        i64 offset = 0;
        int axis = 0;
        ((offset += step(axis++, i)), ...);
        return data[offset];
    }
    INLINE i64 step(int axis, i64 i) const { return wrap(i, shape[axis]) * strides[axis]; }
    INLINE i64 step(int axis, u64 i) const { return (i64)i * strides[axis]; }
};""",
    "row": """\
template <class T, int N, class I> INLINE Array<T, N - 1> row(Array<T, N> a, I i) {
    Array<T, N - 1> rest;
    rest.data = a.data + a.step(0, i);
    for (int axis = 1; axis < N; ++axis) {
        rest.shape[axis - 1] = a.shape[axis];
        rest.strides[axis - 1] = a.strides[axis];
    }
    return rest;
}""",
    # Overflow must wrap: were it undefined, a constant could change what it gives.
    "int_add": "template <class T> INLINE T int_add(T a, T b) { return (u64)a + (u64)b; }",
    "int_sub": "template <class T> INLINE T int_sub(T a, T b) { return (u64)a - (u64)b; }",
    "int_mul": "template <class T> INLINE T int_mul(T a, T b) { return (u64)a * (u64)b; }",
    "int_floordiv": """\
INLINE u64 int_floordiv(u64 a, u64 b) { return b ? a / b : 0; }
INLINE i64 int_floordiv(i64 a, i64 b) {
    if (b == 0 || (b == -1 && (u64)a == 1ULL << 63)) return 0;
    return a / b - (a % b != 0 && (a < 0) != (b < 0));
}""",
    "int_mod": """\
INLINE u64 int_mod(u64 a, u64 b) { return b ? a % b : 0; }
INLINE i64 int_mod(i64 a, i64 b) {
    if (b == 0 || b == -1) return 0;
    i64 rest = a % b;
    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}""",
    "real_mod": """\
template <class T> INLINE T real_mod(T a, T b) {
    T rest = fmod(a, b);
    if (rest == 0) return b < 0 ? -T(0) : T(0);
    return (rest < 0) != (b < 0) ? rest + b : rest;
}""",
    "real_floordiv": """\
template <class T> INLINE T real_floordiv(T a, T b) {
    if (b == 0) return a / b;
    T rest = fmod(a, b), quotient = (a - rest) / b;
    if (rest != 0 && (rest < 0) != (b < 0)) quotient -= 1;
    if (quotient == 0) return T(0) * a / b;
    T whole = floor(quotient);
    return quotient - whole > T(0.5) ? whole + 1 : whole;
}""",
    "real_significand": """\
template <class T> INLINE T real_significand(T a) {
    int exponent;
    return frexp(a, &exponent);
}""",
    "real_exponent": """\
template <class T> INLINE int real_exponent(T a) {
    int exponent = 0;
    frexp(a, &exponent);
    return isfinite(a) ? exponent : 0;
}""",
    "real_fraction": """\
template <class T> INLINE T real_fraction(T a) {
    T whole;
    return modf(a, &whole);
}""",
    "repeat_product": """\
template <class T, class E> INLINE T repeat_product(T base, E exponent) {
    T product = 1;
    for (u64 left = exponent < E(1) ? 0 - (u64)exponent : (u64)exponent; left; left >>= 1) {
        if (left & 1) product *= base;
        base *= base;
    }
    return product;
}""",
    "int_pow": """\
template <class B, class E> INLINE u64 int_pow(B base, E exponent) {
    if (exponent < E(1) && exponent != 0 && (base > B(1) || (base < B(1) && base + 1 != 0)))
        return base == 0 ? 1ULL << 63 : 0;
    return repeat_product((u64)base, exponent);
}""",
    "real_int_pow": """\
template <class T, class E> INLINE T real_int_pow(T base, E exponent) {
    if (fabs((double)exponent) > 65536) return (T)pow((double)base, (double)exponent);
    T product = repeat_product(base, exponent);
    return exponent < E(1) ? T(1) / product : product;
}""",
    "int_abs": "template <class T> INLINE T int_abs(T a) { return a < T(1) ? T(0 - (u64)a) : a; }",
    "least": "template <class T> INLINE T least(T a, T b) { return b < a ? b : a; }",
    "greatest": "template <class T> INLINE T greatest(T a, T b) { return b > a ? b : a; }",
    "in_range": """\
template <class T> INLINE bool in_range(T i, T stop, T step) {
    return step > 0 ? i < stop : step != 0 && i > stop;
}""",
    "advance": """\
// Stops at `stop` instead of overflowing past it.
template <class T> INLINE T advance(T i, T stop, T step) {
    bool room = step > 0 ? (u64)stop - (u64)i > (u64)step : (u64)i - (u64)stop > 0 - (u64)step;
    return room ? T(i + step) : stop;
}""",
    "at_run_time": """\
template <class T> INLINE T at_run_time(T value) {
    volatile T hidden = value;
    return hidden;
}""",
}


def prelude_for(code: str) -> str:
    parts: list[str] = []
    for name, text in reversed(_PARTS.items()):
        if re.search(rf"\b{name}\b", code):
            parts.insert(0, text)
            code += text
    return "\n\n".join(["#define INLINE __device__ __forceinline__", *parts])
