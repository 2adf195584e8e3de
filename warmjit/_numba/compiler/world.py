"""Gives warmjit's compiles a memory of their own inside numba.

numba keeps every overload, intrinsic and helper as it was first compiled, under the globals,
settings and extensions of that time. Code built from those would not be what its key describes. So
while a World is entered, numba's caches are swapped for the world's, and a world is dropped as soon
as anything that it was built from changes. Other numba code in the process is left as it was.
"""

from __future__ import annotations

import contextlib
import functools
import os
import threading
import weakref
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from types import FunctionType
from typing import Any, NamedTuple

from numba.core import config, cpu_options, sigutils, targetconfig
from numba.core.registry import CPUDispatcher

from warmjit._base.protection import checkpoint
from warmjit._numba.compiler import nesting
from warmjit._numba.extensions import registry
from warmjit._numba.extensions.registry import Question, Registration
from warmjit._numba.extensions.survey import Node

#: Among the settings of a world for adopted functions, whose callees inherit options.
ADOPTED = "adopted"
#: How many of the program's functions are compiled within one another. Outside a world, the
#: program's own recursion limit applies.
_MAX_NESTING, _MAX_NESTING_OUTSIDE = 32, 8


class Inherited(NamedTuple):
    """The options that a numba function takes from its caller, unless it sets them."""

    fastmath: frozenset[str]
    error_model: str


STRICT = Inherited(frozenset(), "python")


class _Work:
    """Something that numba does once and reuses: what it asked, and what other work it used."""

    def __init__(self) -> None:
        #: By the key or the subject that each was about.
        self.questions: set[tuple[Any, Question]] = set()
        self.uses: set[_Work] = set()
        #: Of a function, the work for each set of argument types.
        self.signatures: dict[tuple[Any, ...], _Work] = {}


class SharedResults(dict[Hashable, tuple[Any, _Work, "Private"]]):
    """The compile results of functions that differ only in how they are called.

    With each is its work, and its function, whose collection would take the result out of numba.
    """


class Keeper:
    """Holds what a world has compiled of one function. It is kept on that function."""

    def __init__(self) -> None:
        #: What the function read. Only the units for its latest reading are kept.
        self.reading: Hashable = None
        self.units: list[Any] = []


class _Thread(threading.local):
    world: World | None = None


_thread = _Thread()
#: Each world that is entered, with the attributes that it has swapped. numba's lock guards it.
_entered: list[tuple[World, dict[tuple[Any, str], Any]]] = []


