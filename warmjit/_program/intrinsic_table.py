"""The table of intrinsics: one row for each name that kernels use from `warmjit.gpu`.

`warmjit.gpu` builds its names from the rows, `_infer` types calls by them, and each back end reads
its own column. The rows are plain data, because a process that only loads cached kernels imports
this module and must import no compiler. docs/extending.md shows how to add a row.
"""

from __future__ import annotations

from typing import Literal, NamedTuple

from warmjit._program import vocabulary


class PureRule(NamedTuple):
    """The typing rule of a function on numbers that has no effect. It becomes an `ir.Operation`."""

    #: What the arguments are converted to:
    #: - "floats": the one float type that numba would choose for them, for up to three arguments;
    #: - "integer": nothing, but the only argument must be an integer;
    #: - "word": uint64 if the only argument is one, and uint32 if it is any other integer;
    #: - the name of a type: that type.
    arguments: str
    #: The name of the result's type, if that is not the type of the converted arguments.
    result: str | None = None


class EffectRule(NamedTuple):
    """The typing rule of a function that involves other threads. It becomes an `ir.Effect`."""

    #: The name of the type that each argument is converted to: "bool" or an integer type.
    arguments: tuple[str, ...] = ()
    #: The name of the result's type, if there is a result.
    result: str | None = None
    #: For a barrier, the threads that must all reach it.
    barrier: Literal["block", "grid"] | None = None
    #: The `Handler` that types the call, where `arguments` and `result` cannot describe it.
    handler: Handler | None = None


class AtomicRule(NamedTuple):
    """The typing rule of an atomic on an array's item. It becomes an `ir.Effect` on its address."""

    #: The names of the types that the array's items can have.
    items: tuple[str, ...]


class Handler(NamedTuple):
    """A function of the compiler, for what data cannot express.

    As a typing rule, it is in `_infer/intrinsics.py`. As a lowering for Vulkan, it is in
    `_codegen/vulkan/`: in `threads.py` for an effect or a register, and otherwise in `integers.py`.
    """

    name: str


class CudaAtomic(NamedTuple):
    """The lowering of an atomic for CUDA."""

    #: CUDA's own function.
    function: str
    #: The C expression that replaces `old`, given `value`, for the types that `function` lacks.
    update: str | None = None
    #: Whether `function` gets the negated value.
    negates: bool = False


class Glsl(NamedTuple):
    """The lowering of a function on floats to an instruction of SPIR-V's set GLSL.std.450."""

    name: str
    number: int
    #: Further operands, which follow the arguments.
    constants: tuple[float, ...] = ()


class Maths(NamedTuple):
    """The lowering of a function on floats to a device function in `_codegen/vulkan/maths/`."""

    module: str
    function: str


class Spirv(NamedTuple):
    """The lowering of an atomic to a SPIR-V opcode, or of a register to a built-in variable."""

    name: str


class Refused(NamedTuple):
    """The error for an intrinsic that Vulkan lacks."""

    #: The cause, in which {name} stands for the intrinsic's name.
    what: str
    fix: str


class Row(NamedTuple):
    """All that warmjit knows about one intrinsic."""

    #: What follows `gpu.` in a kernel.
    name: str
    #: The parameters as in a `def`, with literal defaults. None if this cannot be called.
    parameters: str | None
    #: How a use is typed. A "register" is an int32 that each thread reads, a "constant" is folded
    #: by the specializer, and a "namespace" only holds the rows whose names start with its own.
    rule: (
        PureRule | EffectRule | AtomicRule | Handler | Literal["register", "constant", "namespace"]
    )
    doc: str
    #: A C expression in which {0}, {1} and {2} are the operands. For a `PureRule`, it can also use
    #: the fields that `_codegen/cuda/operations.py` lists, such as {R} for the result's type.
    #: None where the rule expands a use into IR that the back ends already have.
    cuda: str | CudaAtomic | None = None
    #: None where `cuda` is None, and for an atomic that is always emulated, by its entry in the
    #: tables of `_codegen/vulkan/atomics.py`.
    vulkan: Glsl | Maths | Spirv | Handler | Refused | None = None
    #: The name of the operation or effect in the IR, if that is not `name`.
    lowers_to: str | None = None

    @property
    def ir_name(self) -> str:
        """The name of the operation, effect or register in the IR."""
        return self.lowers_to or self.name

    @property
    def defaults(self) -> dict[str, str]:
        """Each parameter in order, with the text of its default, which is empty if it has none."""
        parts = (each.strip().partition("=") for each in (self.parameters or "").split(","))
        return {name: default for name, _, default in parts if name}

    @property
    def arity(self) -> int:
        """The number of operands in the IR, where an atomic's array and index are one address."""
        return len(self.defaults.keys() - {"idx"})

    @property
    def is_effect(self) -> bool:
        """Whether a call becomes an `ir.Effect`."""
        return isinstance(self.rule, (EffectRule, AtomicRule))


