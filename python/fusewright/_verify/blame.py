"""Finding the compiler stage that miscompiles a minimized graph."""

from fusewright import _native, sym
from fusewright._fx.importer import ImportedGraph
from fusewright._fx.source import op_name
from fusewright._verify.graph_call import GraphCall, changed_inputs
from fusewright._verify.shrinking import ops_of

# The reference interpreter is slow.
_MOST_INTERPRETED_OPS = 64


def blame(call: GraphCall) -> str:
    """Name the culprit. The interpreter goes first, as disabling a pass can hide a kernel bug."""
    ops = ", ".join(dict.fromkeys(map(op_name, ops_of(call.module))))
    imported, compilation = call.compile()
    report = compilation.report
    if _is_right(call, imported, report.graph_before) is False:
        return f"the lowering of {ops}"

    rules = [rule.name for rule in call.options.rules]
    suspects = sorted([*rules, *_native.pass_names()], key=lambda name: name not in report.rewrites)
    cure = next((name for name in suspects if not call.compare(call.compiled(name)).faults), None)
    passes_are_right = _is_right(call, imported, report.graph_after)
    if passes_are_right:
        kernels = " or ".join(
            dict.fromkeys(f"{k.kind} ({', '.join(k.ops)})" for k in report.kernels)
        )
        return f"the kernel {kernels}" + (f", which disable=[{cure!r}] avoids" if cure else "")
    if cure:
        return f"the {'rule' if cure in rules else 'pass'} {cure}"
    if passes_are_right is None:
        return f"the lowering or the kernel of {ops}"
    return f"more than one, or a required one, of the passes: {', '.join(report.rewrites)} fired"


def _is_right(call: GraphCall, imported: ImportedGraph, text: str) -> bool | None:
    """Whether this graph IR matches eager in the interpreter. None if it cannot be interpreted."""
    if changed_inputs(call.module) or len(ops_of(call.module)) > _MOST_INTERPRETED_OPS:
        return None
    outcome = call.interpreted(imported, sym.Graph(text))
    return None if isinstance(outcome, Exception) else not call.compare(outcome).faults
