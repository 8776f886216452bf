"""`compile`, `accelerate`, `explain` and the back end of `torch.compile`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar, overload

from fusewright._base.fallback import Warner
from fusewright._base.options import check_mode
from fusewright._base.torch_release import require_torch
from fusewright._program.program import Program
from fusewright._report.report import Report

if TYPE_CHECKING:
    from torch.export import ExportedProgram
    from torch.fx import GraphModule

    from fusewright._frontends.direct.captured import CapturedFunction
    from fusewright._frontends.direct.function import TypedFunction

T = TypeVar("T")


class Backend:
    """The back end that `torch.compile` finds under the name "fusewright"."""

    __name__ = "fusewright"

    def __init__(self) -> None:
        self._warner = Warner()

    def __call__(
        self,
        module: GraphModule,
        example_inputs: Sequence[Any],
        *,
        mode: str = "default",
        options: Mapping[str, Any] | None = None,
    ) -> Callable[..., Any]:
        require_torch("the fusewright back end")
        from fusewright._api.dispatch import compile_for_dynamo

        check_mode(mode)
        return compile_for_dynamo(self, module, example_inputs, options or {}, self._warner)

    def reset(self) -> None:
        """Called by `torch.compiler.reset`."""
        self._warner = Warner()


backend = Backend()


@overload
def compile(exported: ExportedProgram, /, **options: Any) -> Program: ...
@overload
def compile(
    function: Callable[..., Any], /, **options: Any
) -> CapturedFunction | TypedFunction: ...
@overload
def compile(**options: Any) -> Callable[[Callable[..., Any]], CapturedFunction | TypedFunction]: ...


def compile(subject: Any = None, /, **options: Any) -> Any:
    """Compile a module, a function or the result of `torch.export.export`, for all input sizes.

    A module or a function is traced at its first call, or from its typed signature if it has one.
    Without a subject, this returns a decorator. The options are those of `torch.compile`.
    """
    require_torch("fusewright.compile")
    from fusewright._api.dispatch import compile_subject

    return compile_subject(subject, options)


def accelerate(thing: T, /, **options: Any) -> T:
    """Compile in place what `thing` runs, and return it. `restore` undoes that.

    It is a module, such as a `SentenceTransformer` or a model that can `generate`, or a pipeline.
    """
    require_torch("fusewright.accelerate")
    from fusewright._api.dispatch import accelerate_subject

    accelerate_subject(thing, options)
    return thing


def restore(thing: T, /) -> T:
    """Undo `accelerate`, and return `thing`."""
    require_torch("fusewright.restore")
    from fusewright._frontends.direct import accelerate

    accelerate.restore(thing)
    return thing


def explain(
    fn: Callable[..., Any],
    /,
    *args: Any,
    kwargs: Mapping[str, Any] | None = None,
    dynamic: bool | None = None,
    profile: bool = False,
    **options: Any,
) -> Report:
    """Report what fusewright makes of `fn(*args, **kwargs)` under `torch.no_grad`.

    The call is made once, with its side effects, but in PyTorch: so `target` may name one that
    this machine cannot run. `dynamic` and the options are those of `torch.compile`. With `profile`,
    each compiled graph is also run a few times, to time its kernels.
    """
    require_torch("fusewright.explain")
    from fusewright._frontends.dynamo.explain import explain_call

    return explain_call(lambda: fn(*args, **(kwargs or {})), dynamic, profile, options)
