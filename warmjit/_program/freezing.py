"""Freezes the values that a program reads, and gives each the text that stands for it in a key.

A frozen value is one that no later change can reach. An array is copied, a jitted function becomes
a `Snapshot`, a module of the user's becomes a `View`, and an address becomes an `Address`.
"""

from __future__ import annotations

import collections
import enum
import sys
from collections.abc import Iterable
from hashlib import sha256
from types import FunctionType, ModuleType
from typing import Any, Literal, NamedTuple

import numpy as np

from warmjit._program import constants, library, values
from warmjit._program.function import Function, Jitted, is_jitted
from warmjit._program.snapshot import Holder, Snapshot, View, is_read_in_place
from warmjit._program.values import Uncacheable, joined

_MAX_NESTING = 64
_PACKAGE = __name__.partition(".")[0]
#: Most of what functions read is a few of the toolchain's values. These are their names, by id.
_library_values: dict[int, tuple[object, str]] = {}


class Describer:
    """Answers the questions about a program's values that only numba can answer.

    Each family of targets has one. This base class serves code that has nothing to do with numba.
    """

    def has_own_type(self, kind: type) -> bool:
        """Whether an extension decides how this container, enum or C function is typed."""
        return False

    def is_extended(self, kind: type) -> bool:
        """Whether an extension gives a meaning to this class of the user's."""
        return False

    def new_extension_hasher(self) -> Any:
        """Return a hasher that fingerprints extension code. Raises Uncacheable."""
        raise Uncacheable("is an extension of numba")

    def enters_only_object_mode(self, values: Iterable[object]) -> bool:
        """Whether `objmode` is the one context manager of numba's among these values."""
        return False

    def is_plain_callee(self, function: FunctionType) -> bool:
        """Whether a Python function is compiled like a jitted one, though it has no wrapper."""
        return False

    def function_of(self, dispatcher: Any, is_adopted: bool) -> Function:
        """Describe a function that numba has decorated. Raises Uncacheable."""
        raise Uncacheable("is a numba function")


class PassedModule(NamedTuple):
    """A module of the user's that is used as a value, so any function may read its attributes."""

    module: ModuleType
    view: View
    #: The start of the labels of its attributes in the key.
    label: str
    #: The function or the call that refers to the module.
    holder: Holder
    #: This module and the modules that it was reached through.
    within: list[ModuleType]


