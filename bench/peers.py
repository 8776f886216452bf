"""ONNX Runtime and OpenVINO, each tried in several ways so that its best one runs.

`make bench` installs them in `build/peers`, which only their own processes see.
"""

import contextlib
import fcntl
import io
import logging
import os
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from bench.timing import time_calls

PACKAGES = Path(__file__).parents[1] / "build" / "peers" / "packages"
TRIAL_SECONDS = 0.3

Call = Callable[[], np.ndarray]
Files = Callable[["Subject"], Iterator[Path]]


@dataclass(frozen=True)
class Subject:
    """A model, and the folder that keeps the peers' conversions of it."""

    model: torch.nn.Module
    args: tuple[torch.Tensor, ...]
    folder: Path
    calibration: Sequence[tuple[torch.Tensor, ...]] = ()

    @property
    def config(self) -> Any:
        return getattr(getattr(self.model, "model", None), "config", None)

    def file(self, name: str, write: Callable[[Path], object]) -> Path:
        """It is written unless it is there. Other engines' processes may want it meanwhile."""
        self.folder.mkdir(parents=True, exist_ok=True)
        path = self.folder / name
        with open(f"{path}.done", "a") as mark:
            fcntl.flock(mark, fcntl.LOCK_EX)
            if not os.fstat(mark.fileno()).st_size:
                write(path)
                mark.write("done")
        return path


class Fastest:
    """A peer's ways to run a model. All are checked, and the fastest is timed."""

    def __init__(self, name: str, subject: Subject) -> None:
        use_packages()
        with quietly():
            self._ways = list(ENGINES[name](subject))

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


def _exported(subject: Subject) -> Path:
    export = partial(torch.onnx.export, dynamo=True, optimize=True, external_data=False)
    return subject.file("model.onnx", partial(export, subject.model, subject.args))


def _onnx_files(subject: Subject) -> Iterator[Path]:
    """As exported; and after the optimizer for transformers, which fuses attention and norms."""
    from onnxruntime.transformers.optimizer import MODEL_TYPES, optimize_model

    def fuse(path: Path) -> None:
        sizes = config.num_attention_heads, config.hidden_size
        optimize_model(str(exported), config.model_type, *sizes).save_model_to_file(str(path))

    exported, config = _exported(subject), subject.config
    yield exported
    if getattr(config, "model_type", None) in MODEL_TYPES:
        yield subject.file("fused.onnx", fuse)


def _onnx_int8_files(subject: Subject) -> Iterator[Path]:
    """As its manual advises: dynamic scales for a transformer, and calibrated ones otherwise."""
    import onnx
    from onnxruntime import quantization

    # Without VNNI, its sums of two products saturate unless the weights have 7 bits.
    options = {"per_channel": True, "reduce_range": not torch.cpu._is_vnni_supported()}

    def quantize(source: Path, path: Path) -> None:
        model = onnx.load(source)
        if hasattr(subject.config, "num_attention_heads"):
            del model.graph.value_info[:]  # the quantizer transposes weights, and not their shapes
            floats = {"DefaultTensorType": onnx.TensorProto.FLOAT}
            kinds = {"op_types_to_quantize": ["MatMul", "Attention"], "extra_options": floats}
            quantization.quantize_dynamic(model, path, **options, **kinds)
        else:
            feeds = (_feed(model.graph.input, batch) for batch in subject.calibration)
            reader = SimpleNamespace(get_next=partial(next, feeds, None))
            unsigned = quantization.QuantType.QUInt8
            quantization.quantize_static(source, path, reader, activation_type=unsigned, **options)

    for source in _onnx_files(subject):
        yield subject.file(f"int8-{source.name}", partial(quantize, source))


def _feed(ports: Sequence[Any], args: tuple[torch.Tensor, ...]) -> dict[str, np.ndarray]:
    return {port.name: x.numpy() for port, x in zip(ports, args, strict=True)}


def _onnxruntime(files: Files, subject: Subject) -> Iterator[Call]:
    import onnxruntime

    for path in files(subject):
        session = onnxruntime.InferenceSession(path, session_options(), ["CPUExecutionProvider"])
        yield partial(_first, partial(session.run, None, _feed(session.get_inputs(), subject.args)))


def _openvino_files(subject: Subject) -> Iterator[Path]:
    """From ONNX; and straight from `torch.export`, which keeps attention as one op."""
    import openvino

    def convert(source: Callable[[], Any], path: Path) -> None:
        openvino.save_model(openvino.convert_model(source()), path, compress_to_fp16=False)

    yield subject.file("onnx.xml", partial(convert, partial(_exported, subject)))
    export = partial(torch.export.export, subject.model, subject.args)
    yield subject.file("export.xml", partial(convert, export))


def _openvino_int8_files(subject: Subject) -> Iterator[Path]:
    """NNCF's quantization after training, which for a transformer includes SmoothQuant."""
    import openvino

    def quantize(source: Path, path: Path) -> None:
        import nncf

        batches = nncf.Dataset([[x.numpy() for x in batch] for batch in subject.calibration])
        is_transformer = hasattr(subject.config, "num_attention_heads")
        kind = nncf.ModelType.TRANSFORMER if is_transformer else None
        model = nncf.quantize(openvino.Core().read_model(source), batches, model_type=kind)
        openvino.save_model(model, path, compress_to_fp16=False)

    for source in _openvino_files(subject):
        yield subject.file(f"int8-{source.name}", partial(quantize, source))


def _openvino(files: Files, precision: str | None, subject: Subject) -> Iterator[Call]:
    import openvino

    for path in files(subject):
        compiled = openvino.compile_model(path, "CPU", openvino_config(precision))
        infer, feed = compiled.create_infer_request().infer, [x.numpy() for x in subject.args]
        yield partial(_first, partial(infer, feed, share_inputs=True, share_outputs=True))


def _first(run: Callable[[], Any]) -> np.ndarray:
    return run()[0]


ENGINES = {
    "onnxruntime": partial(_onnxruntime, _onnx_files),
    "onnxruntime-int8": partial(_onnxruntime, _onnx_int8_files),
    "openvino": partial(_openvino, _openvino_files, "f32"),
    "openvino-default": partial(_openvino, _openvino_files, None),
    "openvino-int8": partial(_openvino, _openvino_int8_files, None),
}
