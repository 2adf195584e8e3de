"""The table of numba's and llvmlite's private parts that this package relies on, and its check.

To support another version of numba, start here: `tests/numba_adapter/test_internals.py` lists the
rows that no longer hold. `support` runs the check once, as soon as numba is imported and warmjit
needs it. A process that does not import numba does not import this module.

A part is named as `module:Class.attribute`. Only a method in `HOOKED` can be replaced.
"""

from __future__ import annotations

import _thread
import contextlib
import functools
import importlib
import inspect
import os
import re
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

from warmjit._base.forks import is_initializing
from warmjit._base.protection import protected


class Hooked(NamedTuple):
    """A function or method that warmjit replaces with a hook."""

    name: str
    #: The names of its parameters, or None for a method that numba lacks and warmjit adds.
    parameters: str | None
    why: str


class Used(NamedTuple):
    """A module that warmjit imports, and names in it that warmjit reads, calls or assigns."""

    module: str
    #: Separated by spaces. `Class.attribute` may also be an attribute of the class's instances.
    names: str
    why: str


# fmt: off
HOOKED = (
    # The compiler keeps numba's caches apart for each compilation session.
    Hooked("numba.core.types.functions:Dispatcher.dispatcher", "self",
           "calls a clone in place of a numba dispatcher"),
    Hooked("numba.core.typing.templates:_OverloadFunctionTemplate._get_impl", "self, args, kws",
           "swaps the cache of an overload"),
    Hooked("numba.core.typing.templates:_IntrinsicTemplate.generic", "self, args, kws",
           "swaps the caches of an intrinsic"),
    Hooked("numba.core.base:BaseContext.compile_subroutine",
           "self, builder, impl, sig, locals, flags, caching", "swaps the cache of helpers"),
    Hooked("numba.core.base:BaseContext._compile_subroutine_no_cache",
           "self, builder, impl, sig, locals, flags", "links a helper's record"),
    Hooked("numba.core.typing.templates:_OverloadFunctionTemplate._get_jit_decorator", "self",
           "tells which overload an implementation belongs to"),
    Hooked("numba.core.types.function_type:UndefinedFunctionType.get_precise", "self",
           "compiles without records"),
    Hooked("numba.core.cpu:CPUContext.get_executable", "self, library, fndesc, env",
           "defers a clone's machine code"),
    Hooked("numba.core.lowering:BaseLower.create_cpython_wrapper", "self, release_gil",
           "puts off a clone's wrapper"),
    Hooked("numba.core.lowering:BaseLower.create_cfunc_wrapper", "self", "the same"),
    Hooked("numba.np.linalg:ensure_blas", "", "puts off the import of SciPy"),
    Hooked("numba.core.codegen:CPUCodeLibrary.add_linking_library", "self, library",
           "loads deferred code that other code links"),
    Hooked("numba.np.ufunc.ufuncbuilder:UFuncDispatcher.compile",
           "self, sig, locals, **targetoptions", "passes a loop's options to its callees"),
    Hooked("numba.core.compiler_machinery:PassManager._runPass", "self, index, pss, internal_state",
           "handles Ctrl-C, and informs the watch"),
    # The compiler records typing queries.
    Hooked("numba.core.types.functions:BaseFunction.get_call_type", "self, context, args, kws",
           "records a call"),
    Hooked("numba.core.typing.context:BaseContext._resolve_builtin_function_type",
           "self, func, args, kws", "records a call of an operator or a built-in"),
    Hooked("numba.core.typing.context:BaseContext.find_matching_getattr_template",
           "self, typ, attr", "records the typing of an attribute"),
    Hooked("numba.core.typing.context:BaseContext.resolve_setattr", "self, target, attr, value",
           "records an assignment to an attribute"),
    Hooked("numba.core.base:BaseContext.get_getattr", "self, typ, attr",
           "records the lowering of an attribute"),
    Hooked("numba.core.base:BaseContext.get_function", "self, fn, sig, _firstcall",
           "records the lowering of a call"),
    Hooked("numba.core.base:BaseContext.cast", "self, builder, val, fromty, toty",
           "records a cast"),
    Hooked("numba.core.base:BaseContext.get_constant_generic", "self, builder, ty, val",
           "records a constant, and gives a C function a cell of its own"),
    Hooked("numba.core.base:BaseContext.add_dynamic_addr", "self, builder, intaddr, info",
           "finds the C function whose address an extension has taken"),
    Hooked("numba.core.rewrites.registry:RewriteRegistry.apply", "self, kind, state",
           "watches the rewrites of extensions"),
    Hooked("numba.core.pythonapi:PythonAPI.reflect_native_value", "self, typ, val, env_manager",
           "watches the boxing of extensions, as the hooks of the two other conversions also do"),
    # The compiler changes the code that numba generates.
    Hooked("numba.core.generators:LowerYield.__init__", "self, lower, yield_point, live_vars",
           "orders a generator's variables"),
    Hooked("numba.core.codegen:CPUCodegen._pass_builder", "self, **kwargs",
           "optimizes for a CPU level"),
    Hooked("numba.core.codegen:JITCodeLibrary._finalize_specific", "self",
           "emits code for a CPU level"),
    Hooked("numba.cpython.numbers:_int_arith_flags", "rettype", "makes signed integers wrap"),
    Hooked("numba.np.math.numbers:_int_arith_flags", "rettype", "the same, in ufuncs"),
    Hooked("numba.parfors.array_analysis:ArrayAnalysis.gen_explicit_neg",
           "self, arg, arg_rel, arg_typ, size_typ, loc, scope, dsize, stmts, equiv_set",
           "marks a negative slice bound"),
    Hooked("numba.core.lowering:Lower.lower_function_body", "self", "analyzes the typed IR"),
    Hooked("numba.core.lowering:Lower.lower_inst", "self, inst", "hides constants from LLVM"),
    Hooked("numba.core.lowering:Lower.lower_binop", "self, resty, expr, op",
           "adjusts overflow, shifts and slice bounds"),
    Hooked("numba.core.interpreter:Interpreter.interpret", "self, bytecode",
           "turns constants back into literals, and informs the watch"),
    Hooked("numba.core.compiler:CompilerBase.compile_extra", "self, func",
           "retries with more literals"),
    Hooked("numba.core.base:BaseContext.make_constant_array", "self, builder, typ, ary",
           "embeds an array in place of its alias"),
    Hooked("numba.core.pythonapi:PythonAPI.from_native_value", "self, typ, val, env_manager",
           "gives views an owner, and records where they go"),
    Hooked("numba.core.pythonapi:PythonAPI.to_native_value", "self, typ, obj",
           "records the containers that could receive a view"),
    # numba's own disk cache serves only the functions that are left to numba.
    Hooked("numba.core.caching:Cache.__init__", "self, py_func", "defers creating its folder"),
    Hooked("numba.core.caching:Cache.__getattr__", None, "finishes a deferred `__init__`"),
    Hooked("numba.core.caching:Cache.load_overload", "self, sig, target_context",
           "reads nothing for warmjit's compiles"),
    Hooked("numba.core.caching:Cache.save_overload", "self, sig, data", "writes nothing for them"),
    Hooked("numba.core.caching:Cache.flush", "self", "waits until the cache is used"),
    # Adoption serves code from warmjit's cache.
    Hooked("numba.core.registry:CPUDispatcher.compile", "self, sig", "looks a signature up"),
    Hooked("numba.core.registry:CPUDispatcher.recompile", "self", "forgets the old globals"),
    Hooked("numba.core.registry:CPUDispatcher.disable_compile", "self, val",
           "first adds the signatures that callers need"),
    Hooked("numba.core.registry:CPUDispatcher.get_overload", "self, sig",
           "gives a caller code that it can link"),
    Hooked("numba.core.registry:CPUDispatcher.get_compile_result", "self, sig",
           "compares return types without a compile"),
    Hooked("numba.core.ccallback:CFunc.compile", "self", "looks a `cfunc` up"),
    Hooked("numba.np.ufunc.dufunc:DUFunc._compile_for_argtys", "self, argtys, return_type",
           "looks a loop of a `vectorize` up"),
    Hooked("numba.np.ufunc.ufuncbuilder:_BaseUFuncBuilder.add", "self, sig",
           "looks a loop of another ufunc up"),
    Hooked("numba.np.ufunc.ufuncbuilder:UFuncBuilder.build", "self, cres, signature",
           "returns a cached loop"),
    Hooked("numba.np.ufunc.ufuncbuilder:GUFuncBuilder.build", "self, cres", "the same"),
    Hooked("numba.np.ufunc.parallel:ParallelUFuncBuilder.build", "self, cres, sig", "the same"),
    Hooked("numba.np.ufunc.parallel:ParallelGUFuncBuilder.build", "self, cres", "the same"),
    Hooked("numba.experimental.function_type:_get_wrapper_address", "func, sig",
           "returns the C address of cached code"),
    Hooked("numba.experimental.function_type:_get_jit_address", "func, sig",
           "returns its address in numba's calling convention"),
    # After a hit, adoption fills numba's registries when one of these is first called. The hook
    # is set on numba's one instance of the class.
    Hooked("numba.core.typing.context:Context.explain_function_type", "self, func", "fills them"),
    Hooked("numba.core.typing.context:Context.resolve_function_type", "self, func, args, kws",
           "fills them"),
    Hooked("numba.core.typing.context:Context.resolve_getattr", "self, typ, attr", "fills them"),
    Hooked("numba.core.typing.context:Context.resolve_setattr", "self, target, attr, value",
           "fills them"),
    Hooked("numba.core.typing.context:Context.resolve_value_type", "self, val", "fills them"),
    Hooked("numba.core.runtime.nrt:rtsys._init_guard", "self", "fills them"),
    Hooked("numba.core.datamodel.manager:DataModelManager.lookup", "self, fetype",
           "fills them if a data model is missing"),
)

