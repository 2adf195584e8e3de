"""Collects the entries that a warm-up uses, from all of its processes, in a staging folder.

Each note in that folder is a file of its own, named by its contents, so processes need no locks.
"""

from __future__ import annotations

import ast
import contextlib
import importlib
import marshal
import os
import sys
import threading
from collections.abc import Iterator, Sequence
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import warmjit
from warmjit._base.errors import CompileError, ConfigError, message
from warmjit._engine import pipeline
from warmjit._engine.table import Limit, SpecializationTable
from warmjit._freeze import keys, variants
from warmjit._numba import environment, portability

if TYPE_CHECKING:
    from warmjit._api.tuning.sites import Choice, Site
    from warmjit._engine.specialization import Specialization
    from warmjit._engine.target import TargetFamily
    from warmjit._program.function import Function

_DECORATORS = ("jit", "njit", "vectorize", "guvectorize")
#: The artifacts that only a compiler, or a person, reads.
_UNNEEDED = ("cuda", "questions", "types", "ufunc calls")
#: The settings of numba's that a level of CPU overrides, or that change only the code's speed.
_HARMLESS = {
    f"NUMBA_{name}"
    for name in """CPU_FEATURES CPU_NAME DISABLE_INTEL_SVML ENABLE_AVX LOOP_VECTORIZE OPT
    OS_SUPPORTS_AVX SLP_VECTORIZE""".split()
}
_STAND_IN = """\
from warmjit._freeze import recording

recording.start(__name__, {folder!r}, {staging!r}, {gpus!r})
"""


class Recording(NamedTuple):
    """What a warm-up has led to."""

    entries: int
    functions: int
    #: A line for each jitted function that was neither called nor compiled into a caller.
    unreached: list[str]
    #: A message for each function that cannot run without numba.
    failures: list[str]
    needs_scipy: bool
    #: Each call of the wheel's that has an entry: the qualified name, a space and the call.
    calls: frozenset[str]


def prepare(folder: Path, runtime_name: str, staging: Path, architectures: Sequence[str]) -> None:
    """Give an unpacked wheel a stand-in for its runtime, which is warmjit with a recorder."""
    staging.mkdir(exist_ok=True)
    for path in sorted(folder.rglob("*.py")):  # The warm-up may never import some of these.
        for line, name in _decorated_in(path):
            _note(staging, "defined", (str(path.relative_to(folder)), line), name)
    paths = {"folder": str(folder.resolve()), "staging": str(staging.resolve())}
    (folder / runtime_name).mkdir()
    text = _STAND_IN.format(**paths, gpus=[*architectures])
    (folder / runtime_name / "__init__.py").write_text(text, encoding="utf-8")


def _decorated_in(path: Path) -> Iterator[tuple[int, str]]:
    """Yield the first line and the name of each function that has one of the usual decorators."""
    try:
        tree = ast.parse(path.read_bytes())
    except (SyntaxError, ValueError):  # It is data, or a template.
        return
    for node in ast.walk(tree):
        for each in node.decorator_list if isinstance(node, ast.FunctionDef) else ():
            named = each.func if isinstance(each, ast.Call) else each
            if getattr(named, "attr", getattr(named, "id", None)) in _DECORATORS:
                yield node.decorator_list[0].lineno, node.name  # type: ignore[attr-defined]


def start(runtime_name: str, folder: str, staging: str, gpus: Sequence[str]) -> None:
    """Record in this process, and make the package `runtime_name` stand for warmjit."""
    if environment.is_disabled():
        raise ConfigError(message("NUMBA_DISABLE_JIT", "nothing can be frozen.", "unset it."))
    pipeline.OBSERVERS.append(_Recorder(Path(folder), Path(staging), gpus))
    stand_in = sys.modules[runtime_name]
    modules = {"numba": "_freeze.numba_names", "gpu": "gpu", "gpu.random": "gpu.random"}
    modules |= {name: name for name in ("gpu.bf16", "gpu.libdevice")}
    for alias, name in modules.items():
        sys.modules[f"{runtime_name}.{alias}"] = importlib.import_module(f"warmjit.{name}")
    names = sys.modules[f"{runtime_name}.numba"]
    vars(names)["__version__"] = portability.numba_version()
    vars(stand_in).update(numba=names, __all__=warmjit.__all__)
    vars(stand_in)["__getattr__"] = lambda name: getattr(warmjit, name)


def notes(staging: Path, kind: str) -> list[Any]:
    """Return the notes of one kind, in an order that does not depend on the warm-up's timing."""
    return [marshal.loads(path.read_bytes()) for path in sorted(staging.glob(f"*.{kind}"))]


def read(staging: Path) -> Recording:
    """Sum up what the processes of a warm-up have recorded."""
    reached = {place for (place,) in notes(staging, "reached")}
    defined = dict(notes(staging, "defined"))
    rows = [(keys.Row(*row), entry) for _, row, entry in notes(staging, "row") if entry]
    return Recording(
        entries=len({row[:4] for row, _ in rows}),
        functions=len({row.function for row, _ in rows}),
        unreached=[
            "{}:{}: `{}`".format(*at, defined[at]) for at in sorted(defined.keys() - reached)
        ],
        failures=sorted(text for (text,) in notes(staging, "failure")),
        needs_scipy=any(
            environment.calls_blas(x["for_loader"].get("imports", ())) for _, x in rows
        ),
        calls=frozenset(
            f"{row.function} {row.call}" for row, _ in rows if not _is_own(row.function)
        ),
    )


def _is_own(name: str) -> bool:
    return name.startswith("warmjit.")


