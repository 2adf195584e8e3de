"""The members of a kernel that numba.cuda programs use to compile and inspect it."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NoReturn, Self, TextIO, cast

from warmjit._base.errors import Refusal

if TYPE_CHECKING:
    from warmjit._api.kernel import Kernel
    from warmjit._api.kernel_overloads import Overload


class KernelInspection:
    """numba.cuda's members of a kernel. A signature is a text, or is made of numba's types.

    A method that is given no signature returns a dict with a result for each signature. The methods
    whose names start with `get_` need a CUDA GPU. For a specialized kernel, they return a number.
    """

    _declared: Sequence[Any]
    _is_specialized = False

    @property
    def overloads(self) -> Mapping[Any, Overload]:
        """The code for each signature, with the method `max_cooperative_grid_blocks(blockdim)`."""
        from warmjit._api.kernel_overloads import Overloads

        return Overloads(cast("Kernel[..., Any]", self))

    @property
    def signatures(self) -> list[Any]:
        """The declared signatures, or else those that have code, as tuples of numba's types."""
        return [*self.overloads]

    @property
    def specialized(self) -> bool:
        """Whether the kernel came from `specialize`, or was declared with one signature."""
        return self._is_specialized or len(self._declared) == 1

    @property
    def specializations(self) -> dict[str, Self]:
        """What `specialize` has returned, by the key of each one's entry."""
        found: dict[str, Self] = vars(self).setdefault("_specializations", {})
        return found

    def compile(self, sig: Any) -> Overload:
        """Compile or fetch the code for a signature, and return its overload."""
        return self.overloads[sig]

    def specialize(self, /, *args: Any) -> Self:
        """Return a copy of the kernel that has the code for these arguments, and no other code.

        This serves inspection, and makes no launch faster. The option `specialize` does that.
        """
        kernel = cast("Kernel[..., Any]", self)
        copies, key = self.specializations, kernel.entry(*args).key
        if key not in copies:
            made = type(kernel)(copy.copy(kernel._function), kernel._table.limit.maximum)
            made._is_specialized = True
            made.entry(*args)
            copies[key] = cast(Self, made)
        return copies[key]

    def inspect_asm(self, signature: Any = None) -> Any:
        """Return the PTX."""
        return self._each(lambda overload: overload.text("ptx"), signature)

    inspect_lto_ptx = inspect_asm

    def inspect_llvm(self, signature: Any = None) -> NoReturn:
        """Raise `DeviceError`, since kernels are compiled through CUDA C and not through LLVM."""
        fix = 'use inspect_asm(), or read kernel.entry(...).artifacts["cuda"].'
        raise cast("Kernel[..., Any]", self)._error(Refusal("a kernel has no LLVM IR.", fix))

    def inspect_sass(self, signature: Any = None) -> Any:
        """Return the machine code, as nvdisasm shows it."""
        return self._each(lambda overload: overload.text("sass"), signature)

    def inspect_types(self, file: TextIO | None = None) -> None:
        """Print each signature, with its specialized source and the type of its result."""
        for signature, overload in self.overloads.items():
            entry = overload.entry
            print(f"{entry.name} {signature} -> {entry.return_type}\n{entry.source}", file=file)

    def get_regs_per_thread(self, signature: Any = None) -> Any:
        """Return the number of registers that each thread uses."""
        return self._resource("registers", signature)

    def get_shared_mem_per_block(self, signature: Any = None) -> Any:
        """Return the bytes of a block's shared arrays, apart from the dynamic ones."""
        return self._resource("shared_bytes", signature)

    def get_local_mem_per_thread(self, signature: Any = None) -> Any:
        """Return the bytes of local memory that each thread uses."""
        return self._resource("local_bytes", signature)

    def get_const_mem_size(self, signature: Any = None) -> Any:
        """Return the bytes of constant memory that the kernel uses."""
        return self._resource("constant_bytes", signature)

    def get_max_threads_per_block(self, signature: Any = None) -> Any:
        """Return the most threads that a block can have."""
        return self._resource("max_threads", signature)

    def _resource(self, name: str, signature: Any) -> Any:
        if signature is None and self.specialized:
            signature = self.signatures[0]
        return self._each(lambda overload: overload.resource(name), signature)

    def _each(self, read: Callable[[Overload], Any], signature: Any) -> Any:
        if signature is None:
            return {key: read(overload) for key, overload in self.overloads.items()}
        return read(self.overloads[signature])
