"""The public `verify`, which imports PyTorch only when it is called."""

import os
from collections.abc import Callable, Mapping
from typing import Any

from fusewright._base.torch_release import require_torch
from fusewright._verify.result import Verification


def verify(
    fn: Callable[..., Any],
    /,
    *args: Any,
    kwargs: Mapping[str, Any] | None = None,
    gradients: bool = False,
    rtol: float | None = None,
    atol: float | None = None,
    equal_nan: bool = False,
    dynamic: bool | None = None,
    folder: str | os.PathLike[str] | None = None,
    **options: Any,
) -> Verification:
    """Compare `fn(*args, **kwargs)`, compiled, with eager PyTorch. A mismatch raises nothing.

    The comparison is `torch.testing.assert_close`'s, but a difference that a float64 run shows to
    be rounding is accepted. For any other, the result names the culprit, and a script that
    reproduces it is written to `folder`, by default a new temporary one. `dynamic` and the options
    are those of `torch.compile`.

    `fn` is called several times. Its arguments, the tensors that it uses and the random state are
    left as they were.
    """
    require_torch("fusewright.verify")
    from fusewright._verify.comparison import Tolerance
    from fusewright._verify.function_call import FunctionCall
    from fusewright._verify.verifier import Verifier

    verifier = Verifier(fn, Tolerance(rtol, atol, equal_nan), dynamic, folder, options)
    call = FunctionCall(fn, args, kwargs or {}, gradients)
    call.require_gradients()
    return verifier.compare(call)
