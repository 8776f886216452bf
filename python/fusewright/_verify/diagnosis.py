"""From a mismatching graph call to the culprit, the source line and a script to reproduce it."""

from fusewright._fx.source import op_name, source_line
from fusewright._verify.blame import blame
from fusewright._verify.graph_call import GraphCall
from fusewright._verify.result import Diagnosis
from fusewright._verify.script import Folder, write_script
from fusewright._verify.shrinking import ops_of, shrink


def diagnose(call: GraphCall, folder: Folder, *, raises: bool) -> Diagnosis:
    small = shrink(call, raises=raises)
    if small is None:
        stale = ["Its frozen weights may be stale: see fusewright.refreeze."] * call.options.freeze
        return Diagnosis("unknown: the graph is right when it is compiled and called again", stale)
    ops, details = ops_of(small.module), []
    if ops:
        source = source_line(ops[-1])
        details.append(f"The first value that differs is {ops[-1].name}, from {op_name(ops[-1])}")
        details += [f"  at {source}"] if source.file else []
    culprit = blame(small)
    try:
        script = write_script(small, folder)
    except OSError as error:
        return Diagnosis(culprit, [*details, f"No script could be written: {error}"])
    details.append(f"This script reproduces it in {len(ops)} op{'s' * (len(ops) != 1)}: {script}")
    return Diagnosis(culprit, details, script)
