"""For your own test suite. Importing this module imports PyTorch."""

import os as _os
from collections.abc import Callable as _Callable
from collections.abc import Mapping as _Mapping
from typing import Any as _Any

from fusewright._verify.comparison import Tolerance as _Tolerance
from fusewright._verify.variant_checks import check_variants as _check_variants
from fusewright._verify.verifier import Verifier as _Verifier

__all__ = ["check"]


def check(
    fn: _Callable[..., _Any],
    /,
    *args: _Any,
    kwargs: _Mapping[str, _Any] | None = None,
    gradients: bool = False,
    rtol: float | None = None,
    atol: float | None = None,
    dynamic: bool | None = None,
    folder: str | _os.PathLike[str] | None = None,
    **options: _Any,
) -> dict[str, str]:
    """Repeat `fusewright.verify` over other layouts, sizes and values of the tensor arguments.

    The first mismatch raises an AssertionError that names the variant. NaN counts as equal to NaN.
    Returns, for the name of each variant, "ok" or why it was skipped.
    """
    __tracebackhide__ = True
    verifier = _Verifier(fn, _Tolerance(rtol, atol), dynamic, folder, options)
    return _check_variants(verifier, fn, args, dict(kwargs or {}), gradients)
