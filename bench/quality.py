"""How well a language model predicts English prose.

`opticks.txt` is the start of Query 31 of Isaac Newton's Opticks (fourth edition, 1730), which is in
the public domain. It was transcribed by the Online Distributed Proofreading Team, and is taken from
`src/testdata/Isaac.Newton-Opticks.txt` of Debian's `golang-1.19-src`, less the marks for italics.
"""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F

WINDOW = 1024  # GPT-2 has no more positions


def text() -> str:
    """About 3,500 tokens, with a line for each paragraph."""
    paragraphs = Path(__file__).with_name("opticks.txt").read_text(encoding="utf-8").split("\n\n")
    return "\n".join(" ".join(paragraph.split()) for paragraph in paragraphs)


def perplexity(model: Callable[..., Any], token_ids: torch.Tensor | Sequence[int]) -> float:
    """Of a causal language model on one sequence, which it reads in windows that share no context.

    Every token but the first is predicted once.
    """
    ids = torch.as_tensor(token_ids).flatten()
    if len(ids) < 2:
        raise ValueError(f"perplexity needs at least 2 tokens, got {len(ids)}")
    loss = 0.0
    with torch.no_grad():
        for inputs, targets in zip(ids[:-1].split(WINDOW), ids[1:].split(WINDOW), strict=True):
            mask = torch.ones_like(inputs[None])
            logits = model(inputs[None], attention_mask=mask, use_cache=False).logits[0]
            loss += F.cross_entropy(logits.float(), targets, reduction="sum").item()
    return torch.tensor(loss / (len(ids) - 1)).exp().item()
