"""Copies an indirect launch's counts to the buffer that a dispatch reads its grid from.

A dispatch cannot read its grid from a buffer that it also writes, hence the copy. A small shader
then flags counts that are past the limit, since wgpu would silently drop that dispatch.
"""

from __future__ import annotations

from typing import Any

from wgpu import BufferUsage

from warmjit._driver.runtime.launch import COUNTS_BYTES
from warmjit._driver.vulkan.memory import PADDING, STORAGE
from warmjit._driver.vulkan.queue import Encoder, Queue

_CHECK = """
@group(0) @binding(0) var<storage, read_write> grid: vec3<u32>;
@group(0) @binding(1) var<storage, read_write> overflow_flag: u32;

@compute @workgroup_size(1)
fn main() {
    let is_past = any(grid > vec3(LIMIT));
    let is_empty = any(grid == vec3(0u));
    if is_past && !is_empty { overflow_flag = 1u; }
    if is_past || is_empty { grid = vec3(0u); }
}
"""


class IndirectGrid:
    """The grid buffer and overflow flag of one queue.

    One buffer serves all launches, since the queue runs them in order.
    """

    def __init__(self, queue: Queue, limit: int) -> None:
        device = queue.device
        self.grid = device.create_buffer(size=PADDING, usage=STORAGE | BufferUsage.INDIRECT)
        self.overflow_flag = device.create_buffer(size=PADDING, usage=STORAGE)
        #: How many launches have been encoded, and how many had been when the flag was last read.
        self.launched = self.checked = 0
        module = device.create_shader_module(code=_CHECK.replace("LIMIT", f"{limit}u"))
        stage = {"module": module, "entry_point": "main"}
        self._pipeline = device.create_compute_pipeline(layout="auto", compute=stage)
        entries = [
            {"binding": number, "resource": {"buffer": buffer}}
            for number, buffer in enumerate((self.grid, self.overflow_flag))
        ]
        layout = self._pipeline.get_bind_group_layout(0)
        self._group = device.create_bind_group(layout=layout, entries=entries)

    def fetch(self, encoder: Encoder, source: Any, offset: int) -> None:
        """Encode the copy of the counts from a buffer into `grid`, and the check of their limit."""
        encoder.copy(source, offset, self.grid, 0, COUNTS_BYTES)
        encoder.dispatch(self._pipeline, self._group, 1)
        self.launched += 1
