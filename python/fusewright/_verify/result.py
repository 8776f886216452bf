"""What a comparison found, and its text."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from textwrap import indent

_MOST_SHOWN = 3


@dataclass(frozen=True)
class Diagnosis:
    culprit: str
    details: Sequence[str] = ()
    script: Path | None = None


@dataclass(frozen=True, repr=False)
class Verification:
    """What `verify` returns. It is true if it is `ok`, and `str` gives the report."""

    culprit: str | None
    """The rule, pass, lowering or kernel at fault. None if all is well."""
    script: Path | None
    """A script that reproduces the mismatch, if that is in a compiled graph."""
    _text: str

    @property
    def ok(self) -> bool:
        return self.culprit is None

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        return self._text


def agreement(scope: str, rounding: Mapping[str, str]) -> Verification:
    lines = [f"fusewright agrees with eager PyTorch: {scope}."]
    if rounding:
        lines += ["These miss the tolerance, but only by rounding:", *_listed(rounding)]
    return Verification(None, None, "\n".join(lines))


def mismatch(faults: Mapping[str, str], diagnosis: Diagnosis) -> Verification:
    lines = [
        "fusewright disagrees with eager PyTorch." if faults else "Nothing was verified.",
        *_listed(faults),
        f"Culprit: {diagnosis.culprit}",
        *diagnosis.details,
    ]
    return Verification(diagnosis.culprit, diagnosis.script, "\n".join(lines))


def _listed(differences: Mapping[str, str]) -> Iterator[str]:
    for label in list(differences)[:_MOST_SHOWN]:
        yield f"  {label}:\n{indent(differences[label], '    ')}"
    if len(differences) > _MOST_SHOWN:
        yield f"  and {len(differences) - _MOST_SHOWN} more"
