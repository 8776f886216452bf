"""Lower precision: each engine's speed beside its error, on trained models and real inputs."""

import re
from argparse import Namespace
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from typing import Any, ClassVar

import numpy as np
import torch

from bench import chart, peers, quality
from bench.engines import Engine, answers_of, compile_with
from bench.race import lead_of, seconds_of, take_turns
from bench.suite import NETWORKS, ODD_WIDTHS, Inputs, Network, random_model
from bench.table import print_header, print_row

KEPT = Path(__file__).parents[1] / "build" / "peers" / "models"
UNIT = "openvino-default"
PEERS = "openvino-int8", "onnxruntime-int8", "inductor-bfloat16", "zentorch"
OURS = "frozen", "high", "medium", "int8"
CALIBRATION_BATCHES = 8
# An engine with a smaller lead is timed in one round only. Emulated bfloat16 takes seconds a call.
LEAST_LEAD_TO_RACE = 1 / 3


def default_engines() -> list[str]:
    """Without AVX-512, zentorch changes nothing in what Inductor does."""
    has_avx512 = torch.backends.cpu.get_cpu_capability() == "AVX512"
    return [name for name in (*PEERS, *OURS) if name != "zentorch" or has_avx512]


@dataclass(frozen=True)
class Random:
    """A network with random weights and inputs."""

    network: Network
    dynamic: ClassVar[bool] = False

    @property
    def name(self) -> str:
        return "cpu-narrow-" + self.network.name.removeprefix("cpu-").removeprefix("model-")

    def start(self, engine: str) -> Callable[[], Any]:
        model = self.network.head(self._model()).eval().requires_grad_(False)
        args, *calibration = self._batches()
        if engine in peers.ENGINES:
            subject = peers.Subject(model, args, KEPT / self.name, calibration)
            return partial(peers.Fastest(engine, subject))
        return partial(compile_with(engine, model, args, dynamic=self.dynamic), *args)

    def _model(self) -> torch.nn.Module:
        return random_model(self.network.architecture, self.network.config)

    def _batches(self) -> list[Inputs]:
        """The first is measured. The peers calibrate on the rest, which share nothing with it."""
        return [self.network.inputs() for _ in range(1 + CALIBRATION_BATCHES)]


@dataclass(frozen=True)
class Trained(Random):
    """One with a checkpoint's weights, and real inputs."""

    checkpoint: str

    def _model(self) -> torch.nn.Module:
        import transformers

        transformers.logging.disable_progress_bar()
        model = getattr(transformers, self.network.architecture).from_pretrained(self.checkpoint)
        model.config.use_cache = False
        return model

    def _batches(self) -> list[Inputs]:
        first, *mask = self.network.inputs()
        if first.is_floating_point():
            return [(picture,) for picture in _pictures(self.checkpoint)]
        lengths = mask[0].sum(1).tolist() if mask else [first.shape[1]]
        return [(ids, *mask) for ids in _texts(self.checkpoint, lengths)]


def _texts(checkpoint: str, lengths: list[int]) -> list[torch.Tensor]:
    """Padded batches of passages with these lengths. Each starts at a sentence."""
    from transformers import AutoTokenizer

    tokenizer, text = AutoTokenizer.from_pretrained(checkpoint), quality.text()

    def batch(part: str, number: int) -> torch.Tensor:
        starts = [match.end() for match in re.finditer(r"^|[.?;:]\s", part[:-1000])]
        rows = []
        for row, length in enumerate(lengths, number * len(lengths)):
            passage = part[starts[row % len(starts)] :]
            ids = tokenizer(passage, truncation=True, max_length=length).input_ids
            rows.append(torch.tensor(ids))
        return torch.nn.utils.rnn.pad_sequence(rows, batch_first=True)

    measured, rest = text[: len(text) // 3], text[len(text) // 3 :]
    return [batch(measured, 0), *(batch(rest, number) for number in range(CALIBRATION_BATCHES))]


def _pictures(checkpoint: str) -> list[torch.Tensor]:
    """One of scikit-learn's two photographs, and then crops of the other."""
    from sklearn.datasets import load_sample_images
    from transformers.models.auto.image_processing_auto import AutoImageProcessor

    temple, flower = load_sample_images().images
    crops = [temple[16 * i :, 40 * i :][:300, :300] for i in range(CALIBRATION_BATCHES)]
    processor = AutoImageProcessor.from_pretrained(checkpoint)
    return list(processor([flower, *crops], return_tensors="pt").pixel_values.split(1))


_MINILM, _BERT = "sentence-transformers/all-MiniLM-L6-v2", "google-bert/bert-base-uncased"
_CHECKPOINTS = (
    *(_MINILM, _MINILM, _BERT, _BERT),  # the classifier's last layer is random
    *("openai-community/gpt2", "google/vit-base-patch16-224", "microsoft/resnet-50"),
)
TRAINED = [Trained(*each) for each in zip(NETWORKS, _CHECKPOINTS, strict=True)]
ODD = [Random(network) for network in ODD_WIDTHS]


def distance(actual: np.ndarray, expected: np.ndarray) -> float:
    """As a share of the result's length. For unit embeddings, it is their own distance."""
    return float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))


def precisions(workloads: Sequence[Trained], settings: Namespace) -> None:
    points = _compare(workloads, settings)
    if settings.error_chart and len(workloads) == len(TRAINED):
        settings.error_chart.write_text(chart.draw_errors(points), encoding="utf-8")


def odd_precisions(workloads: Sequence[Random], settings: Namespace) -> None:
    _compare(workloads, settings)


def _race(engines: Sequence[Engine], count: int) -> tuple[float, dict[str, float]]:
    """The unit's seconds, and each engine's lead over it."""
    turns = {engine.name: engine.time for engine in engines}
    trial = take_turns(turns, 1)
    leads = {name: lead_of(trial, name, [UNIT]) for name in turns}
    racing = {name: turn for name, turn in turns.items() if leads[name] >= LEAST_LEAD_TO_RACE}
    rounds = take_turns(racing, count)
    leads |= {name: lead_of(rounds, name, [UNIT]) for name in racing}
    return seconds_of(rounds, UNIT), leads


def _compare(workloads: Sequence[Random], settings: Namespace) -> dict[str, dict[str, chart.Point]]:
    names = settings.engines
    points: dict[str, dict[str, chart.Point]] = {}
    print_header("lead, and error", f"{UNIT}, ms", *names)
    with ExitStack() as stack:
        eager, *engines = (
            stack.enter_context(Engine(name, settings.threads)) for name in ("eager", UNIT, *names)
        )
        for workload in workloads:
            expected = answers_of([eager, *engines], workload)["eager"]
            seconds, leads = _race(engines, settings.rounds)
            # By now each peer has chosen its fastest way, whose answer this is.
            points[workload.network.title] = row = {
                x.name: chart.Point(leads[x.name], distance(x.answer(), expected)) for x in engines
            }
            print_row(
                workload.name,
                f"{seconds * 1e3:.2f}, {row[UNIT].error:.1e}",
                *(f"{row[name].speed:.2f}x, {row[name].error:.1e}" for name in names),
            )
    means = (geometric_mean(row[name].speed for row in points.values()) for name in names)
    print_row("geometric mean", "", *(f"{mean:.2f}x" for mean in means))
    return points
