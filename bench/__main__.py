import argparse
import os
from pathlib import Path

import torch

from bench import (
    calls,
    cold,
    fastest,
    first_use,
    instructions,
    page,
    precisions,
    scaling,
    sentences,
    startup,
    steady,
    suite,
    table,
)
from bench.architectures import ARCHITECTURES
from bench.low_precision import ONE_ROWS, QUANTIZED_BATCHES
from bench.workloads import BRANCHES, COLD, DYNAMIC, HALVES, MATMULS, MODELS

SECTIONS = [
    (suite.NETWORKS, fastest.networks),
    (precisions.TRAINED, precisions.precisions),
    (precisions.ODD, precisions.odd_precisions),
    (instructions.LAYERS, instructions.peaks),
    (suite.ODD_WIDTHS, fastest.odd_widths),
    (suite.DECODING, fastest.decoding),
    (suite.TYPED_LAYERS, fastest.typed_layers),
    (suite.THREADS, fastest.threads),
    (suite.MEMORY, fastest.memory),
    (sentences.LIBRARIES, sentences.from_text),
    ([*MODELS, *ARCHITECTURES], steady.models),
    (HALVES, steady.halves),
    (BRANCHES, steady.branches),
    (DYNAMIC, steady.dynamic),
    (MATMULS, steady.matmuls),
    (QUANTIZED_BATCHES, steady.quantized_batches),
    (ONE_ROWS, steady.one_rows),
    (calls.SMALL_CALLS, calls.small_calls),
    (first_use.FIRST_USES, first_use.first_uses),
    (COLD, cold.first_calls),
    (scaling.FAMILIES, scaling.growth),
    (startup.STARTS, startup.first_answers),
]


def main() -> None:
    names = [workload.name for workloads, _ in SECTIONS for workload in workloads]
    parser = argparse.ArgumentParser(prog="python -m bench", epilog="rows: " + ", ".join(names))
    parser.add_argument(
        "--only", metavar="NAME", nargs="+", default=[""], help="the rows whose names start so"
    )
    parser.add_argument(
        "--engines",
        nargs="+",
        choices=[*precisions.PEERS, *precisions.OURS],
        default=precisions.default_engines(),
        help="those of the rows in lower precision",
    )
    parser.add_argument("--rounds", type=int, default=15, help="turns that each engine takes")
    parser.add_argument("--cold-runs", type=int, default=5, help="processes for each first call")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--chart", type=Path, metavar="SVG", help="where to draw the seven models")
    parser.add_argument("--error-chart", type=Path, metavar="SVG", help="likewise, their errors")
    parser.add_argument("--page", type=Path, metavar="MD", help="where to write whole sections")
    settings = parser.parse_args()
    for start in settings.only:
        if not any(name.startswith(start) for name in names):
            parser.error(f"no row starts with {start!r}")

    # The engines' processes would write these into the middle of a table.
    os.environ |= {"PYTHONWARNINGS": "ignore::FutureWarning", "TRANSFORMERS_VERBOSITY": "error"}
    print(f"{page.cpu_name()}, torch {torch.__version__}, {settings.threads} threads")
    for workloads, measure in SECTIONS:
        if chosen := [w for w in workloads if w.name.startswith(tuple(settings.only))]:
            print()
            table.TABLES.clear()
            measure(chosen, settings)
            if settings.page and len(chosen) == len(workloads):
                page.write(settings.page, measure.__name__, table.TABLES)


if __name__ == "__main__":
    main()
