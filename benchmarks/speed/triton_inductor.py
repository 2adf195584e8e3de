"""A `torch.compile` program. With WAIT_FOR_WORKERS set, its kernels compile in worker processes."""

import json
import os

import torch


def normalize(x):
    """Return two results that need a kernel each."""
    return torch.softmax(x * 2, dim=1), (x[:100].sin() + 1).relu()


if os.environ.get("WAIT_FOR_WORKERS"):
    from torch._inductor.async_compile import AsyncCompile

    AsyncCompile.wait_pool_ready()

x = torch.rand(256, 512, device="cuda")
torch.testing.assert_close(torch.compile(normalize)(x), normalize(x))
print(json.dumps({"counters": torch._dynamo.utils.counters["inductor"]}))
