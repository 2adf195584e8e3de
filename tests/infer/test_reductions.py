"""`sum`, `min`, `max` and the other reductions of a view."""

import numpy as np
import pytest
from support.kernels import kernel_of, on_each_gpu

METHODS = ["sum", "prod", "mean", "min", "max", "any", "all", "var", "std", "argmin", "argmax"]
FUNCTIONS = [
    *METHODS,
    "amin",
    "amax",
    "count_nonzero",
    "nansum",
    "nanprod",
    "nanmean",
    "nanmin",
    "nanmax",
]


@on_each_gpu("dtype", ["i1", "u4", "f4", "f8", "?"], quick=["f4"])
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_reductions_give_numpys_results(any_gpu, dtype):
    texts = [f"v.{name}()" for name in METHODS] + [f"np.{name}(v)" for name in FUNCTIONS]
    texts += ["min(v[0])", "max(v[:, 1])", "sum(v[1], 0.5)", "sum((v[0, 0], 1.5))"]
    lines = [f"out[i, {n}] = {text}" for n, text in enumerate(texts)]
    x = np.tile([[100, 9, 3], [4, 9, 121]], (4, 1, 1)).astype(dtype)
    if dtype[0] == "f":
        x[1, 0, 0] = x[2, 1, 2] = x[3] = np.nan
    else:
        x[1, 0, 0] = x[2] = 0
    out = np.zeros((4, len(texts)))
    kernel_of("out, x", "\n".join(["i = gpu.grid(1)\nv = x[i, :, ::2]", *lines]))[1, 4](out, x)
    expected = [[eval(text, {"np": np, "v": v[:, ::2]}) for text in texts] for v in x]
    np.testing.assert_allclose(out, np.array(expected, float), 3e-7 if dtype == "f4" else 1e-15)


def test_an_empty_view_has_a_sum_but_no_least_item(any_gpu):
    body = "i = gpu.grid(1)\nout[i, 0] = x[:i].sum()\nout[i, 1] = x[:i].min()"
    out, x = np.full((2, 2), -1), np.array([5])
    kernel_of("out, x", body)[1, 2](out, x)
    assert out.tolist() == [[0, -1], [5, 5]]
    with pytest.raises(ValueError, match="an empty array has no least"):
        kernel_of("out, x", body, "debug=True")[1, 2](out, x)