USED = (
    # Dispatchers and ufuncs.
    Used("numba.core.registry",
         """cpu_target CPUTarget._toplevel_target_context CPUTarget._toplevel_typing_context""",
         "numba's two contexts, which may not exist yet"),
    Used("numba.core.registry",
         """CPUDispatcher CPUDispatcher._can_compile CPUDispatcher._compiler CPUDispatcher._cache
         CPUDispatcher._cache_hits CPUDispatcher._cache_misses CPUDispatcher._compiling_counter
         CPUDispatcher._make_finalizer CPUDispatcher._reduce_class CPUDispatcher._insert
         CPUDispatcher._compile_for_args CPUDispatcher.overloads""",
         "cloning dispatchers, and adding cached code to them"),
    Used("numba.core.dispatcher",
         """_FunctionCompiler._failed_cache _FunctionCompiler.pipeline_class
         LiftedCode._reduce_states LiftedCode._rebuild""",
         "remembered errors, options, and blocks in object mode"),
    Used("numba.core.typeinfer", "_temporary_dispatcher_map", "the functions being decorated"),
    Used("numba.core.caching",
         """Cache._py_func Cache._name Cache._enabled Cache._impl Cache._cache_path
         Cache._cache_file""", "the fields of a disk cache whose `__init__` is deferred"),
    Used("numba.core.ccallback",
         """CFunc._pyfunc CFunc._sig CFunc._compiler CFunc._library CFunc._wrapper_name
         CFunc._wrapper_address CFunc._cache_hits""", "filling a `cfunc` with cached code"),
    Used("numba.core.typing.ctypes_utils", "to_ctypes", "the `ctypes` of a `cfunc`"),
    Used("numba.core.typing.cffi_utils", "_cached_type_map", "the types that cffi's stand for"),
    Used("numba.np.ufunc.dufunc",
         "DUFunc._dispatcher DUFunc._frozen DUFunc._add_loop DUFunc._lower_me DUFunc._type_me",
         "reading a `vectorize`, and adding cached loops to it"),
    Used("numba.np.ufunc.gufunc", "GUFunc._dispatcher GUFunc._frozen GUFunc.gufunc_builder",
         "reading a `guvectorize`"),
    Used("numba.np.ufunc.ufuncbuilder",
         """UFuncBuilder._sigs UFuncBuilder._cres UFuncBuilder._finalize_signature
         GUFuncBuilder._sigs GUFuncBuilder._cres GUFuncBuilder._finalize_signature""",
         "adding cached loops to a builder"),
    Used("numba.np.ufunc.wrappers", "build_ufunc_wrapper build_gufunc_wrapper", "building loops"),
    Used("numba.np.ufunc.sigparse", "parse_signature", "the layout of a generalized ufunc"),
    Used("numba.np.ufunc.parallel", "_launch_threads build_gufunc_kernel", "parallel loops"),
    Used("numba.np.ufunc.workqueue", "parallel_for get_thread_id get_num_threads set_num_threads",
         "the addresses that are replaced with those of guards"),
    Used("numba.np.numpy_support", "as_dtype", "NumPy's number for a type"),
    Used("numba.stencils.stencil", "StencilFunc._type_cache", "swapped for each session"),
    Used("numba.experimental.jitclass.boxing", "_cache_specialized_box _specialize_box",
         "the class whose address a jitclass's code holds"),
    # Types and registries.
    Used("numba.core.types",
         "Type._code Dispatcher._get_object DeferredType._define", "identifying types"),
    Used("numba.core.sigutils", "normalize_signature", "splitting a signature"),
    Used("numba.core.typing.templates",
         """Signature Signature._return_type Registry builtin_registry infer_global
         _OverloadFunctionTemplate._impl_cache _OverloadFunctionTemplate._compiled_overloads
         _OverloadFunctionTemplate._inline_overloads _OverloadFunctionTemplate._overload_func
         _IntrinsicTemplate._impl_cache _IntrinsicTemplate._overload_cache
         _IntrinsicTemplate._definition_func _OverloadAttributeTemplate._attr
         _OverloadMethodTemplate""", "typing templates, with their code and their caches"),
    Used("numba.core.typing.context",
         "Context._registries Context._lookup_global Context.callstack",
         "what typing knows, and the compiles under way at a fork"),
    Used("numba.core.typing.typeof", "typeof_impl", "extensions' rules, and news of new ones"),
    Used("numba.core.typing.asnumbatype", "as_numba_type", "extensions' annotations"),
    Used("numba.core.extending", "_Intrinsic _Intrinsic._defn _Intrinsic._ctor_kwargs",
         "describing an intrinsic"),
    Used("numba.core.imputils", "Registry builtin_registry lower_builtin impl_ret_borrowed",
         "extensions' lowering rules, their order, and our own rule"),
    Used("numba.core.base",
         """OverloadSelector OverloadSelector._match BaseContext._registries BaseContext._defns
         BaseContext.cached_internal_func BaseContext._codelib_stack
         _wrap_impl._callable _wrap_missing_loc.func""",
         "matching lowering rules, compiled functions, and cells"),
    Used("numba.core.pythonapi", "_boxers _unboxers _reflectors", "extensions' boxing"),
    Used("numba.core.datamodel",
         "default_manager DataModelManager._handlers DataModelManager._cache",
         "extensions' data models"),
    Used("numba.core.rewrites", "rewrite_registry", "extensions' rewrites"),
    Used("numba.core.entrypoints", "init_all", "running plugins"),
    Used("numba.np.ufunc_db", "_ufunc_db get_ufuncs", "a table that programs can patch"),
    # The compiler.
    Used("numba.core.compiler", "CompileResult DefaultPassBuilder DEFAULT_FLAGS", "our pipeline"),
    Used("numba.core.compiler", "CompileResult._find_referenced_environments",
         "storing a clone's code in numba's own cache"),
    Used("numba.core.compiler_machinery", "AnalysisPass register_pass", "our analysis pass"),
    Used("numba.core.typed_passes", "NopythonTypeInference", "where that pass goes"),
    Used("numba.core.ir", "Global FreeVar Loc Expr._kws", "reading numba's IR"),
    Used("numba.core.ir_utils", "build_definitions remove_call_handlers", "editing that IR"),
    Used("numba.core.analysis", "compute_cfg_from_blocks", "what a branch decides"),
    Used("numba.parfors.parfor", "Parfor get_parfor_writes", "what a parallel loop assigns"),
    Used("numba.core.bytecode", "FunctionIdentity FunctionIdentity._unique_ids",
         "storing blocks in object mode, and naming symbols"),
    Used("numba.core.serialize", "NumbaPickler", "storing the objects that code refers to"),
    Used("numba.core.environment", "lookup_environment Environment Environment._memo",
         "a compiled function's constants"),
    Used("numba.core.runtime.nrt", "MemInfo _nrt", "counting references to a global array"),
    Used("numba.core.cgutils", "add_global_variable intp_t is_null voidptr_t", "generating code"),
    Used("numba.core.targetconfig", "ConfigStack _FlagsStack", "the options of the caller"),
    Used("numba.core.utils", "ThreadLocalStack._stack", "setting those options aside"),
    Used("numba.core.cpu_options", "FastMathOptions", "normalizing `fastmath`"),
    Used("numba.core.errors", "ForceLiteralArg", "numba's request for literal arguments"),
    Used("numba.misc.coverage_support", "get_registered_loc_notify", "reporting compiled lines"),
    Used("numba.core.event", "Listener install_listener install_timer", "timing a compile"),
    Used("numba.core.codegen",
         """JITCodeLibrary._final_module JITCodeLibrary._get_compiled_object
         JITCodeLibrary._compiled JITCodeLibrary._compiled_object
         JITCodeLibrary._object_caching_enabled JITCodeLibrary._dynamic_globals
         JITCodeLibrary._linking_libraries JITCodeLibrary._get_module_for_linking""",
         "taking the object code out of a library"),
    Used("numba.core.codegen",
         """JITCodeLibrary._finalize_final_module JITCodeLibrary._finalize_dynamic_globals
         JITCodeLibrary._verify_declare_only_symbols JITCodeLibrary._ensure_finalized
         JITCodeLibrary._finalized JITCodeLibrary._set_compiled_object JITCodeLibrary._reload_init
         JITCodeLibrary._optimize_functions JITCPUCodegen._function_pass_manager
         JITCPUCodegen._data_layout""",
         "deferring machine code, and filling a library from a record"),
    Used("numba.core.compiler", "_make_subtarget", "building wrappers apart from their function"),
    Used("numba.core.typed_passes", "BaseNativeLowering", "the pass that fills a library"),
    Used("numba.core.funcdesc", "PythonFunctionDescriptor _dynamic_modname",
         "describing the function in a record"),
    Used("numba.core.codegen", "JITCodeLibrary._disable_inspection",
         "recognizing code from numba's own cache"),
    Used("numba.core.codegen",
         """JITCPUCodegen._tm JITCPUCodegen._tm_features JITCPUCodegen._customize_tm_features
         JITCPUCodegen._customize_tm_options""", "LLVM's target machine"),
    # The process.
    Used("numba.core.compiler_lock",
         "global_compiler_lock _CompilerLock._lock _CompilerLock.is_locked",
         "waiting with a timeout, and forking"),
    Used("llvmlite.binding.ffi", "lib _lib_wrapper._lock _LLVMLock._lock", "forking"),
    Used("numba.core.config", "reload_config _env_reloader _os_supports_avx", "numba's settings"),
    Used("numba.np.arraymath", "_HAVE_BLAS _check_blas _np_correlate_core",
         "code that depends on SciPy"),
    Used("numba.core.runtime", "rtsys", "the allocator, which a first compile starts"),
    Used("numba.core.runtime._nrt_python",
         "c_helpers memsys_use_cpython_allocator memsys_enable_stats", "loading without numba"),
    Used("numba._helperlib", "c_helpers", "loading without numba"),
    Used("numba._dynfunc", "c_helpers Environment make_function", "calling loaded code"),
)
# fmt: on

