"""The op by which a quantized layer tells a tracer that its float weight may not be written."""

from typing import NoReturn

import torch

from fusewright._base.errors import InvalidInputError
from fusewright._torch.private import FunctionalTensor, has_changed_data


def refuse_write() -> NoReturn:
    raise InvalidInputError(
        "the weight of a quantized layer cannot be written: it is a float copy of its codes. "
        "Merge adapters, resize and edit weights before quantizing, or work on weight.clone()"
    )


def _check_unwritten(copy: torch.Tensor) -> None:
    if isinstance(copy, FunctionalTensor) and has_changed_data(copy):
        refuse_write()


# AOTAutograd's trace defers it to the end, where functionalization has seen every write. It is
# composite, so no compiled graph holds it.
torch.library.define("fusewright::check_unwritten", "(Tensor copy) -> ()")
torch.library.impl("fusewright::check_unwritten", "CompositeImplicitAutograd", _check_unwritten)

CHECK_UNWRITTEN = torch.ops.fusewright.check_unwritten.default
