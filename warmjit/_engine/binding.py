"""Turns a call's arguments into a token for the memo, and into types and constants."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any

from warmjit._base.errors import CompileError, Refusal, message
from warmjit._base.imports import imported
from warmjit._program import constants
from warmjit._program.function import Function, Spec
from warmjit._program.request import Call, LaunchContext

if TYPE_CHECKING:
    from warmjit._engine.target import TargetFamily

#: Turns one argument into a token, which is equal only for arguments that can share code.
TokenReader = Callable[[Any], Hashable]


class Binder:
    """Reads a function's arguments, for one choice of the items of `specialize` that are constant.

    Each method takes one argument for each of the function's parameters.
    """

    def __init__(
        self,
        function: Function,
        family: TargetFamily,
        dynamic: tuple[str, ...],
        literals: tuple[str, ...],
    ) -> None:
        self._function = function
        self._family = family
        #: The items of `specialize` that stay run-time values.
        self.dynamic = dynamic
        #: The parameters whose values numba needs as part of their types.
        self.literals = literals
        self._specs = [spec for spec in function.specs if spec.text not in dynamic]
        self._by_value = {spec.parameter for spec in self._specs if not spec.on_shape}
        self.readers = [self._reader(name) for name in function.parameters]

    def with_dynamic(self, dynamic: tuple[str, ...]) -> Binder:
        """Return the binder for which these items of `specialize` stay run-time values."""
        return Binder(self._function, self._family, dynamic, self.literals)

    def token(self, args: Sequence[Any], context: LaunchContext) -> Hashable:
        """Return the call's key in the memo. Raises CompileError for an unusable argument."""
        tokens: list[Hashable] = [context]
        for reader, value in zip(self.readers, args, strict=True):
            try:
                tokens.append(reader(value))
            except Refusal as refusal:
                function = self._function
                name = function.parameters[len(tokens) - 1]
                what = f"argument `{name}` of `{function.name}`: {refusal.what}"
                raise _typing_error(message(function.where, what, refusal.fix)) from None
        return tuple(tokens)

    def constants(self, args: Sequence[Any]) -> dict[str, Any]:
        """Return the value of each constant, by its text in `specialize`."""
        given = dict(zip(self._function.parameters, args, strict=True))
        found = {}
        for spec in self._specs:
            value = given[spec.parameter]
            found[spec.text] = _extent(spec, value) if spec.on_shape else constants.freeze(value)
        return found

    def call(self, args: Sequence[Any], context: LaunchContext) -> Call:
        """Return the call's types and constants, converted to any signature that is declared."""
        values = self.constants(args)
        given = dict(zip(self._function.parameters, self.passed(args), strict=True))
        types = {n: self._family.stand_in(v) for n, v in given.items() if n not in self._by_value}
        returns: tuple[Any, ...] = ()
        if self._function.signatures:
            frozen = [values.get(name, value) for name, value in given.items()]
            returns = self._apply_signature(frozen, types, values)
        if self.literals:  # As with those signatures, only a CPU function has any.
            from warmjit._numba.arguments import Literal

            types |= {name: Literal(given[name]) for name in self.literals}
        return Call(values, types, self.dynamic, returns, context)

    def passed(self, args: Sequence[Any]) -> Sequence[Any]:
        """Return the arguments as the code takes them. A dynamic list is passed as a tuple."""
        pairs = zip(self._function.parameters, args, strict=True)
        return [constants.freeze(value) if name in self.dynamic else value for name, value in pairs]

    def _reader(self, name: str) -> TokenReader:
        token = self._family.token
        if name in self._by_value or name in self.literals:
            return constants.identity
        if name in self.dynamic:
            return lambda value: token(_as_argument(value))
        specs = [spec for spec in self._specs if spec.parameter == name]
        if specs:
            return lambda value: (token(value), *[_extent(spec, value) for spec in specs])
        return token

    def _apply_signature(
        self, args: Sequence[Any], types: dict[str, Any], values: dict[str, Any]
    ) -> tuple[Any, ...]:
        """Change `types` and `values` to what the function declares, and return its return type."""
        from warmjit._numba import declared

        function = self._function
        found = declared.exact(function.signatures, args)
        if found is None and function.frozen:
            found = declared.choose(function, function.signatures, args)
        if found is None:
            return ()
        for name, example in zip(function.parameters, found.arguments, strict=True):
            if name in types:
                types[name] = example
            else:
                values[name] = declared.convert(values[name], example)
        return found.returns


def _typing_error(text: str) -> CompileError:
    """Return an error that is also numba's TypingError, if the program could be catching that."""
    numba = imported("numba")
    if numba is None:
        return CompileError(text)
    from warmjit._numba.compiler import errors

    return errors.also(numba.TypingError, text)


def _as_argument(value: Any) -> Any:
    constants.identity(value)  # What is refused below `max_variants` is refused above it too.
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
