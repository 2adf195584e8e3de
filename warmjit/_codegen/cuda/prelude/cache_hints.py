"""Loads and stores with PTX's cache operators, which apply only to global memory."""

from warmjit._codegen.cuda.operations import WORDS
from warmjit._program.intrinsic_table import HINTED_LOADS, HINTED_STORES

#: For each width, the type and the constraint of a register that holds it.
_REGISTERS = {8: (WORDS[16], "h"), 16: (WORDS[16], "h"), 32: (WORDS[32], "r"), 64: (WORDS[64], "l")}


def _load(name: str, bits: int) -> str:
    holder, register = _REGISTERS[bits]
    return f"""\
INLINE {WORDS[bits]} hinted_{name}({WORDS[bits]}* address) {{
    if (!__isGlobal(address)) return *address;
    {holder} value;
    asm volatile("ld.global.{name[2:]}.b{bits} %0, [%1];"
        : "={register}"(value) : "l"(__cvta_generic_to_global(address)) : "memory");
    return value;
}}"""


def _store(name: str, bits: int) -> str:
    holder, register = _REGISTERS[bits]
    return f"""\
INLINE void hinted_{name}({WORDS[bits]}* address, {holder} value) {{
    if (!__isGlobal(address)) *address = value;
    else asm volatile("st.global.{name[2:]}.b{bits} [%0], %1;"
        :: "l"(__cvta_generic_to_global(address)), "{register}"(value) : "memory");
}}"""


PARTS = {
    f"hinted_{name}": "\n".join(define(name, bits) for bits in WORDS)
    for names, define in ((HINTED_LOADS, _load), (HINTED_STORES, _store))
    for name in sorted(names)
}
