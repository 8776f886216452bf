"""PyTorch is optional, so code that needs it checks here before importing it."""

import re

from fusewright._base.errors import MissingTorchError

_OLDEST = (2, 11)


def torch_release() -> tuple[int, ...]:
    """PyTorch's major and minor version. A nightly build counts as its upcoming release."""
    import torch

    return tuple(map(int, re.findall(r"\d+", torch.__version__)[:2]))


def is_torch_supported() -> bool:
    return torch_release() >= _OLDEST


def require_torch(needer: str) -> None:
    oldest = ".".join(map(str, _OLDEST))
    need = f"{needer} needs PyTorch {oldest} or later"
    try:
        import torch
    except ModuleNotFoundError as error:
        if error.name != "torch":
            raise
        raise MissingTorchError(f"{need}, which is not installed: pip install torch") from None
    if not is_torch_supported():
        raise MissingTorchError(
            f"{need}, but {torch.__version__} is installed: pip install -U torch"
        )
