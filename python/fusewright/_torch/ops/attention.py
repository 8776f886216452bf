"""The gradient of attention, as an op that does not read the forward pass's logsumexp.

The attention kernel keeps none. Tracing puts this op in the place of PyTorch's, so that the
backward pass works it out again, and the forward pass is the same kernel as in inference.
"""

import torch
from torch import Tensor

_FORWARD = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu.default
_BACKWARD = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward.default


def _gradients(
    grad: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    result: Tensor,
    causal: bool,
    attn_mask: Tensor | None,
    scale: float | None,
) -> tuple[Tensor, Tensor, Tensor]:
    _, logsumexp = _FORWARD(q, k, v, 0, causal, attn_mask=attn_mask, scale=scale)
    for_q, for_k, for_v = _BACKWARD(
        grad, q, k, v, result, logsumexp, 0, causal, attn_mask=attn_mask, scale=scale
    )
    return for_q, for_k, for_v


torch.library.custom_op(
    "fusewright::_attention_backward", _gradients, mutates_args=()
).register_fake(_gradients)

GRADIENTS = torch.ops.fusewright._attention_backward.default
