"""The `rules=` option: rules, and the Python files and folders that define them."""

import functools
import importlib.util
import os
import sys
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from fusewright import _native
from fusewright._base.errors import InvalidInputError
from fusewright._rules.rule import Rule


def load_rules(given: Iterable[object]) -> list[Rule]:
    """Load the rules, sorted into the order in which they are tried."""
    rules = list(dict.fromkeys(rule for item in given for rule in _rules_in(item)))
    for name, count in Counter([*_native.pass_names(), *(rule.name for rule in rules)]).items():
        if count > 1:
            raise InvalidInputError(f"two rules or passes are named {name}: give one another name=")
    return sorted(rules, key=lambda rule: -rule._priority)


def _rules_in(item: object) -> list[Rule]:
    if isinstance(item, Rule):
        return [item]
    if not isinstance(item, str | os.PathLike):
        raise InvalidInputError(
            f"{item!r} is among the rules, expected a @fusewright.rule or a path"
        )
    path = Path(item).resolve()
    if not path.exists():
        raise InvalidInputError(f"there is no file or folder of rules {item}")
    files = sorted(path.glob("[!.]*.py")) if path.is_dir() else [path]
    rules = [rule for file in files for rule in _run(file, file.stat().st_mtime_ns)]
    if not rules:
        raise InvalidInputError(f"{item} defines no @fusewright.rule")
    return rules


@functools.cache
def _run(file: Path, version: int) -> list[Rule]:
    """Run a rule file, only once for each version of it, since it may register an op."""
    name = f"_fusewright_rules_{abs(hash(file))}"
    spec = importlib.util.spec_from_file_location(name, file)
    if spec is None:
        raise InvalidInputError(f"{file} is no Python file")
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        exec(compile(file.read_bytes(), file, "exec"), vars(module))
    except Exception as error:
        raise InvalidInputError(f"the rules in {file} do not load: {error!r}") from error
    return [value for value in vars(module).values() if isinstance(value, Rule)]