_NEEDS_WARPS = Refused(
    "gpu.{name} needs warps of 32 threads, which Vulkan does not promise.",
    "exchange values through a shared array and barriers.",
)
_NEEDS_LANES = Refused(
    "this needs warps of 32 threads, which Vulkan does not promise.", "work from gpu.threadIdx."
)
NO_WAITING = Refused(
    "on Vulkan a thread that waits for another can keep that one from ever running.",
    "use atomics that need no lock, or gpu.syncthreads(), or a second kernel.",
)


def _axes(name: str, meaning: str, vulkan: Spirv | Handler) -> list[Row]:
    """Return the rows of a name that has the registers `x`, `y` and `z`."""
    rows = [Row(name, None, "namespace", f"{meaning}, as the int32 members `x`, `y` and `z`.")]
    for axis in "xyz":
        doc = f"{meaning} along the {axis} axis, as an int32."
        rows.append(Row(f"{name}.{axis}", None, "register", doc, f"(int){name}.{axis}", vulkan))
    return rows


_POSITION = [
    *_axes("threadIdx", "The thread's index within its block", Spirv("LocalInvocationId")),
    *_axes("blockIdx", "The block's index within the grid", Spirv("WorkgroupId")),
    *_axes("blockDim", "The number of threads in a block", Handler("block_size")),
    *_axes("gridDim", "The number of blocks in the grid", Spirv("NumWorkgroups")),
    Row("laneid", None, "register",
        "The thread's index within its warp, from 0 to 31, as an int32.",
        cuda="lane_id()", vulkan=_NEEDS_LANES),
    Row("warpsize", None, "constant", "The number of threads in a CUDA warp: 32, as an int32."),
    Row("grid", "ndim", Handler("grid"),
        """Return the thread's index within the whole grid.

        Along each axis, that is `blockIdx * blockDim + threadIdx`. `ndim` is a constant: 1 gives
        one int64, and 2 or 3 give a tuple of them that starts with the x axis."""),
    Row("gridsize", "ndim", Handler("grid"),
        """Return the number of threads in the whole grid.

        Along each axis, that is `gridDim * blockDim`. `ndim` is a constant: 1 gives one int64, and
        2 or 3 give a tuple of them that starts with the x axis."""),
]  # fmt: skip

_MEMORY = [
    Row("shared", None, "namespace", "The memory that all threads of a block share."),
    Row("shared.array", "shape, dtype, alignment=None", Handler("declare"),
        """Declare an uninitialized array that all threads of a block share.

        The arguments must be constants: literals, globals or names in `specialize`. With a `shape`
        of 0, the array covers the dynamic shared memory that the launch asks for. `alignment` is in
        bytes, and is a power of two up to 1024."""),
    Row("local", None, "namespace", "The memory that is private to each thread."),
    Row("local.array", "shape, dtype, alignment=None", Handler("declare"),
        """Declare an uninitialized array that is private to the thread.

        The arguments must be constants: literals, globals or names in `specialize`. A function's
        local arrays can take up to 512 KiB, and it cannot return them. `alignment` is in bytes, and
        is a power of two up to 1024."""),
    Row("const", None, "namespace", "The read-only memory for data that is compiled in."),
    Row("const.array_like", "ndarray", Handler("constant_array"),
        """Return a read-only copy of a global NumPy array, in constant memory.

        A kernel can have up to 64 KiB of these. Any other array is returned as it is."""),
]  # fmt: skip