_MISSING = object()
_Make = Callable[[Any], Any]
_Function = TypeVar("_Function", bound=Callable[..., Any])


@functools.cache
def mismatches() -> tuple[str, ...]:
    """Describe each row that does not hold for the installed numba, which must be imported."""
    found = [_check_hooked(row) for row in HOOKED]
    found += [_check_used(row.module, name) for row in USED for name in row.names.split()]
    _source_of.cache_clear()
    return tuple(filter(None, found))


class Hooks:
    """A set of replacements for numba's functions. Nothing is replaced until `install`.

    A hook must keep numba's own function in its closure. The check for monkeypatches looks for it
    there, and otherwise reports the hook as a patch.
    """

    def __init__(self) -> None:
        #: The name of each function that has a hook here.
        self.names: list[str] = []
        self._pending: list[tuple[str, _Make]] = []
        self._lock = _thread.RLock()

    def add(self, name: str, make_hook: _Make) -> None:
        """Add a hook, which `make_hook` makes from numba's function (None if numba has none)."""
        if all(row.name != name for row in HOOKED):
            raise LookupError(f"{name} cannot be hooked until it has a row in {__name__}.HOOKED")
        self.names.append(name)
        self._pending.append((name, make_hook))

    def replaces(self, *names: str) -> Callable[[_Function], _Function]:
        """Decorate a function to be called in place of numba's, with numba's as first argument."""

        def decorate(replacement: _Function) -> _Function:
            def make_hook(original: Any) -> Any:
                return lambda *args, **kwargs: replacement(original, *args, **kwargs)

            for name in names:
                self.add(name, make_hook)
            return replacement

        return decorate

    def install(self) -> None:
        """Install each hook once. All are in place when this returns, on whichever thread."""
        if self._pending:
            protected(self._install)

    def _install(self) -> None:
        with self._lock:
            for name, make_hook in [*self._pending]:
                _replace(name, make_hook)
                del self._pending[0]


