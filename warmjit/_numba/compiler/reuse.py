"""Chooses the compilation session for a request. Compiles share one while nothing has changed."""

from __future__ import annotations

from collections.abc import Mapping

from numba.core.registry import cpu_target

from warmjit._numba import monkeypatches
from warmjit._numba.compiler.session import ADOPTED, CompilationSession
from warmjit._numba.extensions import conditions
from warmjit._numba.extensions.hasher import ExtensionHasher
from warmjit._program.request import Request
from warmjit._program.values import Uncacheable

#: The shared session of `@jit` functions under False, and that of adopted functions under True.
_shared: dict[bool, CompilationSession] = {}
#: The settings that choose numba's target machine, as they were at the first compile.
_first_settings: dict[str, str | None] = {}


def choose_session(
    request: Request, settings: Mapping[str, str]
) -> tuple[CompilationSession, conditions.Extensions]:
    """Read the extensions, and return them with a session whose code is still up to date."""
    program = request.program
    hasher = program.extension_hasher or ExtensionHasher()
    extensions = conditions.Extensions(hasher, _keyed_patches())
    if (
        request.afresh
        or program.has_untracked_dependency
        or conditions.exposed_objects(program, program.extension_names())
    ):
        # A change to what this compile reads could not be noticed, so nothing may reuse its work.
        return CompilationSession(settings), extensions
    session = _shared.get(ADOPTED in settings)
    if session is None or session.settings != settings or not _is_current(session, extensions):
        if session:
            session.discard()
        session = _shared[ADOPTED in settings] = CompilationSession(settings, is_reused=True)
        session.revalidate(hasher.nodes.values(), extensions.registrations)
    return session, extensions


def _keyed_patches() -> dict[str, object]:
    try:
        return monkeypatches.keyed({})
    except Uncacheable:  # The request then has the reason, and its code is not stored.
        return {}


def _is_current(session: CompilationSession, extensions: conditions.Extensions) -> bool:
    """Read again all that the session's compiles have relied on, and tell if it is unchanged."""
    if session.is_tainted:
        return False
    for subject in session.queried:
        extensions.read(subject)
    try:
        extensions.hasher.visit(tuple(session.history.links.values()), set())
    except Uncacheable:
        return False
    return session.revalidate([*extensions.hasher.nodes.values()], extensions.registrations)


def setting_changed_too_late(settings: Mapping[str, str]) -> str | None:
    """Name a setting that the key follows but numba does not, as it chooses its machine once."""
    codegen = cpu_target.target_context.codegen()
    for name in ("NUMBA_CPU_NAME", "NUMBA_OPT"):
        if _first_settings.setdefault(name, settings.get(name)) != settings.get(name):
            return name
    is_same = codegen._tm_features == codegen._customize_tm_features()
    return None if is_same else "numba's choice of CPU"
