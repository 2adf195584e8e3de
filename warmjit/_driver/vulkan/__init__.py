"""The Vulkan driver, which runs SPIR-V through the wgpu package. It imports no compiler.

`device` opens one of the GPUs that `adapters` finds. `wgpu_device` implements the runtime's
interfaces with the help of `memory`, `module` and `indirect_grid`. They all submit their commands
through `queue`. Kernels print to a `print_log`, whose numbers `line_formats` turns into text.
"""
