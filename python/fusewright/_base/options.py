"""The `options=` and `mode=` of `torch.compile`, checked."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

from fusewright import _native
from fusewright._base.errors import InvalidInputError
from fusewright._base.targets import is_cuda, require_cpu

# The modes tune Inductor. They are accepted and ignored.
_MODES = ("default", "lite", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs")
PRECISIONS = ("highest", "high", "medium")
_GPUS = ("cuda", "cuda:sm_80", "cuda:sm_90", "cuda:sm_90a")


@dataclass(frozen=True)
class Options:
    fallback: bool = True
    disable: Sequence[str] = ()
    eager_random: bool = False
    freeze: bool = False
    padding: str = "keep"
    precision: str = "highest"
    rules: Sequence[Any] = ()
    """Each is a `Rule`, once they are loaded."""
    streams: bool = True
    target: str = "host"
    verify: bool = False


_NAMES = [field.name for field in fields(Options)]


def checked_options(
    given: Mapping[str, Any], load_rules: Callable[[Sequence[Any]], Sequence[Any]]
) -> Options:
    for name in given:
        _require_known("option", name, _NAMES)
    options = Options(**given)
    _require_type(options, "fallback", bool, "True or False")
    _require_type(options, "disable", (list, tuple), "a list of pass names")
    _require_type(options, "target", str, "the name of a target")
    _require_type(options, "rules", (list, tuple), "a list of rules, or of files and folders")
    _require_type(options, "streams", bool, "True or False")
    _require_type(options, "eager_random", bool, "True or False")
    _require_type(options, "freeze", bool, "True or False")
    _require_type(options, "verify", bool, "True or False")
    options = replace(options, rules=load_rules(options.rules))
    names = [*_native.pass_names(), *(rule.name for rule in options.rules)]
    for name in options.disable:
        _require_known("pass", name, names)
    _require_known("padding", options.padding, ["keep", "ignore"])
    _require_known("precision", options.precision, PRECISIONS)
    if not is_cuda(options.target):
        if options.target not in (f"emulated:{name}" for name in _native.target_names()):
            _require_known("target", options.target, ["host", *_native.target_names(), *_GPUS])
        return options
    if options.verify:
        require_cpu(options.target, "verify=True")
    return replace(options, freeze=False)  # a GPU's kernels have no use for packed weights


def as_run(options: Options) -> Options:
    """The effective options: to match eager, `verify` needs its random numbers and padding."""
    return replace(options, eager_random=True, padding="keep") if options.verify else options


def check_mode(mode: str) -> None:
    _require_known("mode", mode, _MODES)


def _require_known(kind: str, name: object, known: Sequence[str]) -> None:
    if name not in known:
        raise InvalidInputError(f"unknown {kind} {name!r}, expected one of {_listed(known)}")


def _require_type(options: Options, name: str, kind: type | tuple[type, ...], wanted: str) -> None:
    value = getattr(options, name)
    if not isinstance(value, kind):
        raise InvalidInputError(
            f"the option {name!r} is {value!r}, expected {wanted}. "
            f"The options are {_listed(_NAMES)}."
        )


def _listed(names: Iterable[str]) -> str:
    return ", ".join(map(repr, names))
