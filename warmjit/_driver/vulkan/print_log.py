"""Keeps the buffer that kernels print to, and writes its lines to `sys.stdout`.

All the kernels of a queue share one log. So lines come out in the order of their launches, and any
wait delivers them, even if their job has been dropped. Only a kernel that prints loads this module.
"""

from __future__ import annotations

import _thread
import atexit
import contextlib
import functools
import os
import struct
import sys
from collections.abc import Sequence

from warmjit._base.errors import DeviceError, message, warn_nonfatal
from warmjit._driver.vulkan.line_formats import LineFormat
from warmjit._driver.vulkan.memory import READBACK, STORAGE, WORD, padded
from warmjit._driver.vulkan.queue import Command, Encoder, Queue, translate_errors
from warmjit._program.kernel_manifests import FormatPart, PrintLogLayout

#: The words before the lines: how many words are used, and how many lines were dropped.
_HEADER = struct.Struct("<IQ")
_FORMAT_NUMBER = struct.Struct("<I")
_CAPACITY_BYTES = PrintLogLayout.CAPACITY * WORD
_SIZE = padded(_HEADER.size + _CAPACITY_BYTES + PrintLogLayout.MAX_LINE_WORDS * WORD)


class PrintLog:
    """The print log of one queue, with the formats of all the kernels that write to it."""

    def __init__(self, queue: Queue) -> None:
        self.buffer = queue.device.create_buffer(size=_SIZE, usage=STORAGE)
        self._staging = queue.device.create_buffer(size=_SIZE, usage=READBACK)
        self._queue = queue
        self._formats: list[LineFormat] = []
        #: The number of the first format in each list that has been registered, by its `repr`.
        self._first_numbers: dict[str, int] = {}
        #: How many dispatches have been submitted, and how many had been at the last delivery.
        self._submitted = self._delivered = 0
        #: Keeps a dispatch from coming between the reading and the clearing of the log.
        self._lock = _thread.RLock()
        self._pid = os.getpid()
        atexit.register(self._deliver_at_exit)

    def register(self, formats: Sequence[Sequence[FormatPart]]) -> int:
        """Give a kernel's formats consecutive numbers, and return the first.

        A kernel that is loaded again, as it may be for each graph, gets the same numbers.
        """
        key = repr(formats)
        with self._lock:
            if key not in self._first_numbers:
                first = len(self._formats)
                self._formats += map(LineFormat, formats)
                self._first_numbers[key] = first
            return self._first_numbers[key]

    def tracked(self, dispatch: Command) -> Command:
        """Return a command that submits a dispatch, and makes the next wait deliver its lines."""

        def command(encoder: Encoder) -> None:
            with self._lock:
                self._submitted += 1
                dispatch(encoder)
                encoder.submit()

        return command

    @translate_errors
    def deliver(self) -> None:
        """If a kernel may have printed, wait for it, write out its lines, and empty the log."""
        if self._delivered == self._submitted:
            return
        with self._lock:
            submitted = self._submitted
            used, dropped = _HEADER.unpack(self._read(0, _HEADER.size))
            if used:
                lines = self._read(_HEADER.size, min(used * WORD, _SIZE - _HEADER.size))
                self._queue.run([lambda encoder: encoder.clear(self.buffer, 0, _HEADER.size)])
                _write(self._text(lines))
            # Until here, another thread's wait must not return, since its lines may be among these.
            self._delivered = submitted
        if dropped:
            _warn_of_dropped(dropped, topic=(self, submitted))

    def _read(self, offset: int, size: int) -> bytes:
        """Wait for all earlier work, and return a range of the log."""
        staging = self._staging
        self._queue.run([lambda encoder: encoder.copy(self.buffer, offset, staging, 0, size)])
        staging.map_sync("READ_NOSYNC", 0, size)
        try:
            return bytes(staging.read_mapped(0, size))
        finally:
            staging.unmap()

    def _text(self, lines: bytes) -> str:
        """Return the text of all the lines that start within the log's capacity."""
        texts, offset, end = [], 0, min(len(lines), _CAPACITY_BYTES)
        while offset < end:
            (number,) = _FORMAT_NUMBER.unpack_from(lines, offset)
            line_format = self._formats[number]
            texts.append(line_format.text(lines, offset + _FORMAT_NUMBER.size))
            offset += _FORMAT_NUMBER.size + line_format.size
        return "".join(texts)

    def _deliver_at_exit(self) -> None:
        if os.getpid() == self._pid:
            with contextlib.suppress(DeviceError):
                self.deliver()


@functools.cache
def log_of(queue: Queue) -> PrintLog:
    """Return a queue's log. Like the queue, it outlives a shutdown and serves the next device."""
    return PrintLog(queue)


def _write(text: str) -> None:
    """Write text to `sys.stdout`, and escape the characters that its encoding lacks."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding), end="", flush=True)


def _warn_of_dropped(count: int, topic: object) -> None:
    """Warn that the log was full. This never raises, so the wait still delivers its results."""
    what = (
        f"kernels printed more than the {_CAPACITY_BYTES // 2**20} MiB that fit between two waits "
        f"for the GPU, so {count:,} of their lines {'was' if count == 1 else 'were'} dropped."
    )
    fix = "print from fewer threads, such as under `if gpu.grid(1) < 100`."
    warn_nonfatal(topic, message("Vulkan", what, fix))
