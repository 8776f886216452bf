"""Finds the ops that have a lowering but no row. The overloads of an op count as one."""

import warnings
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from bench.wide.recipe import Row
from fusewright._lowerings.aten import LOWERINGS

NO_WORK = {
    *("alias", "detach", "lift_fresh", "view", "_unsafe_view", "_reshape_alias", "_neg_view"),
    *("squeeze", "unsqueeze", "expand", "permute", "transpose", "t", "slice", "select", "unbind"),
    *("split", "split_with_sizes", "unsafe_split", "unsafe_split_with_sizes", "narrow"),
    *("empty", "empty_like", "empty_permuted", "empty_strided", "new_empty", "new_empty_strided"),
    *("scalar_tensor", "_efficientzerotensor"),
    *("with_seed", "_tail"),  # these wrap other ops
}

# Other spellings, which share the lowering of the op that they name. Some appear only in a trace.
ALIASES = {
    **dict.fromkeys(["zeros", "ones", "ones_like", "full_like", "new_zeros", "new_full"], "full"),
    **dict.fromkeys(["zero", "fill"], "full"),
    "true_divide": "div",
    "rsub": "sub",
    "sgn": "sign",
    "clamp_min": "maximum",
    "clamp_max": "minimum",
    "__lshift__": "bitwise_left_shift",
    "__rshift__": "bitwise_right_shift",
    "fma": "addcmul",
    "convert_element_type": "_to_copy",
    "vdot": "dot",
    "norm": "linalg_vector_norm",
    "std_mean": "var_mean",
    "rand_like": "rand",
    "randn_like": "randn",
    "randint_like": "randint",
    "normal_functional": "normal",
    "native_dropout": "bernoulli",
    "_safe_softmax": "_softmax",
    "_convolution": "convolution",
    "_unsafe_index": "index",
    "_unsafe_index_put": "index_put",
    "_scaled_mm_v2": "_scaled_mm",
    "_fake_quantize_per_tensor_affine_cachemask_tensor_qparams": (
        "fake_quantize_per_channel_affine_cachemask"
    ),
    "fake_quantize_per_tensor_affine_cachemask": (
        "_fake_quantize_per_tensor_affine_cachemask_tensor_qparams"
    ),
    **dict.fromkeys(
        [f"_native_batch_norm_legit{kind}" for kind in ("", "_no_training", "_functional")],
        "native_batch_norm",
    ),
    **dict.fromkeys(
        [f"_scaled_dot_product_{kind}_attention" for kind in ("flash", "efficient", "cudnn")],
        "_scaled_dot_product_flash_attention_for_cpu",
    ),
    **dict.fromkeys(
        [f"{kind}_window" for kind in ("bartlett", "blackman", "hamming")], "hann_window"
    ),
    **dict.fromkeys(["grouped_mm_fallback", "grouped_mm_fallback_backward"], "_grouped_mm"),
    "_recurrence": "mkldnn_rnn_layer",
    "rrelu_with_noise_functional": "rrelu_with_noise",
    "_attention_backward": "_scaled_dot_product_flash_attention_for_cpu_backward",
}


def ops_without_a_row(rows: Iterable[Row]) -> list[str]:
    """Runs each row in eager, at its smallest size."""
    recorder = _Recorder()
    for row in rows:
        row = replace(row, variant=replace(row.variant, size="small"))
        with warnings.catch_warnings(action="ignore"):
            call = row.call(row.recipe.function, row.recipe.inputs(row.variant))
            with recorder:
                call()
    covered = recorder.names | NO_WORK
    return sorted({name for name in map(_name, LOWERINGS) if not covered & _spellings(name)})


def _name(op: Any) -> str:
    return getattr(op, "overloadpacket", op).__name__


def _spellings(name: str) -> set[str]:
    """An op on lists is lowered as the op on each tensor, and a view's copy as the view."""
    plain = name.removeprefix("_foreach_").removesuffix("_copy")
    return {name, plain, ALIASES.get(name, name), ALIASES.get(plain, plain)}


class _Recorder(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.names: set[str] = set()

    def __torch_dispatch__(
        self, op: torch._ops.OpOverload, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        self.names.add(_name(op).removesuffix("_"))  # a trace has no in-place ops
        return op(*args, **(kwargs or {}))
