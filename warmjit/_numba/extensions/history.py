"""Records what extension code does in a compilation session, and draws an entry's tags from it."""

from __future__ import annotations

import contextlib
from types import CodeType, FrameType
from typing import Any

from warmjit._numba.extensions import faults, hidden_state, purity, reads
from warmjit._numba.extensions.hasher import ExtensionHasher, tag_of_name
from warmjit._numba.extensions.tracing import Tracer
from warmjit._program.values import Uncacheable


class History:
    """What extension code has done in one session, whose compiles share their results."""

    def __init__(self) -> None:
        #: The optional links of fingerprints that have been followed, by their ids.
        self.links: dict[int, Any] = {}
        #: Whether numba may call extension code from anywhere, as it does the methods of a type.
        self.has_foreign_classes = False
        #: Whether that is so even in a compile that involves only numba's functions and types.
        self.is_pervasive = False
        #: The data models that were made under a watch. numba keeps its own for good.
        self.models: dict[Any, Any] = {}
        #: The tags of the entries whose code has been called from extension code.
        self.tags_of_callees: set[str] = set()
        #: The code that has run, in Python or through the compiler, by its id.
        self._ran: dict[int, CodeType] = {}
        #: The modules whose globals, or a copy of them, were given to code that no fingerprint has.
        self._lenders: set[object] = set()
        #: How code has used hidden state, by the id of that code.
        self._hidden: dict[int, str] = {}
        #: The ids of the code that can unpickle.
        self._unpicklers: set[int] = set()

    def add_run(self, code: CodeType, scope: dict[str, Any], hasher: ExtensionHasher) -> list[Any]:
        """Record that code starts to run. Read its globals, and return the new objects there."""
        self._ran[id(code)] = code
        found = reads.find(code, scope)
        if found is None:
            self._lenders.add(scope.get("__name__"))
        objects = []
        with contextlib.suppress(Uncacheable):  # `tags` meets the same fault, if it matters.
            if found is not None and id(found) not in hasher.nodes:
                self.links[id(found)] = found
                objects = hasher.visit(found, hasher.in_use)
            for name in code.co_names if hasher.named_memos else ():
                memos = tuple(hasher.named_memos.get(tag_of_name(name), ()))
                objects += hasher.visit(memos, hasher.in_use) if memos else []
        return objects

    def add_hidden_state(self, frame: FrameType, tracer: Tracer) -> bool:
        """Record the hidden state that a call uses. Return whether other calls could use some."""
        names = hidden_state.used_by(frame)
        for name in names:
            if name in hidden_state.UNPICKLERS:
                self._unpicklers.add(id(frame.f_code))
                tracer.report_unpickling()
            elif not hidden_state.is_harmless(name, frame):
                self._hidden.setdefault(id(frame.f_code), f"uses `{name}`")
        # A package's code is called too often to look into the arguments of every call.
        if not purity.is_installed_code(frame.f_globals):
            return True
        return not all(hidden_state.is_always_harmless(name, frame.f_code) for name in names)

    def add_unpickled(self, frame: FrameType, module: str) -> None:
        """Record that a call has unpickled something of a module's, which no fingerprint has."""
        if id(frame.f_code) in self._unpicklers:
            self._hidden.setdefault(id(frame.f_code), f"unpickles an object of `{module}`")

    def tags(self, hasher: ExtensionHasher, roots: tuple[Any, ...]) -> set[str]:
        """Return the tags of the optional links that the session has used, from these values.

        Raises Uncacheable if code that they lead to has read something that no key describes.
        """
        used = set(map(reads.quick_digest, self._ran.values())) | self.tags_of_callees
        used.update(tag_of_name(name) for code in self._ran.values() for name in code.co_names)
        while True:
            try:
                objects = hasher.of(roots, used).objects
            except Uncacheable as fault:
                raise Uncacheable(f"an extension {fault}") from None
            more = hasher.tags_in_use(objects) | self._of_templates(hasher, objects)
            if more <= used:
                break
            used |= more
        links = [item for each in objects for item in hasher.nodes[id(each)].optional.items()]
        self.links |= {id(link): link for _, link in links if id(link) in hasher.nodes}
        if reason := faults.find(hasher, roots, objects, self._ran, self._hidden):
            raise Uncacheable(reason)
        if not links:
            return set()
        return used.intersection(tag for tag, _ in links) | hasher.tags_in_use(objects)

    def _of_templates(self, hasher: ExtensionHasher, objects: list[Any]) -> set[str]:
        """Return the tags of the functions whose source or code may have run as a copy."""
        if not any("__globals__" in code.co_names for code in self._ran.values()):
            return set()
        links = (item for each in objects for item in hasher.nodes[id(each)].optional.items())
        scopes = ((tag, link.scope) for tag, link in links if type(link) is reads.Reads)
        return {tag for tag, scope in scopes if scope.get("__name__") in self._lenders}
