"""Lowers `type` and `isinstance`, whose results follow from types alone."""

from __future__ import annotations

import ast

import numpy as np

from warmjit._infer import values
from warmjit._infer.frame import Frame
from warmjit._infer.values import FALSE, TRUE, ArrayView, OptionalValue, Value
from warmjit._program import freezing, library
from warmjit._program.types.model import Scalar, dtype_of, scalar_of


def type_of(frame: Frame, node: ast.Call, args: list[Value]) -> Value:
    """Lower `type` of a number, which serves as a cast or a dtype."""
    if len(args) != 1:
        raise frame.error(node, "this function takes one argument.", "pass exactly one.")
    dtype = dtype_of(frame.number(node, args[0], "the argument")[1])
    return values.static(dtype.type if isinstance(dtype, np.dtype) else dtype)


def is_instance(frame: Frame, node: ast.Call, args: list[Value]) -> Value:
    """Lower `isinstance`. As in numba, `int` means int64 alone, and `float` means float64."""
    named = values.known_value(args[1]) if len(args) == 2 else None
    classes = named if isinstance(named, tuple) else (named,)
    if not all(isinstance(each, type) or scalar_of(each) for each in classes):
        usage = "write isinstance(value, np.float32), or name a tuple of such classes."
        raise frame.error(node, "this call has the wrong arguments.", usage)
    for each in classes:
        # Of any other class, the key has nothing that would tell its instances.
        if not (scalar_of(each) or library.library_name(each) or freezing.class_traits(each)):
            what = f"a kernel cannot test for the class `{each.__name__}`."
            fix = "name a built-in class or one of NumPy's, such as np.integer."
            raise frame.error(node, what, fix)
    subject = args[0]
    if isinstance(subject, OptionalValue):
        what = "this value may be None, so its class is not known while compiling."
        raise frame.error(node, what, "test it with `is None`.")
    return TRUE if any(_belongs(frame, subject, each) for each in classes) else FALSE


def _belongs(frame: Frame, subject: Value, kind: type) -> bool:
    if kind is object:
        return True
    if isinstance(subject.type, Scalar):
        if frame.single and (kind, subject.type.name) in _SINGLE:
            return True
        is_abstract = isinstance(kind, type) and scalar_of(kind) is None
        if is_abstract and not subject.type.half:
            return issubclass(subject.type.dtype.type, kind)  # Such as np.integer.
        return scalar_of(kind) is subject.type or (is_abstract and issubclass(np.float16, kind))
    if isinstance(subject, ArrayView):
        return kind is (np.void if subject.type.is_record else np.ndarray)
    if not isinstance(kind, type):
        return False
    if values.is_tuple(subject):
        return kind is tuple or getattr(kind, "_fields", None) == subject.type.fields
    own = values.class_of(subject.type) or type(values.known_value(subject))
    return isinstance(own, type) and issubclass(own, kind)


#: Python's classes, with the types that they have under `floats="single"`.
_SINGLE = ((float, "float32"), (complex, "complex64"))
