"""Names the entries of a frozen package. The recorder and the runtime both use this module.

A name describes the function, all that it reads, and the call, as an ordinary key does. It leaves
out the toolchain and the machine, since a frozen package cannot compile for others. It also leaves
out the layouts of a CPU function's arrays, so that one search finds the code for all layouts.
"""

from __future__ import annotations

import re
from hashlib import sha256
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from warmjit._program import bytecode, constants
from warmjit._program.arguments import example_array, layout_of
from warmjit._program.program import snapshot_call

if TYPE_CHECKING:
    from warmjit._engine.target import TargetFamily
    from warmjit._program.function import Function
    from warmjit._program.program import Program
    from warmjit._program.request import Call, Request

#: The folder of the runtime that holds the entries, and an index for each function's name.
FOLDER = "entries"
#: Each file in that folder is a checksum of this size, followed by data in `marshal`'s format.
CHECKSUM_SIZE = 32
#: The audit event of each lookup. It has the function, the call, and whether an entry was found.
LOOKUP_EVENT = "frozen_warmjit.lookup"
#: What these give depends on the layout that code was compiled for. For any layout, `ravel` makes
#: a copy in place of a view, and `nditer` or the sum of a transpose may go in another order.
_LAYOUT_FUNCTIONS = ("ravel", "nditer", "transpose")
_LAYOUT_ATTRIBUTES = ("T", "ctypes", "data", "flags", "strides", "view")


class Row(NamedTuple):
    """One line of an index. It is stored as a plain tuple, with `marshal`."""

    key: str
    #: The layout of each array that a CPU function takes, such as "CA".
    layouts: str
    #: The level of CPU, or the GPU's architecture. A tuning has none.
    arch: str
    is_fallback: bool
    #: The name of the entry's file or, for a tuning, its sizes and the index of its winner.
    content: Any
    #: For messages: the function's module and qualified name, the call, and a digest of each part.
    function: str
    call: str
    parts: dict[str, str]


class FrozenKey(NamedTuple):
    """The name of a call's entries, and the snapshot that it describes."""

    digest: str
    layouts: str
    #: A short digest of each part, by its label.
    parts: dict[str, str]
    request: Request


def key_of(function: Function, family: TargetFamily, call: Call) -> FrozenKey:
    """Take a snapshot of what a function reads, and return the key for a call."""
    arrays = {name: x for name, x in call.arguments.items() if type(x) in constants.ARRAYS}
    in_order = {
        n: example_array(x.dtype, x.ndim, "C", x.flags.writeable) for n, x in arrays.items()
    }
    request = snapshot_call(
        function, family, call._replace(arguments={**call.arguments, **in_order})
    )
    program = request.program
    texts = {"name": function.name, **request.descriptions, **program.parts()}
    texts |= {"variables": program.variables(), "released": repr(call.dynamic)}
    holders = [label for label, text in texts.items() if "module numpy" in text]
    if holders and not _mentions(program, ("__version__", "version")):
        version = rf"(module numpy\S*) {re.escape(np.__version__)}"
        texts |= {label: re.sub(version, r"\1", texts[label]) for label in holders}
    parts = {label: _digest(text) for label, text in texts.items()}
    names = tuple(family.describe(example)[1] for example in call.arguments.values())
    return FrozenKey(
        _digest(ascii(sorted(parts.items()))),
        "".join(map(layout_of, arrays.values())),
        parts,
        request._replace(call=call, signature=names),
    )


def generic_items(function: Function) -> tuple[str, ...]:
    """Return the items of `specialize` that a function's generic entry takes at run time."""
    return tuple(spec.text for spec in function.specs if spec.text not in function.tuned)


def accepts(compiled: str, given: str) -> bool:
    """Whether code for one layout of an array may run on another.

    Code for any layout goes through items in C's order, so an array in Fortran's would sum and copy
    differently there.
    """
    return compiled == given or (compiled, given) == ("A", "C")


def depends_on_layout(program: Program) -> bool:
    """Whether code for any layout might give other results than code for the arrays' own."""
    is_imported = any(program.reads(f"numpy.{name}") for name in _LAYOUT_FUNCTIONS)
    return is_imported or _mentions(program, _LAYOUT_FUNCTIONS + _LAYOUT_ATTRIBUTES)


def _mentions(program: Program, names: tuple[str, ...]) -> bool:
    codes = (snapshot.function.py_func.__code__ for snapshot in program.snapshots)
    return not all(bytecode.mentions(code).isdisjoint(names) for code in codes)


def index_name(function_name: str) -> str:
    """Return the file name of the index for all functions of one name."""
    return f"{_digest(function_name)[:16]}.index"


def qualified_name(function: Function) -> str:
    """Return the name by which a `Row` tells apart functions that share an index."""
    top, *rest = f"{function.py_func.__module__}.{function.py_func.__qualname__}".split(".")
    return ".".join(["warmjit" if top == __name__.partition(".")[0] else top, *rest])


def checksum(data: bytes) -> bytes:
    """Return the checksum that precedes some data in a file."""
    return sha256(data).digest()


def _digest(text: str) -> str:
    return sha256(text.encode(errors="surrogatepass")).hexdigest()[:32]
