"""Describes a kernel's compiled code in numba.cuda's terms: as one overload for each signature.

A signature is a tuple of numba's types, so this module imports numba once it is used.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from warmjit._base.errors import Refusal
from warmjit._cache import stages
from warmjit._driver.cuda.module import CudaModule
from warmjit._driver.runtime import geometry
from warmjit._driver.runtime.arguments import ArrayArgument, Example
from warmjit._engine import pipeline
from warmjit._numba import kernel_types
from warmjit._program import architectures, constants
from warmjit._program.assumptions import SIZES_ARE_SMALL
from warmjit._program.request import LaunchContext

if TYPE_CHECKING:
    from warmjit._api.kernel import Kernel
    from warmjit._engine.specialization import Specialization


class Overload:
    """The code of a kernel for one signature."""

    def __init__(
        self, kernel: Kernel[..., Any], versions: Callable[[], Iterator[Specialization]]
    ) -> None:
        """`versions` yields each specialization that a launch may run, the most typical first."""
        self._kernel, self._versions = kernel, versions
        self._first = next(versions())
        self.entry = self._first.entry

    @property
    def signature(self) -> Any:
        """numba's signature object, with the types of the arguments and of the result."""
        return kernel_types.named(self.entry.return_type)(*types_of(self._first))

    @property
    def cooperative(self) -> bool:
        """Whether the kernel synchronizes its whole grid."""
        return bool(self._first.load().manifest.is_cooperative)

    def max_cooperative_grid_blocks(self, blockdim: Any, dynsmemsize: int = 0) -> int:
        """Return the most blocks of this shape that the GPU can run at once."""
        shape = self._kernel._geometry(geometry.geometry_of, (1, blockdim, 0, dynsmemsize))
        return min(
            self._module(each).max_blocks(math.prod(shape.block), shape.shared_bytes)
            for each in self._versions()
        )

    def resource(self, name: str) -> int:
        """Return one of the figures of `CudaModule.resource`."""
        return self._module(self._first).resource(name)

    def text(self, stage: str) -> str:
        """Return one stage of the code, such as "ptx"."""
        return stages.text(self._first.stored, stage)

    def _module(self, found: Specialization) -> CudaModule:
        if found.stored.target != "cuda":
            what = "only CUDA reports the resources that a kernel uses."
            raise self._kernel._error(Refusal(what, "read kernel.entry(...).report instead."))
        device = self._kernel._marshaller.device(None)
        module = found.load().on(device).module
        assert isinstance(module, CudaModule)
        return module


class Overloads(Mapping[Any, Overload]):
    """A kernel's overloads: the declared ones, or else those that it has been launched with.

    A signature in any form serves as a key, and one that has no code yet is compiled.
    """

    def __init__(self, kernel: Kernel[..., Any]) -> None:
        self._kernel = kernel

    def __iter__(self) -> Iterator[Any]:
        declared = [self._types(each) for each in self._kernel._declared]
        return iter(dict.fromkeys(declared or map(types_of, self._kernel._table.all())))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __contains__(self, signature: object) -> bool:
        return self._types(signature) in [*self]

    def __getitem__(self, signature: Any) -> Overload:
        kernel, wanted = self._kernel, self._types(signature)
        launched = [each for each in kernel._table.all() if types_of(each) == wanted]
        if launched and kernel._function.specs:
            return Overload(kernel, launched.__iter__)
        examples = staged_examples(kernel, signature)
        return Overload(kernel, functools.partial(_versions, kernel, examples, launched))

    def _types(self, signature: Any) -> tuple[Any, ...]:
        try:
            return kernel_types.parse(signature)[0]
        except Refusal as refusal:
            raise self._kernel._function.error(refusal.what, refusal.fix) from None


def types_of(found: Specialization) -> tuple[Any, ...]:
    """Return numba's type for each argument that some code takes."""
    return tuple(map(_type_of, found.call.arguments.values()))


def _type_of(staged: Any) -> Any:
    if isinstance(staged, ArrayArgument):
        return kernel_types.array(staged.dtype, len(staged.shape), staged.contiguous)
    if isinstance(staged, tuple):
        return kernel_types.tuple_of([*map(_type_of, staged)], type(staged))
    return kernel_types.of_value(staged)


def staged_examples(kernel: Kernel[..., Any], signature: Any) -> list[Any]:
    """Return a staged argument for each type in a signature."""
    function = kernel._function
    if function.specs:
        what = f"a signature cannot give a value to the constant `{function.specs[0].text}`."
        raise function.error(what, "pass example arguments to kernel.entry(...).")
    try:
        kinds, _ = kernel_types.parse(signature, len(function.parameters))
        return [kernel_types.example(kind, Example) for kind in kinds]
    except Refusal as refusal:
        raise function.error(refusal.what, refusal.fix) from None


def _versions(
    kernel: Kernel[..., Any], examples: Sequence[Any], launched: Sequence[Specialization]
) -> Iterator[Specialization]:
    """Yield the code that has been launched, and then all that such arguments may lead to."""
    yield from launched
    device = kernel._marshaller.device(None)
    arch = device.arch_for(geometry.geometry_of((1, architectures.DEFAULT_BLOCK)))
    for args in (examples, [*map(_contiguous, examples)]):
        for failed in ([], [SIZES_ARE_SMALL]):
            context = LaunchContext(arch, frozenset(failed), device.cuda_version)
            yield pipeline.resolve(kernel._table, args, context)[0]


def _contiguous(staged: Any) -> Any:
    if isinstance(staged, tuple):
        return constants.map_items(staged, _contiguous)
    is_array = isinstance(staged, ArrayArgument)
    return Example(staged.dtype, len(staged.shape), True) if is_array else staged
