"""Turns a call's arguments into a token for the memo, and into types and constants."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any

from warmjit._base.errors import CompileError, Refusal, message
from warmjit._base.imports import imported
from warmjit._engine.lookup import Call
from warmjit._program import arguments, constants
from warmjit._program.function import Function, Spec
from warmjit._program.request import Occasion

if TYPE_CHECKING:
    from warmjit._engine.target import Family

_Reader = Callable[[Any], Hashable]


class Plan:
    """A choice of which items of `specialize` stay constant."""

    def __init__(
        self,
        function: Function,
        target: Family,
        released: tuple[str, ...],
        literal: tuple[str, ...],
    ) -> None:
        self.function = function
        self.target = target
        self.released = released
        #: The parameters whose values numba wants as part of their types.
        self.literal = literal
        self.specs = [spec for spec in function.specs if spec.text not in released]
        self.by_value = {spec.parameter for spec in self.specs if not spec.on_shape}
        self.readers = [self._reader(name) for name in function.parameters]

    def _reader(self, name: str) -> _Reader:
        token = self.target.token
        if name in self.by_value or name in self.literal:
            return constants.identity
        if name in self.released:
            return lambda value: token(_passable(value))
        specs = [spec for spec in self.specs if spec.parameter == name]
        if specs:
            return lambda value: (token(value), *[_extent(spec, value) for spec in specs])
        return token

    def token(self, args: Sequence[Any], occasion: Occasion) -> Hashable:
        tokens: list[Hashable] = [occasion]
        for reader, value in zip(self.readers, args, strict=True):
            try:
                tokens.append(reader(value))
            except Refusal as refusal:
                function = self.function
                name = function.parameters[len(tokens) - 1]
                what = f"argument `{name}` of `{function.name}`: {refusal.what}"
                raise _typing_error(message(function.where, what, refusal.fix)) from None
        return tuple(tokens)

    def constants(self, args: Sequence[Any]) -> dict[str, Any]:
        given = dict(zip(self.function.parameters, args, strict=True))
        return {
            spec.text: _extent(spec, value) if spec.on_shape else constants.freeze(value)
            for spec in self.specs
            for value in [given[spec.parameter]]
        }

    def call(self, args: Sequence[Any], arch: str | None) -> Call:
        chosen = self.constants(args)
        given = dict(zip(self.function.parameters, self.passed(args), strict=True))
        types = {n: self.target.stand_in(v) for n, v in given.items() if n not in self.by_value}
        returns: tuple[Any, ...] = ()
        if self.function.signatures:
            returns = self._apply_signature(
                [chosen.get(n, v) for n, v in given.items()], types, chosen
            )
        types |= {name: arguments.Literal(given[name]) for name in self.literal}
        return Call(chosen, types, self.released, returns, arch)

    def _apply_signature(
        self, args: Sequence[Any], types: dict[str, Any], chosen: dict[str, Any]
    ) -> tuple[Any, ...]:
        """Change `types` and `chosen` to what the function declares, and give its return type."""
        from warmjit._program import declared

        function = self.function
        found = declared.exact(function.signatures, args)
        if found is None and function.frozen:
            found = declared.choose(function, function.signatures, args)
        if found is None:
            return ()
        for name, example in zip(function.parameters, found.arguments, strict=True):
            if name in types:
                types[name] = example
            else:
                chosen[name] = declared.convert(chosen[name], example)
        return found.returns

    def passed(self, args: Sequence[Any]) -> Sequence[Any]:
        """`args` as the code takes them: a released list is still frozen."""
        pairs = zip(self.function.parameters, args, strict=True)
        return [
            constants.freeze(value) if name in self.released else value for name, value in pairs
        ]


def _typing_error(text: str) -> CompileError:
    """A program that has imported numba may be catching its error."""
    numba = imported("numba")
    if numba is None:
        return CompileError(text)
    from warmjit._numba.compiler import errors

    return errors.also(numba.TypingError, text)


def _passable(value: Any) -> Any:
    constants.identity(value)  # What is refused below the cap is refused above it too.
    return constants.freeze(value)


def _extent(spec: Spec, array: Any) -> Any:
    shape = getattr(array, "shape", None)
    if not isinstance(shape, tuple):
        what = f"`specialize` names {spec.text!r}, but this {type(array).__name__} has no shape."
        raise Refusal(what, "pass an array.")
    if spec.axis is not None and not -len(shape) <= spec.axis < len(shape):
        what = f"`specialize` names {spec.text!r}, but the array has {len(shape)} dimensions."
        raise Refusal(what, "pass an array with more dimensions, or name another axis.")
    return shape if spec.axis is None else shape[spec.axis]