def _replace(name: str, make_hook: _Make) -> None:
    module, _, path = name.partition(":")
    *owners, attribute = path.split(".")
    owner = functools.reduce(getattr, owners, importlib.import_module(module))
    original = getattr(owner, attribute, None)
    function = original.fget if isinstance(original, property) else original
    hook = make_hook(function)
    if function:
        functools.update_wrapper(hook, function)
    setattr(owner, attribute, property(hook) if isinstance(original, property) else hook)


def _check_hooked(row: Hooked) -> str | None:
    module, _, path = row.name.partition(":")
    if row.parameters is None:
        found = _find(module, path)
        is_numbas = found is not _MISSING and _parameters(found) is not None
        return f"`{module}.{path}` is new" if is_numbas else None
    if missing := _check_used(module, path):
        return missing
    written = None if _is_loaded(module) else _written_parameters(module, path)
    if written != row.parameters and _load(module):
        actual = _parameters(_find(module, path))
    else:
        actual = written
    if actual in (None, row.parameters):
        return None
    return f"`{module}.{path}` takes ({actual}) instead of ({row.parameters})"


def _check_used(module: str, path: str) -> str | None:
    exists = not _is_loaded(module) and all(word in _source_of(module) for word in path.split("."))
    if not exists and _load(module):
        owner, _, attribute = path.rpartition(".")
        exists = _find(module, path) is not _MISSING or (
            bool(owner) and _is_field(_find(module, owner), attribute)
        )
    return None if exists else f"`{module}.{path}` is missing"


