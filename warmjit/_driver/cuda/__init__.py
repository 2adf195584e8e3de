"""The CUDA driver, which loads cubins, moves arrays and launches kernels.

`device` implements the runtime's interfaces with the help of `memory`, `module` and `graphs`. They
all call NVIDIA's library, which `library` loads, through `context`.

`compatibility` says which entries a GPU and its driver can run, and `ptx` prepares an entry whose
cubin they cannot. `obstacles` tells why nothing can be compiled for a GPU, and `default_choice`
whether it should then give way to Vulkan.
"""
