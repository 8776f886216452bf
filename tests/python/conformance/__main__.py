"""Compare PyTorch's operator samples with eager. A whole run also writes docs/operators.md."""

import argparse
import dataclasses
import fnmatch
import json
import logging
import os
import random
import sys
from pathlib import Path

import torch

from conformance import direct, table, trial, workers
from conformance.outcome import Outcome
from conformance.samples import DTYPES, OPS, draw, supports
from conformance.workers import Job

PAGE = Path(__file__).parents[3] / "docs" / "operators.md"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="conformance", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", help="only the ops that match one of these, such as '*pool*'")
    add("--dtype", action="append", choices=DTYPES, help="only this dtype; may be repeated")
    add("--samples", type=int, default=12, help="the most for an op and a dtype; 0 takes all")
    add("--pick", type=int, help="only this many pairs of an op and a dtype, chosen by the seed")
    add("--seed", type=int, default=0)
    add("--dynamic", action="store_true", help="compile for symbolic sizes")
    add("--direct", action="store_true", help="through fw.compile, and at two more sizes too")
    add("--channels-last", action="store_true", help="only images and volumes, in that layout")
    add("--jobs", type=int, default=len(os.sched_getaffinity(0)), help="worker processes")
    add("--journal", type=Path, help="keep outcomes in this file, and skip those already there")
    return parser.parse_args()


def chosen_jobs(arguments: argparse.Namespace) -> list[Job]:
    jobs = [
        (name, dtype)
        for dtype in arguments.dtype or DTYPES
        for name in OPS
        if supports(name, dtype)
        and any(fnmatch.fnmatchcase(name, pattern) for pattern in arguments.names or ["*"])
    ]
    if arguments.pick:
        return random.Random(arguments.seed).sample(jobs, min(arguments.pick, len(jobs)))
    return jobs


def read_journal(path: Path | None) -> dict[Job, Outcome]:
    entries = map(json.loads, path.read_text().splitlines() if path and path.exists() else [])
    return {(name, dtype): Outcome(**fields) for name, dtype, fields in entries}


def main() -> int:
    arguments = parse_arguments()
    jobs = chosen_jobs(arguments)
    if not jobs:
        sys.exit("no op matches")
    torch.set_num_threads(1)
    logging.disable(logging.CRITICAL)  # PyTorch logs each sample that it cannot trace

    known = read_journal(arguments.journal)
    outcomes = {job: known[job] for job in jobs if job in known}

    def run(name: str, dtype: str) -> Outcome:
        samples = draw(name, dtype, arguments.samples, arguments.seed, arguments.channels_last)
        if arguments.direct:
            return direct.run(name, samples)
        return trial.run(name, samples, arguments.dynamic)

    remaining = [job for job in jobs if job not in known]
    for job, outcome in workers.run_all(run, remaining, arguments.jobs):
        outcomes[job] = outcome
        if arguments.journal:
            with arguments.journal.open("a") as journal:
                print(json.dumps([*job, dataclasses.asdict(outcome)]), file=journal)
        for fault in outcome.wrong:
            print("WRONG", *job, fault, flush=True)
        if arguments.names and outcome.fallbacks:
            print("falls back", *job, *outcome.fallbacks, flush=True)

    print(table.summary(outcomes))
    is_partial = arguments.names or arguments.dtype or arguments.pick
    if not (is_partial or arguments.dynamic or arguments.direct or arguments.channels_last):
        PAGE.write_text(table.page(outcomes, arguments.samples))
    return int(any(outcome.wrong for outcome in outcomes.values()))


if __name__ == "__main__":
    sys.exit(main())
