"""Names that mean something only inside compiled code."""

from __future__ import annotations

import sys
from typing import Any, NoReturn, SupportsIndex

from warmjit._errors import DeviceError, message


class _Prange:
    """`range`, whose iterations run in parallel under `@jit(parallel=True)`."""

    __name__ = "prange"

    def __call__(self, *bounds: int) -> range:
        return range(*bounds)

    # Code that warmjit does not freeze, such as an overload, shows this object to numba.
    @property
    def _numba_type_(self) -> Any:
        target = sys.modules["numba.core.registry"].cpu_target
        return target.typing_context.resolve_value_type(sys.modules["numba"].prange)

    def __eq__(self, other: object) -> bool:
        return other is self or other is getattr(sys.modules.get("numba"), "prange", self)

    def __hash__(self) -> int:
        return id(self)

    def __reduce__(self) -> str:
        return "prange"

    def __repr__(self) -> str:
        return "warmjit.prange"


prange = _Prange()


def at_run_time(value: Any) -> Any:
    """`value`, hidden from the optimizer.

    The specializer writes this where evaluating an operation early could change its result.
    """
    return value


class Intrinsic:
    """A word of the kernel language, such as `gpu.grid` or `gpu.threadIdx.x`."""

    def __init__(self, name: str, *members: str) -> None:
        self.name = name
        self.members = {member: Intrinsic(f"{name}.{member}") for member in members}

    @property
    def is_register(self) -> bool:
        """Whether it stands for an int32 that each thread reads."""
        return self.name.endswith((".x", ".y", ".z", "laneid"))

    def __getattr__(self, member: str) -> Any:
        try:
            return self.__dict__["members"][member]
        except KeyError:
            raise AttributeError(member) from None

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise DeviceError(
            message(
                repr(self),
                "this has a meaning only inside a kernel.",
                'call it from a function with @jit(target="cuda").',
            )
        )

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[Any, ...]:
        return "bfloat16" if self is bfloat16 else super().__reduce_ex__(protocol)

    def __repr__(self) -> str:
        return f"gpu.{self.name}"


bfloat16 = Intrinsic("bfloat16")

ATOMICS = tuple(
    "add sub and_ or_ xor inc dec exch max min nanmax nanmin cas compare_and_swap".split()
)

#: The members of `gpu.fp16`: the operation of each, and how many operands it takes.
HALF_FUNCTIONS = {
    f"h{name}": (operation or name, count)
    for count, words in enumerate(
        [
            "neg abs sin cos tanh log log2 log10 exp exp2 exp10 sqrt rsqrt rcp:reciprocal "
            "floor ceil trunc rint",
            "add sub mul div:truediv eq ne ge gt le lt max:fmax min:fmin",
            "fma",
        ],
        start=1,
    )
    for name, _, operation in (word.partition(":") for word in words.split())
}

_VECTOR_ITEMS = "int8 int16 int32 int64 uint8 uint16 uint32 uint64 float32 float64"
#: The names in numba.cuda that `gpu` lacks, and what to use instead.
ABSENT = {
    name: instead
    for names, instead in [
        (
            "libdevice",
            "use `math` or NumPy's functions; with fastmath=True they are the fast ones.",
        ),
        ("bf16 fp8", "compute with gpu.bfloat16 or gpu.float16, operators and `math`."),
        (
            "ldca ldcg ldcs ldlu ldcv stcg stcs stwb stwt",
            "index the array, or use gpu.atomic; read-only arrays are cached by themselves.",
        ),
        (
            " ".join(f"{item}x{n}" for item in _VECTOR_ITEMS.split() for n in range(1, 5)),
            "use a tuple; adjacent loads and stores are merged by themselves.",
        ),
        ("literal_unroll", "loop over a tuple that is a global or is named in `specialize`."),
        ("declare_device", "write the function in Python, with @gpu.jit(device=True)."),
        ("reduce Reduce", "write the reduction with shared memory and gpu.atomic."),
        ("In Out InOut", "pass the array itself: only what the kernel writes is copied back."),
        (
            "stream default_stream event pinned pinned_array mapped mapped_array managed_array",
            "use gpu.to_device and gpu.device_array; launches run in order, on one stream.",
        ),
    ]
    for name in names.split()
}
