"""`quantize`, `load_quantized` and `kv_cache`, which import PyTorch only when they are called."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from os import PathLike
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from fusewright._base.torch_release import require_torch

if TYPE_CHECKING:
    import torch

Model = TypeVar("Model", bound="torch.nn.Module")


def quantize(
    model: Model,
    format: Literal["fp8", "mxfp8", "int8", "int4"],
    *,
    skip: str | Iterable[str] | Callable[[str, torch.nn.Module], bool] = (),
    granularity: Literal["tensor", "channel", "block"] | tuple[int, int] | None = None,
    mx_rounding: Literal["round_up", "ocp"] = "round_up",
    activations: bool = False,
    calibration: Iterable[Any] | None = None,
    observer: Literal["minmax", "moving_average"] = "minmax",
) -> Model:
    """Give the linear layers of `model` weights of 8 or 4 bits, in place, and return it.

    `skip` names layers to leave, by patterns such as "lm_head" and "layers.*.mlp", or is a function
    of a layer's name and the layer. `granularity` is what shares a scale: by default a channel,
    and for "mxfp8" always 32 elements, whose scale `mx_rounding` chooses. Unless it is given, a
    head that is tied to an embedding is int8 with a scale for each column, in every format.

    With `activations`, each row of a layer's input is quantized at run time. With `calibration`
    too, the model is first run on those batches, and `observer` fixes one scale for each input.
    Without it or a `granularity`, "int8" rotates inputs and weights, which is more accurate, and
    also covers convolutions, large embeddings and stacked experts.

    "int4" also covers large embeddings and stacked experts, and always multiplies in integers. It
    rounds with error feedback from `calibration`, or else from text that a language model samples
    itself. With `calibration=[]` it rounds plainly, which is much quicker.

    After an error, the model is as it was.
    """
    require_torch("fusewright.quantize")
    from fusewright._quantize import conversion

    if format == "int4":
        conversion.check_four_bit_options(
            granularity=granularity, mx_rounding=mx_rounding, observer=observer
        )
        conversion.quantize_to_4_bits(model, skip, calibration)
        return model
    scheme = conversion.weight_scheme(format, granularity, mx_rounding)
    conversion.check_activation_options(activations, calibration, observer)
    by_default = granularity is None
    conversion.quantize_to_8_bits(
        model, scheme, by_default, skip, activations, calibration, observer
    )
    return model


def load_quantized(
    name_or_folder: str | PathLike[str],
    model_class: type[Any] | None = None,
    *,
    dtype: torch.dtype | None = None,
    activations: bool = True,
) -> Any:
    """Load a transformers model from a quantized checkpoint or a GGUF file, keeping its codes.

    `model_class` is a model or an auto class, by default the one that the checkpoint names. `dtype`
    is that of the tensors that are not quantized, by default the checkpoint's. Inputs are quantized
    as the checkpoint says, and to int8 for packed weights; or not at all with `activations=False`.
    """
    require_torch("fusewright.load_quantized")
    from fusewright._quantize import loading

    return loading.load(name_or_folder, model_class, dtype, activations)


def kv_cache(model: torch.nn.Module, dtype: torch.dtype | None = None) -> Any:
    """A new cache for a language model of transformers, which a compiled step extends in place.

    `dtype` is a float type or `torch.int8`. By default it is the model's, or float16 if its
    weights are quantized.
    """
    require_torch("fusewright.kv_cache")
    from fusewright._quantize.kv_cache import cache_for

    return cache_for(model, dtype)
