"""libfusewright_runtime: as it is installed, and on other CPUs under qemu."""

import platform
import re
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.export import Dim, export
from torch.testing import assert_close

import fusewright as fw
from support.c_programs import INSTALLED, ROOT, build, run

LIBRARY = INSTALLED / "lib/libfusewright_runtime.so"
VERSION_1 = ROOT / "tests/files/version-1.fw"

on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="it emulates from x86-64")


def through_pipe(command, inputs, like):
    """The target that ran, and the outputs."""
    given = b"".join(np.int64([*x.shape, x.nbytes]).tobytes() + x.numpy().tobytes() for x in inputs)
    done = run(*command, input=given)
    parts = torch.frombuffer(bytearray(done.stdout), dtype=torch.uint8).split(
        [y.nbytes for y in like]
    )
    outputs = [x.clone().view(y.dtype).view(y.shape) for x, y in zip(parts, like, strict=True)]
    return done.stderr.decode(), outputs


def test_it_is_small_and_needs_only_the_system_libraries(tmp_path):
    run("strip", "-o", tmp_path / "stripped", LIBRARY)
    assert (tmp_path / "stripped").stat().st_size < 500_000
    needed = re.findall(r"NEEDED.*\[(.*?)[.-]", run("readelf", "-d", LIBRARY).stdout.decode())
    assert {"libc"} <= set(needed) <= {"libc", "libm", "libstdc++", "libgcc_s", "ld"}


def test_it_exports_what_its_header_declares_and_no_more():
    header = (INSTALLED / "include/fusewright/runtime.h").read_text()
    exported = run("nm", "-D", "--defined-only", "-j", LIBRARY).stdout.decode().split()
    assert sorted(exported) == sorted(re.findall(r"^FW_API .*?(fw_\w+)\(", header, re.M))


@pytest.mark.parametrize("needed", ["libfusewright_runtime.so.1", "libfusewright_runtime.so"])
def test_programs_find_it_by_its_soname_or_by_the_name_that_it_had_without_one(needed, tmp_path):
    program = tmp_path / "main"
    flags = [f"-I{INSTALLED}/include", f"-L{LIBRARY.parent}", f"-Wl,-rpath,{LIBRARY.parent}"]
    (tmp_path / "main.c").write_text(
        "#include <fusewright/runtime.h>\nint main(void) { return fw_version()[0] == 0; }\n"
    )
    run("cc", tmp_path / "main.c", *flags, "-lfusewright_runtime", "-o", program)
    patchelf = Path(sys.executable).with_name("patchelf")
    run(patchelf, "--replace-needed", "libfusewright_runtime.so.1", needed, program)
    assert f"[{needed}]" in run("readelf", "-d", program).stdout.decode()
    run(program)


def test_the_c_api(tmp_path):
    assert run(build("api", tmp_path), VERSION_1).stdout.split()[0].decode() == fw.__version__


class Medley(torch.nn.Module):
    """Every schedule, and the conversions that differ between targets."""

    def __init__(self):
        super().__init__()
        self.words = torch.nn.Embedding(50, 32)
        self.layer = torch.nn.TransformerEncoderLayer(32, 2, 48, 0, "gelu", batch_first=True)
        self.convolution = torch.nn.Conv1d(32, 8, 3, padding=1)
        self.narrow = fw.quantize(torch.nn.Sequential(torch.nn.Linear(32, 24)), "fp8")
        self.register_buffer("bytes", torch.randint(-128, 128, (32, 19), dtype=torch.int8))

    def forward(self, ids):
        x = self.words(ids)
        y = self.layer(x)
        return (
            y,
            self.convolution(y.transpose(1, 2)).tanh().cumsum(-1),
            self.narrow(x),
            torch._int_mm((x * 30).to(torch.int8).flatten(0, 1), self.bytes),
            x.half() * x.bfloat16().half(),
            x.double().sin().floor(),
            ids.sort(stable=True).indices,
            (ids % 3).nonzero(),
        )


@pytest.fixture(scope="module")
def medley():
    torch.manual_seed(0)
    model = Medley().eval()
    shapes = ({0: Dim("batch", max=8), 1: Dim("length", max=64)},)
    return model, export(model, (torch.randint(50, (3, 9)),), dynamic_shapes=shapes)


def check_emulated(command, model, target):
    for shape in [(1, 1), (1, 3), (3, 23)]:
        ids = torch.randint(50, shape)
        with torch.no_grad():
            expected = model(ids)
        picked, outputs = through_pipe(command, [ids], expected)
        assert picked == target
        assert_close(outputs, list(expected))


@on_x86
def test_by_default_a_file_runs_on_old_and_on_unfamiliar_cpus(medley, tmp_path):
    model, exported = medley
    fw.compile(exported).save(tmp_path / "model.fw")
    command = [build("pipe", tmp_path), tmp_path / "model.fw"]
    for cpu, target in [("core2duo", "x86-64"), ("max,vendor=HygonGenuine", "avx2")]:
        check_emulated(["qemu-x86_64", "-cpu", cpu, *command], model, target)


@on_x86
def test_a_file_for_aarch64_gives_the_same_answers(medley, tmp_path):
    triple, folder = "aarch64-linux-gnu", ROOT / "build/aarch64"
    settings = {
        "FUSEWRIGHT_COMPILER": "OFF",
        "CMAKE_SYSTEM_NAME": "Linux",
        "CMAKE_C_COMPILER": f"{triple}-gcc",
        "CMAKE_CXX_COMPILER": f"{triple}-g++",
        "CMAKE_BUILD_TYPE": "None",  # the sooner to build
    }
    run("cmake", "-S", ROOT, "-B", folder, "-GNinja", *(f"-D{k}={v}" for k, v in settings.items()))
    run("cmake", "--build", folder)
    run("cmake", "--install", folder, "--prefix", tmp_path)
    pipe, api = (build(name, tmp_path, tmp_path, f"{triple}-gcc") for name in ("pipe", "api"))

    model, exported = medley
    fw.compile(exported, target="neon-dot").save(tmp_path / "model.fw")
    qemu = ["qemu-aarch64", "-L", f"/usr/{triple}", "-cpu"]
    for cpu, target in [("cortex-a53", "neon"), ("neoverse-n1", "neon-dot")]:
        check_emulated([*qemu, cpu, pipe, tmp_path / "model.fw"], model, target)
    assert run(*qemu, "cortex-a53", api, VERSION_1).stdout.split()[1] == b"neon"
