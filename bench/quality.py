"""How well a language model predicts English prose.

`opticks.txt` is the start of Query 31 of Isaac Newton's Opticks (fourth edition, 1730), which is in
the public domain. It was transcribed by the Online Distributed Proofreading Team, and is taken from
`src/testdata/Isaac.Newton-Opticks.txt` of Debian's `golang-1.19-src`, less the marks for italics.
"""

from pathlib import Path

import torch
import torch.nn.functional as F


def text() -> str:
    """About 3,500 tokens, with a line for each paragraph."""
    paragraphs = Path(__file__).with_name("opticks.txt").read_text(encoding="utf-8").split("\n\n")
    return "\n".join(" ".join(paragraph.split()) for paragraph in paragraphs)


def divergence(logits: torch.Tensor, exact: torch.Tensor) -> float:
    """The mean KL divergence of the predictions from the exact ones. Both are [tokens, choices]."""
    logs = logits.log_softmax(-1), exact.log_softmax(-1)
    return F.kl_div(*logs, reduction="batchmean", log_target=True).item()
