"""PyTorch's own quantized ops against eager."""

import pytest
import torch

from harness import assert_matches_eager


def codes(dtype, *shape):
    limits = torch.iinfo(dtype)
    return torch.randint(limits.min, limits.max + 1, shape).to(dtype)


@pytest.mark.parametrize("dynamic", [False, True])
def test_int_mm(dynamic):
    def fn(a, b, b_t):
        return torch._int_mm(a, b), torch._int_mm(a, b_t.t()) + 1

    def call(m, k, n):
        return codes(torch.int8, m, k), codes(torch.int8, k, n), codes(torch.int8, n, k)

    assert_matches_eager(fn, call(19, 70, 35), call(2, 3, 5), dynamic=dynamic)
