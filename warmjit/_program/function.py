"""A decorated function: its parameters, its options and what it specializes on."""

from __future__ import annotations

import enum
import inspect
import itertools
from collections.abc import Iterable, Mapping, Sequence
from types import FunctionType
from typing import TYPE_CHECKING, Any, NamedTuple

from warmjit._base.errors import ConfigError, Refusal, message, place_of
from warmjit._program import bytecode, library

if TYPE_CHECKING:
    from warmjit._program.options import Loop

_SPEC_FORMS = 'write "n", "x.shape" or "x.shape[1]".'
_serials = itertools.count()


class Spec(NamedTuple):
    """One item of `specialize`: `"n"`, `"x.shape"` or `"x.shape[1]"`."""

    #: The item without spaces, as keys and messages show it.
    text: str
    parameter: str
    #: Whether the constant is the argument's extents, and not its value.
    on_shape: bool
    #: The one axis whose extent is the constant, or None.
    axis: int | None


class Left(enum.Enum):
    """Stands in a call for a tuned argument that the caller has left out."""

    OUT = enum.auto()


class Adoption(NamedTuple):
    """What numba's own decorator says about a function that must keep numba's exact meaning."""

    #: The options that the function leaves unset, and so takes from its caller.
    inherits: tuple[str, ...]
    #: Whether the function is a `cfunc`, which Python cannot call.
    is_callback: bool


