"""The ops that PyTorch breaks down for us while it traces.

An allow-list, for the long tail only: tracing through a decomposition is far slower than a
lowering, and the whole table changes output strides and expands attention.
"""

from collections.abc import Callable
from typing import Any

from fusewright._fx.fast_paths import FAST_PATHS
from fusewright._fx.substitutes import SUBSTITUTES, When
from fusewright._lowerings.registry import aten
from fusewright._torch.private import get_decompositions

DECOMPOSITIONS: dict[Any, Callable[..., Any]] = (
    SUBSTITUTES[When.ALWAYS]
    | FAST_PATHS
    | get_decompositions(
        [
            aten._chunk_cat,
            aten._prelu_kernel_backward,
            aten._unsafe_masked_index,
            aten._unsafe_masked_index_put_accumulate,
            aten.addr,
            aten.affine_grid_generator,
            aten.binary_cross_entropy_backward,
            aten.block_diag,
            aten.elu_backward,
            aten.glu_backward,
            aten.hardsigmoid_backward,
            aten.hardswish_backward,
            aten.hardtanh_backward,
            aten.huber_loss,
            aten.huber_loss_backward,
            aten.leaky_relu_backward,
            aten.linalg_cross,
            aten.log_sigmoid_backward,
            aten.logaddexp,
            aten.logaddexp2,
            aten.logit,
            aten.logit_backward,
            aten.mish_backward,
            aten.mse_loss,
            aten.mse_loss_backward,
            aten.native_dropout_backward,
            aten.rot90,
            aten.rrelu_with_noise_backward,
            aten.select_backward,
            aten.sigmoid_backward,
            aten.sinc,
            aten.slice_backward,
            aten.smooth_l1_loss,
            aten.smooth_l1_loss_backward,
            aten.soft_margin_loss,
            aten.soft_margin_loss_backward,
            aten.softplus_backward,
            aten.special_entr,
            aten.special_xlog1py,
            aten.tanh_backward,
            aten.threshold_backward,
            aten.xlogy,
        ]
    )
)
