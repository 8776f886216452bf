"""What `torch.compile(...).aot_compile` needs of a back end: a result that can be serialized.

The bytes hold Dynamo's graph and the options. Loading skips Dynamo and compiles that graph again,
with the machine code from the disk cache if it is there.
"""

import pickle
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch.fx import GraphModule

from fusewright._base.errors import UnsupportedError
from fusewright._torch.compile_lock import with_compile_lock
from fusewright._torch.private import (
    pickled_graph,
    serializable_callable,
    tracing_unpickled_graph,
    without_autograd_cache,
)

Backend = Callable[..., Callable[..., Any]]


class Precompiled:
    def __init__(
        self, backend: Backend, graph: bytes | Exception, options: Mapping[str, Any]
    ) -> None:
        self._backend, self._graph, self._options = backend, graph, dict(options)
        self._run: Callable[..., Any] | None = None

    def __call__(self, *arguments: Any) -> Any:
        return (self._run or self._compile())(*arguments)

    @with_compile_lock
    def _compile(self) -> Callable[..., Any]:
        """Compile at the first call, whose grad mode and autocast state have passed the guards."""
        assert isinstance(self._graph, bytes)
        with tracing_unpickled_graph(self._graph) as (module, examples):
            self._run = self._backend(module, examples, options=self._options)
        return self._run

    @classmethod
    def serialize_compile_artifacts(cls, function: "Precompiled") -> bytes:
        try:
            if isinstance(function._graph, Exception):
                raise function._graph
            return pickle.dumps((function._backend, function._graph, function._options))
        except Exception as error:
            raise UnsupportedError(
                f"cannot serialize the graph and its options: {error}"
            ) from error

    @classmethod
    def deserialize_compile_artifacts(cls, data: bytes) -> "Precompiled":
        return cls(*pickle.loads(data))


def precompile(
    backend: Backend, module: GraphModule, examples: Sequence[Any], options: Mapping[str, Any]
) -> Precompiled:
    serializable_callable().register(Precompiled)  # here, since older releases lack the class
    graph: bytes | Exception
    try:
        graph = pickled_graph(module)  # first, since tracing changes the examples' layouts
    except Exception as error:  # the result can be called, though not saved
        graph = error
    function = Precompiled(backend, graph, options)
    with without_autograd_cache():
        function._run = backend(module, examples, options=options)
    return function
