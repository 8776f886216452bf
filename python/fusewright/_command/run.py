"""Run a .fw file on texts, sound, images, or arrays from files."""

import math
import os
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from contextlib import suppress
from pathlib import Path

import numpy as np

import fusewright
from fusewright._base.errors import InvalidInputError
from fusewright._command import arrays, flags, raw
from fusewright._command.arrays import Array
from fusewright._command.compare import mismatch
from fusewright._command.destinations import check_destination, check_not_read
from fusewright._command.ports import file_of, read_for_ports, read_inputs
from fusewright._command.report import Report, table, type_text
from fusewright._tasks.pipeline import pipeline_of


def declare(parser: ArgumentParser) -> None:
    flags.declare_call(parser, "texts, or files of sound or images; or ")
    raw.declare(parser)
    parser.add_argument(
        "-o", "--output", type=Path, metavar="FILE", help="a .npy, .npz or .safetensors file"
    )
    parser.add_argument("--check", metavar="FILE", help="fail unless the outputs match its arrays")
    for name, kind in (("--rtol", "relative"), ("--atol", "absolute")):
        meaning = f"the {kind} tolerance of --check; by default torch.testing.assert_close's"
        parser.add_argument(name, type=_tolerance, metavar="X", help=meaning)


def _tolerance(text: str) -> float:
    with suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return float(text)
    raise ArgumentTypeError(f"got {text!r}, expected a number of at least 0")


def execute(settings: Namespace) -> Report:
    if settings.check is None and (settings.rtol, settings.atol) != (None, None):
        raise InvalidInputError("--rtol and --atol need --check")
    if (settings.rtol is None) != (settings.atol is None):
        raise InvalidInputError("give both --rtol and --atol, or neither")
    tolerance = None if settings.rtol is None else (settings.rtol, settings.atol)
    program = fusewright.load(
        settings.program, threads=settings.threads, check_weights=settings.check_weights
    )
    is_raw = "task" in program.metadata and raw.is_raw(settings.inputs)
    if settings.output:
        _check_output(settings, 1 if is_raw else len(program.outputs), is_raw)
    if not is_raw:
        raw.options_for(None, settings)
        inputs, ports = read_inputs(settings.inputs, program.inputs), program.outputs
        results = zip(ports, program._run_flat(inputs), strict=True)
        outputs = {port.name: np.asarray(result) for port, result in results}
    elif isinstance(answer := raw.execute(pipeline_of(program), settings), Report):
        return answer
    else:
        outputs = answer
        ports = tuple(fusewright.Port(name, x.dtype.name, x.shape) for name, x in outputs.items())

    expected = {}
    if settings.check is not None:
        expected = read_for_ports([settings.check], ports, "output")
        if not expected:
            raise InvalidInputError(f"{settings.check} holds no arrays")
    if settings.output:
        arrays.write(settings.output, outputs)
    verdicts = {
        name: mismatch(outputs[name], wanted, tolerance) for name, wanted in expected.items()
    }
    return _report(outputs, verdicts, with_values=is_raw)


def _check_output(settings: Namespace, count: int, is_raw: bool) -> None:
    output = settings.output
    check_destination(output)
    check_not_read(output, [settings.program], "the program")
    files = filter(os.path.isfile, settings.inputs) if is_raw else settings.inputs
    check_not_read(output, map(file_of, files), "an input")
    if settings.check is not None:
        check_not_read(output, [file_of(settings.check)], "the file of --check")
    arrays.check_format(output, count)


def _report(
    outputs: dict[str, Array], verdicts: dict[str, str | None], with_values: bool
) -> Report:
    entries, rows = [], []
    for name, array in outputs.items():
        entry = {"name": name, "dtype": array.dtype.name, "shape": array.shape}
        if with_values:
            entry["values"] = array.tolist()
        remark = _first_values(array, array.size if with_values and array.ndim == 1 else 4)
        if name in verdicts:
            entry |= {"matches": verdicts[name] is None, "mismatch": verdicts[name]}
            remark = "differs" if verdicts[name] else "matches"
        entries.append(entry)
        rows.append((name, type_text(array.dtype, array.shape), remark))
    failures = [f"{name}: {verdict}" for name, verdict in verdicts.items() if verdict]
    return Report({"outputs": entries}, table(rows), ". ".join(failures) or None)


def _first_values(array: Array, count: int) -> str:
    return " ".join(map(str, array.flat[:count])) + " ..." * (array.size > count)
