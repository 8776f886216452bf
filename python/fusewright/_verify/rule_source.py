"""A user's rules as Python source, for a standalone script."""

import ast
import inspect
import linecache
import math
from types import CodeType, FunctionType, ModuleType
from typing import Any

import torch

from fusewright._rules.rule import Rule

# How `load_rules` names the module of a file.
_LOADED_FROM_A_PATH = "_fusewright_rules_"


class RuleSource:
    """Collects the `statements` that the expressions for rules need ahead of them."""

    def __init__(self) -> None:
        self.statements: list[str] = []
        self._bound: dict[str, object] = {}

    def expression(self, rule: Rule) -> str:
        """An item for `rules=`. Raises ValueError if the rule uses something that has no text."""
        code = getattr(rule._replacement, "__code__", None)
        if code and str(rule._replacement.__module__).startswith(_LOADED_FROM_A_PATH):
            return repr(code.co_filename)
        given = {"pattern": self._text(rule._pattern), "name": repr(rule.name)}
        if rule._guard:
            given["guard"] = self._text(rule._guard)
        if rule._priority:
            given["priority"] = repr(rule._priority)
        if rule._tolerance:
            given["rtol"], given["atol"] = map(repr, rule._tolerance)
        if not rule._checked:
            given["check"] = "False"
        if rule._example:
            ones = (f"torch.ones({tuple(x.shape)}, dtype={x.dtype})" for x in rule._example)
            given["example"] = f"[{', '.join(ones)}]"
        arguments = ", ".join(f"{name}={text}" for name, text in given.items())
        return f"fw.rule({arguments})({self._text(rule._replacement)})"

    def _text(self, value: Any) -> str:
        if isinstance(value, Rule):
            return self._text(value._replacement)
        if isinstance(value, torch.Tensor):
            return f"torch.tensor({value.tolist()}, dtype={value.dtype})"
        if isinstance(value, list | tuple):
            items = "".join(f"{self._text(item)}, " for item in value)
            return f"[{items}]" if isinstance(value, list) else f"({items})"
        if isinstance(value, float) and not math.isfinite(value):
            return f"float('{value}')"
        if isinstance(value, int | float | complex | str | torch.dtype | None):
            return repr(value)
        if path := _library_path(value):
            self.statements.append(f"import {path.rpartition('.')[0]}")
            return path
        if isinstance(value, FunctionType):
            return self._function(value)
        raise ValueError(f"it uses {value!r}")

    def _function(self, function: FunctionType) -> str:
        node = _syntax(function.__code__)
        if node is None:
            return self._traced(function)
        if function.__defaults__:
            texts = map(self._text, function.__defaults__)
            node.args.defaults = [ast.parse(text, mode="eval").body for text in texts]
        for argument in ast.walk(node.args):
            if isinstance(argument, ast.arg):
                argument.annotation = None
        if isinstance(node, ast.FunctionDef):
            node.decorator_list, node.returns = [], None
        scope = function.__globals__ | dict(inspect.getclosurevars(function).nonlocals)
        for name in filter(scope.__contains__, _outer_names(function.__code__, node)):
            self._bind(name, scope[name])
        if isinstance(node, ast.Lambda):
            return ast.unparse(node)
        self.statements.append(ast.unparse(node))
        return node.name

    def _traced(self, function: FunctionType) -> str:
        """Source made by FX tracing, for a function that was typed at a prompt and has none."""
        try:
            code = torch.fx.symbolic_trace(function).code
        except Exception as error:
            raise ValueError(f"there is no source for {function.__qualname__}") from error
        name = f"traced_{len(self.statements)}"
        self.statements.append(code.strip().replace("forward(self, ", f"{name}("))
        return name

    def _bind(self, name: str, value: object) -> None:
        if name in self._bound:
            if self._bound[name] is not value:
                raise ValueError(f"it uses the name {name} for two things")
            return
        self._bound[name] = value
        if isinstance(value, ModuleType):
            alias = "" if name == value.__name__ else f" as {name}"
            self.statements.append(f"import {value.__name__}{alias}")
        elif (text := self._text(value)) != name:
            self.statements.append(f"{name} = {text}")


def _library_path(value: object) -> str | None:
    module, name = getattr(value, "__module__", None) or "", getattr(value, "__name__", "")
    if module.partition(".")[0] in ("torch", "fusewright", "math", "_operator"):
        owner = inspect.getmodule(value)
        return f"{module}.{name}" if getattr(owner, name, None) is value else None
    return None


def _outer_names(code: CodeType, node: ast.AST) -> list[str]:
    names = (x.id for x in ast.walk(node) if isinstance(x, ast.Name))
    return [name for name in names if name not in (*code.co_varnames, *code.co_cellvars)]


def _syntax(code: CodeType) -> ast.FunctionDef | ast.Lambda | None:
    try:
        tree = ast.parse("".join(linecache.getlines(code.co_filename)))
    except SyntaxError:
        return None
    # Lambdas may share a line, but only one's body holds all of the instructions.
    positions = [
        (line, start)
        for line, last_line, start, end in code.co_positions()
        if line and start is not None and (line, start) != (last_line, end)
    ]
    for node in reversed(list(ast.walk(tree))):
        if isinstance(node, ast.FunctionDef) and node.name == code.co_name:
            if min([node.lineno, *(x.lineno for x in node.decorator_list)]) == code.co_firstlineno:
                return node
        elif isinstance(node, ast.Lambda) and code.co_name == "<lambda>":
            first = node.body.lineno, node.body.col_offset
            last = node.body.end_lineno or 0, node.body.end_col_offset or 0
            if node.lineno == code.co_firstlineno and all(first <= at < last for at in positions):
                return node
    return None
