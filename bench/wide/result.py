"""One row's outcome, and the journal that keeps it."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import median

from bench.wide.interfaces import RIVALS


@dataclass
class Result:
    name: str
    family: str
    turns: dict[str, list[float]] = field(default_factory=dict)
    """For each engine that ran, the seconds of a call in each round."""
    borrowed: dict[str, float] = field(default_factory=dict)
    """The rivals' seconds, if they come from another run."""
    disturbed: bool = False
    """Other processes took the cores while it was timed."""
    fallbacks: list[str] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)
    """The engines that cannot express the row, and why."""
    failures: dict[str, str] = field(default_factory=dict)

    def seconds(self, engine: str) -> float | None:
        return median(self.turns[engine]) if engine in self.turns else self.borrowed.get(engine)

    def rivals(self) -> dict[str, float]:
        return {rival: seconds for rival in RIVALS if (seconds := self.seconds(rival))}

    def lead(self, engine: str) -> float | None:
        """How many times as fast as the faster rival: the median of the ratios within rounds."""
        rivals = self.rivals()
        if engine not in self.turns or not rivals:
            return None
        ours, best = self.turns[engine], min(rivals, key=rivals.__getitem__)
        theirs = self.turns.get(best, [rivals[best]] * len(ours))
        return median(t / o for t, o in zip(theirs, ours, strict=True))

    def as_json(self) -> str:
        seconds = {engine: self.seconds(engine) for engine in [*self.borrowed, *self.turns]}
        return json.dumps({**asdict(self), "seconds": seconds})


def rivals_in(journal: Path) -> dict[str, dict[str, float]]:
    """The rivals' seconds, by the name of the row. Disturbed rows are left out."""
    lines = map(json.loads, journal.read_text(encoding="utf-8").splitlines())
    return {
        line["name"]: {
            rival: line["seconds"][rival] for rival in RIVALS if rival in line["seconds"]
        }
        for line in lines
        if not line["disturbed"]
    }
