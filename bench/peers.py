"""ONNX Runtime and OpenVINO, each tried in several ways so that its best one runs.

`make bench` installs them in `build/peers`, which only their own processes see.
"""

import contextlib
import io
import logging
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from bench.timing import time_calls

PACKAGES = Path(__file__).parents[1] / "build" / "peers" / "packages"
TRIAL_SECONDS = 0.3

Call = Callable[[], np.ndarray]


class Fastest:
    """A peer's ways to run a model. All are checked, and the fastest is timed."""

    def __init__(self, name: str, model: torch.nn.Module, args: tuple[torch.Tensor, ...]) -> None:
        use_packages()
        with tempfile.TemporaryDirectory() as folder, quietly():
            self._ways = list(ENGINES[name](model, args, Path(folder)))

    def __call__(self, *_: torch.Tensor) -> np.ndarray:
        """Until one is chosen, the answers of all, along a new first axis."""
        first, *others = self._ways
        return np.stack([way() for way in self._ways]) if others else first()

    def choose(self) -> None:
        """Call it while the machine is quiet."""
        if len(self._ways) > 1:
            self._ways = [min(self._ways, key=lambda way: time_calls(way, TRIAL_SECONDS).least)]


def use_packages(*, ahead_of_ours: bool = False) -> None:
    if not PACKAGES.is_dir():
        raise SystemExit("the peers are not installed: run `make bench`")
    sys.path.insert(0 if ahead_of_ours else len(sys.path), str(PACKAGES))


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    logging.disable(logging.WARNING)
    with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
        yield


def session_options() -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.log_severity_level = 3
    return options


def openvino_config(precision: str | None = "f32") -> dict[str, Any]:
    """With no `precision`, it computes in bfloat16 wherever the CPU has that."""
    return {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": torch.get_num_threads(),
        "ENABLE_HYPER_THREADING": True,
        **({"INFERENCE_PRECISION_HINT": precision} if precision else {}),
    }


def _to_onnx(model: torch.nn.Module, args: tuple[torch.Tensor, ...], folder: Path) -> Path:
    path = folder / "model.onnx"
    torch.onnx.export(model, args, path, dynamo=True, optimize=True, external_data=False)
    return path


def _onnxruntime(
    model: torch.nn.Module, args: tuple[torch.Tensor, ...], folder: Path
) -> Iterator[Call]:
    """As exported; and after its optimizer for transformers, which fuses attention and norms."""
    import onnxruntime
    from onnxruntime.transformers.optimizer import MODEL_TYPES, optimize_model

    paths = [_to_onnx(model, args, folder)]
    config = getattr(getattr(model, "model", None), "config", None)
    if getattr(config, "model_type", None) in MODEL_TYPES:
        sizes = config.num_attention_heads, config.hidden_size
        paths.append(folder / "fused.onnx")
        optimize_model(str(paths[0]), config.model_type, *sizes).save_model_to_file(str(paths[1]))

    for path in paths:
        session = onnxruntime.InferenceSession(path, session_options(), ["CPUExecutionProvider"])
        feed = {port.name: x.numpy() for port, x in zip(session.get_inputs(), args, strict=True)}
        yield partial(_first, partial(session.run, None, feed))


def _openvino(
    model: torch.nn.Module,
    args: tuple[torch.Tensor, ...],
    folder: Path,
    precision: str | None = "f32",
) -> Iterator[Call]:
    """From ONNX; and straight from `torch.export`, which keeps attention as one op."""
    import openvino

    for source in (_to_onnx(model, args, folder), torch.export.export(model, args)):
        compiled = openvino.compile_model(
            openvino.convert_model(source), "CPU", openvino_config(precision)
        )
        infer, feed = compiled.create_infer_request().infer, [x.numpy() for x in args]
        yield partial(_first, partial(infer, feed, share_inputs=True, share_outputs=True))


def _first(run: Callable[[], Any]) -> np.ndarray:
    return run()[0]


ENGINES = {
    "onnxruntime": _onnxruntime,
    "openvino": _openvino,
    "openvino-default": partial(_openvino, precision=None),
}
