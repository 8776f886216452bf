"""The `fusewright` command, on a small program. test_command_export.py has the models."""

import json
import os
import pty
import signal
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import safetensors.torch
import torch
from torch.export import Dim

import fusewright as fw
from fusewright import _native
from fusewright._command.compare import mismatch
from support.command import LFS_POINTER, TARGET, command, error_of, export, result_of

X = np.arange(12, dtype=np.float32).reshape(4, 3)
Y = np.arange(9, dtype=np.int64)
RESULTS = {"scaled": 2 * X, "total": Y.sum()}


class Pair(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = torch.nn.Parameter(torch.full((3,), 2.0))

    def forward(self, x, y):
        return {"scaled": x * self.scale, "total": y.sum()}


class Flip(torch.nn.Module):
    def forward(self, x):
        return x.flip(0)


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    folder, n = tmp_path_factory.mktemp("programs"), Dim("n", max=64)
    example = torch.tensor(X), torch.tensor(Y)
    exported = torch.export.export(Pair(), example, dynamic_shapes=({0: n}, {0: 2 * n + 1}))
    torch.export.save(exported, folder / "pair.pt2")
    fw.compile(exported).save(folder / "pair.fw", targets=[TARGET], metadata={"note": "a pair"})
    return folder


@pytest.fixture(autouse=True)
def files(programs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for path in programs.iterdir():
        Path(path.name).write_bytes(path.read_bytes())
    np.save("x.npy", X)
    np.save("y.npy", Y)
    np.savez("both.npz", y=Y, x=X)
    np.savez("expected.npz", **RESULTS)


def assert_holds_results(path):
    np.testing.assert_equal(dict(np.load(path)), RESULTS)


def test_help_and_version():
    status, output, _ = command("--help")
    assert status == 0
    for name in ("export", "run", "bench", "inspect", "config", "opt"):
        assert name in output
        assert command(name, "--help")[1].startswith(f"usage: fusewright {name}")
    assert command("--version") == (0, f"fusewright {fw.__version__}\n", "")
    assert result_of("--version") == {"version": fw.__version__}


def test_json_goes_before_or_after_the_subcommand():
    assert json.loads(command("--json", "inspect", "pair.fw")[1]) == result_of("inspect", "pair.fw")


def test_export_reads_an_archive():
    export("pair.pt2", "again.fw")
    result_of("run", "again.fw", "both.npz", "-o", "out.npz")
    assert_holds_results("out.npz")


def test_a_file_for_another_cpu_can_be_made_and_inspected():
    other = next(name for name in _native.target_names()[::-1] if not _native.runs_on_host(name))
    assert result_of("export", "pair.pt2", "-o", "o.fw", "--target", other)["targets"] == [other]
    assert [each["runs_here"] for each in result_of("inspect", "o.fw")["targets"]] == [False]
    assert "o.fw" in error_of("run", "o.fw", "both.npz")


@pytest.mark.parametrize(
    "inputs",
    [
        "x.npy y.npy",
        "y=y.npy x=x.npy",
        "y.npy x=x.npy",
        "x.npy --threads 1 y.npy --no-weight-check",
        "both.npz",
        "x=both.npz y.npy",
        "unnamed.npz",
        "both.safetensors",
        "fortran.npy swapped.npy",
        "odd.npz",
        "a=b.npy y.npy",
    ],
)
def test_run_takes_arrays_in_every_form(inputs):
    fortran, swapped = np.asfortranarray(X), Y.astype(">i8")
    np.save("fortran.npy", fortran)
    np.save("swapped.npy", swapped)
    np.save("a=b.npy", X)
    np.savez("unnamed.npz", X, Y)
    np.savez_compressed("odd.npz", x=fortran.astype(">f4"), y=swapped)
    safetensors.torch.save_file({"x": torch.tensor(X), "y": torch.tensor(Y)}, "both.safetensors")
    result_of("run", "pair.fw", *inputs.split(), "-o", "out.npz")
    assert_holds_results("out.npz")


def test_run_writes_safetensors_and_shows_the_outputs():
    _, output, _ = command("run", "pair.fw", "both.npz", "-o", "out.safetensors")
    assert output == "scaled  float32[4, 3]  0.0 2.0 4.0 6.0 ...\ntotal   int64[]        36\n"
    expected = {name: torch.tensor(x) for name, x in RESULTS.items()}
    torch.testing.assert_close(safetensors.torch.load_file("out.safetensors"), expected)


@pytest.mark.parametrize("name", ["bfloat16", "float8_e5m2"])
def test_types_that_numpy_lacks_pass_through_every_format(name):
    x = torch.tensor(X).to(getattr(torch, name))
    fw.compile(torch.export.export(Flip(), (x,))).save("flip.fw", targets=[TARGET])
    safetensors.torch.save_file({"x": x}, "x.safetensors")
    result_of("run", "flip.fw", "x.safetensors", "-o", "flipped.npy")
    result_of("run", "flip.fw", "flipped.npy", "-o", "back.safetensors")
    result_of("run", "flip.fw", "x=back.safetensors", "--check", "flipped.npy")
    assert safetensors.torch.load_file("back.safetensors")["output"].tolist() == x.tolist()
    flipped = np.load("flipped.npy").view(getattr(ml_dtypes, name))
    assert flipped.tolist() == x.tolist()[::-1]


def test_check_says_how_many_differ_and_where():
    arguments = "run", "pair.fw", "both.npz", "--check"
    assert all(each["matches"] for each in result_of(*arguments, "expected.npz")["outputs"])
    wrong = 2 * X
    wrong[0, 1], wrong[3, 2] = 2.5, 23
    np.savez("wrong.npz", scaled=wrong, total=Y.sum())
    status, output, errors = command(*arguments, "wrong.npz", "--json")
    assert status == 1
    assert [each["matches"] for each in json.loads(output)["outputs"]] == [False, True]
    assert errors == (
        "fusewright: scaled: 2 of 12 elements differ; the largest absolute difference is 1 at "
        "[3, 2] (atol 1e-05), and the largest relative one 0.2 at [0, 1] (rtol 1.3e-06)\n"
    )
    assert command(*arguments, "wrong.npz", "--rtol", "0", "--atol", "1")[0] == 0
    assert command(*arguments, "wrong.npz", "--rtol", "0.21", "--atol", "0")[0] == 0
    assert command(*arguments, "wrong.npz", "--rtol", "0.1", "--atol", "0")[0] == 1
    assert "or neither" in error_of(*arguments, "wrong.npz", "--rtol", "1")


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64", "int64", "bool"])
def test_the_comparison_agrees_with_pytorchs(dtype):
    steps = [0, 5e-8, 5e-7, 5e-6, 5e-5, 5e-4, 5e-3, 5e-2]
    pairs = [(base + step * max(base, 1), base) for base in (0, 1, 1000) for step in steps]
    if "float" in dtype:
        specials = [np.nan, np.inf, -np.inf, -0.0, 1]
        pairs += [(a, b) for a in specials for b in specials]
    else:
        pairs += [(2**62 + 1, 2**62), (0, 1)]
    for pair in pairs:
        tensors = [torch.tensor(x, dtype=getattr(torch, dtype)) for x in pair]
        arrays = [np.array(x.item(), dtype) for x in tensors]
        try:
            torch.testing.assert_close(*tensors)
        except AssertionError:
            assert "1 of 1 elements differ" in mismatch(*arrays, None), pair
        else:
            assert mismatch(*arrays, None) is None, pair


def test_the_comparison_minds_types_and_shapes():
    assert mismatch(X, X.astype(float), (1, 1)) == "got f32[4, 3], expected f64[4, 3]"
    assert mismatch(X, X[:1], (99, 99)) == "got f32[4, 3], expected f32[1, 3]"


def test_bench_takes_the_value_of_an_integer():
    @fw.compile
    def shifted(x: fw.Tensor([fw.Dim("N") - 3], torch.float32), k: fw.Dim("K", min=2)):
        return x + k

    shifted.overloads[()].save("shifted.fw", targets=[TARGET])
    assert "use --dim" in error_of("bench", "shifted.fw")
    assert result_of("bench", "shifted.fw", "--dim", "N=4", "--dim", "k=2", "--calls", 1)["calls"]


def test_bench_makes_up_inputs_or_reads_them():
    for arguments, shapes in [
        ([], [[1, 3], [3]]),
        (["--dim", "n=5"], [[5, 3], [11]]),
        (["both.npz"], [[4, 3], [9]]),
    ]:
        result = result_of("bench", "pair.fw", "--calls", 3, *arguments)
        assert [each["shape"] for each in result["inputs"]] == shapes
        assert (result["calls"], result["target"]) == (3, TARGET)
    assert {"load_ms", "first_call_ms", "median_ms", "p99_ms"} < result.keys()
    assert "first call" in command("bench", "pair.fw", "--calls", 1)[1]


def test_inspect_lists_the_parts_of_a_file():
    lines = [line.split() for line in command("inspect", "pair.fw")[1].splitlines()]
    for expected in ["y int64[2*n + 1]", "n 0 to 64", "float32 1 tensor 12 B", "note a pair"]:
        assert expected.split() in lines


def test_config_names_what_is_installed():
    paths = result_of("config")
    for key, file in [
        ("include_dir", "fusewright/runtime.h"),
        ("lib_dir", "libfusewright_runtime.a"),
        ("cmake_dir", "fusewrightConfig.cmake"),
        ("pkg_config_dir", "fusewright.pc"),
    ]:
        assert Path(paths[key], file).is_file()
    assert command("config", "--cflags", "--libs")[1] == f"{paths['cflags']} {paths['libs']}\n"


class Trap:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("", "expected a command"),
        ("frob", "invalid choice: 'frob'"),
        ("inspect pair.fw --no-weight", "unrecognized arguments: --no-weight"),
        ("inspect absent.fw", "absent.fw"),
        ("inspect x.npy", "x.npy"),
        ("run cut.fw both.npz", "cut.fw"),
        ("run pair.fw x.npy", "no array was given for y"),
        ("run pair.fw x.npy y.npy x.npy", "got 3 arrays, but the inputs are x, y"),
        ("run pair.fw z=x.npy", "there is no input 'z'; the inputs are x, y"),
        ("run pair.fw both.npz x=x.npy", "x is given twice"),
        ("run pair.fw x=expected.npz", "expected.npz has no array 'x'"),
        ("run pair.fw y.npy x.npy", "x is "),
        ("run pair.fw absent.npy", "absent.npy: No such file"),
        ("run pair.fw .", ".: Is a directory"),
        ("run pair.fw pair.fw", "pair.fw is not a .npy, .npz or safetensors file"),
        ("run pair.fw cut.npy y.npy", "cut.npy: "),
        ("run pair.fw cut.npz", "cut.npz: "),
        ("run pair.fw cut.safetensors", "cut.safetensors: "),
        ("run pair.fw pickle.npy y.npy", "pickle.npy: Object arrays cannot be loaded"),
        ("run pair.fw pickle.npz", "pickle.npz: Object arrays cannot be loaded"),
        ("run pair.fw text.npy y.npy", "x "),
        ("run pair.fw both.npz -o out.npy", "holds one array, but there are 2"),
        ("run pair.fw both.npz -o out.txt", "expected a name that ends in .npy"),
        ("run pair.fw both.npz -o absent/out.npz", "there is no folder absent"),
        ("run pair.fw both.npz --check both.npz", "there is no output 'y'"),
        ("run pair.fw both.npz --check empty.npz", "empty.npz holds no arrays"),
        ("run pair.fw both.npz --rtol 1", "need --check"),
        ("run pair.fw both.npz --atol nan", "expected a number of at least 0"),
        ("run pair.fw both.npz --threads 0", "expected a whole number of at least 1"),
        ("bench pair.fw --dim n", "expected a name and a size"),
        ("bench pair.fw --dim m=2", "there is no dimension 'm'; the dimensions are n"),
        ("bench pair.fw --dim n=65", "expected at most 64"),
        ("bench pair.fw both.npz --dim n=2", "--dim is for made-up inputs"),
        ("export absent.pt2 -o m.fw", "absent.pt2: No such file"),
        ("export x.npy -o m.fw", "x.npy is not what torch.export.save writes"),
        ("export both.npz -o m.fw", "both.npz"),
        ("export pair.pt2 -o pair.pt2", "both the source and the output"),
        ("export pair.pt2 -o .", "is a folder"),
        ("export pair.pt2 -o m.fw --quantize int8", "--quantize is for Hugging Face models"),
        ("export pair.pt2 -o m.fw --target z80", "invalid choice: 'z80'"),
        ("export . -o m.fw --task translation", "invalid choice: 'translation'"),
    ],
)
def test_bad_input_gets_one_line(arguments, cause):
    safetensors.torch.save_file({"x": torch.tensor(X)}, "x.safetensors")
    for whole in map(Path, ["pair.fw", "x.npy", "both.npz", "x.safetensors"]):
        whole.with_stem("cut").write_bytes(whole.read_bytes()[:-9])
    np.save("pickle.npy", np.array([Trap()]))
    np.savez("pickle.npz", x=np.array([Trap()]))
    np.save("text.npy", np.array(["words"]))
    np.savez("empty.npz")
    before = set(Path().iterdir())
    assert cause in error_of(*arguments.split())
    assert set(Path().iterdir()) == before


