"""Makes a kernel into an operator of PyTorch's, which `torch.compile` keeps within one graph."""

import torch

from warmjit import gpu


@gpu.jit(target="cuda")
def cube_kernel(out, x):
    i = gpu.grid(1)
    if i < x.size:
        out[i] = x[i] ** 3


@torch.library.custom_op("example::cube", mutates_args=(), device_types="cuda")
def cube(x: torch.Tensor) -> torch.Tensor:
    out = x.new_empty(x.shape)
    cube_kernel.forall(x.numel())(out.view(-1), x.detach().reshape(-1))
    return out


@cube.register_fake
def _(x):
    return x.new_empty(x.shape)


cube.register_autograd(
    lambda ctx, gradient: 3 * ctx.saved_tensors[0] ** 2 * gradient,
    setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
)


@torch.compile(fullgraph=True)
def model(x):
    return cube(x + 1).sum()


if __name__ == "__main__":
    x = torch.arange(3.0, device="cuda", requires_grad=True)
    total = model(x)
    total.backward()
    print(total.item(), x.grad.tolist())
