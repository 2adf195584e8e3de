"""`@cfunc`, which compiles a function for C code to call."""

from __future__ import annotations

import ctypes
import functools
import importlib
from collections.abc import Callable
from types import FunctionType
from typing import TYPE_CHECKING, Any, Generic, Unpack

from warmjit._api.dispatcher import Dispatcher, P, R_co
from warmjit._base.errors import CompileError, ConfigError, Refusal, caller, message, place_of
from warmjit._cache import journal
from warmjit._engine import pipeline
from warmjit._numba import callbacks, environment, loader
from warmjit._program import options as target_options
from warmjit._program.function import Function, is_jitted
from warmjit._program.values import Callback

if TYPE_CHECKING:
    from typing import TypeVar

    from warmjit._api.static_types import CpuCodeOptions, NumbaSignature
    from warmjit._engine.specialization import Specialization
    from warmjit._numba.declared import Declared

    R = TypeVar("R")

journal.announce_step()


def cfunc(
    sig: str | NumbaSignature, **options: Unpack[CpuCodeOptions]
) -> Callable[[Callable[P, R]], CFunc[P, R]]:
    """Compile a function for C code to call, as `numba.cfunc` does, and cache it on disk.

    The result is a `CFunc`. The decorator compiles or fetches its code at once.

    Args:
        sig: The signature, with its return type, such as `"float64(float64, voidptr)"`.
        **options: Those of `numba.njit`.
    """
    if callable(sig) and not hasattr(sig, "return_type"):
        fix = 'write @cfunc("float64(float64)").'
        raise ConfigError(message(caller(), "@cfunc needs a signature.", fix))
    return functools.partial(_make, sig=sig, options=dict(options))


def _make(function: Any, sig: Any, options: dict[str, Any]) -> Any:
    py_func = function.py_func if is_jitted(function) else function
    if not isinstance(py_func, FunctionType):
        what = f"@cfunc takes a Python function, but got a {type(function).__name__}."
        raise ConfigError(message(caller(), what, "put it directly on a `def`."))
    try:
        if unknown := options.keys() & {"specialize", "target", "device", "max_variants"}:
            raise Refusal(f"a cfunc has no option `{min(unknown)}`.", "leave it out.")
        chosen = target_options.complete("cpu", environment.plain_options(options))
        described = Function(py_func, options=chosen | {loader.ONLY_FOR_C: True})
        if described.variadic:
            raise Refusal("a cfunc cannot take `*args`.", "name each parameter.")
        signature = callbacks.parse(sig, len(described.parameters))
    except Refusal as refusal:
        raise ConfigError(message(place_of(py_func), refusal.what, refusal.fix)) from None
    return CFunc(_Compiler(described, 0), signature)


class _Compiler(Dispatcher[..., Any]):
    """Finds or compiles the entry of a `CFunc`.

    It is a separate object, because compiled code calls a dispatcher directly, and a `CFunc`
    through its address.
    """

    def __init__(self, function: Function, max_variants: int) -> None:
        super().__init__(function, callbacks.CallbackTarget(), max_variants)


class CFunc(Callback, Generic[P, R_co]):
    """A function that `@cfunc` has compiled for C code to call.

    Jitted code can call it, and take it as an argument. As in numba, a call from Python runs the
    undecorated function, and an exception in the compiled code is printed and then ignored.
    """

    __name__: str
    __qualname__: str
    __wrapped__: Callable[P, R_co]

    def __init__(self, compiler: _Compiler, signature: Declared) -> None:
        functools.update_wrapper(self, compiler.py_func)
        self._compiler, self._signature = compiler, signature
        examples = (*signature.returns, *signature.arguments)
        self._identity = tuple(callbacks.CallbackTarget.describe(each)[0] for each in examples)
        #: None if the function runs as Python.
        self._found: Specialization | None = None
        try:
            self._code = self._load()
        except CompileError:
            # Under NUMBA_DISABLE_JIT, its callees are plain functions, which nothing can compile.
            if not environment.is_disabled():
                raise
            self._code = self._wrap_python()

    def _load(self) -> loader.LoadedCode:
        found = pipeline.prepare(self._compiler._table, *self._signature)
        if found.needs_literals:
            what = f"`{self.__name__}` compiles only for a known `{found.needs_literals[0]}`."
            fix = "take that value from a global or a closure."
            raise CompileError(message(self._compiler._function.where, what, fix))
        self._found = found
        code: loader.LoadedCode = found.load()
        return code

    def _wrap_python(self) -> loader.LoadedCode:
        wrapper = callbacks.from_python(self.__wrapped__, self._signature)
        address = ctypes.cast(wrapper, ctypes.c_void_p).value or 0
        return loader.LoadedCode(address, {"c": address}, wrapper, ())

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R_co:
        return self.__wrapped__(*args, **kwargs)

    @property
    def address(self) -> int:
        """The address of the code. It stays valid after this object has been dropped."""
        self._code.expose()
        return self._code.addresses["c"]

    @functools.cached_property
    def ctypes(self) -> Any:
        """The code as a function of ctypes, which `scipy.LowLevelCallable` takes."""
        return callbacks.ctypes_prototype(self._signature)(self.address)

    @functools.cached_property
    def cffi(self) -> Any:
        """The address as a `void *` of cffi."""
        return importlib.import_module("cffi").FFI().cast("void *", self.address)

    @functools.cached_property
    def native_name(self) -> str:
        """The symbol by which LLVM finds the code, as `numba.types.ExternalFunction` needs."""
        key = self._found.stored.key if self._found else "python"
        return callbacks.publish(self.__name__, key, self.address)

    @property
    def cache_hits(self) -> int:
        """1 if the code came from the cache, and otherwise 0."""
        return int(self._found is not None and self._found.is_hit)

    def signature(self) -> Any:
        """Return the signature as numba's object. This imports numba."""
        return self._numba_signature

    @functools.cached_property
    def _numba_signature(self) -> Any:
        return callbacks.numba_signature(self._signature)

    def inspect_llvm(self) -> str:
        """Return the LLVM IR of the code. This compiles once more."""
        if self._found is None:
            what = f"`{self.__name__}` runs as Python, so it has no LLVM IR."
            raise self._compiler._function.error(what, "unset NUMBA_DISABLE_JIT.")
        result = callbacks.CallbackTarget().inspect(self._found.lookup.request)
        return str(result.library.get_llvm_str())

    def __wrapper_address__(self) -> int:
        return self.address

    @functools.cached_property
    def _numba_type_(self) -> Any:
        return callbacks.first_class_type(self)

    def __reduce__(self) -> str:
        """Pickle it by name, like a Python function."""
        return self.__qualname__

    def __repr__(self) -> str:
        return f"<warmjit cfunc {self.__qualname__}>"
