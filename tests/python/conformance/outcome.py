"""How one op fared in one dtype."""

from dataclasses import dataclass, field


@dataclass
class Outcome:
    samples: int = 0
    """Those that eager and aot_eager can run."""
    without_values: int = 0
    """Of those, the ones whose result is random or uninitialized."""
    untraceable: int = 0
    """Those that eager can run, and aot_eager cannot."""
    compiles: int = 0
    fallbacks: list[str] = field(default_factory=list)
    wrong: list[str] = field(default_factory=list)
    """Differences from eager, errors and crashes."""
    inherited: list[str] = field(default_factory=list)
    """Differences from eager that PyTorch's tracing has too."""

    def note_fallback(self, op: str) -> None:
        if op not in self.fallbacks:
            self.fallbacks.append(op)
