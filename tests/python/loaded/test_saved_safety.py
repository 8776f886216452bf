"""What a saved file gives away, and how a loaded one survives its surroundings."""

import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.export import export

import fusewright as fw


def save(module, path, *example):
    fw.compile(export(module, example)).save(path, targets=["host"])
    return path


def python(code, *arguments, **environment):
    """Runs the code in a process that it may break, and returns what it printed."""
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)],
        capture_output=True,
        text=True,
        env={**os.environ, **environment},
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def linears(tmp_path_factory):
    """Two files that are large enough to be mapped, and two that are copied."""
    folder = tmp_path_factory.mktemp("linears")
    widths = {"large": 5000, "other large": 5000, "small": 8, "other small": 8}
    return {
        name: save(nn.Linear(256, width), folder / f"{name}.fw", torch.ones(1, 256))
        for name, width in widths.items()
    }


def test_errors_keep_only_a_files_name_and_a_line(tmp_path):
    class Prices(nn.Module):
        def forward(self, table, i):
            def discounted(table, i):
                return table[i] * 0.37  # the discount for Acme

            price = table[i]
            return price + torch.cond(price.sum() > 0, discounted, discounted, (table, i))

    table = torch.ones(8)
    path = save(Prices(), tmp_path / "model.fw", table, torch.tensor([1, 2]))
    secrets = [str(Path(__file__).parent), sys.prefix, "Acme", "table[i]", "discounted"]
    assert [text for text in secrets if text.encode() in path.read_bytes()] == []
    with pytest.raises(IndexError, match=r"\n  at test_saved_safety\.py:\d+$"):
        fw.load(path)(table, torch.tensor([0, -9]))


@pytest.mark.parametrize("other", ["other small", "large"])
def test_a_small_program_runs_on_when_its_file_is_overwritten(linears, other, tmp_path):
    path, x = shutil.copy(linears["small"], tmp_path), np.ones((1, 256), np.float32)
    program = fw.load(path)
    before = program(x)
    shutil.copyfile(linears[other], path)
    assert np.array_equal(program(x), before)


def change_a_weight(path):
    with open(path, "r+b") as file:
        file.seek(100_000)
        file.write(b"\x7f" * 4)


@pytest.mark.parametrize("change", ["other large", "small", "a weight"])
def test_a_large_program_raises_when_its_file_is_overwritten(linears, change, tmp_path):
    path, x = shutil.copy(linears["large"], tmp_path), np.ones((1, 256), np.float32)
    program = fw.load(path)
    program(x)
    shutil.copy2(linears[change], path) if change in linears else change_a_weight(path)
    with pytest.raises(fw.InvalidInputError, match=r"large\.fw: the file was overwritten"):
        program(x)


def test_a_large_program_runs_on_while_its_bytes_stay_the_same(linears, tmp_path):
    path, x = shutil.copy(linears["large"], tmp_path), np.ones((1, 256), np.float32)
    program = fw.load(path)
    before = program(x)
    assert path in Path("/proc/self/maps").read_text(), "processes would not share the weights"
    for change in (
        lambda: os.utime(path),
        lambda: shutil.copyfile(linears["large"], path),
        lambda: os.replace(shutil.copy(linears["small"], tmp_path), path),
    ):
        change()
        assert np.array_equal(program(x), before)


def test_a_file_that_is_cut_short_during_a_call_ends_no_process(linears, tmp_path):
    code = """
        import faulthandler, os, shutil, sys, threading
        import numpy as np
        import fusewright as fw

        x = np.ones((1, 256), np.float32)
        for attempt in range(20):
            path = shutil.copy(*sys.argv[1:])
            program = fw.load(path)
            if attempt == 10:
                faulthandler.enable()  # it takes SIGBUS over
            before = program(x)
            threading.Timer(0.002, os.truncate, (path, 0)).start()
            try:
                while np.array_equal(program(x), before):
                    pass
            except fw.InvalidInputError as error:
                print(error)
    """
    assert python(code, linears["large"], tmp_path).count("was overwritten") == 20


def test_a_bus_error_elsewhere_still_ends_the_process(linears, tmp_path):
    code = """
        import faulthandler, mmap, os, sys
        import fusewright as fw

        program = fw.load(sys.argv[1])
        faulthandler.enable()
        program = fw.load(sys.argv[1])
        if os.fork() == 0:
            with open(sys.argv[2], "w+b") as file:
                file.truncate(4096)
                memory = mmap.mmap(file.fileno(), 4096)
                file.truncate(0)
                os._exit(memory[0])
        print(os.waitstatus_to_exitcode(os.wait()[1]))
    """
    assert python(code, linears["large"], tmp_path / "other") == "-7\n"


def test_it_loads_where_writable_memory_may_not_become_executable(linears):
    code = """
        import ctypes, sys
        import numpy as np
        import fusewright as fw

        PR_SET_MDWE, REFUSE_EXEC_GAIN = 65, 1
        if ctypes.CDLL(None).prctl(PR_SET_MDWE, REFUSE_EXEC_GAIN, 0, 0, 0) == 0:
            print(fw.load(sys.argv[1])(np.ones((1, 256), np.float32)).tolist())
    """
    printed = python(code, linears["small"])
    if not printed:
        pytest.skip("this kernel has no MemoryDenyWriteExecute")
    assert printed == f"{fw.load(linears['small'])(np.ones((1, 256), np.float32)).tolist()}\n"


def test_openmp_pinning_its_first_thread_hides_no_core():
    code = """
        import os, torch, fusewright as fw
        print(len(os.sched_getaffinity(0)), fw._native.usable_cores())
    """
    assert python(code, OMP_PROC_BIND="true") == f"1 {fw._native.usable_cores()}\n"


def test_files_of_other_kinds_are_named(tmp_path):
    path = tmp_path / "model.fw"
    for is_zip in True, False:
        torch.save({"weight": torch.ones(2)}, path, _use_new_zipfile_serialization=is_zip)
        with pytest.raises(fw.InvalidInputError, match=r"but one from torch\.save"):
            fw.load(path)
    path.write_text(f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 9\n")
    with pytest.raises(fw.InvalidInputError, match="but a Git LFS pointer"):
        fw.load(path)
    torch.export.save(export(nn.Linear(2, 2), (torch.ones(2),)), tmp_path / "model.pt2")
    with pytest.raises(fw.InvalidInputError, match=r"converts a \.pt2"):
        fw.load(tmp_path / "model.pt2")


def test_each_target_is_saved_once_under_its_own_name(tmp_path):
    program = fw.compile(export(nn.Linear(4, 2), (torch.ones(3, 4),)))
    for targets in None, ["host", fw._native.Target("host").name]:
        program.save(tmp_path / "model.fw", targets=targets)
        _, contents = fw._native.read_file(tmp_path / "model.fw", False)
        names = [each.target for each in contents.entries[0].programs]
        assert sorted(names) == sorted(set(names))
