"""`make fuzz`. Each program comes from a seed, so that `--first N --count 1` repeats it."""

import argparse
import logging
import sys
from functools import partial

import torch

from conformance.outcome import Outcome
from conformance.workers import run_all
from fuzz.generator import Generator
from fuzz.trial import Judge, Untraceable, faults, faults_when_captured, shrink


def _trial(judge: Judge, seed: int) -> Outcome:
    torch.set_num_threads(1 + seed % 2)
    program = Generator(seed).program()
    try:
        if not judge(program, seed):
            return Outcome(samples=1)
    except Untraceable:
        return Outcome()
    small = shrink(program, seed, judge)
    used = [f"# {x}" for x in small.inputs if x.name in str(small).partition("\n")[2]]
    return Outcome(wrong=[*judge(small, seed), *used, f"# dynamic={small.dynamic}", str(small)])


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m fuzz")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=20_000)
    parser.add_argument("--processes", type=int, default=2)
    parser.add_argument("--direct", action="store_true", help="only through fw.compile")
    settings = parser.parse_args()

    logging.disable()  # PyTorch logs each program that it cannot trace
    jobs = [(seed,) for seed in range(settings.first, settings.first + settings.count)]
    trial = partial(_trial, faults_when_captured if settings.direct else faults)
    passed = wrong = 0
    for done, ((seed,), outcome) in enumerate(run_all(trial, jobs, settings.processes), 1):
        passed, wrong = passed + outcome.samples, wrong + bool(outcome.wrong)
        if outcome.wrong:
            print(f"\nseed {seed}", *outcome.wrong, sep="\n", flush=True)
        if done % 500 == 0 or done == len(jobs):
            print(f"{passed} right, {wrong} wrong, {done - passed - wrong} untraceable", flush=True)
    sys.exit(wrong > 0)


if __name__ == "__main__":
    main()
