"""Finds the regions of memory that each pointer can point into, and how each region is used.

A region is one of the kernel's arrays, or a buffer that the kernel declares. SPIR-V's pointers
cannot be stored, selected or cast. So a pointer of the IR becomes an offset and the number of a
region. Where only one region is possible, that number is not kept, and an access needs no test.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from warmjit._codegen.passes.divergence import is_barrier
from warmjit._infer import ir
from warmjit._program.types.model import UINT8, Scalar

#: A set of regions, by number. The kernel's arrays come first, and are numbered by their ordinals.
RegionSet = frozenset[int]
_DYNAMIC = ir.Buffer(ir.Pointer(UINT8), "dynamic", 0, 1, None)


class Access(NamedTuple):
    """A kind of access to memory, without its address."""

    #: "load", "store", or the name of an atomic.
    name: str
    type: Scalar
    #: The bytes that one step of the pointer's offset stands for. The address is a multiple of
    #: this.
    unit: int
    has_result: bool

    @property
    def is_atomic(self) -> bool:
        """Whether it is an atomic, and not a plain load or store."""
        return self.name not in ("load", "store")


def unit_of(kind: ir.Kind) -> int:
    """Return the bytes that one step of a pointer's offset stands for."""
    assert isinstance(kind, ir.Pointer)
    return kind.item.alignment


def access_of(node: ir.Stmt) -> tuple[Access, ir.Expr] | None:
    """Return the access that a statement makes and its address, or None if it makes none."""
    if isinstance(node, ir.Load):
        name, kind, address = "load", node.target.type, node.address
    elif isinstance(node, ir.Store):
        name, kind, address = "store", node.value.type, node.address
    elif isinstance(node, ir.Effect) and node.name.startswith("atomic."):
        name, address = node.name.removeprefix("atomic."), node.operands[0]
        kind = node.operands[-1].type
    else:
        return None
    assert isinstance(kind, Scalar)
    return Access(name, kind, unit_of(address.type), bool(ir.targets(node))), address


class FunctionContext:
    """A function, analysed for arguments that point into particular regions.

    Each context is emitted as a SPIR-V function of its own.
    """

    def __init__(
        self, analysis: MemoryAnalysis, function: ir.Function, given: Sequence[RegionSet]
    ) -> None:
        self.function = function
        self.results = [RegionSet()] * len(function.results)
        self._analysis = analysis
        self.given = dict(zip(function.parameters, given, strict=True))
        self._variables: dict[ir.Var, RegionSet] = dict(self.given)
        while self._propagate():
            pass

    def _propagate(self) -> bool:
        """Follow the function's assignments once. Return whether any variable gained a region."""
        grew = False
        for node in self.function.statements:
            flows: Iterable[tuple[ir.Var, RegionSet]] = ()
            if isinstance(node, ir.Assign):
                flows = [(node.target, self.points_to(node.value))]
            elif isinstance(node, ir.Call):
                flows = zip(node.targets, self.callee(node).results, strict=True)
            elif isinstance(node, ir.Return):
                pairs = zip(self.results, node.values, strict=True)
                self.results = [known | self.points_to(value) for known, value in pairs]
            for target, found in flows:
                if found and not found <= self.points_to(target):
                    self._variables[target], grew = found | self.points_to(target), True
        return grew

    def points_to(self, node: ir.Expr) -> RegionSet:
        """Return the regions that an expression can point into. A number has none."""
        if not isinstance(node.type, ir.Pointer):
            return RegionSet()
        if isinstance(node, ir.Var):
            return self._variables.get(node, RegionSet())
        if isinstance(node, ir.Buffer):
            return RegionSet([self._analysis.number(node)])
        return RegionSet(region for each in ir.operands(node) for region in self.points_to(each))

    def callee(self, call: ir.Call) -> FunctionContext:
        """Return the context in which a call runs its function."""
        return self._analysis.context(call.function, tuple(map(self.points_to, call.arguments)))


