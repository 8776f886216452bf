"""The rules of `torch.testing.assert_close`, without PyTorch."""

from fusewright import _native
from fusewright._command.arrays import Array
from fusewright._loaded.arrays import NUMPY, short_name


def mismatch(actual: Array, expected: Array, tolerance: tuple[float, float] | None) -> str | None:
    """Describe the mismatch, or return None if there is none. `tolerance` is (rtol, atol)."""
    return _native.mismatch(_tensor(actual), _tensor(expected), tolerance)


def _tensor(x: Array) -> tuple[str, tuple[int, ...], bytes]:
    return short_name(x.dtype.name, "an expected array"), x.shape, NUMPY.dense(x, "").tobytes()
