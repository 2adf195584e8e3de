"""Turns the arguments that a kernel is given into those that it is looked up by and launched on."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from warmjit._base.errors import CompileError, DeviceError, NoMatchingSignature, Refusal, message
from warmjit._driver.runtime import arguments, bindings, devices, hints, lists
from warmjit._driver.runtime.bindings import Binding
from warmjit._driver.runtime.device import Device, label_of
from warmjit._driver.runtime.geometry import Geometry
from warmjit._program import architectures
from warmjit._program.function import Function
from warmjit._program.request import LaunchContext


class ArgumentMarshaller:
    """The steps that prepare one kernel's arguments, with errors that name the kernel.

    A launch takes them in this order: `substitute_bound`, `borrow`, `convert` and `stage`.
    """

    def __init__(self, function: Function) -> None:
        self._function = function
        #: For each parameter, whether its value is a constant.
        self.is_constant = [name in function.by_value for name in function.parameters]

    @functools.cached_property
    def _wanted(self) -> dict[str, hints.Wanted]:
        """What the annotations ask for. It is read at the first call, when their names exist."""
        function = self._function
        if function.device:
            return {}
        found = hints.read(function.py_func, function.defaults())
        by_value = function.by_value
        return {n: each for n, each in found.items() if n not in by_value or each.form == "number"}

    @property
    def has_annotations(self) -> bool:
        """Whether any annotation asks for something."""
        return bool(self._wanted)

    @property
    def _is_single(self) -> bool:
        return bool(self._function.options["floats"] == "single")

    def substitute_bound(self, args: Sequence[Any], used: dict[str, Binding]) -> Sequence[Any]:
        """Replace what arenas hold by its device arrays, and add those bindings to `used`."""
        triples = zip(self._function.parameters, args, self.is_constant, strict=True)
        try:
            return [v if skip else bindings.resident(name, v, used) for name, v, skip in triples]
        except Refusal as refusal:
            raise self._error(refusal) from None

    def borrow(self, args: Sequence[Any]) -> tuple[list[Any], int | None]:
        """Replace each array on a GPU by a `DeviceView`. Also return that GPU's number, if any."""
        names, given = self._function.parameters, []
        for name, value, is_constant in zip(names, args, self.is_constant, strict=True):
            try:
                given.append(value if is_constant else arguments.borrow(value))
            except Refusal as refusal:
                raise self._error(refusal, name) from refusal.__cause__
        try:
            return given, arguments.device_of(zip(names, given, strict=True))
        except Refusal as refusal:
            raise self._error(refusal) from None

    def convert(self, args: Sequence[Any], is_checked: bool) -> Sequence[Any]:
        """Turn lists into arrays, and numbers into the types of the signature.

        With `is_checked`, the annotations check and convert the arguments first.
        """
        function, single = self._function, self._is_single
        apply = hints.apply if is_checked else hints.apply_to_lists
        to_array, converted = lists.Converter(single), []
        for name, value, is_constant in zip(
            function.parameters, args, self.is_constant, strict=True
        ):
            try:
                value = apply(self._wanted.get(name), value, to_array, single)
                converted.append(value if is_constant else to_array.within(value))
            except Refusal as refusal:
                raise self._error(refusal, name, NoMatchingSignature) from None
        declared = function.options.get("signature")
        try:
            return arguments.as_declared(declared, converted) if declared else converted
        except Refusal as refusal:
            raise self._error(refusal, kind=CompileError) from None

    def stage(
        self, args: Sequence[Any], context: LaunchContext, threads: int
    ) -> tuple[list[Any], LaunchContext]:
        """Return the arguments in the form that a launch takes, and their launch context."""
        staged = arguments.stage(args, self.is_constant, self._is_single)
        return staged, self.with_guards(context, staged, threads)

    def with_guards(
        self, context: LaunchContext, staged: Sequence[Any], threads: int
    ) -> LaunchContext:
        """Return a launch context, with the guards that these staged arguments fail."""
        named = zip(self._function.parameters, staged, strict=True)
        return context._replace(failed_guards=arguments.failed_guards(named, threads))

    def device(self, number: int | None) -> Device:
        """Return the device with this number, or else the chosen one. It must suit the target."""
        function = self._function
        try:
            found = (
                devices.current(function.backend) if number is None else devices.numbered(number)
            )
        except DeviceError as error:
            reason = str(error).removeprefix("CUDA: ").removeprefix("Vulkan: ")
            where = f"{function.where}: `{function.name}` needs a GPU"
            raise type(error)(f"{where}, but {reason}") from None
        if function.backend not in (None, found.backend):
            what = (
                f'the target of `{function.name}` is "{function.backend}", '
                f"but its arrays, stream or graph are on {label_of(found.number)}."
            )
            fix = f'make them under gpu.use("{function.backend}"), or use target="gpu".'
            raise self._error(Refusal(what, fix))
        return found

    def examples(self, given: Mapping[str, Any]) -> list[Any]:
        """Return each parameter's given argument, or else one like its annotation or default."""
        function = self._function
        for name in given.keys() - {*function.parameters}:
            known = ", ".join(function.parameters)
            raise function.error(f"there is no parameter `{name}`.", f"choose among: {known}.")
        values = function.defaults()
        for name, wanted in self._wanted.items():
            example = hints.example(wanted, self._is_single)
            if example is not None and name not in function.by_value:
                values[name] = example
        values |= given
        for name in (name for name in function.parameters if name not in values):
            what, fix = f"the type of `{name}`", "annotate it, as with list[float], or "
            if name in function.by_value:
                what, fix = f"the value of the constant `{name}`", ""
            raise function.error(f"`prepare` needs {what}.", f"{fix}write prepare({name}=...).")
        return [values[name] for name in function.parameters]

    def _error(
        self, refusal: Refusal, name: str | None = None, kind: type[Exception] = DeviceError
    ) -> Exception:
        which = f"argument `{name}` of `{self._function.name}`: " if name else ""
        return kind(message(self._function.where, which + refusal.what, refusal.fix))


def most_threads(function: Function) -> int:
    """Return the most threads that a block of a kernel can have."""
    bounds = function.options["launch_bounds"]
    return int(bounds[0]) if bounds else architectures.MAX_THREADS


def context_on(device: Device, geometry: Geometry) -> LaunchContext:
    """Return the context of a launch on a device, before its guards are tested."""
    return LaunchContext(device.arch_for(geometry), driver=device.cuda_version)


def converts_as_in_c(given: Any, converted: Any) -> bool:
    """Whether the C extension, which sees only `given`, would pack the same value as `converted`.

    It would not if either is a 16-bit float, which it passes as raw bits. Nor would it if an
    integer changes its value, since it checks the guards on the value as given.
    """
    if given is converted:
        return True
    if isinstance(given, tuple):
        return all(map(converts_as_in_c, given, converted))
    if type(given) is type(converted):
        return True
    if arguments.is_half(given) or arguments.is_half(converted):
        return False
    if isinstance(converted, (float, complex, np.inexact)):
        return True
    return isinstance(given, (int, np.integer, np.bool_)) and int(given) == int(converted)