class World:
    """Use it with numba's compiler lock held."""

    def __init__(self, settings: Mapping[str, str], is_reused: bool = False) -> None:
        self.settings = settings
        #: Whether later compiles use it too.
        self.is_reused = is_reused
        self.spoiled = False
        #: What the function that is being compiled hands down to those that leave it unset.
        self.handed_down = STRICT
        #: What a compile has read beyond its program. Any of it spoils the world.
        self.gaps: list[str] = []
        #: The functions that numba remembers an error for.
        self.failed: list[Private] = []
        #: Each ufunc that takes new loops with the types of a call to it, in the order of typing.
        self.ufunc_calls: dict[tuple[Any, tuple[Any, ...]], None] = {}
        #: For `units`. A unit refers to the user's function, which the world must not keep alive.
        self.units: weakref.WeakValueDictionary[Hashable, Any] = weakref.WeakValueDictionary()
        self.results: weakref.WeakValueDictionary[Hashable, SharedResults]
        self.results = weakref.WeakValueDictionary()
        self.keepers: weakref.WeakSet[Keeper] = weakref.WeakSet()
        #: The units of functions that extension code calls.
        self.lent: set[Any] = set()
        self._objects: dict[int, Node] = {}
        self._registrations: dict[tuple[int, ...], Registration] = {}
        self._subjects: set[str | None] = {registry.EVERYTHING}
        self._twins: dict[int, tuple[Any, Private]] = {}
        self._caches: dict[tuple[Hashable, str], dict[Any, Any]] = {}
        self._swapped: dict[tuple[Any, str], Any] = {}
        self._work: dict[Hashable, _Work] = {}
        self._function_work: weakref.WeakKeyDictionary[Any, _Work] = weakref.WeakKeyDictionary()
        self._doing = _Work()

    def admits(self, nodes: Iterable[Node], registrations: Iterable[Registration]) -> bool:
        """Whether all that it has compiled is still right, given these. It remembers them."""
        holds = not self.spoiled and not self.gaps
        for node in nodes:
            holds &= self._objects.setdefault(id(node.value), node).state() == node.state()
        for each in registrations:
            holds &= each.identity in self._registrations or each.subject not in self._subjects
            self._registrations[each.identity] = each
        return holds

    def discard(self) -> None:
        """Have the user's functions let go of all that the world has compiled."""
        for keeper in self.keepers:
            keeper.reading, keeper.units = None, []

    @contextlib.contextmanager
    def entered(self) -> Iterator[_Work]:
        """Gives the work that is done inside."""
        outer = _thread.world, self._swapped, self._doing
        _thread.world, self._swapped, self._doing = self, {}, _Work()
        _entered.append((self, self._swapped))
        try:
            self.swap(config, "DISABLE_JIT", 0)  # As in numba, it leaves ufuncs compiled.
            with nesting.apart():
                yield self._doing
        except BaseException as error:
            self.spoiled |= not isinstance(error, Exception)  # An interrupt can come anywhere.
            raise
        finally:
            _leave()
            while self.failed:  # Their tracebacks would keep the call's arguments alive.
                self.failed.pop()._compiler._failed_cache.clear()
            self._subjects.update(subject for subject, _ in asked(self._doing))
            _thread.world, self._swapped, self._doing = outer

    def swap(self, owner: Any, name: str, value: Any = None) -> None:
        """Until the world is left, set an attribute to `value` or to a cache of the world's."""
        if (owner, name) not in self._swapped:
            self._swapped[owner, name] = getattr(owner, name)
            setattr(owner, name, self.cache(owner, name) if value is None else value)

    def cache(self, owner: Hashable, name: str) -> dict[Any, Any]:
        return self._caches.setdefault((owner, name), {})

    def work(self, key: Hashable) -> _Work:
        if isinstance(key, _Work):
            return key
        table = self._function_work if type(key) is FunctionType else self._work
        return table.get(key) or table.setdefault(key, _Work())

    def use(self, key: Hashable) -> _Work:
        work = self.work(key)
        self._doing.uses.add(work)
        return work

    def do(self, key: Hashable, action: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        checkpoint()
        outer, self._doing = self._doing, self.use(key)
        try:
            return action(*args, **kwargs)
        finally:
            self._doing = outer

    @contextlib.contextmanager
    def handing_down(self, options: Mapping[str, Any]) -> Iterator[None]:
        outer, self.handed_down = self.handed_down, _inherited(options)
        try:
            yield
        finally:
            self.handed_down = outer

    def ask(self, about: Any, question: Question) -> None:
        try:
            self._doing.questions.add((about, question))
        except TypeError:
            pass  # What is unhashable is no type, and has no answer.

    def twin(self, stock: Any) -> Private:
        """A function of this world in place of one that numba may have compiled long ago."""
        if id(stock) not in self._twins:
            options, inherits = copied_options(stock.targetoptions), []
            if not options.get("no_cpython_wrapper"):
                inherits = [name for name in Inherited._fields if name not in options]
                # numba keeps overloads apart by their callers' options, but not other functions.
                options = {"fastmath": False, "error_model": "python", **options}
            pipeline = stock._compiler.pipeline_class
            twin = Private(_copy(stock.py_func), stock.locals, options, pipeline, self)
            twin.original = stock
            twin._inherits = inherits if ADOPTED in self.settings else []
            self._twins[id(stock)] = stock, twin
            if not stock._can_compile:
                try:
                    for signature in stock.nopython_signatures:
                        twin.compile(signature)
                except BaseException:
                    del self._twins[id(stock)]
                    raise
                twin.disable_compile()
        return self._twins[id(stock)][1]


class Private(CPUDispatcher):  # type: ignore[misc]
    """A numba function that belongs to one world, or to none if it is lent to other numba code."""

    def __init__(
        self, function: Any, pinned: Any, options: Any, pipeline: Any, world: World | None
    ) -> None:
        #: By argument types, the functions whose results it has taken over.
        self._donors: dict[tuple[Any, ...], Private] = {}
        super().__init__(function, pinned, options, pipeline)
        self.world = world
        #: The options that it takes from its caller, and its copy for each choice of them.
        self._inherits: Sequence[str] = ()
        self._copies: dict[Inherited, Private] = {}
        #: Leads to the results that it shares, if any, among which its own are under `_variety`.
        self._shared: Callable[[], SharedResults | None] = lambda: None
        self._variety: Inherited | None = None
        #: None for a twin. Otherwise, whether no function that it calls can call it back.
        self._is_acyclic: bool | None = None

    @property
    def original(self) -> Any:
        """The user's function that this one stands for. numba's references must not keep it."""
        reference = vars(self).get("_original")
        return reference and reference()

    @original.setter
    def original(self, function: Any) -> None:
        self._original = weakref.ref(function)

    def as_called(self) -> Private:
        """With the options of its present caller. In numba, the first caller decides for all."""
        if not self._inherits or not self._can_compile or self.world is None:
            return self
        own, given = _inherited(self.targetoptions), self.world.handed_down
        wanted = own._replace(**{name: getattr(given, name) for name in self._inherits})
        if wanted != own and wanted not in self._copies:
            options = copied_options(self.targetoptions) | wanted._asdict()
            options["fastmath"] = set(wanted.fastmath)
            pipeline = self._compiler.pipeline_class
            copy = Private(_copy(self.py_func), self.locals, options, pipeline, self.world)
            copy._original, copy._is_acyclic = self._original, self._is_acyclic
            copy._shared, copy._variety = self._shared, wanted
            self._copies[wanted] = copy
        return self._copies.get(wanted, self)

    def results(self) -> list[Any]:
        functions = (self, *self._copies.values())
        return [result for each in functions for result in each.overloads.values()]

    def __getattr__(self, name: str) -> Any:
        """An overload can read what the user has hung on the function that this stands for."""
        if name.startswith("_") or name not in getattr(self.original, "__dict__", ()):
            raise AttributeError(name)
        return getattr(self.original, name)

    def get_compile_result(self, signature: Any) -> Any:
        if self.world:
            self.world.use(self.py_func)
        return super().get_compile_result(signature)

    def _reduce_class(self) -> Any:
        return CPUDispatcher  # numba's own cache pickles the functions among argument types.

    def compile(self, signature: Any) -> Any:
        args, returns = sigutils.normalize_signature(signature)
        run = functools.partial(self._compile, signature, args, returns)
        if self._is_acyclic is None or args in self.overloads:
            return run()
        task = nesting.Task((self, args, returns), run, self._is_acyclic)
        return nesting.run(task, _MAX_NESTING if self.world else _MAX_NESTING_OUTSIDE)

    def _compile(self, signature: Any, args: tuple[Any, ...], returns: Any) -> Any:
        if self.world is None:
            return super().compile(signature)
        self.world.spoiled |= _thread.world is not self.world
        whole = self.world.work(self.py_func)
        work = whole.signatures.setdefault(args, _Work())
        whole.uses.add(work)
        shared, key = self._shared(), (self._variety, args, returns)
        is_new = args not in self.overloads
        if is_new and self._can_compile and shared and (known := shared.get(key)):
            self.add_overload(known[0])
            work.uses.add(known[1])
            self._donors[args] = known[2]
        try:
            with self.world.handing_down(self.targetoptions):
                entry_point = self.world.do(work, super().compile, signature)
        except BaseException:
            self.world.failed.append(self)
            raise
        if is_new and shared is not None:
            shared.setdefault(key, (self.overloads[args], work, self))
        return entry_point

    def _make_finalizer(self) -> Callable[[], None]:
        """numba's finalizer would keep a recursive function alive. `__del__` does its work."""
        return lambda: None

    def __del__(self) -> None:
        """Withdraw its results from numba, but not those that it took from other functions."""
        for args, result in vars(self).get("overloads", {}).items():
            if args not in self._donors:
                self.targetctx._defns.pop(result.entry_point, None)


def _leave() -> World:
    """Give numba back what the innermost world has swapped."""
    world, swapped = _entered.pop()
    for (owner, name), value in swapped.items():
        setattr(owner, name, value)
    return world


def _leave_after_fork() -> None:
    """The thread that had entered these worlds is not in the child."""
    while _entered and _thread.world is None:
        _leave().spoiled = True


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_after_fork)


