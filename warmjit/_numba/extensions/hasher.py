"""Fingerprints extension code, which is ordinary Python that runs inside the compiler.

The hasher follows every function, class and value that such code can reach. An installed package
can reach thousands of them, so there it reads a function's globals only if the function has run.

An object through which code could depend on more, such as a file or the environment, is *opaque*.
That stops a function from being cached only if code which reads the object runs. See `faults`.
"""

from __future__ import annotations

import functools
import operator
import re
import types as pytypes
from collections.abc import Container, Iterable, Set
from hashlib import sha256
from typing import Any, NamedTuple

import numpy as np
import xxhash
from numba.core import dispatcher, types

from warmjit._numba.extensions import parts, places, purity, reads
from warmjit._numba.extensions.parts import (
    MEMO,
    ROUTINES,
    CachedAttribute,
    Member,
    fields_of,
    parts_of,
)
from warmjit._numba.extensions.registry import is_inserted, registry
from warmjit._program import bytecode, library, values
from warmjit._program.function import Jitted
from warmjit._program.values import Uncacheable, joined

MAX_OBJECTS = 20000
_TOO_MANY = f"reaches more than {MAX_OBJECTS} objects"
_MAX_NESTING = 64
_NEVER_PLAIN = frozenset([tuple, list, dict, type, Member, reads.Reads])
_WRAPPERS: dict[type, tuple[str, ...]] = {
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    property: ("fget", "fset"),
    functools.cached_property: ("func",),
    functools.partial: ("func", "args", "keywords"),
    pytypes.MethodType: ("__func__", "__self__"),
    slice: ("start", "stop", "step"),
    range: ("start", "stop", "step"),
    re.Pattern: ("pattern", "flags"),
}


class HashedObject(NamedTuple):
    """An object with an identity, described as far as the next such objects."""

    value: Any
    text: str
    #: The objects with an identity that `text` leaves out, in order.
    links: list[Any]
    #: Further links, each of which is followed only if a compile has used it. Each has a *tag*,
    #: by which an entry names it to other processes.
    optional: dict[str, Any]
    #: For an installed class: the attributes that hold each link, by the link's id.
    members: dict[int, set[str]]
    #: The hash of `text`.
    digest: str

    def state(self) -> tuple[Any, ...]:
        """Return a value that changes when the object does. It is valid only in this process."""
        return self.digest, *map(id, self.links)


class Fingerprint(NamedTuple):
    """The digest of a value and of everything that it leads to."""

    digest: str
    #: Every object on the way, in an order that any process with the same digest agrees on.
    objects: list[Any]

    def names(self) -> set[str]:
        """Return every name that the code mentions whose globals are among the objects."""
        codes = (each.code for each in self.objects if type(each) is reads.Reads)
        return {name for code in codes for name in bytecode.mentions(code)}


#: Each `functools.cache`, with the digest of its function when it was last seen empty.
_memos: dict[int, tuple[Any, str]] = {}