#: The meaning of each of PTX's cache operators, for loads and for stores.
_LOAD_HINTS = {
    "ca": "may be cached at every level",
    "cg": "bypasses the L1 cache",
    "cs": "is unlikely to be repeated",
    "lu": "is the last use of that memory",
    "cv": "fetches the item anew",
}
_STORE_HINTS = {
    "cg": "bypasses the L1 cache",
    "cs": "is unlikely to be read soon",
    "wb": "may stay in the caches",
    "wt": "writes through to memory",
}
#: The names of the effects for such accesses. The first operand of each is its address.
HINTED_LOADS = frozenset(f"ld{hint}" for hint in _LOAD_HINTS)
HINTED_STORES = frozenset(f"st{hint}" for hint in _STORE_HINTS)
_HINT_NOTE = "The hint has no effect on Vulkan, or on a shared or local array."
_MEMORY += [
    *(Row(f"ld{hint}", "array, i", Handler("hinted_access"),
        f"Return `array[i]`, by a load that {meaning}.\n\n{_HINT_NOTE}")
        for hint, meaning in _LOAD_HINTS.items()),
    *(Row(f"st{hint}", "array, i, value", Handler("hinted_access"),
        f"Set `array[i]` to `value`, by a store that {meaning}.\n\n{_HINT_NOTE}")
        for hint, meaning in _STORE_HINTS.items()),
]  # fmt: skip

_UNSIGNED = ("uint32", "uint64")
_WORDS = ("int32", "uint32", "int64", "uint64")
_NUMBERS = (*_WORDS, "float32", "float64")
_SUMMANDS = (*_NUMBERS, "float16", "bfloat16")


def _atomic(
    name: str,
    items: tuple[str, ...],
    summary: str,
    cuda: CudaAtomic | None,
    vulkan: Spirv | None = None,
    parameters: str = "ary, idx, val",
    lowers_to: str | None = None,
) -> Row:
    """Return the row of a member of `gpu.atomic`."""
    doc = f"{summary}\n\nReturn the item's old value. The array's dtype is one of these:\n"
    doc += f"{', '.join(items)}."
    return Row(f"atomic.{name}", parameters, AtomicRule(items), doc, cuda, vulkan, lowers_to)


