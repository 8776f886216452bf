"""An exported program in the form that AOTAutograd gives the importer."""

from contextlib import nullcontext
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind

from fusewright._base.errors import UnsupportedError
from fusewright._frontends.export.dimensions import shape_env_of
from fusewright._fx.decompositions import DECOMPOSITIONS
from fusewright._fx.recurrent import RECURRENT_LAYERS
from fusewright._fx.regions import has_regions, inline_regions
from fusewright._fx.replay import attribute
from fusewright._program.functional import Functional, rebased
from fusewright._torch.private import is_composite_for_export, with_copied_graph

_MUTATIONS = {"BUFFER_MUTATION", "PARAMETER_MUTATION", "USER_INPUT_MUTATION"}


def make_functional(exported: ExportedProgram) -> Functional:
    program = _decompose(exported)
    graph = program.graph_module.graph
    signature = program.graph_signature
    inputs = list(zip(signature.input_specs, graph.find_nodes(op="placeholder"), strict=True))
    positions = {spec.target or node.name: i for i, (spec, node) in enumerate(inputs)}

    output = graph.output_node()
    returned: Any = output.args[0]
    results, mutated, copies = [], [], {}
    for spec, value in zip(signature.output_specs, returned, strict=True):
        if spec.kind.name in _MUTATIONS:
            mutated.append(positions[str(spec.target)])
            target = inputs[mutated[-1]][1]
            with graph.inserting_before(output):
                copies[value] = graph.call_function(torch.ops.aten.copy_.default, (target, value))
            copies[value].meta["val"] = target.meta["val"]
        elif spec.kind == OutputKind.USER_OUTPUT:
            results.append(value)
        elif spec.kind != OutputKind.TOKEN:
            raise UnsupportedError("fusewright cannot compile an exported backward pass")
    with graph.inserting_before(output):
        output.args = (tuple(rebased(result, copies) for result in results),)

    # The original's own tensors, so that changes to them are seen.
    tensors = {
        **program.constants,
        **program.state_dict,
        **exported.constants,
        **exported.state_dict,
    }
    return Functional(
        program.graph_module,
        [
            torch.empty(0) if spec.kind == InputKind.TOKEN else tensors[str(spec.target)]
            for spec, _ in inputs
            if spec.kind != InputKind.USER_INPUT
        ],
        [str(spec.target) for spec, _ in inputs if spec.kind != InputKind.USER_INPUT],
        [node for spec, node in inputs if spec.kind == InputKind.USER_INPUT],
        mutated,
    )


def _decompose(exported: ExportedProgram) -> ExportedProgram:
    """Decompose the ops that eager PyTorch decomposes too, and those on our allow-list."""
    defaults = torch.export.default_decompositions()
    table = {op: rule for op, rule in defaults.items() if is_composite_for_export(op)}
    table |= DECOMPOSITIONS | RECURRENT_LAYERS
    if has_regions(exported.graph_module):
        exported = _without_regions(exported)
    shape_env = shape_env_of(exported)
    if shape_env:  # torch.export.load gives derived dims ranges, which break decomposition
        for formula in [size for size in shape_env.var_to_range if not size.is_Symbol]:
            del shape_env.var_to_range[formula]
    # The guards that this adds are about layouts, and must not join the export's own.
    with torch.no_grad(), shape_env.suppress_guards() if shape_env else nullcontext():
        decomposed: ExportedProgram = exported.run_decompositions(table)
    return decomposed


def _without_regions(exported: ExportedProgram) -> ExportedProgram:
    """Inline nested regions. Export omits their constants from the table that decomposing reads."""
    exported = with_copied_graph(exported)
    inline_regions(exported.graph_module)
    for node in exported.graph.find_nodes(op="get_attr"):
        if isinstance(constant := attribute(node), torch.Tensor):
            exported.constants[node.target] = constant
    return exported
