"""`fw.compile` and `fw.accelerate` as a new user meets them: each run is a fresh process.

The clock starts when the model is loaded, ahead of `import fusewright`.
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from argparse import Namespace
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import median
from typing import Any

import torch

from bench.table import print_header, print_row, verdict

Task = tuple[torch.nn.Module, Callable[[Any], torch.Tensor]]
SMOLLM = "HuggingFaceTB/SmolLM2-135M"


def _encoding() -> Task:
    from transformers import AutoModel

    ids = torch.arange(1000, 1128)[None]
    model = AutoModel.from_pretrained("google-bert/bert-base-uncased")
    return model, lambda model: model(ids, torch.ones_like(ids))[0]


def _generation() -> Task:
    from transformers import AutoModelForCausalLM

    ids = torch.arange(1000, 1016)[None]
    how = {"min_new_tokens": 8, "max_new_tokens": 8, "do_sample": False}
    model = AutoModelForCausalLM.from_pretrained(SMOLLM, dtype=torch.float32)
    return model, lambda model: model.generate(ids, attention_mask=torch.ones_like(ids), **how)


def _transcription() -> Task:
    from transformers import AutoFeatureExtractor, AutoModelForSpeechSeq2Seq

    name, chirp = "openai/whisper-tiny", torch.linspace(0, 120, 48000).square().sin().numpy()
    features = AutoFeatureExtractor.from_pretrained(name)(
        chirp, sampling_rate=16000, return_tensors="pt"
    )
    model = AutoModelForSpeechSeq2Seq.from_pretrained(name)
    return model, lambda model: model.generate(**features, min_new_tokens=8, max_new_tokens=8)


@dataclass(frozen=True)
class FirstUse:
    name: str
    load: Callable[[], Task]
    goal: float
    """The most seconds that the first call may take beyond the second."""
    share: float | None = None
    """The most that it may take of a first call through `aot_eager`, which only traces."""


FIRST_USES = [
    FirstUse("first-bert", _encoding, 1.4, share=0.4),
    FirstUse("first-smollm-generate", _generation, 4),
    FirstUse("first-whisper-generate", _transcription, 4),
]


def first_uses(uses: Sequence[FirstUse], settings: Namespace) -> None:
    columns = "first", "cached", "second", "eager's second", "MB", "eager's MB"
    print_header("seconds for a call", *columns, "goal")
    firsts = {}
    for use in uses:
        eager, cold, cached = _in_process(use, "eager", settings.threads, ""), [], []
        tracing = []
        for _ in range(settings.cold_runs):
            with tempfile.TemporaryDirectory() as cache:
                for runs in (cold, cached):
                    runs.append(_in_process(use, "fusewright", settings.threads, cache))
            if use.share:
                tracing.append(_in_process(use, "aot_eager", settings.threads, ""))
        for run in (*cold, *cached, *tracing):
            torch.testing.assert_close(run["answer"], eager["answer"], rtol=1e-4, atol=1e-4)
        first, second, memory = (median(x[key] for x in cold) for key in ("first", "second", "MB"))
        firsts[use] = first, tracing
        times = first, median(x["first"] for x in cached), second, eager["second"]
        print_row(
            use.name,
            *(f"{x:.2f}" for x in times),
            *(f"{x:.0f}" for x in (memory, eager["MB"])),
            verdict(f"+{use.goal}", first - second <= use.goal),
        )

    if compared := [use for use in uses if use.share]:
        print()
        print_header("seconds for a first call", "fusewright", "aot_eager", "share", "goal")
    for use in compared:
        ours, tracing = firsts[use]
        theirs = median(run["first"] for run in tracing)
        goal = verdict(f"{use.share:.0%}", ours / theirs < use.share)
        print_row(use.name, f"{ours:.2f}", f"{theirs:.2f}", f"{ours / theirs:.0%}", goal)


def _in_process(use: FirstUse, engine: str, threads: int, cache: str) -> dict[str, Any]:
    command = [sys.executable, "-m", __name__, use.name, engine, str(threads)]
    environment = os.environ | {"FUSEWRIGHT_CACHE_DIR": cache, "HF_HUB_DISABLE_PROGRESS_BARS": "1"}
    return json.loads(subprocess.check_output(command, env=environment))


@torch.inference_mode()
def _measure(use: FirstUse, engine: str) -> dict[str, Any]:
    with torch.inference_mode(False):
        model, call = use.load()
    start = time.perf_counter()
    if engine == "fusewright":
        import fusewright as fw

        fw.accelerate(model, fallback=False)
    elif engine == "aot_eager":
        model = torch.compile(model, backend="aot_eager", dynamic=False)
    call(model)
    middle = time.perf_counter()
    answer = call(model)
    return {
        "first": middle - start,
        "second": time.perf_counter() - middle,
        "MB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
        "answer": answer.flatten()[-1000:].tolist(),
    }


if __name__ == "__main__":
    torch.set_num_threads(int(sys.argv[3]))
    print(json.dumps(_measure(next(x for x in FIRST_USES if x.name == sys.argv[1]), sys.argv[2])))
