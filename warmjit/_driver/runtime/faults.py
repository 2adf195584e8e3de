"""Turns the fault that a kernel has reported into an exception."""

from __future__ import annotations

import ctypes
import linecache
import sys
from collections.abc import Sequence
from typing import Any

from warmjit._base.errors import DeviceError, message, place
from warmjit._driver.runtime.device import Device
from warmjit._program import bytecode
from warmjit._program.kernel_manifests import CUT_LOOP
from warmjit._program.program import Program


class _FaultReport(ctypes.Structure):
    """What a kernel writes about its first fault."""

    _fields_ = (
        # 0 for no fault, `CUT_LOOP`, or the place in the manifest's `faults`, counted from 1.
        ("site", ctypes.c_int64),
        # Numbers for the message, such as an index and the extent that it exceeds.
        ("values", ctypes.c_int64 * 2),
        ("thread", ctypes.c_int64 * 3),
        ("block", ctypes.c_int64 * 3),
    )


REPORT_BYTES = ctypes.sizeof(_FaultReport)


class FaultReader:
    """A reader of one kernel's fault reports, which knows the source line of each fault."""

    def __init__(self, program: Program, sites: Sequence[Any]) -> None:
        self._program = program
        self._sites = sites

    def read(self, device: Device, address: int) -> BaseException | None:
        """Download the report of a finished launch, and return its exception if it has one."""
        report = _FaultReport()
        device.download_now(ctypes.addressof(report), address, REPORT_BYTES)
        if report.site == CUT_LOOP:
            name = device.capabilities()["name"]
            what = (
                f"{name} cut a loop short, so the results are wrong. It allows a thread 65,535 "
                "laps in all, counting those inside atomics and operations such as `%` on floats."
            )
            fix = (
                "spread the work over more threads or more launches, or run it on a GPU. If "
                "threads only contend for atomics, set LP_NUM_THREADS=0."
            )
            return DeviceError(message(self._program.root.function.where, what, fix))
        return self._exception(report) if report.site else None

    def _exception(self, report: _FaultReport) -> BaseException:
        snapshot, ordinal, kind, text = self._sites[report.site - 1]
        code = self._program.snapshots[snapshot].code
        lines = bytecode.lines(code)
        line = lines[min(ordinal, len(lines) - 1)]
        excerpt = linecache.getline(code.co_filename, line).strip()
        who = f"in thread {tuple(report.thread)} of block {tuple(report.block)}"
        what = text.format(*report.values)
        text = f"{place(code.co_filename, line)}: {what}, {who}.\n    {excerpt}"
        if isinstance(kind, int):  # The class is one of the program's own.
            exception = self._program.objects[kind]
        else:
            module, name = kind
            exception = getattr(sys.modules[module], name)
        # `__init__` is skipped, since a user's class may require other arguments.
        made: BaseException = exception.__new__(exception, text.rstrip())
        made.args = (text.rstrip(),)
        return made
