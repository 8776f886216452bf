"""Loading a state that was saved without rotations into a model that was quantized with them.

Such a state comes from an earlier release, or from a calibrated model. Each layer goes back to the
form that the state has, so that the model gives the answers that the saved one gave.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from fusewright._quantize.tensors import Weight


def follow_unrotated(weight: Weight, saved: Mapping[str, Any]) -> None:
    """Drop the rotation if the layer's `saved` tensors have codes, but no mark of one."""
    codes = saved.get("weight")
    has_codes = isinstance(codes, Tensor) and codes.dtype == weight.codes.dtype
    if not weight.scheme.rotation or "weight_rotation" in saved or not has_codes:
        return
    by_rows = replace(weight.scheme, rotation=None)
    by_columns = replace(by_rows, rows=len(weight.codes), columns=1)  # as a tied head's were
    shapes = [getattr(saved.get(key), "shape", None) for key in ("weight", "weight_scale")]
    for scheme in by_rows, by_columns:
        if shapes == [weight.shape, scheme.scale_shape(*weight.shape)]:
            weight.scale = weight.scale.new_empty(scheme.scale_shape(*weight.shape))
            weight.scheme, weight.rotation, weight.column_scale = scheme, None, None


def is_float(saved: Mapping[str, Any]) -> bool:
    """Whether the layer was saved in float, as convolutions and untied embeddings may be."""
    weight = saved.get("weight")
    is_wide = isinstance(weight, Tensor) and weight.is_floating_point() and weight.itemsize > 1
    return is_wide and "weight_scale" not in saved


def float_parameter(weight: Weight, shape: tuple[int, ...]) -> torch.nn.Parameter:
    """An unfilled parameter to load into. Layers that shared `weight` get the same one."""
    if "_successor" not in vars(weight):
        values = weight.codes.new_empty(shape, dtype=weight.dtype)
        vars(weight)["_successor"] = torch.nn.Parameter(values)
    parameter: torch.nn.Parameter = vars(weight)["_successor"]
    return parameter
