"""Turns a numba compile result into an object file and the Python objects that it uses."""

from __future__ import annotations

import collections
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import llvmlite.binding as llvm
import numpy as np
from numba.core import types
from numba.experimental.jitclass import boxing

from warmjit._numba import pickles, runtime, threads
from warmjit._numba.compiler import levels, libraries, pointers
from warmjit._numba.compiler.repickling import repickle
from warmjit._numba.compiler.session import CompilationSession
from warmjit._program.program import Program
from warmjit._program.snapshot import Snapshot
from warmjit._program.values import Uncacheable, is_address

_DYNAMIC = pointers.CELL
#: The prefixes of the names of variables that code never writes.
_READ_ONLY = (libraries.RECURSION_CELL, _DYNAMIC, "_ZN08NumbaEnv", ".const", "warmjit.")
_HOLDS_ADDRESS = "its machine code holds a raw address"


class ObjectCode(NamedTuple):
    """An object file that stands alone, and what it needs from the process that loads it."""

    data: bytes
    #: The symbols that it needs from the process.
    imports: list[str]
    #: The Python objects that the code uses, for `pickles.load`.
    pickled: bytes
    #: The symbols that hold each compiled function's constants.
    environments: list[str]
    #: Whether unpickling imports numba.
    needs_numba: bool
    #: The class and constant arguments of each exception that it can raise, as text.
    exceptions: list[str]


def cells(
    library: Any, program: Program, clone_indices: Callable[[Sequence[Snapshot]], Mapping[int, int]]
) -> dict[str, list[Any]]:
    """Return how the loader finds the address in each cell. Raises Uncacheable.

    A cell is a variable that holds an address in this process. `clone_indices` maps the id of each
    clone to the index of its snapshot.
    """
    if not library.has_dynamic_globals:
        return {}
    known: dict[int, list[list[Any]]] = collections.defaultdict(list)
    for address, index in clone_indices(program.snapshots).items():
        known[address].append([pickles.FUNCTION, index])
    seen = set()
    for group, referents in program.referents.items():
        for index, value in enumerate(referents):
            if id(value) not in seen:
                seen.add(id(value))
                known[id(value)].append([pickles.OBJECT, group, index])
                if isinstance(value, types.ClassType):
                    box = boxing._cache_specialized_box.get(value.instance_type)
                    known[id(box)] += [[pickles.BOX, group, index]] if box else []
                if isinstance(value, np.ndarray):
                    known[value.ctypes.data].append([pickles.DATA, group, index])
    controls = {llvm.address_of_symbol(name): name for name in runtime.THREAD_CONTROLS}
    controls |= threads.unguarded_symbols  # numba may have taken these before they had guards.
    found = {}
    for name in library._dynamic_globals:
        address = _address_in(name)
        found[name] = [] if pointers.names_source(name) else known[address]
        if address in controls:
            found[name] = [[pickles.SYMBOL, controls[address]]]
        if not found[name] and (reference := pointers.reference_for(name, address, program)):
            found[name] = [reference]
    if unknown := [_address_in(name) for name, meanings in found.items() if not meanings]:
        raise Uncacheable(_why_unknown(unknown[0]))
    if any(len(meanings) > 1 for meanings in found.values()):
        raise Uncacheable("it reads two large or strided global arrays that start at one address")
    return {name: meanings[0] for name, meanings in found.items()}


def _why_unknown(address: int) -> str:
    """Return why code cannot be stored, given an address in it that no other process could find."""
    function = pointers.function_at(address)
    if function is None:
        maker = pointers.maker_of(address)
        return f"{_HOLDS_ADDRESS}, which an extension adds {maker}" if maker else _HOLDS_ADDRESS
    code = function.__code__  # numba jits an inner function that escapes, while it compiles.
    place = f"{code.co_filename}:{code.co_firstlineno}"
    return f"it uses the inner function `{code.co_name}`, at {place}, as a value"


def _address_in(name: str) -> int:
    return int(name.removeprefix(_DYNAMIC).partition(".")[0], 16)


def check_for_addresses(text: str) -> None:
    """Raise Uncacheable if LLVM IR has an address as a plain number, as extensions can write."""
    text = re.sub(rf"^@{re.escape(_DYNAMIC)}.*", "", text, flags=re.M)
    numbers = {int(number) for number in re.findall(r"i64 (\d{10,15})\b", text)}
    if re.search(r"inttoptr \(i64 \d{6,15} ", text) or any(map(is_address, numbers)):
        raise Uncacheable(_HOLDS_ADDRESS)


def extract(
    library: Any, others: Iterable[Any], program: Program, session: CompilationSession
) -> ObjectCode:
    """Return the object code of a library. Raises Uncacheable.

    `others` are the libraries whose functions it may call recursively.
    """
    module, data = library._final_module, library._get_compiled_object()
    if libraries.open_cells(module):
        module = _close_cells(module.clone(), [library, *others])
        data = levels.machine(library.codegen, session.cpu_level).emit_object(module)
    imports = libraries.imports(module)
    if missing := [name for name in imports if not llvm.address_of_symbol(name)]:
        raise Uncacheable(f"its machine code calls `{missing[0]}`, which only this process has")
    try:
        pickled, exceptions = repickle(module, program, session.bindings)
        objects, references = pickles.load(pickled, program)
    except Uncacheable:
        raise
    except Exception as error:  # Pickling runs the user's code.
        raise Uncacheable(f"it holds an object that cannot be stored ({error})") from None
    packages = {name.partition(".")[0] for name in references.modules}
    needs_numba = not packages.isdisjoint(["numba", "llvmlite"])
    environments = [*objects.environments]
    return ObjectCode(data, imports, pickled, environments, needs_numba, exceptions)


def has_state(library: Any) -> bool:
    """Whether the code has a variable that it writes itself, as an `objmode` block does."""
    return any(
        re.match(r'@(?:"[^"]*"|\S+) = [^"%@{[]*\bglobal ', str(variable))
        for variable in library._final_module.global_variables
        if not variable.is_declaration and not variable.name.startswith(_READ_ONLY)
    )


def _close_cells(module: Any, homes: list[Any]) -> Any:
    """Fill in the cells through which numba makes recursive calls, so the object stands alone.

    numba fills them in memory, with functions that this object may not even contain.
    """
    while cells := libraries.open_cells(module):
        target = cells[0].removeprefix(libraries.RECURSION_CELL)
        text = f'@"{cells[0]}" = constant ptr @"{target}"\ndeclare void @"{target}"()'
        definition = llvm.parse_assembly(text)
        definition.triple, definition.data_layout = module.triple, module.data_layout
        module.link_in(definition)
        if not libraries.defines(module, cells[0]):
            home = libraries.home_of(cells[0], libraries.linked(homes))
            if home is None:
                raise Uncacheable("it recurses through a function that warmjit did not compile")
            module.link_in(home._get_module_for_linking(), preserve=True)
    return module