def _inherited(options: Mapping[str, Any]) -> Inherited:
    """An overload's code leaves them unset, and numba keeps it apart by its caller's."""
    outer = targetconfig.ConfigStack.top_or_none()
    fastmath = options.get("fastmath", outer.fastmath if outer else False)
    error_model = options.get("error_model", outer.error_model if outer else "python")
    return Inherited(frozenset(cpu_options.FastMathOptions(fastmath or False).flags), error_model)


def copied_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """numba empties a dictionary that is given as `parallel`."""
    return {name: dict(v) if isinstance(v, dict) else v for name, v in options.items()}


def entered() -> World | None:
    return _thread.world


def libraries() -> list[Any]:
    """Those of the twins in this thread's world."""
    twins = _thread.world._twins.values() if _thread.world else ()
    return [result.library for _, twin in twins for result in twin.results()]


def asked(work: _Work) -> Iterator[tuple[str, Question]]:
    """The questions behind a piece of work, by subject."""
    subjects: dict[Any, str | None] = {}
    for about, question in questions(work):
        if about not in subjects:
            named = type(about) is Subject
            subjects[about] = about.text if named else registry.subject_of(about)
        if subject := subjects[about]:
            yield subject, question


def questions(work: _Work) -> Iterator[tuple[Any, Question]]:
    """Likewise, by what each was about."""
    found, seen = [work], {work}
    for each in found:
        found += each.uses - seen
        seen |= each.uses
        yield from each.questions


class Subject(NamedTuple):
    """What a question is about, where that is not something callable."""

    text: str


def _copy(function: FunctionType) -> FunctionType:
    """numba tells the types of generators apart by their function objects."""
    parts = (function.__globals__, function.__name__, function.__defaults__, function.__closure__)
    copy = FunctionType(function.__code__, *parts)
    for name in ("__kwdefaults__", "__module__", "__qualname__"):
        setattr(copy, name, getattr(function, name))
    return copy
