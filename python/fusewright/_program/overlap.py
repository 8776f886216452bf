"""An exported graph takes its inputs for separate, which matters if it writes to one.

The runtime checks that too, but sees neither the arguments that were copied into their examples'
layouts nor those that only PyTorch changes.
"""

from collections.abc import Sequence
from typing import Any

from fusewright._base.errors import UnsupportedError
from fusewright._torch.shared_memory import find_overlap


def refuse_overlap(inputs: Sequence[Any], mutated: Sequence[int], names: Sequence[str]) -> None:
    if mutated and (pair := find_overlap(inputs, mutated)):
        raise UnsupportedError(
            f"the program changes {names[pair[0]]}, whose memory overlaps that of "
            f"{names[pair[1]]}: pass a clone, or use torch.compile"
        )
