"""For the tests of the `fusewright` command."""

import io
import json
from contextlib import redirect_stderr, redirect_stdout

import numpy as np
from tokenizers import Tokenizer

from fusewright import _native
from fusewright._command import main

# Each target costs a compilation.
TARGET = next(filter(_native.runs_on_host, _native.target_names()))

LFS_POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 12345\n"


def command(*arguments):
    """The exit status, standard output and standard error."""
    with redirect_stdout(io.StringIO()) as output, redirect_stderr(io.StringIO()) as errors:
        try:
            status = main(list(map(str, arguments)))
        except SystemExit as stop:
            status = stop.code
    return status, output.getvalue(), errors.getvalue()


def result_of(*arguments):
    status, output, errors = command(*arguments, "--json")
    assert status == 0, errors
    return json.loads(output)


def error_of(*arguments):
    status, output, errors = command(*arguments)
    assert status != 0
    assert output == ""
    [line] = errors.splitlines()
    return line


def export(source, path, *flags):
    result_of("export", source, "-o", path, "--target", TARGET, *flags)
    return path


def tokenize(program, path, texts):
    """The program's inputs, by the tokenizer that was written beside it."""
    tokenizer = Tokenizer.from_file(str(path.with_name(program.metadata["tokenizer"])))
    encodings = tokenizer.encode_batch(texts)
    fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
    return {
        port.name: np.array([getattr(each, fields[port.name]) for each in encodings])
        for port in program.inputs
    }
