"""float16 and bfloat16, without NVIDIA's headers, which take longer to compile than a kernel."""

PARTS = {
    "f16": "struct f16 { unsigned short bits; };",
    "bf16": "struct bf16 { unsigned short bits; };",
    "from_f16": """\
INLINE float from_f16(f16 a) {
    float wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(a.bits));
    return wide;
}""",
    "from_bf16": """\
INLINE float from_bf16(bf16 a) { return __uint_as_float((unsigned)a.bits << 16); }""",
    **{
        f"to_{kind}": f"""\
INLINE {kind} to_{kind}(float a) {{
    {kind} narrow;
    asm("cvt.rn.{kind}.f32 %0, %1;" : "=h"(narrow.bits) : "f"(a));
    return narrow;
}}"""
        for kind in ("f16", "bf16")
    },
    "round_to_odd": """\
// Rounding this to a half type gives what rounding `a` itself would.
INLINE float round_to_odd(double a) {
    float near = (float)a;
    unsigned bits = __float_as_uint(near) - (fabs((double)near) > fabs(a));
    return __uint_as_float(bits | ((double)near != a));
}""",
    **{
        f"f16_{name}": f"""\
INLINE f16 f16_{name}(f16 a, f16 b) {{
    asm("{name}.rn.f16 %0, %0, %1;" : "+h"(a.bits) : "h"(b.bits));
    return a;
}}"""
        for name in ("add", "sub", "mul")
    },
    "f16_fma": """\
INLINE f16 f16_fma(f16 a, f16 b, f16 c) {
    asm("fma.rn.f16 %0, %0, %1, %2;" : "+h"(a.bits) : "h"(b.bits), "h"(c.bits));
    return a;
}""",
}