@pytest.mark.parametrize("alias", ["itself", "symlink_to", "hardlink_to"])
@pytest.mark.parametrize(
    ("arguments", "victim", "role"),
    [
        ("export pair.pt2", "pair.pt2", "the source"),
        ("run pair.fw both.npz", "both.npz", "an input"),
        ("run pair.fw x.npy y=both.npz", "both.npz", "an input"),
        ("run pair.fw both.npz", "pair.fw", "the program"),
        ("run pair.fw both.npz --check expected.npz", "expected.npz", "the file of --check"),
        ("run pair.fw both.npz --check total=expected.npz", "expected.npz", "the file of --check"),
    ],
)
def test_no_output_replaces_what_is_read(arguments, victim, role, alias):
    before, output = Path(victim).read_bytes(), Path(victim).absolute()
    if alias != "itself":
        output = Path("link.npz")
        getattr(output, alias)(victim)
    assert f"is both {role} and the output" in error_of(*arguments.split(), "-o", output)
    assert Path(victim).read_bytes() == before


@pytest.mark.parametrize(
    "arguments",
    ["export file -o m.fw", "run pair.fw file", "run pair.fw both.npz --check file", "opt file"],
)
def test_a_pickle_or_a_pointer_is_named(arguments):
    for as_archive in (True, False):
        torch.save({"x": torch.tensor(X)}, "file", _use_new_zipfile_serialization=as_archive)
        assert "file was written by torch.save, expected a" in error_of(*arguments.split())
    Path("file").write_text(LFS_POINTER)
    assert "file is a Git LFS pointer" in error_of(*arguments.split())


