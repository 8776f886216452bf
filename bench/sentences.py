"""sentence-transformers from raw text: our frozen model beside the library's own back ends."""

import re
import tempfile
from argparse import Namespace
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import fusewright as fw
from bench import peers, quality
from bench.engines import Engine, answers_of, check_answer
from bench.race import lead_of, seconds_of, take_turns
from bench.table import print_header, print_row, verdict

PEERS = "onnxruntime", "openvino"
ENGINES = "eager", *PEERS, "fusewright"
RECIPE: Any = {"freeze": True, "padding": "ignore"}
EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"


def texts() -> list[str]:
    """Sentences and clauses of mixed lengths."""
    return [text for text in re.split(r"(?<=[.?;:])\s+", quality.text()) if " " in text]


@dataclass(frozen=True)
class Library:
    name: str
    kind: str
    model: str
    goal: float = 1.15
    int8: bool = False
    activations: bool = False  # whether ours are int8 too, as the peers' always are
    precision: str = "highest"
    dynamic: bool = True

    def start(self, engine: str) -> Callable[[], Any]:
        is_peer = engine in PEERS
        if is_peer:
            peers.use_packages(ahead_of_ours=True)
        with peers.quietly():
            model = self._of_peer(engine) if is_peer else self._load(self.model)
        if engine == "fusewright":
            if self.int8:
                fw.quantize(model.transformers_model, "int8", activations=self.activations)
            fw.accelerate(model, **RECIPE, precision=self.precision)
        if self.kind == "SentenceTransformer":
            return partial(model.encode, texts())
        return partial(model.predict, [("Why do salts dissolve?", text) for text in texts()])

    def _load(self, source: str, **how: Any) -> Any:
        import sentence_transformers
        import transformers

        transformers.logging.disable_progress_bar()
        return getattr(sentence_transformers, self.kind)(source, device="cpu", **how)

    def _of_peer(self, engine: str) -> Any:
        import sentence_transformers as library

        with tempfile.TemporaryDirectory() as folder:
            self._load(self.model).save(folder)
            if engine == "openvino":
                return self._of_openvino(folder)
            how = {"session_options": peers.session_options()}
            model = self._load(folder, backend="onnx", model_kwargs={**how, "export": True})
            if self.int8:
                vnni = "avx512_vnni" in Path("/proc/cpuinfo").read_text()
                export, level = library.export_dynamic_quantized_onnx_model, "avx2"
                level = "avx512_vnni" if vnni else level
            else:
                export, level = library.export_optimized_onnx_model, "O2"  # O3 approximates GELU
            export(model, level, folder, file_suffix="best")
            how["file_name"] = "onnx/model_best.onnx"
            return self._load(folder, backend="onnx", model_kwargs=how)

    def _of_openvino(self, folder: str) -> Any:
        how = {"ov_config": peers.openvino_config(), "export": True}
        model = self._load(folder, backend="openvino", model_kwargs=how)
        if self.int8:  # as the library's own export does, which needs a data set from the hub
            import nncf

            inner = model.transformers_model
            samples = nncf.Dataset(
                [dict(model.tokenizer([t], return_tensors="np")) for t in texts()]
            )
            inner.model = nncf.quantize(inner.model, samples, model_type=nncf.ModelType.TRANSFORMER)
            inner.request = None
        return model


LIBRARIES = [
    Library("text-encode", "SentenceTransformer", EMBEDDER),
    Library("text-predict", "CrossEncoder", "cross-encoder/ms-marco-MiniLM-L6-v2"),
    Library("text-high", "SentenceTransformer", EMBEDDER, precision="high"),
    Library("text-int8-weights", "SentenceTransformer", EMBEDDER, 1, int8=True),
    Library("text-int8-all", "SentenceTransformer", EMBEDDER, 1, int8=True, activations=True),
]


def from_text(workloads: Sequence[Library], settings: Namespace) -> None:
    print_header(f"ms for {len(texts())} texts", *ENGINES, "lead", "goal")
    for workload in workloads:
        with ExitStack() as stack:
            engines = [stack.enter_context(Engine(name, settings.threads)) for name in ENGINES]
            answers = answers_of(engines, workload)
            is_exact = not workload.int8 and workload.precision == "highest"
            for name in ENGINES if is_exact else ():
                check_answer(name, answers[name], answers["eager"])
            rounds = take_turns({engine.name: engine.time for engine in engines}, settings.rounds)
        lead = lead_of(rounds, "fusewright", PEERS)
        print_row(
            workload.name,
            *(f"{seconds_of(rounds, engine) * 1e3:.1f}" for engine in ENGINES),
            f"{lead:.2f}x",
            verdict(f"{workload.goal}x", lead >= workload.goal),
        )
        if not is_exact:
            far = {e: np.linalg.norm(answers[e] - answers["eager"], axis=1).mean() for e in ENGINES}
            most = min(far[e] for e in PEERS) if workload.int8 else 0.001
            goal = verdict(f"{most:.3f}", far["fusewright"] <= most)
            print_row("  distance from float32's", *(f"{far[e]:.4f}" for e in ENGINES), "", goal)