_ATOMICS = [
    Row("atomic", None, "namespace",
        """Updates of one array item that no other thread can interrupt.

        The array is an argument or a shared array. The index is an integer, or a tuple with one
        integer for each dimension. Each function returns the item's old value."""),
    _atomic("add", _SUMMANDS, "Add `val` to `ary[idx]` atomically.",
        CudaAtomic("atomicAdd"), Spirv("AtomicIAdd")),
    _atomic("sub", _SUMMANDS, "Subtract `val` from `ary[idx]` atomically.",
        CudaAtomic("atomicAdd", negates=True), Spirv("AtomicISub")),
    _atomic("and_", _WORDS, "Do `ary[idx] &= val` atomically.",
        CudaAtomic("atomicAnd"), Spirv("AtomicAnd")),
    _atomic("or_", _WORDS, "Do `ary[idx] |= val` atomically.",
        CudaAtomic("atomicOr"), Spirv("AtomicOr")),
    _atomic("xor", _WORDS, "Do `ary[idx] ^= val` atomically.",
        CudaAtomic("atomicXor"), Spirv("AtomicXor")),
    _atomic("inc", _UNSIGNED,
        "Add 1 to `ary[idx]` atomically, or set it to 0 if it is `val` or more.",
        CudaAtomic("atomicInc", "old >= value ? 0 : old + 1")),
    _atomic("dec", _UNSIGNED,
        "Subtract 1 from `ary[idx]` atomically, or set it to `val` if it is 0 or above `val`.",
        CudaAtomic("atomicDec", "old == 0 || old > value ? value : old - 1")),
    _atomic("exch", _NUMBERS, "Set `ary[idx]` to `val` atomically.",
        CudaAtomic("atomicExch"), Spirv("AtomicExchange")),
    # In these opcodes, {sign} becomes S for signed integers and U for unsigned ones.
    _atomic("max", _NUMBERS,
        "Raise `ary[idx]` to at least `val` atomically. A NaN on either side changes nothing.",
        CudaAtomic("atomicMax", "value > old ? value : old"), Spirv("Atomic{sign}Max")),
    _atomic("min", _NUMBERS,
        "Lower `ary[idx]` to at most `val` atomically. A NaN on either side changes nothing.",
        CudaAtomic("atomicMin", "value < old ? value : old"), Spirv("Atomic{sign}Min")),
    _atomic("nanmax", _NUMBERS,
        "Raise `ary[idx]` to at least `val` atomically. Any number replaces a NaN in the array.",
        CudaAtomic("atomicMax", "value == value && !(value <= old) ? value : old"),
        Spirv("Atomic{sign}Max")),
    _atomic("nanmin", _NUMBERS,
        "Lower `ary[idx]` to at most `val` atomically. Any number replaces a NaN in the array.",
        CudaAtomic("atomicMin", "value == value && !(value >= old) ? value : old"),
        Spirv("Atomic{sign}Min")),
    _atomic("cas", _WORDS, "Set `ary[idx]` to `val` atomically, if it equals `old`.",
        CudaAtomic("atomicCAS"), parameters="ary, idx, old, val"),
    _atomic("compare_and_swap", _WORDS, "Set `ary[0]` to `val` atomically, if it equals `old`.",
        None, parameters="ary, old, val", lowers_to="atomic.cas"),
]  # fmt: skip

_BLOCK_VOTE = EffectRule(("bool",), "int32", barrier="block")
_SYNCHRONIZATION = [
    Row("syncthreads", "", EffectRule(barrier="block"),
        """Wait for all threads of the block, and see what they have written so far.

        A thread that has left the kernel is not waited for. All others must come to the same
        barrier, which `debug=True` checks.""",
        cuda="__syncthreads()", vulkan=Handler("barrier")),
    Row("syncthreads_count", "predicate", _BLOCK_VOTE,
        "Wait as `syncthreads` does, and return the number of threads whose `predicate` is true.",
        cuda="__syncthreads_count({0})", vulkan=Handler("count_votes")),
    Row("syncthreads_and", "predicate", _BLOCK_VOTE,
        "Wait as `syncthreads` does, and return 1 if every thread's `predicate` is true, else 0.",
        cuda="__syncthreads_and({0})", vulkan=Handler("all_vote")),
    Row("syncthreads_or", "predicate", _BLOCK_VOTE,
        "Wait as `syncthreads` does, and return 1 if any thread's `predicate` is true, else 0.",
        cuda="__syncthreads_or({0})", vulkan=Handler("any_vote")),
    Row("syncwarp", "mask=0xFFFFFFFF", EffectRule(("uint32",)),
        "Wait for the threads of the warp that have a bit in `mask`.",
        cuda="__syncwarp({0})", vulkan=_NEEDS_WARPS),
    Row("threadfence", "", EffectRule(),
        "Make the device's threads see this thread's earlier writes before its later ones.",
        cuda="__threadfence()", vulkan=Handler("device_fence")),
    Row("threadfence_block", "", EffectRule(),
        "Make the block's threads see this thread's earlier writes before its later ones.",
        cuda="__threadfence_block()", vulkan=Handler("block_fence")),
    Row("threadfence_system", "", EffectRule(),
        """Make the host and all devices see this thread's earlier writes before its later ones.

        On Vulkan, this is the same as `threadfence`.""",
        cuda="__threadfence_system()", vulkan=Handler("device_fence")),
    Row("nanosleep", "ns", EffectRule(("uint32",)),
        "Suspend the thread for roughly `ns` nanoseconds.",
        cuda="__nanosleep({0})", vulkan=NO_WAITING),
    Row("cg", None, "namespace", "Cooperative groups, of which there is one: the whole grid."),
    Row("cg.this_grid", "", Handler("grid_group"),
        "Return the group of all threads in the grid, whose `sync()` is a barrier on CUDA."),
    Row("cg.this_grid()", None, "namespace", "The group of all threads in the grid."),
    Row("cg.this_grid().sync", "", EffectRule(barrier="grid"),
        """Wait for all threads of the grid, and see what they have written so far.

        This makes the launch cooperative, so all its blocks must fit on the GPU at once.""",
        cuda="grid_sync()", lowers_to="grid_sync",
        vulkan=Refused(
            "Vulkan has no barrier for the whole grid.", "split the kernel in two at this point.")),
]  # fmt: skip


