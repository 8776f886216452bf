"""A function with a typed signature, as `compile` returns it."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from torch.compiler import is_dynamo_compiling

from fusewright._base.errors import InvalidInputError
from fusewright._base.options import Options
from fusewright._engine.compiled_graph import Watch
from fusewright._frontends.direct.parameters import DTypes, Parameters
from fusewright._frontends.direct.tracing import Overload
from fusewright._loaded.pytorch import is_being_recorded
from fusewright._native import MAIN_ENTRY
from fusewright._program.numpy_calls import call_on_arrays, has_arrays
from fusewright._program.program import Program
from fusewright._program.saving import Savable, save
from fusewright._program.versions import Versions
from fusewright._torch.compile_lock import with_compile_lock


class TypedFunction:
    """Call it as you would the function, from any number of threads.

    Each overload is compiled when it is first needed, so the function may use names that are
    defined after it.
    """

    def __init__(self, function: Callable[..., Any], options: Options, watch: Watch | None) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function, self._options, self._watch = function, options, watch
        self._parameters = parameters = Parameters(function)
        self._overloads = _Overloads(function, parameters, options, watch)
        self._programs = self._overloads.compiled
        positions = {name: i for i, name in enumerate(parameters.positional)}
        self._deciders = [(positions.get(name, sys.maxsize), name) for name in parameters.deciders]

    @property
    def overloads(self) -> Mapping[Any, Program]:
        """The Program for each tuple of the DTypeVars' dtypes, in the order that they first appear.

        A dtype alone serves as a key too, and so do the dtypes of all the tensor arguments.
        """
        return self._overloads

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if is_dynamo_compiling() or is_being_recorded():
            return self._function(*args, **kwargs)
        try:
            dtypes: DTypes = ()
            for position, name in self._deciders:
                dtypes += ((args[position] if position < len(args) else kwargs[name]).dtype,)
            program = self._programs[dtypes]
        except (AttributeError, KeyError, TypeError):
            program = None
        if program is None:
            if has_arrays(args, kwargs):
                return call_on_arrays(self, args, kwargs)
            program = self._overloads[self._overload_for(args, kwargs)]
        try:
            return program._versions.call(args, kwargs, False)
        except InvalidInputError:
            self._overload_for(args, kwargs)  # the Program knows of no dtypes but its own
            raise

    def save(
        self,
        path: str | os.PathLike[str],
        *,
        targets: Sequence[str] | None = None,
        metadata: Mapping[str, str] | None = None,
    ) -> None:
        """As `Program.save`, for a function that has one overload."""
        save({MAIN_ENTRY: self._savable()}, path, targets, metadata)

    def _savable(self) -> Savable:
        if len(self._overloads) > 1:
            raise InvalidInputError(
                f"it has {self._overloads}, and a file holds one: save one of those"
            )
        return next(iter(self._overloads.values()))._savable()

    def __reduce__(self) -> str | tuple[Any, ...]:
        """By name if it is a global, as a function is. Any other copy compiles for itself."""
        name = getattr(self, "__qualname__", "")
        is_global = getattr(sys.modules.get(self.__module__), name, None) is self
        return name if is_global else (TypedFunction, (self._function, self._options, self._watch))

    def _overload_for(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> DTypes:
        return self._parameters.overload_for(self._parameters.bind(args, kwargs))


class _Overloads(Mapping[Any, Program]):
    def __init__(
        self,
        function: Callable[..., Any],
        parameters: Parameters,
        options: Options,
        watch: Watch | None,
    ) -> None:
        self.compiled: dict[DTypes, Program] = {}
        self._function, self._parameters, self._options = function, parameters, options
        self._watch = watch
        self._keys = list(parameters.overloads())
        # No key has two meanings: as many dtypes as there are tensors are those of the tensors.
        self._meanings: dict[object, DTypes] = {key: key for key in self._keys}
        self._meanings |= {tuple(parameters.dtypes_in(key).values()): key for key in self._keys}
        self._meanings |= {key[0]: key for key in self._keys if len(key) == 1}

    def __getitem__(self, key: object) -> Program:
        if key not in self._meanings:
            raise KeyError(f"there is no overload for {key}, only for {self._keys}")
        dtypes = self._meanings[key]
        if dtypes not in self.compiled:
            self._compile(dtypes)
        return self.compiled[dtypes]

    @with_compile_lock
    def _compile(self, dtypes: DTypes) -> None:
        if dtypes not in self.compiled:  # another thread may have been first
            subject = Overload(self._function, self._parameters, dtypes, self._options.target)
            self.compiled[dtypes] = Program(
                Versions(subject, self._options, self._watch).compiled()
            )

    def __contains__(self, key: object) -> bool:
        return key in self._meanings

    def __iter__(self) -> Iterator[DTypes]:
        return iter(self._keys)

    def __len__(self) -> int:
        return len(self._keys)

    def __repr__(self) -> str:
        return f"<overloads for {self._keys}>"
