"""What fusewright raises, besides the IndexError that PyTorch raises for some bad indices."""


class Error(RuntimeError):
    """The base of fusewright's errors."""


class InvalidInputError(Error):
    """An option or a tensor is wrong."""


class UnsupportedError(Error):
    """The program is valid, but fusewright cannot compile it and may not fall back."""


class InternalError(Error):
    """fusewright has a bug."""


class FallbackWarning(UserWarning):
    """An op runs in PyTorch, because fusewright cannot compile it."""