class _AccessSummary(NamedTuple):
    """What a sequence of statements does with memory and barriers."""

    #: The regions that the statements load from, and those that they use atomics on.
    loaded: RegionSet = RegionSet()
    updated: RegionSet = RegionSet()
    #: Whether the statements access an array that the kernel writes to.
    touches: bool = False
    waits: bool = False
    waits_after_touching: bool = False

    def then(self, later: _AccessSummary) -> _AccessSummary:
        """Return the summary of these statements followed by later ones."""
        crosses = self.waits_after_touching or later.waits_after_touching
        return _AccessSummary(
            self.loaded | later.loaded,
            self.updated | later.updated,
            self.touches or later.touches,
            self.waits or later.waits,
            crosses or (self.touches and later.waits),
        )


class MemoryAnalysis:
    """The regions of one kernel, and the accesses to each."""

    def __init__(self, arrays: int, written: RegionSet) -> None:
        self.arrays = arrays
        self.written = written
        self.buffers: dict[int, ir.Buffer] = {}
        self.accesses: dict[int, set[Access]] = {}
        #: The regions that one thread can load from while another is in the middle of an atomic.
        self.read_during_atomics: set[int] = set()
        #: The arrays that are accessed as vectors of four words. The emitter sets this.
        self.vectorized_arrays: set[int] = set()
        self._numbers: dict[ir.Buffer, int] = {}
        self._contexts: dict[tuple[ir.Function, tuple[RegionSet, ...]], FunctionContext] = {}
        self._summaries: dict[FunctionContext, _AccessSummary] = {}

    def number(self, buffer: ir.Buffer) -> int:
        """Return the number of a buffer's region. All dynamic shared memory is one region."""
        buffer = _DYNAMIC if buffer.space == "dynamic" else buffer
        number = self._numbers.setdefault(buffer, self.arrays + len(self._numbers))
        self.buffers[number] = buffer
        return number

    def context(self, function: ir.Function, given: tuple[RegionSet, ...]) -> FunctionContext:
        """Return the context of a function whose parameters point into the given regions."""
        if (function, given) not in self._contexts:
            self._contexts[function, given] = FunctionContext(self, function, given)
        return self._contexts[function, given]

    def reachable(self, access: Access, regions: RegionSet) -> list[int]:
        """Return those of a pointer's regions that an access can really go to.

        A variable points into the regions of all its values, but a write uses only writable ones.
        """

        def allows(region: int) -> bool:
            if region < self.arrays:
                return region in self.written
            space = self.buffers[region].space
            return space in ("shared", "dynamic") or (space, access.name) == ("local", "store")

        return sorted(regions if access.name == "load" else filter(allows, regions))

    def record(self, context: FunctionContext) -> bool:
        """Record the accesses of a function and its callees.

        Return whether a barrier follows an access to a written array, so that barriers must order
        the arrays as well as shared memory.
        """
        whole = _AccessSummary()
        for _, run in itertools.groupby(context.function.body, is_barrier):
            phase = self._block(context, list(run))
            self.read_during_atomics |= phase.loaded & phase.updated
            whole = whole.then(phase)
        self.read_during_atomics |= (
            whole.loaded & whole.updated & self.written
            # A barrier does not separate the accesses of different blocks to an array.
        )
        return whole.waits_after_touching

    def _visit(self, context: FunctionContext) -> _AccessSummary:
        if context not in self._summaries:
            self._summaries[context] = self._block(context, context.function.body)
        return self._summaries[context]

    def _record_access(self, access: Access, regions: RegionSet) -> _AccessSummary:
        regions = RegionSet(self.reachable(access, regions))
        for region in regions:
            self.accesses.setdefault(region, set()).add(access)
        return _AccessSummary(
            loaded=regions if access.name == "load" else RegionSet(),
            updated=regions if access.is_atomic else RegionSet(),
            touches=not self.written.isdisjoint(regions),
        )

    def _block(self, context: FunctionContext, block: list[ir.Stmt]) -> _AccessSummary:
        """Record the accesses of a block, and return its summary. A loop's body counts twice."""
        summary = _AccessSummary()
        for node in block:
            if found := access_of(node):
                summary = summary.then(self._record_access(found[0], context.points_to(found[1])))
            elif is_barrier(node):
                summary = summary.then(_AccessSummary(waits=True))
            elif isinstance(node, ir.Call):
                summary = summary.then(self._visit(context.callee(node)))
            elif blocks := ir.blocks(node):
                inner = self._block(context, [each for block in blocks for each in block])
                summary = summary.then(inner if isinstance(node, ir.If) else inner.then(inner))
        return summary
