"""A rule with a guard: apply a low-rank update without ever forming it.

torch.compile(model, backend="fusewright", options={"rules": ["examples/rules"]})
"""

import torch

import fusewright as fw


def is_low_rank(x: torch.Tensor, down: torch.Tensor, up: torch.Tensor) -> bool:
    return 4 * up.shape[0] <= min(down.shape[0], up.shape[1])


@fw.rule(pattern=lambda x, down, up: x @ (down @ up), guard=is_low_rank)
def low_rank(x: torch.Tensor, down: torch.Tensor, up: torch.Tensor) -> torch.Tensor:
    return (x @ down) @ up
