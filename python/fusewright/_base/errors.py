"""What fusewright raises."""


class Error(RuntimeError):
    """The base of fusewright's errors."""


class InvalidInputError(Error):
    """An option or a tensor is wrong."""


class BadIndexError(InvalidInputError, IndexError):
    """An index is out of range, in an op for which PyTorch may raise an IndexError."""


class BrokenAssumptionError(InvalidInputError):
    """An input size breaks an assumption that tracing made about the graph's shapes."""


class UnsupportedError(Error):
    """The program is valid, but fusewright cannot compile it and may not fall back."""


class OverlapError(UnsupportedError):
    """A mutated input shares memory with another input. Nothing has run yet."""


class OutOfMemoryError(Error, MemoryError):
    """An output or a temporary could not be allocated."""


class MissingTorchError(Error, ImportError):
    """PyTorch is not installed, or is too old."""


class InternalError(Error):
    """fusewright has a bug."""


class MismatchError(Error):
    """Under `verify=True`, a compiled graph disagrees with eager PyTorch."""


class FallbackWarning(UserWarning):
    """An op runs in PyTorch, because fusewright cannot compile it."""


# PyTorch raises a plain RuntimeError, and NumPy a ValueError if the bytes are too many to count.
_REFUSALS = ("DefaultCPUAllocator", "size calculation overflowed", "array is too big")


def raise_if_out_of_memory(error: BaseException, shape: tuple[int, ...]) -> None:
    """Raise OutOfMemoryError if `error`, from allocating an output, is such a failure."""
    if isinstance(error, MemoryError) or any(words in str(error) for words in _REFUSALS):
        raise OutOfMemoryError(f"cannot allocate a result of shape {list(shape)}") from error
