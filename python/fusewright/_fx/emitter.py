"""The emitter of a graph that comes from FX."""

from fusewright._fx.sizes import Sizes
from fusewright._lowerings.tensor import Emitter


class FxEmitter(Emitter):
    """Its sizes are those of the tracer that made the graph."""

    sizes: Sizes
