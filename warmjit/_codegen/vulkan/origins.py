"""Finds the memory that each pointer can point into, and how each piece of memory is used.

SPIR-V's pointers cannot be stored, chosen or cast. So ours are an offset, and the number of a
region. Where only one region is possible, that number is not kept, and an access needs no test.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from warmjit._codegen.passes.divergence import is_barrier
from warmjit._infer import ir
from warmjit._program.types.model import UINT8, Scalar

#: Numbers of regions. Those of the kernel's arrays come first, and are their ordinals.
Origins = frozenset[int]
_DYNAMIC = ir.Buffer(ir.Pointer(UINT8), "dynamic", 0, 1, None)


class Access(NamedTuple):
    #: "load", "store", or the name of an atomic.
    name: str
    type: Scalar
    #: The bytes that the pointer's offset counts, and so what the address is a multiple of.
    unit: int
    has_result: bool

    @property
    def is_atomic(self) -> bool:
        return self.name not in ("load", "store")


def unit_of(kind: ir.Kind) -> int:
    assert isinstance(kind, ir.Pointer)
    return kind.item.alignment


def access_of(node: ir.Stmt) -> tuple[Access, ir.Expr] | None:
    """What a statement does to memory, and where."""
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


class Copy:
    """A function, for arguments that point into certain regions."""

    def __init__(self, survey: Survey, function: ir.Function, given: Sequence[Origins]) -> None:
        self.function = function
        self.results = [Origins()] * len(function.results)
        self._survey = survey
        self.given = dict(zip(function.parameters, given, strict=True))
        self._variables: dict[ir.Var, Origins] = dict(self.given)
        while self._spread():
            pass

    def _spread(self) -> bool:
        """Whether any variable has gained an origin."""
        grew = False
        for node in self.function.statements:
            flows: Iterable[tuple[ir.Var, Origins]] = ()
            if isinstance(node, ir.Assign):
                flows = [(node.target, self.origins(node.value))]
            elif isinstance(node, ir.Call):
                flows = zip(node.targets, self.callee(node).results, strict=True)
            elif isinstance(node, ir.Return):
                pairs = zip(self.results, node.values, strict=True)
                self.results = [known | self.origins(value) for known, value in pairs]
            for target, found in flows:
                if found and not found <= self.origins(target):
                    self._variables[target], grew = found | self.origins(target), True
        return grew

    def origins(self, node: ir.Expr) -> Origins:
        if not isinstance(node.type, ir.Pointer):
            return Origins()
        if isinstance(node, ir.Var):
            return self._variables.get(node, Origins())
        if isinstance(node, ir.Buffer):
            return Origins([self._survey.number(node)])
        return Origins(region for each in ir.operands(node) for region in self.origins(each))

    def callee(self, call: ir.Call) -> Copy:
        return self._survey.copy(call.function, tuple(map(self.origins, call.arguments)))


class _Order(NamedTuple):
    """What some statements do with memory and barriers."""

    #: The regions that they load from, and those that they use atomics on.
    loaded: Origins = Origins()
    updated: Origins = Origins()
    #: Whether they use an array that the kernel writes to.
    touches: bool = False
    waits: bool = False
    waits_after_touching: bool = False

    def then(self, later: _Order) -> _Order:
        crosses = self.waits_after_touching or later.waits_after_touching
        return _Order(
            self.loaded | later.loaded,
            self.updated | later.updated,
            self.touches or later.touches,
            self.waits or later.waits,
            crosses or (self.touches and later.waits),
        )


class Survey:
    def __init__(self, arrays: int, written: Origins) -> None:
        self.arrays = arrays
        self.written = written
        self.buffers: dict[int, ir.Buffer] = {}
        self.accesses: dict[int, set[Access]] = {}
        #: The regions that one thread can load from while another is amid an atomic.
        self.watched: set[int] = set()
        #: The arrays of which four adjacent words are ever moved together.
        self.with_quads: set[int] = set()
        self._numbers: dict[ir.Buffer, int] = {}
        self._copies: dict[tuple[ir.Function, tuple[Origins, ...]], Copy] = {}
        self._orders: dict[Copy, _Order] = {}

    def number(self, buffer: ir.Buffer) -> int:
        buffer = _DYNAMIC if buffer.space == "dynamic" else buffer
        number = self._numbers.setdefault(buffer, self.arrays + len(self._numbers))
        self.buffers[number] = buffer
        return number

    def copy(self, function: ir.Function, given: tuple[Origins, ...]) -> Copy:
        if (function, given) not in self._copies:
            self._copies[function, given] = Copy(self, function, given)
        return self._copies[function, given]

    def reachable(self, access: Access, origins: Origins) -> list[int]:
        """A variable has the origins of all its values, though a write uses only writable ones."""

        def allows(region: int) -> bool:
            if region < self.arrays:
                return region in self.written
            space = self.buffers[region].space
            return space in ("shared", "dynamic") or (space, access.name) == ("local", "store")

        return sorted(origins if access.name == "load" else filter(allows, origins))

    def record(self, copy: Copy) -> bool:
        """Notes its accesses and its callees'. Tells whether barriers must order the arrays too."""
        whole = _Order()
        for _, run in itertools.groupby(copy.function.body, is_barrier):
            phase = self._block(copy, list(run))
            self.watched |= phase.loaded & phase.updated
            whole = whole.then(phase)
        self.watched |= whole.loaded & whole.updated & self.written  # No barrier holds the grid.
        return whole.waits_after_touching

    def _visit(self, copy: Copy) -> _Order:
        if copy not in self._orders:
            self._orders[copy] = self._block(copy, copy.function.body)
        return self._orders[copy]

    def _note(self, access: Access, origins: Origins) -> _Order:
        regions = Origins(self.reachable(access, origins))
        for region in regions:
            self.accesses.setdefault(region, set()).add(access)
        return _Order(
            loaded=regions if access.name == "load" else Origins(),
            updated=regions if access.is_atomic else Origins(),
            touches=not self.written.isdisjoint(regions),
        )

    def _block(self, copy: Copy, block: list[ir.Stmt]) -> _Order:
        order = _Order()
        for node in block:
            if found := access_of(node):
                order = order.then(self._note(found[0], copy.origins(found[1])))
            elif is_barrier(node):
                order = order.then(_Order(waits=True))
            elif isinstance(node, ir.Call):
                order = order.then(self._visit(copy.callee(node)))
            elif isinstance(node, ir.If):
                order = order.then(self._block(copy, node.then + node.otherwise))
            elif isinstance(node, (ir.For, ir.Loop)):
                lap = self._block(copy, node.body)
                order = order.then(lap).then(lap)
        return order
