"""Python's meaning for operators on integers and floats, and access to raw memory."""

from warmjit._codegen.cuda.operations import C_TYPES


def _conversion(name: str, c_type: str) -> str:
    """Return the conversions of floats to an integer type. C's own are undefined out of range."""
    suffix = name.replace("uint", "u").replace("int", "s")
    holder, register = ("i64", "l") if name.endswith("64") else ("int", "r")
    return "\n".join(
        f"""\
INLINE {c_type} to_{name}({real} a) {{
    {holder} whole;
    asm("cvt.rzi.{suffix}.f{bits} %0, %1;" : "={register}"(whole) : "{real[0]}"(a));
    return whole;
}}"""
        for real, bits in (("float", 32), ("double", 64))
    )


# As on numba.cuda, dividing an integer by zero gives 0.
PARTS = {
    "i64": "typedef long long i64;",
    "u64": "typedef unsigned long long u64;",
    "Record": "template <int Size, int Unit> struct alignas(Unit) Record { char bytes[Size]; };",
    "load_loose": """\
template <class T> INLINE T load_loose(const void* source) {
    T value;
    memcpy(&value, source, sizeof value);
    return value;
}""",
    "store_loose": """\
template <class T> INLINE void store_loose(void* target, T value) {
    memcpy(target, &value, sizeof value);
}""",
    "bitcast": "template <class T, class S> INLINE T bitcast(S a) { return load_loose<T>(&a); }",
    "leads": """\
INLINE bool leads(const void* first, const void* second, i64 stride) {
    return ((u64)first > (u64)second) == (stride > 0);
}""",
    "wrap": "template <class T> INLINE T wrap(T i, T extent) { return i < 0 ? i + extent : i; }",
    **{f"to_{name}": _conversion(name, kind) for name, kind in C_TYPES.items() if "int" in name},
    "shift_left": """\
template <class T> INLINE T shift_left(T a, u64 count) {
    return count < 64 ? (u64)a << count : 0;
}""",
    "shift_right": """\
template <class T> INLINE T shift_right(T a, u64 count) {
    return count < 64 ? a >> count : a >> 63 >> 1;
}""",
    "int_quotient": "template <class T> INLINE T int_quotient(T a, T b) { return b ? a / b : 0; }",
    "int_rest": "template <class T> INLINE T int_rest(T a, T b) { return b ? a % b : 0; }",
    "int_floordiv": """\
template <class T> INLINE T int_floordiv(T a, T b) {
    if (b == 0 || (b == -1 && (u64)a == 1ULL << 63)) return 0;
    return a / b - (a % b != 0 && (a < 0) != (b < 0));
}""",
    "int_fmod": """\
template <class T> INLINE T int_fmod(T a, T b) { return b == 0 || b == -1 ? 0 : a % b; }""",
    "int_mod": """\
template <class T> INLINE T int_mod(T a, T b) {
    T rest = int_fmod(a, b);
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
    "real_quotient": """\
template <class T> INLINE int real_quotient(T a, T b) {
    int quotient = 0;
    remquo(a, b, &quotient);
    return quotient;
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
    if (exponent > E(65536) || (exponent < E(1) && (i64)exponent < -65536))
        return (T)pow((double)base, (double)exponent);
    T product = repeat_product(base, exponent);
    return exponent < E(1) ? T(1) / product : product;
}""",
    "real_round_to": """\
INLINE double real_round_to(double a, i64 digits) {
    if (!isfinite(a)) return a;
    if (digits < 0) {
        double unit = real_int_pow(10.0, digits < -308 ? 308 : -digits);
        return rint(digits < -308 ? 0 * a : a / unit) * unit;
    }
    // In two steps, since a power of ten can overflow where the product does not.
    double first = real_int_pow(10.0, digits > 22 ? digits - 22 : digits);
    double second = digits > 22 ? 1e22 : 1, scaled = a * first * second;
    return isfinite(scaled) ? rint(scaled) / second / first : a;
}""",
    "int_abs": "template <class T> INLINE T int_abs(T a) { return a < T(1) ? T(0 - (u64)a) : a; }",
    "int_reciprocal": """\
template <class T> INLINE T int_reciprocal(T a) { return int_abs(a) == 1 ? a : 0; }""",
    "sign_of": """\
template <class T> INLINE T sign_of(T a) { return a > 0 ? 1 : a == 0 ? 0 : a == a ? -1 : a; }""",
    "least": "template <class T> INLINE T least(T a, T b) { return b < a ? b : a; }",
    "greatest": """\
template <class T> INLINE T greatest(T a, T b) { return b > a ? b : a; }

#ifdef HIDE_CLAMPS
template <> INLINE int greatest(int a, int b) {
    int zero;
    asm("mov.u32 %0, %%dynamic_smem_size; shr.u32 %0, %0, 30;" : "=r"(zero));
    return max(a + zero, b + zero);
}
#endif""",
    "minimum": "template <class T> INLINE T minimum(T a, T b) { return a <= b || a != a ? a : b; }",
    "maximum": "template <class T> INLINE T maximum(T a, T b) { return a >= b || a != a ? a : b; }",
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