def _warp(name: str, parameters: str, rule: EffectRule, summary: str, cuda: str) -> Row:
    """Return the row of an exchange among the threads of a warp."""
    doc = f"{summary}\n\n`mask` has a bit for each lane that takes part. All those must call this."
    return Row(name, parameters, rule, doc, cuda, _NEEDS_WARPS)


_SHUFFLE, _MATCH = EffectRule(handler=Handler("shuffle")), EffectRule(handler=Handler("match"))
_WARP_VOTE = EffectRule(("uint32", "bool"), "bool")
_WARPS = [
    Row("activemask", "", EffectRule(result="uint32"),
        "Return a uint32 with a bit for each lane of the warp that is running this call.",
        cuda="__activemask()", vulkan=_NEEDS_WARPS),
    Row("lanemask_lt", "", Handler("lanes_below"),
        "Return a uint32 with a bit for each lane of the warp below this thread's.",
        vulkan=_NEEDS_LANES),
    _warp("shfl_sync", "mask, value, src_lane", _SHUFFLE,
        "Return the `value` of lane `src_lane` of the warp.",
        "__shfl_sync({0}, {1}, {2})"),
    _warp("shfl_up_sync", "mask, value, delta", _SHUFFLE,
        "Return the `value` of lane `laneid - delta`, or this lane's if there is no such lane.",
        "__shfl_up_sync({0}, {1}, {2})"),
    _warp("shfl_down_sync", "mask, value, delta", _SHUFFLE,
        "Return the `value` of lane `laneid + delta`, or this lane's if there is no such lane.",
        "__shfl_down_sync({0}, {1}, {2})"),
    _warp("shfl_xor_sync", "mask, value, lane_mask", _SHUFFLE,
        "Return the `value` of lane `laneid ^ lane_mask` of the warp.",
        "__shfl_xor_sync({0}, {1}, {2})"),
    _warp("all_sync", "mask, predicate", _WARP_VOTE,
        "Return whether `predicate` is true in all lanes that take part.",
        "__all_sync({0}, {1})"),
    _warp("any_sync", "mask, predicate", _WARP_VOTE,
        "Return whether `predicate` is true in any lane that takes part.",
        "__any_sync({0}, {1})"),
    _warp("eq_sync", "mask, predicate", _WARP_VOTE,
        "Return whether `predicate` is true in all lanes that take part, or in none of them.",
        "__uni_sync({0}, {1})"),
    _warp("ballot_sync", "mask, predicate", EffectRule(("uint32", "bool"), "int32"),
        "Return an int32 with a bit for each lane whose `predicate` is true.",
        "__ballot_sync({0}, {1})"),
    _warp("match_any_sync", "mask, value", _MATCH,
        "Return an int32 with a bit for each lane whose `value` is the same as this lane's.",
        "__match_any_sync({0}, {1})"),
    _warp("match_all_sync", "mask, value", _MATCH,
        "Return `(mask, True)` if all lanes that take part have one `value`, else `(0, False)`.",
        "[&] {{ int same; return __match_all_sync({0}, {1}, &same); }}()"),
]  # fmt: skip

