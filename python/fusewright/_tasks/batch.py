"""Generations that share a decoder's steps. src/saved/batch.h schedules them."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from typing import Any

from fusewright import _native
from fusewright._base.errors import InvalidInputError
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
    source: Mapping[str, Any] = field(default_factory=dict)
    """The encoder's inputs, with one row."""
    source_tokens: int = 0
    """If the source is a text."""
    opening: _native.Opening | None = None
    choice: int | None = None
    """The token that the opening has put in the prompt."""
    tokens: list[int] = field(default_factory=list)
    """The new ones."""
    reused_tokens: int = 0
    """Those of the prompt that the prefix cache had."""
    outcome: str | Exception | None = None
    """At the end, "stop", "length" or an error. It is set after the last token has been added."""
    _pieces: deque[str] = field(default_factory=deque)
    _decoded: int = 0

    @property
    def input_tokens(self) -> int:
        return self.source_tokens or len(self.prompt)

    def take(self) -> tuple[str, str | None]:
        """The text since the last call, and why it ends if it does."""
        outcome = self.outcome
        if isinstance(outcome, Exception):
            raise outcome
        if not self.stream.has_stops:
            self._decode(is_last=outcome is not None)
        return "".join([self._pieces.popleft() for _ in range(len(self._pieces))]), outcome

    def extend(self, progress: _native.Progress) -> None:
        if progress.error:
            self.outcome = InvalidInputError(progress.error)
            return
        self.tokens += progress.tokens
        self.reused_tokens = progress.reused
        if progress.choice is not None:
            self.choice = progress.choice
        if self.stream.has_stops:  # any other text is decoded only when it is wanted
            self._decode(is_last=progress.is_last)
        if self.stream.is_stopped:
            self.outcome = "stop"
        elif progress.is_last:
            is_cut = self.tokens and self.tokens[-1] not in self.plan.end_tokens
            self.outcome = "length" if is_cut else "stop"

    def _decode(self, is_last: bool) -> None:
        fresh = self.tokens[self._decoded :]
        self._decoded += len(fresh)
        if fresh or is_last:
            self._pieces.append(self.stream.push(fresh, is_last=is_last))


class Batch:
    """`join` and `leave` never wait: they take effect at the next step, on any thread."""

    def __init__(self, program: LoadedProgram, running: int, cached_tokens: int = 0) -> None:
        sessions = program._sessions
        self._native = _native.Batch(sessions.model, running, cached_tokens)
        self._threads, self._pool = sessions.thread_count, _native.BufferPool()
        self._encoder, self._lock = program.entries.get("encode"), fork_safe_lock()
        self._changes: deque[Callable[[], None]] = deque()
        self._members: dict[int, Generation] = {}
        self._numbers: dict[Generation, int] = {}
        self._advanced: list[Generation] = []
        self._unread: deque[_native.Progress] = deque()

    @property
    def is_idle(self) -> bool:
        return not (self._members or self._changes)

    def join(self, generation: Generation) -> None:
        self._changes.append(partial(self._add, generation))

    def leave(self, generation: Generation) -> None:
        if generation.outcome is None:
            self._changes.append(partial(self._remove, generation))

    @contextmanager
    def running(self, generations: Sequence[Generation]) -> Iterator[None]:
        """The generations stop at the end, if they have not finished."""
        try:
            for generation in generations:
                self.join(generation)
            yield
        finally:
            for generation in generations:
                self.leave(generation)

    def step(self) -> list[Generation]:
        """Returns the generations that have advanced, or failed."""
        with self._lock:
            self._advanced = []
            while self._changes:
                self._changes.popleft()()
            try:
                # Ctrl-C is raised as a native call returns to Python. By then, these must be kept
                # for the generations that go on.
                steps = map(self._native.step, [self._pool], [self._threads()])
                self._unread.extend(chain.from_iterable(steps))
            except Exception as error:  # not of any one generation
                self._unread.clear()
                for generation in self._members.values():
                    self._fail(generation, error)
            while self._unread:
                if member := self._members.get((progress := self._unread.popleft()).id):
                    self._advanced.append(member)
                    member.extend(progress)
            for generation in self._advanced:
                if generation.outcome is not None:
                    self._remove(generation)
            return self._advanced

    def _add(self, new: Generation) -> None:
        try:
            located: list[Any] = []
            if self._encoder:
                leaves = self._encoder._leaves((), dict(new.source))
                *_kept_alive, located = self._encoder._locate(leaves)
            number = self._native.join(new.prompt, new.plan.strategy, located, new.opening)
        except Exception as error:
            self._fail(new, error)
        else:
            self._members[number], self._numbers[new] = new, number

    def _fail(self, generation: Generation, error: Exception) -> None:
        generation.outcome = error
        self._advanced.append(generation)

    def _remove(self, generation: Generation) -> None:
        if (number := self._numbers.pop(generation, None)) is not None:
            self._native.leave(number)
            del self._members[number]
