"""What a function was seen to read while it was traced, which no walk over its code can find."""

from dataclasses import dataclass, field

from fusewright._program.outside import Reader


@dataclass
class Noticed:
    """It only grows, and all of a function's traces share it."""

    names: set[str] = field(default_factory=set)
    """Those that it computed, for `getattr` and the like."""
    flags: dict[Reader, None] = field(default_factory=dict)
    """The getters of the settings that PyTorch keeps in C++."""
    restarts: int = 0
    """The traces that ended early, because a name led to a value that the walk had passed over."""
