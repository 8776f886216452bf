"""Generations that share a language model's steps. src/saved/batch.h schedules them."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from fusewright import _native
from fusewright._base.errors import Error, InvalidInputError
from fusewright._base.forks import fork_safe_lock
from fusewright._loaded.program import LoadedProgram
from fusewright._tasks.search import Plan
from fusewright._tasks.streaming import TextStream


@dataclass(eq=False)
class Generation:
    """One text in the making."""

    prompt: list[int]
    plan: Plan
    stream: TextStream
    tokens: list[int] = field(default_factory=list)
    """The new ones."""
    reused_tokens: int = 0
    """Those of the prompt that the prefix cache had."""
    outcome: str | Exception | None = None
    """At the end, "stop", "length" or an error. It is set after the last piece has been added."""
    _pieces: deque[str] = field(default_factory=deque)

    def take(self) -> tuple[str, str | None]:
        """The text since the last call, and why it ends if it does."""
        outcome = self.outcome
        if isinstance(outcome, Exception):
            raise outcome
        return "".join([self._pieces.popleft() for _ in range(len(self._pieces))]), outcome

    def extend(self, tokens: list[int]) -> None:
        self.tokens += tokens
        has_ended = tokens[-1] in self.plan.end_tokens
        is_last = has_ended or len(self.tokens) == self.plan.max_new_tokens
        self._pieces.append(self.stream.push(tokens, is_last=is_last))
        if is_last or self.stream.is_stopped:
            self.outcome = "stop" if has_ended or self.stream.is_stopped else "length"


class Batch:
    """`join` and `leave` never wait: they take effect at the next step, on any thread."""

    def __init__(self, program: LoadedProgram, running: int, cached_tokens: int) -> None:
        sessions = program._sessions
        self._native = _native.Batch(sessions.model, running, cached_tokens)
        self._threads, self._pool = sessions.thread_count, _native.BufferPool()
        self._lock = fork_safe_lock()
        self._changes: deque[Callable[[], None]] = deque()
        self._members: dict[int, Generation] = {}

    @property
    def is_idle(self) -> bool:
        return not (self._members or self._changes)

    def join(self, generation: Generation) -> None:
        self._changes.append(partial(self._add, generation))

    def leave(self, generation: Generation) -> None:
        if generation.outcome is None:
            self._changes.append(partial(self._remove, generation))

    def step(self) -> list[Generation]:
        """Returns the generations that have advanced."""
        with self._lock:
            while self._changes:
                self._changes.popleft()()
            try:
                steps = self._native.step(self._pool, self._threads())
            except Error as error:  # not of any one generation
                advanced = list(self._members.values())
                for generation in advanced:
                    generation.outcome = error
                    self._remove(generation)
                return advanced
            advanced = []
            for progress in steps:
                advanced.append(generation := self._members[progress.id])
                if progress.error:
                    generation.outcome = InvalidInputError(progress.error)
                else:
                    generation.reused_tokens = progress.reused
                    generation.extend([progress.token])
                if generation.outcome is not None:
                    self._remove(generation)
            return advanced

    def _add(self, new: Generation) -> None:
        self._members[self._native.join(new.prompt, new.plan.strategy)] = new

    def _remove(self, generation: Generation) -> None:
        for number in [n for n, member in self._members.items() if member is generation]:
            self._native.leave(number)
            del self._members[number]