class ExtensionHasher:
    """Makes fingerprints. It reads each object once, so they all describe the same moment."""

    def __init__(self) -> None:
        registry.update()
        #: Every object that has been read, by its id.
        self.nodes: dict[int, HashedObject] = {}
        #: The values that `of_global` has fingerprinted.
        self.globals: list[Any] = []
        #: Why each object that has been read is opaque, if it is, by its id.
        self.faults: dict[int, str] = {}
        #: The ids of the objects in the globals of the code that has run since it was made.
        self.in_use: set[int] = set()
        #: The memos of the installed modules that have been read, by the tags of their names.
        self.named_memos: dict[str, list[Any]] = {}
        self._checked_memos: set[int] = set()
        #: The `members` of the object that is being read.
        self._members: dict[int, set[str]] = {}

    def of_global(self, value: Any) -> Fingerprint:
        """Return the fingerprint of a value that compiled code names. Raises Uncacheable.

        Compiled code never runs the Python body of an overloaded function, so only the function's
        name and registrations count.
        """
        if isinstance(value, ROUTINES):
            registrations = registry.owned_by(value)
            if not registrations and is_inserted(value):
                raise Uncacheable("was put into numba's typing context, past its extension API")
            value = value.__name__, *registrations
        fingerprint = self.of(value)
        self.globals.append(value)
        return fingerprint

    def of(self, value: Any, used: Container[str] = ()) -> Fingerprint:
        """Return the fingerprint of a value, with the optional links whose tags are `used`.

        Raises Uncacheable if the value holds an opaque object, and not only code that reads one.
        """
        fingerprint = self.read(value, used)
        if reason := self.fault_in(value, set()):
            raise Uncacheable(reason)
        return fingerprint

    def read(self, value: Any, used: Container[str] = ()) -> Fingerprint:
        """Like `of`, but the value may hold opaque objects."""
        links: list[Any] = []
        text = self._text(value, links, _MAX_NESTING)
        digest, objects = self._walk(links, used, False)
        # What these compute was not watched, so all that they could read counts.
        unwatched = [each for each in objects if type(each) is MEMO or _tag_of_run(each) in used]
        if unwatched:
            more, further = self._walk(unwatched, used, True)
            objects = [*{id(each): each for each in objects + further}.values()]
            digest += more + str([self._is_stale(each) for each in objects if type(each) is MEMO])
        objects, aliases = _without_aliases(objects)
        # Extension code can compute with NumPy as it compiles, so even a patch release counts.
        whole = f"{text}{digest}{aliases}{np.__version__}"
        return Fingerprint(sha256(whole.encode()).hexdigest(), objects)

    def visit(self, value: Any, seen: set[int], most: int = MAX_OBJECTS) -> list[Any]:
        """Read the objects that a value leads to, and return those whose ids were not yet `seen`.

        It makes no digest, so its cost depends only on what is new. Raises Uncacheable, also if
        there are over `most`.
        """
        pending: list[Any] = []
        self._text(value, pending, _MAX_NESTING)
        found = []
        for item in pending:
            if id(item) not in seen:
                seen.add(id(item))
                found.append(item)
                if len(found) > most:
                    raise Uncacheable(_TOO_MANY)
                is_memo = type(item) is MEMO
                pending += self.read(item).objects if is_memo else self._known(item).links
        return found

    def is_current(self, objects: Iterable[Any] | None = None) -> bool:
        """Whether every object that has been read is still as it was, or each of these that has."""
        wanted = self.nodes if objects is None else map(id, objects)
        nodes = [self.nodes[each] for each in wanted if each in self.nodes]
        fresh = nodes and ExtensionHasher()
        return not fresh or all(fresh._node(x.value).state() == x.state() for x in nodes)

    def tags_in_use(self, objects: Iterable[Any]) -> set[str]:
        """Return the tags of the cached properties that are set, and of the code that can run."""
        found = set()
        for item in objects:
            for tag, link in self.nodes[id(item)].optional.items():
                if type(link) is CachedAttribute and link.name in getattr(item, "__dict__", ()):
                    found.add(tag)
            if _has_machine_code(item):
                found.add(_tag_of_run(item))
        return found

    def fault_in(
        self, value: Any, seen: set[tuple[int, bool]], names: Set[str] = frozenset()
    ) -> str | None:
        """Describe an opaque object that a value holds. `seen` has the objects to pass over.

        Code holds what it reads only if it may have run unwatched, as a memo's function may. An
        installed class holds only its attributes with these `names`.
        """
        if not self.faults:
            return None
        links: list[Any] = []
        self._text(value, links, _MAX_NESTING)
        pending: list[tuple[Any, bool, Any]] = [(link, False, None) for link in links]
        for item, is_unwatched, holder in pending:
            is_idle = type(item) is reads.Reads and not is_unwatched and item is not value
            if is_idle or (id(item), is_unwatched) in seen or id(item) not in self.nodes:
                continue
            seen.add((id(item), is_unwatched))
            if id(item) in self.faults:
                return self.faults[id(item)] + places.of_holder(holder)
            node = self.nodes[id(item)]
            is_unwatched |= type(item) is MEMO or _has_machine_code(item)
            holder = item if places.is_holder(item) else holder
            for link in (*node.links, *node.optional.values()):
                holders = node.members.get(id(link))
                if is_unwatched or not holders or not names.isdisjoint(holders):
                    pending.append((link, is_unwatched, holder))
        return None

    def _is_stale(self, memo: Any) -> bool:
        """Whether a `functools.cache` may hold results from other values of its globals."""
        if id(memo) not in self._checked_memos:
            self._checked_memos.add(id(memo))
            digest = self._walk([memo], (), True)[0]
            if not memo.cache_info().currsize:
                _memos[id(memo)] = memo, digest
            elif _memos.get(id(memo), (None, None))[1] != digest:
                self.faults[id(memo)] = (
                    f"calls `{memo.__name__}`, whose cache may hold older results"
                )
        return id(memo) in self.faults

    def _walk(self, start: list[Any], used: Container[str], is_full: bool) -> tuple[str, list[Any]]:
        """List the objects that some lead to, and hash their texts and the links among them."""
        numbers: dict[int, int] = {}
        order = [numbers.setdefault(id(link), len(numbers)) for link in start]
        objects, texts = list({id(link): link for link in start}.values()), []
        for item in objects:
            if len(objects) > MAX_OBJECTS:
                raise Uncacheable(_TOO_MANY)
            node = self._known(item)
            links = node.links
            texts.append(node.digest)
            for tag, link in node.optional.items():
                if tag in used or (is_full and type(link) is not CachedAttribute):
                    links = [*links, link]
                    order.append(-1)
            for link in links:
                if id(link) not in numbers:
                    numbers[id(link)] = len(objects)
                    objects.append(link)
                order.append(numbers[id(link)])
        return sha256(f"{''.join(texts)}{order}".encode()).hexdigest(), objects

    def _known(self, value: Any) -> HashedObject:
        return self.nodes.get(id(value)) or self._node(value)

    def _node(self, value: Any) -> HashedObject:
        links: list[Any] = []
        self._members = {}
        try:
            text = self._text((parts_of(value), *registry.owned_by(value)), links, _MAX_NESTING)
            optional, members = _optional_links(value), self._members
        except Uncacheable as reason:
            text, links, optional, members = "opaque", [], {}, {}
            self.faults[id(value)] = str(reason)
        for tag, memo in optional.items() if isinstance(value, pytypes.ModuleType) else ():
            self.named_memos.setdefault(tag, []).append(memo)
        digest = xxhash.xxh3_128_hexdigest(text.encode(errors="backslashreplace"))
        node = self.nodes[id(value)] = HashedObject(value, text, links, optional, members, digest)
        return node

    def _text(self, value: Any, links: list[Any], depth: int) -> str:
        """Describe a value, and add to `links` the objects in it that have an identity."""
        kind = type(value)
        if kind not in _NEVER_PLAIN and (text := values.describe_plain(value)) is not None:
            return text
        if depth == 0:
            raise Uncacheable("nests too deeply")
        if kind is tuple:
            return joined([self._text(item, links, depth - 1) for item in value])
        if kind is Member:
            return self._member(value, links, depth - 1)
        if kind is frozenset:
            return self._unordered(value, links, depth - 1)
        if isinstance(value, types.Type):
            if not registry.owned_by(value) and library.numba_type_key(value):
                return "type" + self._text((kind, value.key), links, depth - 1)
        elif not registry.owned_by(value) and (name := purity.name_of(value)):
            return name
        if kind in _WRAPPERS:
            return self._text((kind.__name__, *fields_of(value, _WRAPPERS[kind])), links, depth - 1)
        links.append(value)
        return f"<{kind.__name__}>"

    def _member(self, member: Member, links: list[Any], depth: int) -> str:
        """Describe an installed class's attribute, and remember the name of each link from it."""
        own: list[Any] = []
        text = self._text(member.value, own, depth)
        links += own
        for link in () if member.name.startswith("__") else own:
            self._members.setdefault(id(link), set()).add(member.name)
        return text

    def _unordered(self, items: Iterable[Any], links: list[Any], depth: int) -> str:
        rows: list[tuple[str, str, list[Any]]] = []
        for item in items:
            own: list[Any] = []
            rows.append((self._text(item, own, depth), str(getattr(item, "__name__", "")), own))
        rows.sort(key=operator.itemgetter(0, 1))
        links += [link for *_, own in rows for link in own]
        return "set" + joined(text for text, *_ in rows)