def _is_loaded(module: str) -> bool:
    """Whether a module's objects can be examined. If not, its text is searched first.

    numba imports some modules at its first compile, which a warm process must not pay for.
    """
    return module in sys.modules and not is_initializing(sys.modules[module])


def _load(module: str) -> bool:
    """Import a module whose text does not confirm a row, and say whether it can be examined.

    The name may be inherited, or the module may have no text, as in a frozen program.
    """
    if module not in sys.modules:
        with contextlib.suppress(ImportError):
            importlib.import_module(module)
    return _is_loaded(module)


def _written_parameters(module: str, path: str) -> str | None:
    """Return the parameters of a function, or of a class's own method, from its module's text."""
    owner, _, name = path.rpartition(".")
    text, indent = _source_of(module), " {4}" if owner else ""
    if owner:
        body = re.search(rf"^class {owner}\b.*?(?=^(?:class|def) |\Z)", text, re.M | re.S)
        text = body[0] if body else ""
    definition = re.search(rf"^{indent}def {name}\((.*?)\)(?::| ->)", text, re.M | re.S)
    return ", ".join(re.findall(r"(?:^|,)\s*(\**\w+)", definition[1])) if definition else None


def _find(module: str, path: str) -> Any:
    found: Any = sys.modules.get(module)
    for name in path.split("."):
        found = getattr(found, name, _MISSING)
    return found


