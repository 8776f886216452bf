"""From the start of a C program to its first answer, and the size of the runtime that it loads."""

import json
import shlex
import subprocess
import tempfile
import time
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import numpy as np
import torch

from bench.command import run_command
from bench.engines import check_answer
from bench.table import print_header, print_row, verdict
from bench.workloads import MINILM

EXAMPLE = Path(__file__).parents[1] / "examples" / "c" / "embed.c"
TOKENS = list(range(1000, 1016))
RUNTIME_GOAL_KB = 500


@dataclass(frozen=True)
class Start:
    name: str
    flags: tuple[str, ...] = ()
    goal_ms: int = 150


STARTS = [Start("startup-minilm"), Start("startup-minilm-unchecked", ("--no-weight-check",))]


def first_answers(starts: Sequence[Start], settings: Namespace) -> None:
    """The model's file is in the page cache, and the example takes a thread for each core."""
    config = json.loads(run_command("config", "--json"))
    with tempfile.TemporaryDirectory() as folder:
        source, model, embed, stripped = (Path(folder, n) for n in ("source", "m.fw", "e", "s.so"))
        expected = _save_minilm(source)
        run_command("export", source, "-o", model)
        flags = shlex.split(f"{config['cflags']} {config['libs']}")
        subprocess.run(["cc", "-O2", EXAMPLE, "-o", embed, *flags], check=True)

        print_header("ms to a first answer", "median", "range", "goal")
        for start in starts:
            command = [embed, *start.flags, model, " ".join(map(str, TOKENS))]
            times = [_first_answer(command, expected) for _ in range(settings.rounds)]
            print_row(
                start.name,
                f"{median(times):.1f}",
                f"{min(times):.0f} to {max(times):.0f}",
                verdict(str(start.goal_ms), median(times) < start.goal_ms),
            )

        library = Path(config["lib_dir"], "libfusewright_runtime.so")
        subprocess.run(["strip", library, "-o", stripped], check=True)
        size = stripped.stat().st_size / 1000
        goal = verdict(str(RUNTIME_GOAL_KB), size < RUNTIME_GOAL_KB)
        print_row("kB of the stripped runtime", f"{size:.0f}", "", goal)


def _save_minilm(folder: Path) -> np.ndarray:
    """Returns its embedding of the tokens."""
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer.modules import Normalize
    from transformers import BertConfig, BertModel, BertTokenizer, logging

    logging.disable_progress_bar()
    BertModel(BertConfig(**MINILM)).save_pretrained(folder / "bert")
    BertTokenizer().save_pretrained(folder / "bert")
    model = SentenceTransformer(str(folder / "bert"), device="cpu").append(Normalize())
    model.save(str(folder), create_model_card=False)
    with torch.no_grad():
        return model.eval()({"input_ids": torch.tensor([TOKENS])})["sentence_embedding"][0].numpy()


def _first_answer(command: Sequence[str | Path], expected: np.ndarray) -> float:
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        line = process.stdout.readline()
        elapsed = time.perf_counter() - start
    if process.returncode:
        raise SystemExit(f"{EXAMPLE.name} failed, with status {process.returncode}")
    check_answer(EXAMPLE.name, np.array(line.split(), np.float32), expected)
    return 1e3 * elapsed