def _without_aliases(objects: list[Any]) -> tuple[list[Any], list[tuple[int, int]]]:
    """Keep only the first of the arrays that start at one address, and say which ones those were.

    Machine code refers to an array by its address, which must lead back to one object.
    """
    first: dict[int, int] = {}
    arrays = ((i, x) for i, x in enumerate(objects) if type(x) is np.ndarray and x.size)
    pairs = ((index, first.setdefault(array.ctypes.data, index)) for index, array in arrays)
    aliases = {index: other for index, other in pairs if index != other}
    return [each for index, each in enumerate(objects) if index not in aliases], [*aliases.items()]


def _optional_links(value: Any) -> dict[str, Any]:
    """Return an installed function's globals, a module's memos or an object's cached properties."""
    if isinstance(value, pytypes.ModuleType):
        return {tag_of_name(name): memo for name, memo in sorted(parts.memos_of(value).items())}
    if type(value) is not pytypes.FunctionType:
        names = parts.cached_properties(type(value))
        return {f".{name}": CachedAttribute.of(value, name) for name in names}
    if purity.is_installed_code(value.__globals__):
        return {reads.quick_digest(each.code): each for each in reads.of_globals(value)}
    return {}


def tag_of_name(name: str) -> str:
    """Return the tag which says that code with this name in it has run."""
    return f"name {name}"


def _tag_of_run(value: Any) -> str:
    """For a jitted function, return the tag which says that Python may have called it."""
    if isinstance(value, Jitted):
        return "run " + value._function.name
    return "run " + value.py_func.__name__ if isinstance(value, dispatcher.Dispatcher) else ""


def _has_machine_code(value: Any) -> bool:
    """Whether this is a jitted function that Python could have called, which no tracer sees."""
    is_numbas = isinstance(value, dispatcher.Dispatcher)
    return bool(value.overloads) if is_numbas else isinstance(value, Jitted)