def _is_field(owner: Any, name: str) -> bool:
    """Whether a class's own methods use an attribute of this name."""
    members = (each for base in getattr(owner, "__mro__", ()) for each in vars(base).values())
    return any(
        name in function.__code__.co_names for each in members for function in _functions(each)
    )


def _functions(member: Any) -> Iterator[Any]:
    """Yield the Python function behind a method or a property, and then each that it wraps."""
    member = member.fget if isinstance(member, property) else getattr(member, "__func__", member)
    while inspect.isfunction(member):
        yield member
        member = getattr(member, "__wrapped__", None)


def _parameters(member: Any) -> str | None:
    """Return the parameters of a function of numba's, or None for a program's monkeypatch.

    A monkeypatch is no fault of the installation. It only keeps code from being stored.
    """
    *_, function = None, *_functions(member)
    if function is None or not str(function.__globals__.get("__name__")).startswith("numba."):
        return None
    names, star, double_star = inspect.getargs(function.__code__)
    starred = [prefix + name for prefix, name in [("*", star), ("**", double_star)] if name]
    return ", ".join([*names, *starred])


@functools.cache
def _source_of(module: str) -> str:
    """Return the text of a module that is not imported, or nothing if there is no such module."""
    package, *parts = module.split(".")
    path = os.path.join(importlib.import_module(package).__path__[0], *parts)
    for suffix in (".py", f"{os.sep}__init__.py", ".pyc"):
        if os.path.exists(path + suffix):
            with open(path + suffix, encoding="latin-1") as file:
                return file.read()
    return ""