_ARITHMETIC = [
    Row("popc", "x", PureRule("integer"),
        "Return the number of bits that are set in the integer `x`, in the type of `x`.",
        cuda="({R})__popc{ll}(({W}){0})", vulkan=Handler("population")),
    Row("clz", "x", PureRule("integer"),
        "Return the number of zero bits above the highest set bit of `x`, within its own width.",
        cuda="({R})(__clz{ll}(({W}){0}) - {padding})", vulkan=Handler("leading_zeros")),
    Row("ffs", "x", PureRule("integer", "uint32"),
        "Return the position of the lowest set bit of `x`, counted from 1, or 0 if none is set.",
        cuda="({R})__ffs{ll}({0})", vulkan=Handler("first_set")),
    Row("brev", "x", PureRule("word"),
        "Return the low 32 bits of `x` in reverse order, or all 64 if `x` is a uint64.",
        cuda="({R})__brev{ll}({0})", vulkan=Handler("reversed")),
    Row("selp", "a, b, c", Handler("select"),
        "Return the number `b` if `a` is true, else `c`, without a branch."),
    Row("fma", "a, b, c", PureRule("floats"),
        """Return `a * b + c` as a float, rounded only once.

        On Vulkan, a driver that cannot fuse the two steps rounds twice.""",
        cuda="fma{f}({0}, {1}, {2})", vulkan=Glsl("Fma", 50)),
    Row("cbrt", "x", PureRule("floats"),
        "Return the cube root of `x` as a float.",
        cuda="cbrt{f}({0})", vulkan=Maths("powers", "cbrt")),
    Row("literal_unroll", "container", Handler("identity"),
        """Return a tuple as it is.

        numba needs this for a loop over a tuple of mixed types. Here any loop can do that."""),
    Row("bfloat16", "x", Handler("to_bfloat16"),
        """Convert `x` to bfloat16, the 16-bit float with the range of a float32.

        This name also serves as a dtype, in kernels and on the host. CUDA needs sm_80 for it."""),
]  # fmt: skip


def _half(name: str, parameters: str, operation: str, meaning: str, result: str = "float16") -> Row:
    """Return the row of a member of `gpu.fp16`, which is an operation of the IR on float16."""
    doc = f"Return {meaning}.\n\nEach argument is first converted to float16."
    doc += f" The result is a {result}."
    return Row(f"fp16.{name}", parameters, PureRule("float16", result), doc, lowers_to=operation)


_HALVES = [
    Row("fp16", None, "namespace",
        """Arithmetic on float16, under numba.cuda's names.

        The operators and `math` work on float16 too."""),
    _half("hneg", "a", "neg", "`-a`"),
    _half("habs", "a", "abs", "the absolute value of `a`"),
    _half("hsin", "a", "sin", "the sine of `a`, which is in radians"),
    _half("hcos", "a", "cos", "the cosine of `a`, which is in radians"),
    _half("htanh", "a", "tanh", "the hyperbolic tangent of `a`"),
    _half("hlog", "a", "log", "the natural logarithm of `a`"),
    _half("hlog2", "a", "log2", "the logarithm of `a` to base 2"),
    _half("hlog10", "a", "log10", "the logarithm of `a` to base 10"),
    _half("hexp", "a", "exp", "e to the power of `a`"),
    _half("hexp2", "a", "exp2", "2 to the power of `a`"),
    _half("hexp10", "a", "exp10", "10 to the power of `a`"),
    _half("hsqrt", "a", "sqrt", "the square root of `a`"),
    _half("hrsqrt", "a", "rsqrt", "1 divided by the square root of `a`"),
    _half("hrcp", "a", "reciprocal", "`1 / a`"),
    _half("hfloor", "a", "floor", "`a` rounded down to a whole number"),
    _half("hceil", "a", "ceil", "`a` rounded up to a whole number"),
    _half("htrunc", "a", "trunc", "`a` rounded toward zero to a whole number"),
    _half("hrint", "a", "rint", "the whole number nearest to `a`, and the even one in a tie"),
    _half("hadd", "a, b", "add", "`a + b`"),
    _half("hsub", "a, b", "sub", "`a - b`"),
    _half("hmul", "a, b", "mul", "`a * b`"),
    _half("hdiv", "a, b", "truediv", "`a / b`"),
    _half("heq", "a, b", "eq", "`a == b`", "bool"),
    _half("hne", "a, b", "ne", "`a != b`", "bool"),
    _half("hge", "a, b", "ge", "`a >= b`", "bool"),
    _half("hgt", "a, b", "gt", "`a > b`", "bool"),
    _half("hle", "a, b", "le", "`a <= b`", "bool"),
    _half("hlt", "a, b", "lt", "`a < b`", "bool"),
    _half("hmax", "a, b", "fmax", "the greater of `a` and `b`, or the other one if one is NaN"),
    _half("hmin", "a, b", "fmin", "the lesser of `a` and `b`, or the other one if one is NaN"),
    _half("hfma", "a, b, c", "fma", "`a * b + c`, rounded only once"),
]  # fmt: skip