class Function:
    """A Python function, and what its decorator said about it.

    It is fixed once the decorator returns, apart from `signatures`, `frozen` and `pinned`.
    """

    def __init__(
        self,
        py_func: FunctionType,
        *,
        target: str = "cpu",
        backend: str | None = None,
        device: bool = False,
        specialize: Iterable[str] = (),
        options: Mapping[str, Any],
        loop: Loop | None = None,
        maker: Mapping[str, Any] | None = None,
        adoption: Adoption | None = None,
        candidates: Sequence[Mapping[str, Any]] = (),
        background: bool = False,
    ) -> None:
        # The Python function.
        self.py_func = py_func
        self.name = py_func.__name__
        #: The code that `parameters` come from, even if the function is given other code later.
        self.header = py_func.__code__
        #: The positional parameters, then the keyword-only ones, then `*args`.
        self.parameters = bytecode.parameters(self.header)
        self._binder: FunctionType | None = None
        #: How many positional arguments need no binding, or -1 if every call needs it.
        self.arity = -1 if self.variadic or self.header.co_kwonlyargcount else len(self.parameters)
        if self.header.co_flags & inspect.CO_VARKEYWORDS:
            raise self.error("a jitted function cannot take `**kwargs`.", "name each parameter.")

        # The decorator.
        #: "cpu" or "gpu".
        self.target = target
        #: "cuda" or "vulkan", for a kernel that runs only there.
        self.backend = backend
        #: Whether it is a GPU function that only other GPU code can call.
        self.device = device
        self.options = options
        #: The candidates of `tune`. The first is the reference.
        self.candidates = candidates
        #: The parameters that they give values to.
        self.tuned = tuple(n for n in self.parameters if candidates and n in candidates[0])
        self.background = background
        #: The items of `specialize` and the tuned parameters, in the order of the parameters.
        self.specs = self._parse_specs([*specialize, *self.tuned])
        #: The parameters that are constants themselves, and not only by their extents.
        self.by_value = frozenset(spec.parameter for spec in self.specs if not spec.on_shape)
        #: How a ufunc applies the function to arrays.
        self.loop = loop
        #: The name, file and spec of the module that decorated it, if that is not its own.
        self.maker = maker
        self.adoption = adoption
        #: The object that the decorator returns. That object sets this when it is made.
        self.wrapper: object = None

        # The declared signatures of a CPU function, which `compile` and `disable_compile` change.
        #: Each is a `Declared` of the CPU target. A kernel's are among its `options`.
        self.signatures: list[Any] = []
        #: Whether calls are converted to those signatures, so that no others are compiled.
        self.frozen = False
        #: The globals, by their paths, as a frozen function first read them.
        self.pinned: dict[tuple[str, ...], Any] = {}

    @property
    def variadic(self) -> bool:
        """Whether the last of `parameters` is `*args`."""
        return bool(self.header.co_flags & inspect.CO_VARARGS)

    @property
    def is_adopted(self) -> bool:
        """Whether numba's own decorator made the function, and it must mean what it does there."""
        return self.adoption is not None

    @property
    def inherits(self) -> tuple[str, ...]:
        """The options that the function takes from its caller. Only an adopted one has any."""
        return self.adoption.inherits if self.adoption else ()

    @property
    def is_callback(self) -> bool:
        """Whether the function is an adopted `cfunc`."""
        return self.adoption is not None and self.adoption.is_callback

    @property
    def where(self) -> str:
        """The file and line of the definition, for messages."""
        return place_of(self.py_func)

    def error(self, what: str, fix: str) -> ConfigError:
        """Return an error that points at the definition."""
        return ConfigError(message(self.where, what, fix))

    def defaults(self) -> dict[str, Any]:
        """Return the present default of each parameter. That of a tuned one is the reference's."""
        by_place, by_name = self.py_func.__defaults__, self.py_func.__kwdefaults__ or {}
        by_name = by_name | {name: self.candidates[0][name] for name in self.tuned}
        if not by_place:
            return by_name
        positional = self.parameters[: self.py_func.__code__.co_argcount]
        pairs = zip(reversed(positional), reversed(by_place), strict=False)
        return dict(reversed(list(pairs))) | by_name

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Any, ...]:
        """Return one value for each of `parameters`, or raise Python's own TypeError.

        Tuned arguments that are left out get the reference's values.
        """
        return self._bind(args, self.with_reference(args, kwargs) if self.tuned else kwargs)

    def bind_open(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Any, ...]:
        """Like `bind`, but tuned arguments that are left out are `Left.OUT`."""
        return self._bind(args, dict.fromkeys(self._left_out(args, kwargs), Left.OUT) | {**kwargs})

    def is_open(self, bound: Sequence[Any]) -> bool:
        """Whether a result of `bind_open` leaves the tuned arguments to warmjit."""
        return any(value is Left.OUT for value in bound)

    def with_reference(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """Return a call's keywords, with the reference's values for what the call leaves out."""
        return {name: self.candidates[0][name] for name in self._left_out(args, kwargs)} | {
            **kwargs
        }

    def _left_out(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[str]:
        by_place = self.parameters[: min(len(args), self.header.co_argcount)]
        missing = [name for name in self.tuned if name not in kwargs and name not in by_place]
        if 0 < len(missing) < len(self.tuned):
            what = f"a call of `{self.name}` passes some tuned arguments, but not `{missing[0]}`."
            raise TypeError(message(self.where, what, "pass all of them, or none."))
        return missing

    def _bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Any, ...]:
        if not kwargs and len(args) == self.arity:
            return tuple(args)
        binder = self._binder or self._make_binder()
        by_place, by_name = self.py_func.__defaults__, self.py_func.__kwdefaults__
        if binder.__defaults__ is not by_place or binder.__kwdefaults__ is not by_name:
            # Without the GIL, it is not safe to change a function that other threads are calling.
            binder = FunctionType(binder.__code__, {}, None, by_place)
            binder.__kwdefaults__ = by_name
        self._binder = binder
        values: tuple[Any, ...] = binder(*args, **kwargs)
        return values

    def _make_binder(self) -> FunctionType:
        """Return a Python function with the same parameters, which returns their values."""
        code = self.py_func.__code__
        header = list(self.parameters[: code.co_argcount])
        if code.co_posonlyargcount:
            header.insert(code.co_posonlyargcount, "/")
        if self.arity < 0:
            header.append("*" + self.parameters[-1] if self.variadic else "*")
            header += self.parameters[code.co_argcount :][: code.co_kwonlyargcount]
        # Only identifiers that Python has already compiled go into this text.
        values = "".join(f"{name}, " for name in self.parameters)
        binder = eval(f"lambda {', '.join(header)}: ({values})", {})
        return FunctionType(binder.__code__.replace(co_qualname=self.py_func.__qualname__), {})

    def _parse_specs(self, texts: Iterable[object]) -> tuple[Spec, ...]:
        """Parse `specialize`, such that neither its order nor a repeated item changes the key."""
        parameters = self.parameters
        try:
            specs = {_parse_spec(text, self.name, parameters) for text in texts}
        except Refusal as refusal:
            raise self.error(refusal.what, refusal.fix) from None
        return tuple(sorted(specs, key=lambda spec: (parameters.index(spec.parameter), spec.text)))


def _parse_spec(text: object, function_name: str, parameters: Sequence[str]) -> Spec:
    if not isinstance(text, str):
        raise Refusal(f"`specialize` takes names, but got {text!r}.", _SPEC_FORMS)
    name, dot, rest = "".join(text.split()).partition(".")
    if name not in parameters:
        raise Refusal(
            f"`specialize` names {text!r}, but `{function_name}` has no parameter {name!r}.",
            f"choose among its parameters: {', '.join(parameters) or '(it has none)'}.",
        )
    if not dot:
        return Spec(name, name, False, None)
    if rest == "shape":
        return Spec(f"{name}.shape", name, True, None)
    axis = rest.removeprefix("shape[").removesuffix("]")
    if rest != f"shape[{axis}]" or not axis.removeprefix("-").isdecimal() or len(axis) > 3:
        raise Refusal(f"`specialize` cannot read {text!r}.", _SPEC_FORMS)
    return Spec(f"{name}.shape[{int(axis)}]", name, True, int(axis))


class Jitted:
    """The base class of all that `@jit` returns, by which lower packages recognize it."""

    _function: Function


def is_jitted(value: object) -> bool:
    """Whether a value is a function that warmjit or numba has decorated."""
    return isinstance(value, Jitted) or library.is_numba_function(value)


def serial_of(jitted: object) -> int:
    """Return a jitted function's number, in the order in which warmjit first saw each."""
    serial: int = vars(jitted).setdefault("_warmjit_serial", next(_serials))
    return serial


def shortest_lived(functions: Sequence[object]) -> Any:
    """Guess which of some jitted functions the program will drop first.

    A caller stores an object that refers to all of them on that function. The object then keeps
    none of the functions alive for long.
    """
    return max(functions, key=lambda each: (not library.is_named(each), serial_of(each)))


def keep_on(jitted: object, value: object) -> None:
    """Keep a value alive for as long as a jitted function, and no longer."""
    vars(jitted).setdefault("_warmjit_kept", {})[id(value)] = value