class Freezer:
    """Freezes one program's values, and collects the functions and objects that they lead to."""

    def __init__(self, root: Function, describer: Describer, binds_tables: bool = False) -> None:
        self._root, self._describer, self._binds_tables = root, describer, binds_tables
        #: One snapshot of each jitted function, in the order in which they were met.
        self.snapshots: list[Snapshot] = []
        #: What is yet to be read: the body of each new snapshot, and the defaults and signatures
        #: of each that is met as a value. The order decides how a key numbers the functions.
        self.unread: collections.deque[tuple[Snapshot, Literal["body", "callee"]]]
        self.unread = collections.deque()
        #: The classes, large arrays and other objects that compiled code names by their place.
        self.objects: list[Any] = []
        #: The place of each of those objects, by its id.
        self.places: dict[int, int] = {}
        #: The user's modules that are used as values.
        self.modules: list[PassedModule] = []
        #: The names of the toolchain's functions and classes among the values.
        self.library_names: set[str] = set()
        #: The hasher of extension code, once a value has led to some.
        self.extension_hasher: Any = None
        #: The fingerprint of each such value.
        self.fingerprints: list[Any] = []
        #: Why the key cannot describe the program. It is empty if the key can.
        self.uncacheable_reasons: list[str] = []
        #: Whether something that could not be read may lead the compiler to more code.
        self.has_untracked_dependency = False
        self._snapshots_by_owner: dict[int, Snapshot] = {}
        #: The objects that a kernel's key tells apart only by a number: that and each, by its id.
        self._opaque: dict[int, tuple[int, object]] = {}
        # The label and the holder of the value that is being frozen.
        self._label, self._holder = "", Holder()
        #: Whether the compiler is given the frozen form of that value, and not the value itself.
        self._may_replace_address = False
        self._add_snapshot(root, _owner(root.wrapper) if root.is_adopted else root)

    def freeze(self, label: str, value: Any, holder: Holder) -> tuple[Any, str]:
        """Return the frozen value and its text, and link the holder to what the value refers to.

        A value that no text can describe adds a reason, which begins with `label`.
        """
        self._label, self._holder = label, holder
        self._may_replace_address = self._is_loaded_by_code(label, holder)
        return self._freeze(value, _MAX_NESTING)

    def refer_to(self, value: object, holder: Holder) -> None:
        """Give an object a place in `objects`, and link the holder to it."""
        holder.links.append(value)
        self._place(value)

    def snapshot_of(self, jitted: Any) -> Snapshot | None:
        """Return the snapshot of a jitted function, if the function has been met."""
        return self._snapshots_by_owner.get(id(_owner(jitted)))

    def extension_names(self) -> set[str]:
        """Return the names in the extension code that the values lead to."""
        return {name for fingerprint in self.fingerprints for name in fingerprint.names()}

    def is_namespace(self, value: object) -> bool:
        """Whether a value is a module or a class that serves only to hold attributes."""
        if not isinstance(value, type):
            return isinstance(value, ModuleType)
        has_meaning = library.library_name(value) or class_traits(value)
        return not (has_meaning or self._describer.is_extended(value))

    def _freeze(self, value: Any, depth: int) -> tuple[Any, str]:
        """Freeze a value, or leave it as it is and record why no key can describe it."""
        try:
            return self._freeze_or_refuse(value, depth)
        except Uncacheable as reason:
            self.uncacheable_reasons.append(f"{self._label} {reason}")
            is_address = isinstance(value, (int, np.integer)) or values.is_pointer(value)
            self.has_untracked_dependency |= not is_address
            self._holder.links.append(value)
            self._holder.has_unknown_value = True
            return value, "unknown"

    def _freeze_or_refuse(self, value: Any, depth: int) -> tuple[Any, str]:
        kind = type(value)
        if id(value) in _library_values:
            name = _library_values[id(value)][1]
            self.library_names.add(name)
            return value, name
        if is_jitted(value):
            return self._freeze_function(value)
        if values.is_integer_address(value):
            return self._freeze_address(value)
        if (text := values.describe_plain(value)) is not None:
            return value, text
        if hasattr(kind, "_warmjit_thawed"):  # It belongs to the runtime of a frozen package.
            return self._freeze_or_refuse(value._warmjit_thawed(sys.modules[_PACKAGE]), depth)
        if depth == 0:
            raise Uncacheable("nests too deeply")
        if kind in constants.ARRAYS and not value.dtype.hasobject:
            return self._freeze_array(value)
        if kind is constants.ConstantDict:
            columns, text = self._freeze((value.keys, value.values), depth - 1)
            return constants.ConstantDict(*columns), f"dict {text}"
        if isinstance(value, ModuleType):
            return self._freeze_module(value)
        is_container = constants.items_of(value) is not None
        if (is_container or isinstance(value, enum.Enum)) and self._describer.has_own_type(kind):
            return value, self._describe_extension(value)
        if isinstance(value, enum.Enum):
            return value, self._describe_all((kind, value.value), depth)
        if is_container:
            return self._freeze_container(value, depth)
        if kind is FunctionType and self._describer.is_plain_callee(value):
            return self._freeze_function(value)
        return value, self._describe_object(value, depth)

    def _freeze_function(self, jitted: Any) -> tuple[Any, str]:
        """Return a callee's snapshot, which is filled in later. The links say which it is."""
        snapshot = self.snapshot_of(jitted)
        if snapshot is None:
            function = owner = _owner(jitted)
            if not isinstance(owner, Function):
                function = self._describer.function_of(owner, self._root.is_adopted)
            snapshot = self._add_snapshot(function, owner)
        if snapshot.defaults is None:
            snapshot.defaults = {}
            self.unread.append((snapshot, "callee"))
        self._holder.links.append(snapshot)
        return snapshot, "function"

    def _freeze_array(self, array: np.ndarray[Any, Any]) -> tuple[Any, str]:
        text = f"array {array.dtype!r} {array.shape}"
        is_table = array.dtype.kind in "fc" and array.size > 1 and array.flags.c_contiguous
        is_bound = self._binds_tables and self._may_replace_address and is_table
        if is_bound and not is_read_in_place(array, "cpu"):
            array = np.stack([array, array], axis=-1)[..., 0]  # numba compiles in no strided array.
        if is_read_in_place(array, self._root.target):
            self.refer_to(array, self._holder)
            return array, f"{text} in place {array.strides} {array.flags.writeable}"
        copy = np.array(array, order="A")
        return copy, f"{text} {copy.flags.c_contiguous} {sha256(values.contents(copy)).hexdigest()}"

    def _freeze_address(self, number: Any) -> tuple[Any, str]:
        """Return an object in place of an integer, so that no compiler can rely on its value."""
        if not self._may_replace_address:
            raise Uncacheable("is a raw address")
        from warmjit._program import pointers

        address = pointers.freeze_address(number)
        self.refer_to(address, self._holder)
        return address, f"address as {type(number).__name__}"

    def _is_loaded_by_code(self, label: str, holder: Holder) -> bool:
        """Whether only compiled code for the CPU reads a value, by a global or closure name.

        Other values become part of a type, are seen by Python in an `objmode` block, or belong to
        a module that is passed, whose label has a `#`.
        """
        is_named = label.startswith(("global ", "closure ")) and "#" not in label
        is_compiled = isinstance(holder, Snapshot) and not holder.reading.has_with
        return is_named and is_compiled and self._root.target == "cpu"

    def _freeze_module(self, module: ModuleType) -> tuple[Any, str]:
        if library.is_library_module(module):
            return module, library.describe_module(module)
        view = View(module)
        self._holder.passes_module = True
        label = f"{self._label}#{sum(each.holder is self._holder for each in self.modules)}"
        self.modules.append(PassedModule(module, view, label, self._holder, [module]))
        return view, "module"

    def _freeze_container(self, container: Any, depth: int) -> tuple[Any, str]:
        texts = [self._freeze(type(container), depth - 1)[1]]

        def freeze_item(item: Any) -> Any:
            frozen, text = self._freeze(item, depth - 1)
            texts.append(text)
            return frozen

        return constants.map_items(container, freeze_item), joined(texts)

    def _describe_object(self, value: Any, depth: int) -> str:
        """Return the text for a value that stays as it is."""
        if name := library.library_name(value):
            _library_values[id(value)] = value, name
            self.library_names.add(name)
            return name
        if isinstance(value, type) and (traits := class_traits(value)):
            self.refer_to(value, self._holder)
            is_extended = self._describer.is_extended(value)
            extension = self._describe_extension(value) if is_extended else ""
            return self._describe_all((value.__name__, *traits), depth) + extension
        if key := library.numba_type_key(value):
            return "numba type" + self._describe_all(key, depth)
        if isinstance(value, slice | range):
            bounds = value.start, value.stop, value.step
            return type(value).__name__ + self._describe_all(bounds, depth)
        if values.is_ffi(value):
            return "FFI"
        if self._root.target != "cpu":
            return self._describe_for_kernel(value)
        if self._describer.enters_only_object_mode([value]):
            return "objmode"
        if values.is_c_function(value) and not self._describer.has_own_type(type(value)):
            return self._describe_c_function(value, depth)
        return self._describe_extension(value)

    def _describe_for_kernel(self, value: object) -> str:
        """Return the text for an object of which a kernel can use only its limits, or `is`."""
        if isinstance(value, (np.finfo, np.iinfo)):
            text = f"limits of {value.dtype}"
        else:
            text = f"a {type(value).__name__}"
        number, _ = self._opaque.setdefault(id(value), (len(self._opaque), value))
        return f"{text} {number}"

    def _describe_c_function(self, function: object, depth: int) -> str:
        """Return the text for a C function's signature. The loader supplies its address."""
        from warmjit._program import pointers

        pointer = pointers.freeze(function)
        for each in (function, pointer, pointer.target):
            self.refer_to(each, self._holder)
        return "C function" + self._describe_all(pointers.describe(function), depth)

    def _describe_extension(self, value: Any) -> str:
        """Return the text for a value that only numba's extension API could give a meaning to."""
        self.extension_hasher = self.extension_hasher or self._describer.new_extension_hasher()
        fingerprint = self.extension_hasher.of_global(value)
        self.fingerprints.append(fingerprint)
        self._holder.extensions.append((len(self._holder.links), self.extension_hasher.globals[-1]))
        self.refer_to(value, self._holder)
        for item in fingerprint.objects:
            self._place(item)
        return f"extension {fingerprint.digest}"

    def _describe_all(self, items: Iterable[Any], depth: int) -> str:
        outer, self._may_replace_address = self._may_replace_address, False
        try:
            return joined(self._freeze(item, depth - 1)[1] for item in items)
        finally:
            self._may_replace_address = outer

    def _add_snapshot(self, function: Function, owner: object) -> Snapshot:
        snapshot = self._snapshots_by_owner[id(owner)] = Snapshot(function)
        self.snapshots.append(snapshot)
        self.unread.append((snapshot, "body"))
        return snapshot

    def _place(self, value: object) -> None:
        if id(value) not in self.places:
            self.places[id(value)] = len(self.objects)
            self.objects.append(value)


def _owner(jitted: Any) -> Any:
    """Return the object whose identity tells a jitted function from others."""
    return jitted._function if isinstance(jitted, Jitted) else jitted


def class_traits(kind: Any) -> tuple[Any, ...]:
    """Return all that compiled code can depend on in a class, or nothing if that is not known."""
    if issubclass(kind, enum.Enum):
        members = tuple((name, member.value) for name, member in kind.__members__.items())
        return "enum", issubclass(kind, enum.IntEnum), members
    if constants.is_named_tuple_class(kind):
        return "named tuple", kind._fields, kind.__new__.__defaults__
    if constants.is_frozen_dataclass(kind):
        return "dataclass", constants.field_names(kind)
    return ("exception",) if issubclass(kind, BaseException) else ()