#: Every row, by its name.
ROWS = {
    row.name: row
    for rows in (_POSITION, _MEMORY, _ATOMICS, _SYNCHRONIZATION, _WARPS, _ARITHMETIC, _HALVES)
    for row in rows
}
#: The rows that the back ends lower themselves, by their names in the IR.
PRIMITIVES = {row.ir_name: row for row in ROWS.values() if row.cuda}


def _docstring(row: Row) -> str:
    """Return a row's `doc` without its indentation, with its usage and whether Vulkan has it."""
    paragraphs = ["\n".join(line.strip() for line in row.doc.splitlines())]
    if row.parameters is not None:
        paragraphs.append(f"In a kernel, call it as `gpu.{row.name}({row.parameters})`.")
    if isinstance(row.vulkan, Refused):
        paragraphs.append(f"Vulkan does not have this. There, {row.vulkan.fix}")
    return "\n\n".join(paragraphs)


def _make_intrinsics() -> dict[str, vocabulary.Intrinsic]:
    # The model of types knows bfloat16 by identity, so that one object exists before this table.
    made = {"bfloat16": vocabulary.bfloat16}
    for name, row in ROWS.items():
        intrinsic = made.setdefault(name, vocabulary.Intrinsic(name))
        intrinsic.__doc__ = _docstring(row)
        intrinsic.is_register = row.rule == "register"
        owner, _, member = name.rpartition(".")
        if owner and member.isidentifier():
            made[owner].members[member] = intrinsic
    return made


#: The object that stands for each row in Python, by the row's name.
INTRINSICS = _make_intrinsics()

_VECTOR_ALIASES = {
    "char": "int8", "short": "int16", "int": "int32", "long": "int64", "longlong": "int64",
    "uchar": "uint8", "ushort": "uint16", "uint": "uint32", "ulong": "uint64",
    "ulonglong": "uint64", "float": "float32", "double": "float64",
}  # fmt: skip


def vector_type(name: str) -> tuple[str, int] | None:
    """Return the items' type and number for a name such as `float32x4` or `float4`, or None."""
    stem, length = name[:-1], name[-1:]
    item = _VECTOR_ALIASES.get(stem) or (stem[:-1] if stem.endswith("x") else "")
    return (item, int(length)) if item in _VECTOR_ALIASES.values() and length in "1234" else None


#: The names in numba.cuda that `gpu` lacks, and what to use instead.
ABSENT = {
    name: instead
    for names, instead in [
        ("fp8", "compute with gpu.bfloat16 or gpu.float16, operators and `math`."),
        (
            "open_ipc_array IpcHandle",
            "send the device array itself, which pickles as a copy, or share a PyTorch tensor.",
        ),
        (
            "set_memory_manager BaseCUDAMemoryManager HostOnlyCUDAMemoryManager GetIpcHandleMixin "
            "MemoryPointer MappedMemory PinnedMemory",
            "allocate with the other library, and pass its arrays to kernels or gpu.as_cuda_array.",
        ),
    ]
    for name in names.split()
}
