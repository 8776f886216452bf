"""Processes that run trials. One that crashes or hangs fails its trial, and is replaced."""

import gc
import multiprocessing
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.connection import Connection, wait
from typing import TypeAlias

from conformance.outcome import Outcome

Job: TypeAlias = tuple[str, str]  # an op and a dtype
Trial: TypeAlias = Callable[[str, str], Outcome]

_PATIENCE_SECONDS = 900


def _serve(trial: Trial, connection: Connection, parents_end: Connection) -> None:
    parents_end.close()  # or the parent's death would go unnoticed
    gc.freeze()
    while job := connection.recv():
        try:
            outcome = trial(*job)
        except Exception:
            outcome = Outcome(wrong=[traceback.format_exc()])
        connection.send(outcome)


class _Worker:
    def __init__(self, trial: Trial) -> None:
        context = multiprocessing.get_context("fork")  # importing op_db takes seconds
        self.connection, other_end = context.Pipe()
        self.process = context.Process(
            target=_serve, args=(trial, other_end, self.connection), daemon=True
        )
        self.process.start()
        other_end.close()

    def start(self, job: Job) -> None:
        self.job, self.deadline = job, time.monotonic() + _PATIENCE_SECONDS
        self.connection.send(job)

    def finish(self) -> Outcome:
        try:
            if self.connection.poll():
                return self.connection.recv()
            fault = "it hangs"
        except EOFError:
            self.process.join()
            fault = f"the process ended with the status {self.process.exitcode}"
        self.stop()
        return Outcome(wrong=[fault])

    def stop(self) -> None:
        self.process.kill()
        self.process.join()


def run_all(trial: Trial, jobs: Sequence[Job], processes: int) -> Iterator[tuple[Job, Outcome]]:
    waiting = list(reversed(jobs))
    busy: list[_Worker] = []
    idle: list[_Worker] = []
    try:
        while waiting or busy:
            while waiting and len(busy) < processes:
                busy.append(idle.pop() if idle else _Worker(trial))
                busy[-1].start(waiting.pop())
            ready = wait([worker.connection for worker in busy], timeout=1)
            for worker in list(busy):
                if worker.connection in ready or time.monotonic() > worker.deadline:
                    yield worker.job, worker.finish()
                    busy.remove(worker)
                    if worker.process.is_alive():
                        idle.append(worker)
    finally:
        for worker in busy + idle:
            worker.stop()