def start(*arguments, **streams):
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams
    # A job that a shell starts in the background ignores SIGINT, and so would its children.
    line = ["env", "--default-signal=INT", sys.executable, "-m", "fusewright", *arguments]
    return subprocess.Popen(line, text=True, **streams)


def test_only_export_needs_pytorch():
    Path("torch.py").write_text("raise ModuleNotFoundError(name='torch')")
    for arguments in ["run pair.fw both.npz -o out.npz", "bench pair.fw --calls 1"]:
        process = start(*arguments.split())
        _, errors = process.communicate()
        assert process.returncode == 0, errors
    assert_holds_results("out.npz")
    [line] = start("export", "pair.pt2", "-o", "m.fw").communicate()[1].splitlines()
    assert line.endswith("pip install torch")


def test_a_closed_pipe_is_quiet():
    reading, writing = os.pipe()
    os.close(reading)
    process = start("inspect", "pair.fw", stdout=writing)
    os.close(writing)
    assert (process.communicate()[1], process.returncode) == ("", 128 + signal.SIGPIPE)


def test_a_terminal_shows_progress_and_an_interrupt_erases_it():
    screen, terminal = pty.openpty()
    process = start("bench", "pair.fw", "--calls", str(10**9), stderr=terminal)
    os.close(terminal)
    with open(screen, "rb", buffering=0) as shown:
        try:
            assert b"timing: " in shown.read(4096)
            process.send_signal(signal.SIGINT)
            printed, _ = process.communicate(timeout=120)
        finally:
            process.kill()
        assert (printed, process.returncode) == ("", 128 + signal.SIGINT)
        assert shown.read(4096).endswith(b"\r\x1b[K")
