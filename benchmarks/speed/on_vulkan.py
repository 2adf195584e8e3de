"""Times the host's part of one launch on Vulkan, against the same dispatch written in wgpu."""

import timeit

import machine
import numpy as np
from launches import BATCH, EXPECTED, OURS, W, X, fir, in_python
from results import Row, Skipped, side_by_side

from warmjit import gpu
from warmjit._driver.vulkan import adapters

FIR = """
@group(0) @binding(0) var<storage, read_write> out: array<f32>;
@group(0) @binding(1) var<storage, read> x: array<f32>;
@group(0) @binding(2) var<storage, read> w: array<f32>;
@group(0) @binding(3) var<uniform> size: u32;

@compute @workgroup_size(256)
fn main(@builtin(global_invocation_id) id: vec3<u32>) {
    if id.x < size {
        var s = 0.0;
        for (var j = 0u; j < 8u; j++) { s += x[id.x + j] * w[j]; }
        out[id.x] = s;
    }
}
"""


def in_wgpu():
    """Return a timer for the wgpu dispatch. Its pipeline and bind group are made ahead."""
    device = adapters.found().all[0].request_device_sync()
    stage = {"module": device.create_shader_module(code=FIR), "entry_point": "main"}
    pipeline = device.create_compute_pipeline(layout="auto", compute=stage)
    arrays = np.zeros_like(EXPECTED), X, W, np.full(4, EXPECTED.size, np.uint32)
    usage = "STORAGE|UNIFORM|COPY_SRC"
    buffers = [device.create_buffer_with_data(data=array, usage=usage) for array in arrays]
    entries = [{"binding": n, "resource": {"buffer": each}} for n, each in enumerate(buffers)]
    group = device.create_bind_group(layout=pipeline.get_bind_group_layout(0), entries=entries)

    def launch():
        encoder = device.create_command_encoder()
        compute = encoder.begin_compute_pass()
        compute.set_pipeline(pipeline)
        compute.set_bind_group(0, group)
        compute.dispatch_workgroups(4)
        compute.end()
        device.queue.submit([encoder.finish()])

    def sample():
        spent = timeit.timeit(launch, number=BATCH)
        result = np.frombuffer(device.queue.read_buffer(buffers[0]), np.float32)
        np.testing.assert_array_equal(result, EXPECTED)
        return spent / BATCH * 1e6

    return sample


def launches(rounds, folder):
    """Yield the row for a launch on Vulkan."""
    if not machine.has_gpu("vulkan"):
        yield Skipped("launches on Vulkan", "there is no device")
        return
    with gpu.use("vulkan"):
        ours = in_python(OURS, fir, gpu.to_device, np.asarray)

        def finished():
            """Wait after each sample: on a CPU device, unfinished work would slow wgpu."""
            spent = ours()
            gpu.synchronize()
            return spent

        times = side_by_side({"own": finished, "wgpu": in_wgpu()}, 2 * rounds)
    yield Row("Vulkan, launch", "µs", times["own"], "bare wgpu", times["wgpu"], 1.25)
