"""Follows pointers and integers back to the parameters and buffers that they come from."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

from warmjit._infer import ir
from warmjit._types.model import Scalar

Origin = ir.Var | ir.Buffer
_Use = tuple[ir.Expr, ir.Site | None]


class _Tracer:
    def __init__(self, root: ir.Function, parts: Callable[[ir.Expr], Iterable[ir.Expr]]) -> None:
        """`parts` gives the operands that an expression passes on."""
        self._parts = parts
        self._sources: dict[ir.Function, dict[ir.Var, list[ir.Expr]]] = {}
        #: For each result of each function, its origins and the `return` that gives each.
        self.results: dict[ir.Function, list[dict[Origin, ir.Site | None]]] = {}
        for function in ir.functions(root):
            self._read(function)

    def _read(self, function: ir.Function) -> None:
        sources = self._sources[function] = {}
        returns = []
        for statement in function.statements:
            if isinstance(statement, ir.Assign):
                sources.setdefault(statement.target, []).append(statement.value)
            elif isinstance(statement, ir.Call):
                results = self.results[statement.function]
                for target, origins in zip(statement.targets, results, strict=True):
                    sources[target] = [value for value, _ in _at_call(statement, origins)]
            elif isinstance(statement, ir.Return):
                returns.append(statement)
        self.results[function] = [
            self._trace(function, [(each.values[index], each.site) for each in returns])
            for index in range(len(function.results))
        ]

    def _trace(self, function: ir.Function, uses: list[_Use]) -> dict[Origin, ir.Site | None]:
        sources, found = self._sources[function], dict[Origin, ir.Site | None]()
        for node, site in uses:
            if not isinstance(node, (ir.Var, ir.Buffer)):
                uses += [(part, site) for part in self._parts(node)]
            elif node not in found:
                found[node] = site
                uses += [(part, site) for part in sources.get(node, ())]  # type: ignore[arg-type]
        outer = set(function.parameters)
        return {o: site for o, site in found.items() if isinstance(o, ir.Buffer) or o in outer}

    def reach(self, uses: Callable[[ir.Function], Iterable[_Use]]) -> dict[Origin, ir.Site | None]:
        """The root's parameters, and the buffers, that end up in any function's `uses`."""
        reached: dict[ir.Function, dict[Origin, ir.Site | None]] = {}
        for function in self._sources:
            pending = list(uses(function))
            for statement in function.statements:
                if isinstance(statement, ir.Call):
                    pending += _at_call(statement, reached[statement.function])
            found = reached[function] = self._trace(function, pending)
        return found


def _at_call(call: ir.Call, origins: dict[Origin, ir.Site | None]) -> Iterator[_Use]:
    """A callee's origins, as its caller knows them."""
    for origin, site in origins.items():
        if isinstance(origin, ir.Buffer):
            yield origin, site
        else:
            yield call.arguments[call.function.parameters.index(origin)], site


def _pointers(node: ir.Expr) -> Iterable[ir.Expr]:
    if isinstance(node, ir.Offset):
        return (node.base,)
    return [part for part in ir.operands(node) if isinstance(part.type, ir.Pointer)]


def _integers(node: ir.Expr) -> Iterable[ir.Expr]:
    if isinstance(node, ir.Operation) and node.name in ("and_", "select"):
        # A mask bounds a number whatever it was, and a choice does not depend on its test.
        return node.operands[1:] if node.name == "select" else ()
    return [p for p in ir.operands(node) if isinstance(p.type, Scalar) and p.type.kind in "biu"]


def _atomics(function: ir.Function) -> Iterator[_Use]:
    for statement in function.statements:
        if isinstance(statement, ir.Effect) and statement.name.startswith("atomic."):
            yield statement.operands[0], statement.site


def _writes(function: ir.Function) -> Iterator[_Use]:
    yield from _atomics(function)
    yield from ((s.address, s.site) for s in function.statements if isinstance(s, ir.Store))


def written_parameters(root: ir.Function) -> set[ir.Var]:
    """Also refuses each use of a buffer that its kind of memory does not allow."""
    tracer = _Tracer(root, _pointers)
    written = tracer.reach(_writes)
    what = "this writes to a constant array."
    _refuse(written, ("constant", "table"), what, "pass the array to the kernel as an argument.")
    what = "an atomic cannot work on a local array."
    _refuse(tracer.reach(_atomics), ("local",), what, "assign to it: no other thread can see it.")
    for results in tracer.results.values():
        for origins in results:
            what = "a local array is gone once its function returns."
            _refuse(origins, ("local",), what, "declare it in the caller, and pass it in.")
    return {origin for origin in written if isinstance(origin, ir.Var)}


def _refuse(
    origins: dict[Origin, ir.Site | None], spaces: tuple[str, ...], what: str, fix: str
) -> None:
    for origin, site in origins.items():
        if isinstance(origin, ir.Buffer) and origin.space in spaces and site:
            raise site.error(what, fix)


def indexing_parameters(root: ir.Function) -> set[ir.Var]:
    """The parameters that indices and the bounds of loops are computed from."""
    reached = _Tracer(root, _integers).reach(lambda f: ((p, None) for p in f.positions))
    return {origin for origin in reached if isinstance(origin, ir.Var)}
