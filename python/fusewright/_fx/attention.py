"""The substitute for PyTorch's gradient of attention."""

from typing import Any

from torch import Tensor

from fusewright._torch.ops.attention import GRADIENTS


def backward_without_logsumexp(
    grad: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    result: Tensor,
    logsumexp: Tensor,
    dropout: float,
    causal: bool,
    *,
    attn_mask: Tensor | None = None,
    scale: float | None = None,
) -> Any:
    """`dropout` is 0: with any other, PyTorch decomposes attention."""
    return GRADIENTS(grad, q, k, v, result, causal, attn_mask, scale)
