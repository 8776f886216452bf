"""`Program`, which can be imported without PyTorch."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from fusewright._native import MAIN_ENTRY
from fusewright.sym import Graph

if TYPE_CHECKING:
    from fusewright._program.runner import Runner
    from fusewright._program.saving import Savable
    from fusewright._program.versions import Versions


class Program:
    """What `compile` returns. Call it as you would the module, from any number of threads.

    It records no gradients. Without `freeze`, it reads the module's own parameters and buffers.
    """

    def __init__(self, versions: Versions) -> None:
        self._versions = versions

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._versions.call(args, kwargs, True)

    @property
    def _runner(self) -> Runner:
        return self._versions.current()

    @property
    def graph(self) -> Graph:
        """As imported. Its inputs are the parameters, buffers and arguments that it uses."""
        return Graph._wrap(self._runner.imported.graph)

    def __str__(self) -> str:
        """Its kernels, as `explain` lists them."""
        return self._versions.kernels_as_text()

    def save(
        self,
        path: str | os.PathLike[str],
        *,
        targets: Sequence[str] | None = None,
        metadata: Mapping[str, str] | None = None,
    ) -> None:
        """Write one file that runs without PyTorch, with the weights and buffers as they are now.

        It gets code for each of the `targets`, by default enough for any CPU of this architecture.
        `load` gives the `metadata` back. The file appears whole, or not at all.
        """
        from fusewright._program.saving import save

        save({MAIN_ENTRY: self._savable()}, path, targets, metadata)

    def _savable(self) -> Savable:
        return self._versions.savable()
