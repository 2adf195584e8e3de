"""Stands in for instructions that the oldest GPUs lack, with the same results."""

#: The parts that replace or add to the usual ones, by the first capability that needs none of them.
PARTS_BEFORE = {
    53: {
        # float32 has so many more bits that rounding twice changes no sum or product.
        **{
            f"f16_{name}": f"""\
INLINE f16 f16_{name}(f16 a, f16 b) {{ return to_f16(from_f16(a) {symbol} from_f16(b)); }}"""
            for name, symbol in [("add", "+"), ("sub", "-"), ("mul", "*")]
        },
        "f16_fma": """\
// The sum is exact in float64, or else too far from a tie for its rounding to matter.
INLINE f16 f16_fma(f16 a, f16 b, f16 c) {
    return to_f16(round_to_odd((double)from_f16(a) * from_f16(b) + from_f16(c)));
}""",
    },
    60: {
        "atomicAdd": """\
INLINE double atomicAdd(double* address, double value) {
    return atomic_update<u64>(address, [value](double old) { return old + value; });
}""",
    },
}
