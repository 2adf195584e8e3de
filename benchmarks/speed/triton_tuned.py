"""A Triton program that tunes one kernel. It prints whether it had to time the candidates."""

import json

import torch
import triton
import triton.language as tl


@triton.autotune(
    [triton.Config({"BLOCK": block}) for block in (128, 256, 512)], key=["n"], cache_results=True
)
@triton.jit
def scale(out, x, n, BLOCK: tl.constexpr):
    """Double each element."""
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, tl.load(x + at, at < n) * 2, at < n)


x = torch.arange(100_000, dtype=torch.float32, device="cuda")
out = torch.empty_like(x)
scale[lambda meta: (triton.cdiv(len(x), meta["BLOCK"]),)](out, x, len(x))
assert torch.equal(out, x * 2)
print(json.dumps({"has_tuned": hasattr(scale, "bench_time")}))