def _note(staging: Path, kind: str, *fields: Any) -> None:
    data = marshal.dumps(fields, 2)  # Later versions depend on which objects are shared.
    path = staging / f"{sha256(data).hexdigest()}.{kind}"
    partial = path.with_suffix(f".{os.getpid()}-{threading.get_ident()}")
    partial.write_bytes(data)
    partial.replace(path)


class _Recorder:
    """An item of `pipeline.OBSERVERS`, which records what an unpacked wheel's functions use."""

    def __init__(self, folder: Path, staging: Path, gpus: Sequence[str]) -> None:
        self._folder, self._staging, self._gpus = folder, staging, gpus
        self._seen: set[tuple[str, ...]] = set()
        self._spare_tables: dict[Function, SpecializationTable] = {}

    def defined(self, function: Function) -> None:
        """Note a jitted function of the wheel's."""
        if place := self._place(function):
            _note(self._staging, "defined", place, function.name)

    def resolved(self, found: Specialization) -> None:
        """Record the code that a call has led to, and its variants."""
        request, family = found.lookup.request, found.lookup.target
        function, callees = request.function, [each.function for each in request.program.snapshots]
        # warmjit's own kernels, such as those of reductions and of views, are in the runtime too.
        if not _is_own(str(function.py_func.__globals__.get("__name__"))) and not self._is_wheels(
            function
        ):
            return
        for place in filter(None, map(self._place, callees)):
            _note(self._staging, "reached", place)
        identity = found.stored.key, request.program.variables(), keys.qualified_name(function)
        if identity in self._seen:
            return
        self._seen.add(identity)
        if reason := self._obstacle(found):
            self._fail(function, reason)
            return
        given = environment.settings().keys() - _HARMLESS if found.stored.target == "cpu" else ()
        for name in given:
            what = "this setting would be compiled into the wheel, for all of its users."
            fix = "unset it while you freeze. A decorator's options can do what most settings do."
            _note(self._staging, "failure", message(name, what, fix))
        try:
            for each in () if given else variants.of(found, family, self._gpus):
                if not (reason := self._obstacle(each)):
                    self._record(each, family)
                elif each.call.arguments is found.call.arguments:
                    self._fail(function, reason)
        except CompileError as error:
            _note(self._staging, "failure", str(error))

    def needs_loop(self, table: SpecializationTable, examples: Sequence[Any]) -> None:
        """Record a loop that the warm-up may do without, only because of its earlier calls."""
        if self._is_wheels(function := table.function):
            spare = SpecializationTable(function, table.family, Limit(1))
            spare = self._spare_tables.setdefault(function, spare)
            with contextlib.suppress(CompileError):
                pipeline.prepare(spare, examples, ())

    def tuned(self, site: Site, choice: Choice) -> None:
        """Record which candidate a call uses."""
        table = site.table
        if self._is_wheels(table.function):
            call = table.binder.call(*site.example(site.candidates[0]))
            key = keys.key_of(table.function, table.family, call)
            content = tuple(site.sizes()), site.candidates.index(choice.values)
            row = keys.Row(key.digest, key.layouts, "", False, content, "", "", {})
            _note(self._staging, "row", table.function.name, tuple(row), None)

    def _record(self, found: Specialization, family: TargetFamily) -> None:
        request, entry = found.lookup.request, found.stored
        key = keys.key_of(request.function, family, found.call)
        artifacts = {name: data for name, data in entry.artifacts.items() if name not in _UNNEEDED}
        if "object" in artifacts:  # The loader only compares it.
            artifacts["object"] = sha256(artifacts["object"]).digest()
        stored = {
            "name": entry.name,
            "target": entry.target,
            "return_type": entry.return_type,
            "conditions": environment.conditions_on_blas(entry.conditions),
            "literals": entry.manifest.literals,
            "guards": entry.manifest.guards,
            "for_loader": entry.manifest.for_loader,
            "artifacts": artifacts,
        }
        name, call = keys.qualified_name(request.function), key.request.call_text()
        arch = str(request.arch_name)
        row = keys.Row(
            key.digest, key.layouts, arch, request.is_fallback, "", name, call, key.parts
        )
        _note(self._staging, "row", entry.name, tuple(row), stored)

    def _obstacle(self, found: Specialization) -> str | None:
        """Say why some code cannot run in a frozen package, if it cannot."""
        if found.outcome.uncacheable_reason:
            return f"it cannot be cached: {found.outcome.uncacheable_reason}"
        is_on_cpu = found.stored.target == "cpu"
        return portability.need_for_numba(found.stored, found.lookup.request) if is_on_cpu else None

    def _fail(self, function: Function, reason: str) -> None:
        where = "{}:{}".format(*place) if (place := self._place(function)) else function.where
        what = f"`{function.name}` cannot run without numba, because {reason}."
        fix = "change that, or keep this function out of the frozen package."
        _note(self._staging, "failure", message(where, what, fix))

    def _is_wheels(self, function: Function) -> bool:
        """Whether one of the wheel's modules has defined a function, or has decorated it."""
        scopes = function.py_func.__globals__, function.maker or {}
        return any(self._relative(each.get("__file__")) for each in scopes)

    def _place(self, function: Function) -> tuple[str, int] | None:
        """Return the file within the wheel, and the line, at which a function is defined."""
        code = function.py_func.__code__
        path = self._relative(code.co_filename)
        return (path, code.co_firstlineno) if path else None

    def _relative(self, file: object) -> str | None:
        path = Path(file).resolve() if isinstance(file, str) and not file.startswith("<") else None
        is_inside = path is not None and path.is_relative_to(self._folder)
        return str(path.relative_to(self._folder)) if path and is_inside else None
