"""Makes a kernel raise if the threads of a block wait at different barriers. It is for `debug`.

Only CUDA needs this. On Vulkan, every thread is led through every barrier.
"""

from __future__ import annotations

import itertools
from dataclasses import replace

from warmjit._codegen.passes import divergence
from warmjit._infer import ir
from warmjit._program.architectures import CudaArch
from warmjit._program.types.model import BOOL, INT32

_FAULT = ir.Fault(RuntimeError, "other threads of this block wait at another barrier")


@ir.kernel_pass
def inserted(root: ir.Function, arch: CudaArch) -> ir.Function:
    """Return the kernel with a check before each barrier, unless no thread can go astray.

    The check needs the threads of a warp to meet from different places, as they can from sm_70 on.
    An indirect launch uses that meeting place for the threads that have returned.
    """
    if arch.capability < 70 or arch.is_indirect or not divergence.can_diverge(root):
        return root
    numbers = itertools.count()

    def checked(node: ir.Stmt) -> ir.Block | None:
        if not (isinstance(node, ir.Effect) and divergence.is_barrier(node)):
            return None
        number = next(numbers)
        is_same = ir.Var(BOOL, f"%barrier {number}")
        meeting = ir.Effect(is_same, "is_same_barrier", (ir.Const(INT32, number),), node.site)
        fault = ir.Effect(None, "fault", (), node.site, _FAULT)
        return [meeting, ir.If(is_same, [], [fault], node.site), node]

    return ir.rewrite_functions(
        root, lambda each, _: replace(each, body=ir.rewrite_statements(each.body, checked))
    )
