"""A decorated function: its parameters, its options and what it specializes on."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import FunctionType
from typing import TYPE_CHECKING, Any, NamedTuple

from warmjit._base.errors import ConfigError, message, place_of
from warmjit._program import library

if TYPE_CHECKING:
    from warmjit._program.declared import Declared
    from warmjit._program.options import Loop

_serials = itertools.count()


class Spec(NamedTuple):
    """One item of `specialize`: `"n"`, `"x.shape"` or `"x.shape[1]"`."""

    text: str
    parameter: str
    on_shape: bool
    axis: int | None


class Function:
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
    ) -> None:
        code = py_func.__code__
        named = code.co_argcount + code.co_kwonlyargcount
        self.py_func = py_func
        #: The code that `parameters` come from, even if the function is given other code later.
        self.header = code
        self.name = py_func.__name__
        #: "cpu" or "gpu".
        self.target = target
        #: "cuda" or "vulkan", if it is a kernel that runs only there.
        self.backend = backend
        self.device = device
        self.options = options
        self.loop = loop
        #: What the decorator returned.
        self.wrapper: object = None
        #: The name, file and spec of the module that decorated it, if that is not its own.
        self.maker: Mapping[str, Any] | None = None
        #: The CPU signatures that were declared, and whether it is confined to them.
        self.signatures: list[Declared] = []
        self.frozen = False
        #: The globals, by their paths, as a function that is so confined first read them.
        self.pinned: dict[tuple[str, ...], Any] = {}
        #: Whether numba's own decorator made it, and it must mean just what it does there.
        self.is_adopted = False
        #: The options that it leaves unset, and so takes from its caller.
        self.inherits: tuple[str, ...] = ()
        #: Whether it is a `cfunc`, which Python cannot call.
        self.is_callback = False
        self.variadic = bool(code.co_flags & inspect.CO_VARARGS)
        #: Positional parameters, then keyword-only ones, then `*args`.
        self.parameters = code.co_varnames[: named + self.variadic]
        #: How many positional arguments need no binding; -1 where every call does.
        self.arity = -1 if self.variadic or code.co_kwonlyargcount else named
        if code.co_flags & inspect.CO_VARKEYWORDS:
            raise self.error("a jitted function cannot take `**kwargs`.", "name each parameter.")
        self.specs = tuple(sorted({self._parse(text) for text in specialize}, key=self._order))
        #: The parameters that are constants themselves, and not only by their extents.
        self.by_value = frozenset(spec.parameter for spec in self.specs if not spec.on_shape)
        self._binder: Callable[..., tuple[Any, ...]] | None = None

    @property
    def where(self) -> str:
        return place_of(self.py_func)

    def error(self, what: str, fix: str) -> ConfigError:
        return ConfigError(message(self.where, what, fix))

    def defaults(self) -> dict[str, Any]:
        by_place, by_name = self.py_func.__defaults__, self.py_func.__kwdefaults__ or {}
        if not by_place:
            return dict(by_name)
        positional = self.parameters[: self.py_func.__code__.co_argcount]
        pairs = zip(reversed(positional), reversed(by_place), strict=False)
        return dict(reversed(list(pairs))) | by_name

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Any, ...]:
        """One value for each of `parameters`, or Python's own TypeError."""
        if not kwargs and len(args) == self.arity:
            return tuple(args)
        if self._binder is None:
            self._binder = self._make_binder()
        self._binder.__defaults__ = self.py_func.__defaults__
        self._binder.__kwdefaults__ = self.py_func.__kwdefaults__
        return self._binder(*args, **kwargs)

    def _make_binder(self) -> Callable[..., tuple[Any, ...]]:
        code = self.py_func.__code__
        header = list(self.parameters[: code.co_argcount])
        if code.co_posonlyargcount:
            header.insert(code.co_posonlyargcount, "/")
        if self.arity < 0:
            header.append("*" + self.parameters[-1] if self.variadic else "*")
            header += self.parameters[code.co_argcount :][: code.co_kwonlyargcount]
        # Only identifiers that Python has already compiled go into this text.
        values = "".join(f"{name}, " for name in self.parameters)
        binder: Callable[..., tuple[Any, ...]] = eval(f"lambda {', '.join(header)}: ({values})", {})
        binder.__qualname__ = self.py_func.__qualname__
        return binder

    def _parse(self, text: object) -> Spec:
        forms = 'write "n", "x.shape" or "x.shape[1]".'
        if not isinstance(text, str):
            raise self.error(f"`specialize` takes names, but got {text!r}.", forms)
        name, dot, rest = "".join(text.split()).partition(".")
        if name not in self.parameters:
            raise self.error(
                f"`specialize` names {text!r}, but `{self.name}` has no parameter {name!r}.",
                f"choose among its parameters: {', '.join(self.parameters) or '(it has none)'}.",
            )
        if not dot:
            return Spec(name, name, False, None)
        if rest == "shape":
            return Spec(f"{name}.shape", name, True, None)
        axis = rest.removeprefix("shape[").removesuffix("]")
        if rest != f"shape[{axis}]" or not axis.removeprefix("-").isdecimal() or len(axis) > 3:
            raise self.error(f"`specialize` cannot read {text!r}.", forms)
        return Spec(f"{name}.shape[{int(axis)}]", name, True, int(axis))

    def _order(self, spec: Spec) -> tuple[int, str]:
        return self.parameters.index(spec.parameter), spec.text


class Jitted:
    """Base of everything that `@jit` returns, so that lower layers can recognize it."""

    _function: Function


def is_numba_function(value: object) -> bool:
    """Whether `value` came from numba's `njit`, `vectorize` or `guvectorize`."""
    return library.is_numba_class(type(value), "CPUDispatcher", "DUFunc", "GUFunc")


def is_jitted(value: object) -> bool:
    return isinstance(value, Jitted) or is_numba_function(value)


def serial_of(jitted: object) -> int:
    """Number jitted functions in the order in which warmjit first sees them."""
    serial: int = vars(jitted).setdefault("_warmjit_serial", next(_serials))
    return serial


def shortest_lived(functions: Sequence[object]) -> Any:
    """Guess which of some jitted functions the program will drop first.

    What refers to all of them is kept on that one, so that it keeps none of them alive for long.
    """
    return max(functions, key=lambda each: (not library.is_named(each), serial_of(each)))


def keep_on(jitted: object, value: object) -> None:
    """Keep a value alive for as long as a jitted function, and no longer."""
    vars(jitted).setdefault("_warmjit_kept", {})[id(value)] = value
