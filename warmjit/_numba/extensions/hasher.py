"""Fingerprints extension code, which is ordinary Python that runs inside the compiler.

The hasher follows every function, class and value that such code can reach. It raises Uncacheable
at anything through which the code could depend on more, such as a file or the environment.
"""

from __future__ import annotations

import functools
import operator
import re
import types as pytypes
from collections.abc import Iterable
from hashlib import sha256
from typing import Any, NamedTuple

from numba.core import types

from warmjit._numba.extensions import purity
from warmjit._numba.extensions.parts import MEMO, ROUTINES, fields_of, parts_of
from warmjit._numba.extensions.registry import is_inserted, registry
from warmjit._program import bytecode, library, values
from warmjit._program.values import Uncacheable, joined

MAX_OBJECTS = 5000
_MAX_NESTING = 64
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

    def state(self) -> tuple[Any, ...]:
        """Return a value that changes when the object does. It is valid only in this process."""
        return self.text, *map(id, self.links)


class Fingerprint(NamedTuple):
    """The digest of a value and of everything that it leads to."""

    digest: str
    #: Every object on the way, in an order that any process with the same digest agrees on.
    objects: list[Any]

    def names(self) -> set[str]:
        """Return every name that the user's functions among the objects mention."""
        functions = (each for each in self.objects if isinstance(each, pytypes.FunctionType))
        codes = (each.__code__ for each in functions if not library.is_toolchain(each))
        return {name for code in codes for name in bytecode.mentions(code)}


#: Each `functools.cache`, with the digest of its function when it was last seen empty.
_memos: dict[int, tuple[Any, str]] = {}


class ExtensionHasher:
    """Makes fingerprints. It reads each object once, so they all describe the same moment."""

    def __init__(self) -> None:
        registry.update()
        #: Every object that has been read, by its id.
        self.nodes: dict[int, HashedObject] = {}

    def of_global(self, value: Any) -> Fingerprint:
        """Return the fingerprint of a value that compiled code names. Raises Uncacheable.

        Compiled code never runs the Python body of an overloaded function, so only the function's
        name and registrations count.
        """
        if not isinstance(value, ROUTINES):
            return self.of(value)
        registrations = registry.owned_by(value)
        if not registrations and is_inserted(value):
            raise Uncacheable("was put into numba's typing context, past its extension API")
        return self.of((value.__name__, *registrations))

    def of(self, value: Any) -> Fingerprint:
        """Return the fingerprint of a value that extension code can use. Raises Uncacheable."""
        fingerprint = self._walk(value)
        for memo in (each for each in fingerprint.objects if isinstance(each, MEMO)):
            digest = self._walk(memo).digest
            if not memo.cache_info().currsize:
                _memos[id(memo)] = memo, digest
            elif _memos.get(id(memo), (None, None))[1] != digest:
                raise Uncacheable(f"calls `{memo.__name__}`, whose cache may hold older results")
        return fingerprint

    def _walk(self, value: Any) -> Fingerprint:
        """Hash the description of each object that a value leads to, and the links among them."""
        objects: list[Any] = []
        hasher = sha256(self._text(value, objects, _MAX_NESTING).encode())
        numbers: dict[int, int] = {}
        order = [numbers.setdefault(id(link), len(numbers)) for link in objects]
        objects = list({id(link): link for link in objects}.values())
        for item in objects:
            if len(objects) > MAX_OBJECTS:
                raise Uncacheable(f"reaches more than {MAX_OBJECTS} objects")
            node = self._node(item)
            hasher.update(joined([node.text]).encode())
            for link in node.links:
                if id(link) not in numbers:
                    numbers[id(link)] = len(objects)
                    objects.append(link)
                order.append(numbers[id(link)])
        hasher.update(repr(order).encode())
        return Fingerprint(hasher.hexdigest(), objects)

    def _node(self, value: Any) -> HashedObject:
        if id(value) not in self.nodes:
            links: list[Any] = []
            text = self._text((parts_of(value), *registry.owned_by(value)), links, _MAX_NESTING)
            self.nodes[id(value)] = HashedObject(value, text, links)
        return self.nodes[id(value)]

    def _text(self, value: Any, links: list[Any], depth: int) -> str:
        """Describe a value, and add to `links` the objects in it that have an identity."""
        if (text := values.describe_plain(value)) is not None:
            return text
        if depth == 0:
            raise Uncacheable("nests too deeply")
        kind = type(value)
        if kind is tuple:
            return joined(self._text(item, links, depth - 1) for item in value)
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

    def _unordered(self, items: Iterable[Any], links: list[Any], depth: int) -> str:
        rows: list[tuple[str, str, list[Any]]] = []
        for item in items:
            own: list[Any] = []
            rows.append((self._text(item, own, depth), str(getattr(item, "__name__", "")), own))
        rows.sort(key=operator.itemgetter(0, 1))
        links += [link for *_, own in rows for link in own]
        return "set" + joined(text for text, *_ in rows)
