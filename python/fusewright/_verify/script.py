"""Writing a script that repeats a graph call, and fails for as long as the bug remains."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from torch.fx import GraphModule, Node

from fusewright._base.options import Options
from fusewright._fx.nodes import traced
from fusewright._fx.replay import attribute
from fusewright._fx.state import is_state
from fusewright._lowerings.aten.seeded import with_seed
from fusewright._torch.private import HigherOrderOperator, OpOverload
from fusewright._verify.graph_call import GraphCall
from fusewright._verify.rule_source import RuleSource
from fusewright._verify.values import copies, elements, is_plain

Folder = str | os.PathLike[str] | None

_MOST_INLINE_ELEMENTS = 256

_SCRIPT = '''\
"""Exits with 1 while fusewright disagrees with eager PyTorch on this graph."""

{imports}

{definitions}


inputs = {inputs}
{call}, {keywords})
print(result)
raise SystemExit(not result.ok)
'''

_IMPORTS = ["import torch", "import fusewright as fw", "from math import inf, nan"]


def write_script(call: GraphCall, folder: Folder) -> Path:
    """Write the script under a new name, so that no earlier one is overwritten."""
    directory = Path(tempfile.mkdtemp(prefix="fusewright-") if folder is None else folder).resolve()
    directory.mkdir(parents=True, exist_ok=True)
    number = 1
    while (path := directory / f"reproduce_{number}.py").exists():
        number += 1

    statements = list(_IMPORTS)
    keywords = ", ".join(f"{name}={text}" for name, text in _keywords(call, statements))
    inputs = _inputs(call.arguments, path.with_suffix(".pt"))
    statements.append("\n".join(_function("graph", call.module, statements)))
    distinct = list(dict.fromkeys(statements))
    imports = [text for text in distinct if text.startswith(("import ", "from "))]
    definitions = [text for text in distinct if text not in imports]
    path.write_text(
        _SCRIPT.format(
            imports="\n".join(imports) + "\n",
            definitions="\n\n\n".join(definitions),
            inputs=inputs,
            call=_verification(call),
            keywords=keywords,
        )
    )
    return path


def _verification(call: GraphCall) -> str:
    """The `verify` call, up to its keywords. Frozen weights must be captured parameters."""
    inputs = call.module.graph.find_nodes(op="placeholder")
    weights = [number for number, node in enumerate(inputs) if is_state(node)]
    if not (call.options.freeze and weights):
        return "result = fw.verify(graph, *inputs"
    return (
        f"for number in {weights}:\n"
        "    inputs[number] = torch.nn.Parameter(inputs[number], requires_grad=False)\n"
        "result = fw.verify(lambda: graph(*inputs), freeze=True"
    )


def _keywords(call: GraphCall, statements: list[str]) -> Iterator[tuple[str, str]]:
    yield "equal_nan", "True"
    if call.tolerance.rtol is not None:
        yield from [("rtol", repr(call.tolerance.rtol)), ("atol", repr(call.tolerance.atol))]
    inputs = list(map(traced, call.module.graph.find_nodes(op="placeholder")))
    sizes = (n for x in inputs for n in getattr(x, "shape", [x]))
    if any(isinstance(n, torch.SymInt) for n in sizes):
        yield "dynamic", "True"
    options, rules = call.options, {rule.name: rule for rule in call.options.rules}
    for name in ("precision", "streams", "target"):
        if getattr(options, name) != getattr(Options, name):
            yield name, repr(getattr(options, name))
    if disabled := [name for name in options.disable if name not in rules]:
        yield "disable", repr(disabled)

    source, items = RuleSource(), []
    for name in filter(rules.__contains__, call.compile()[1].report.rewrites):
        try:
            items.append(source.expression(rules[name]))
        except ValueError as error:
            message = f"Put the rule {name} here. It could not be copied, because {error}."
            source.statements.append(f"raise NotImplementedError({message!r})")
    if items:
        source.statements.append(f"rules = [{', '.join(dict.fromkeys(items))}]")
        yield "rules", "rules"
    statements += source.statements


def _function(name: str, module: GraphModule, statements: list[str]) -> Iterator[str]:
    inputs = module.graph.find_nodes(op="placeholder")
    yield f"def {name}({', '.join(node.name for node in inputs)}):"
    for node in module.graph.nodes:
        if node.op == "output":
            yield f"    return {node.args[0]}"
        elif node.op == "call_function":
            yield f"    {node.name} = {_call(node, statements)}"
        elif node.op == "get_attr" and isinstance(value := attribute(node), GraphModule):
            yield from (f"    {line}" for line in _function(node.name, value, statements))
        elif node.op == "get_attr":
            yield f"    {node.name} = {_literal(value)}"


def _call(node: Node, statements: list[str]) -> str:
    op, args = node.target, node.args
    if op is with_seed:
        op, args = args[1], args[2:]  # type: ignore[assignment]
    named = (f"{name}={_operand(x, statements)}" for name, x in node.kwargs.items())
    operands = [*(_operand(x, statements) for x in args), *named]
    return f"{_operand(op, statements)}({', '.join(operands)})"


def _operand(x: Any, statements: list[str]) -> str:
    if isinstance(x, OpOverload):
        if x.namespace not in ("aten", "prims", "fusewright"):
            statements.append(f"# Import the module that defines the op {x.name()} here.")
        return f"torch.ops.{x}"
    if isinstance(x, HigherOrderOperator):
        return f"torch.ops.higher_order.{x.name()}"
    if callable(x):
        statements.append(f"import {x.__module__}")
        return f"{x.__module__}.{x.__name__}"
    return repr(str(x) if isinstance(x, torch.device) else x)


def _inputs(arguments: Sequence[Any], file: Path) -> str:
    tensors = [x for x in arguments if isinstance(x, torch.Tensor)]
    if all(is_plain(x) and not (x.is_conj() or x.is_neg()) for x in tensors):
        sizes = {x.untyped_storage(): x.untyped_storage().nbytes() // x.itemsize for x in tensors}
        if len(sizes) == len(tensors) and sum(sizes.values()) <= _MOST_INLINE_ELEMENTS:
            return "[\n" + "".join(f"    {_literal(x)},\n" for x in arguments) + "]"
    torch.save(copies(arguments), file)
    return 'torch.load(__file__.removesuffix(".py") + ".pt")'


def _literal(x: Any) -> str:
    if not isinstance(x, torch.Tensor):
        return repr(x)
    if x.numel() and x.stride() == torch.empty(x.shape).stride() and not x.storage_offset():
        return f"torch.tensor({x.tolist()}, dtype={x.dtype})"
    flat = f"torch.tensor({elements(x.untyped_storage(), x.dtype).tolist()}, dtype={x.dtype})"
    return f"{flat}.as_strided({tuple(x.shape)}, {x.stride()}, {x.storage_offset()})"
