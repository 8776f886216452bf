"""`Program.save` and `fw.load`."""

import os
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.export import Dim, export
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close

import fusewright as fw
from fusewright._loaded.describe import describe
from support import sampler
from support.harness import Wrap, examples_in

VERSION_1 = Path(__file__).parents[2] / "files/version-1.fw"
ROWS = ({0: Dim("rows")},)
VECTOR = fw.Tensor([fw.Dim("N")], torch.float32)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.fw"


def saved(path, module, *example, shapes=None, **options):
    module = module if isinstance(module, torch.nn.Module) else Wrap(module)
    fw.compile(export(module, example, dynamic_shapes=shapes), **options).save(
        path, targets=["host"]
    )
    return fw.load(path)


def saved_typed(path, function):
    fw.compile(function).overloads[()].save(path, targets=["host"])
    return fw.load(path)


def check_sampler(program):
    model = sampler.Sampler()
    for rows, shift in [(1, 3), (7, 0), (0, 9), (12, 2)]:
        ids = torch.arange(rows) % 10
        with torch.no_grad():
            expected = model(ids, {"shift": shift})
        actual = program(ids, extra={"shift": shift})
        assert ((actual["noise"] >= 0) & (actual.pop("noise") < 1)).all()
        assert (actual.pop("mode"), type(actual["rows"])) == ("plain", int)
        assert (type(actual["values"]), type(actual["state"])) == (tuple, list)
        assert_close(actual, {key: expected[key] for key in ("values", "odd", "state", "rows")})


def test_the_first_format_still_opens():
    program = fw.load(VERSION_1)
    check_sampler(program)
    assert program.inputs == (
        fw.Port("ids", "int64", ("rows",)),
        fw.Port("extra['shift']", "int64", ()),
    )
    assert program.outputs[0] == fw.Port("values.0", "float32", ("rows", 16))
    assert dict(program.metadata) == {"about": "tests/python/sampler.py"}


def test_a_new_file_has_state_of_its_own_and_the_best_code(path):
    fw.compile(sampler.exported()).save(path)
    program, other = fw.load(path), fw.load(path, threads=3)
    check_sampler(program)
    check_sampler(other)
    program.reset()
    check_sampler(program)
    runnable = [target["name"] for target in describe(path)["targets"] if target["runs_here"]]
    assert program.target == runnable[0] == fw._native.Target("host").name
    assert runnable[-1] in ("x86-64", "neon")


def test_random_numbers_follow_the_library_s_seed():
    program, draws = fw.load(VERSION_1), []
    for seed in (1, 1, 2):
        torch.manual_seed(seed)
        draws.append(program(torch.tensor([1]), {"shift": 1})["noise"].tolist())
    assert draws[0] == draws[1] != draws[2]


def test_it_runs_without_torch():
    script = f"""
        import sys
        sys.modules["torch"] = None
        import numpy as np, fusewright as fw
        print(fw.load({str(VERSION_1)!r})(np.array([1, 2, 7]), {{"shift": 1}})["odd"].tolist())"""
    command = [sys.executable, "-c", textwrap.dedent(script)]
    assert subprocess.check_output(command, text=True) == "[1, 7]\n"


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ((np.zeros(2), {"shift": 1}), r"ids is f64\[2\], expected i64 of rank 1"),
        ((np.zeros(2, complex), {"shift": 1}), "ids has the dtype complex128"),
        ((np.zeros(5000, int), {"shift": 1}), r"\(rows\) is 5000, expected at most 4096"),
        ((np.array([10]), {"shift": 1}), "index 10 is out of range.*\n  at sampler.py"),
        (([1], {"shift": 1}), "ids is a list, expected a NumPy array or a tensor"),
        ((torch.ones(1, device="meta"), {"shift": 1}), "ids is not a dense tensor on the CPU"),
        ((np.array([1]), {"shift": 1.5}), r"extra\['shift'\] is 1.5, expected a value of int64"),
        ((np.array([1]), {"shift": 2**70}), "expected a value of int64"),
        ((np.array([1]), {}), r"extra has the keys \[\], expected \['shift'\]"),
        ((np.array([1]), {"shift": 1}, "other"), "mode is 'other', but .* saved for 'plain'"),
        ((np.array([1]),), r"expected the arguments \['ids', 'extra', 'mode'\]"),
    ],
)
def test_a_wrong_argument_is_named(args, message):
    with pytest.raises(fw.InvalidInputError, match=message):
        fw.load(VERSION_1)(*args)


def test_arrays_may_lie_in_memory_in_any_way(path):
    program = saved(path, lambda x: (x.t()[1:], x), torch.ones(3, 4).t(), shapes=ROWS)
    x = np.arange(15, dtype=np.float32).reshape(5, 3)
    misaligned = np.frombuffer(b"0" + x.tobytes(), np.float32, offset=1).reshape(5, 3)
    for given in (x, np.asfortranarray(x), x.astype(">f4"), x[::-2], misaligned):
        view, same = program(given)
        assert (view.tolist(), same.tolist()) == (given.T[1:].tolist(), given.tolist())
        assert not np.shares_memory(same, given)
    assert_close(program(torch._neg_view(torch.ones(3, 2).t()))[1], -torch.ones(2, 3))


def test_a_changed_argument_is_changed_in_place(path):
    program = saved(path, lambda x: x.add_(1) * 2, torch.ones(3), shapes=ROWS)
    for x in (np.zeros(6, np.float32), torch.zeros(6)):
        assert program(x[::2]).tolist() == [2, 2, 2]
        assert program(x[:2]).tolist() == [4, 2]
        assert x.tolist() == [2, 1, 1, 0, 1, 0]
    with pytest.raises(fw.InvalidInputError, match="changes x, which is read-only"):
        program(np.broadcast_to(np.float32(1), 3))


def test_a_changed_argument_may_overlap_no_other_however_it_lies(path):
    def fn(self: VECTOR, other: VECTOR):
        return self.add_(1) + other

    program, x = saved_typed(path, fn), np.zeros(4, np.float32)
    for pair in [(x[::2], x[::2]), (x[:2], x[::-2]), (torch.from_numpy(x)[::2], x[2:])]:
        with pytest.raises(
            fw.UnsupportedError, match=r"changes self, whose memory overlaps.*other"
        ):
            program(*pair)
    with pytest.raises(fw.InvalidInputError, match="whose elements share memory"):
        program(np.lib.stride_tricks.as_strided(x, [2], [0]), x[2:])
    assert program(self=x[1::-1], other=x[2:]).tolist() == [1, 1]


def test_a_typed_function_keeps_its_defaults_and_the_places_of_its_constants(path):
    def fn(x: VECTOR, shift=0.5, act=torch.relu, scale: float = 2, *, times: int = 3):
        return act(x) * scale * times + shift

    program, x = saved_typed(path, fn), torch.ones(2)
    for args, kwargs in [((), {}), ((0.5,), {}), ((), {"scale": 4.0, "times": 1, "shift": 0.5})]:
        assert_close(program(x, *args, **kwargs), fn(x, *args, **kwargs))
    with pytest.raises(fw.InvalidInputError, match=r"shift is 1\.0, but .* saved for 0\.5"):
        program(x, 1.0)
    with pytest.raises(fw.InvalidInputError, match=r"act is 4\.0, but .* saved for its default"):
        program(x, 0.5, 4.0)


def test_state_of_one_element_may_have_any_stride(path):
    count = torch.arange(9.0).view(3, 3)[:1, 1]

    def fn(x: VECTOR):
        return x + count.add_(1)

    program = saved_typed(path, fn)
    assert [program(torch.zeros(1)).item() for _ in range(2)] == [2, 3]


def test_a_weight_that_no_longer_fits_is_refused(path):
    model = torch.nn.Linear(2, 2)
    program = fw.compile(export(model, (torch.ones(2),)))
    model.double()
    with pytest.raises(fw.InvalidInputError, match=r"weight is now torch\.float64\[2, 2\]"):
        program.save(path)


def test_outputs_have_distinct_names(path):
    program = saved(path, lambda x: {"a.b": x + 1, "a": {"b": x + 2}}, torch.ones(1))
    assert [port.name for port in program.outputs] == ["a.b", "a.b_"]


def test_tracing_through_it_is_refused(path):
    program, x = saved(path, torch.neg, torch.ones(2)), torch.ones(2)
    with FakeTensorMode(allow_non_fake_inputs=True), pytest.raises(fw.Error, match="cannot trace"):
        program(x)
    with pytest.raises(fw.Error, match="cannot trace"):
        make_fx(lambda x: program(x))(x)


def test_a_loop_that_never_runs_returns_a_copy(path):
    def fn(x):
        return torch.while_loop(lambda x: x.sum() > 9, lambda x: (x / 2,), (x,))[0]

    x = np.ones(3, np.float32)
    y = saved(path, fn, torch.ones(3))(x)
    assert y.tolist() == [1, 1, 1]
    assert not np.shares_memory(x, y)


def test_bfloat16_works_in_numpy_too(path):
    program = saved(path, lambda x: x * 3, torch.ones(2, dtype=torch.bfloat16))
    y = program(np.array([1, 2], ml_dtypes.bfloat16))
    assert (y.dtype, y.tolist()) == (ml_dtypes.bfloat16, [3, 6])


@dataclass
class Pair:
    first: torch.Tensor
    second: torch.Tensor


torch.export.register_dataclass(Pair)


def test_other_classes_come_back_by_their_names(path):
    example = Pair(torch.ones(2, 3), torch.arange(3.0))
    program = saved(path, lambda x: Pair(x.first.max(1), x.second.sum().item()), example)
    assert [port.name for port in program.outputs] == ["first.values", "first.indices", "second"]
    result = program(example)
    assert (result["first"].values.tolist(), result["second"]) == ([1, 1], 3.0)


def test_packed_weights_give_eager_s_answers_on_many_threads(path):
    sizes = [(40, 112), (112, 16), (16, 7)]
    model = torch.nn.Sequential(*(torch.nn.Linear(*size) for size in sizes)).requires_grad_(False)
    program = saved(path, model, torch.ones(3, 40), shapes=ROWS)
    shapes = [x["shape"] for x in describe(path)["weights"] if x["name"].endswith("weight")]
    assert shapes == [[7, 40, 16], [1, 112, 16], [7, 16]]
    batches = [torch.randn(rows, 40) for rows in (0, 1, 2, 5, 64, 300) * 4]
    with ThreadPoolExecutor(3) as pool:
        assert_close(list(pool.map(program, batches)), list(map(model, batches)))


@pytest.mark.parametrize("transposed", [False, True])
def test_tied_weights_are_stored_once(path, transposed):
    class Tied(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.words = torch.nn.Embedding(4096, 64)
            self.head = (
                torch.nn.Parameter(self.words.weight.t()) if transposed else self.words.weight
            )

        def forward(self, ids):
            return self.words(ids) @ (self.head if transposed else self.head.t())

    model, ids = Tied().requires_grad_(False), torch.tensor([5, 4095])
    assert_close(saved(path, model, ids)(ids), model(ids))
    assert 1 < path.stat().st_size / model.head.nbytes < 1.1


@pytest.mark.parametrize("scheme", ["fp8", "mxfp8", "int8"])
def test_quantized_weights_stay_small(path, scheme):
    model = fw.quantize(torch.nn.Sequential(torch.nn.Linear(512, 512)), scheme)
    x = torch.randn(5, 512)
    with torch.no_grad():
        assert_close(saved(path, model, x, shapes=ROWS)(x), model(x))
    assert path.stat().st_size < 512 * 512 * 1.3


def test_a_file_keeps_the_weights_that_it_was_saved_with(path):
    model, x = torch.nn.Linear(4, 16).requires_grad_(False), torch.ones(2, 4)
    program = fw.compile(export(model, (x,)))
    model.weight.fill_(1)
    program.save(path, targets=["host"])
    first, expected = fw.load(path), model(x)
    model.weight.fill_(2)
    program.save(path, targets=["host"])
    assert_close([first(x), fw.load(path)(x)], [expected, model(x)])


@pytest.mark.filterwarnings("ignore::fusewright.FallbackWarning")
def test_a_fallback_is_refused_and_the_old_file_stays(path):
    path.write_text("old")
    with pytest.raises(fw.UnsupportedError, match=r"(?s)needs PyTorch.*bessel_j0.*bessel_y1"):
        saved(path, lambda x: torch.special.bessel_y1(torch.special.bessel_j0(x)), torch.ones(2))
    with pytest.raises(fw.UnsupportedError, match=r"rand_like.*eager_random.*\n  at .*harness"):
        saved(path, torch.rand_like, torch.ones(2), eager_random=True)
    with pytest.raises(fw.UnsupportedError, match=r"pow.*Python numbers\n  at .*harness"):
        saved(path, lambda x: x * 2 ** x.shape[0], torch.ones(2), shapes=ROWS)
    assert [(x.name, x.read_text()) for x in path.parent.iterdir()] == [("model.fw", "old")]


def test_wrong_places_and_settings_are_named(path):
    program = fw.compile(export(Wrap(torch.neg), (torch.ones(2),)))
    os.mkfifo(pipe := path.with_name("pipe"))
    for call in (program.save, fw.load):
        with pytest.raises(FileNotFoundError, match="nowhere"):
            call(path / "nowhere.fw")
        with pytest.raises(IsADirectoryError):
            call(path.parent)
        with pytest.raises(fw.InvalidInputError, match="pipe: it is not a regular file"):
            call(pipe)
        with pytest.raises(fw.InvalidInputError, match="expected the path of a file"):
            call(3)
    for settings, message in [
        ({"targets": "avx2"}, "expected a list"),
        ({"targets": ["z80"]}, "unknown target 'z80'"),
        ({"metadata": {"n": 1}}, "from str to str"),
        ({"metadata": {"n": "a\0b"}}, "without NUL"),
        ({"metadata": {"n": "\udc80"}}, "in Unicode"),
    ]:
        with pytest.raises(fw.InvalidInputError, match=message):
            program.save(path, **settings)
    with pytest.raises(fw.InvalidInputError, match="threads is 0"):
        fw.load(VERSION_1, threads=0)


def test_a_file_for_another_cpu_says_what_it_needs(path):
    foreign, needs = next(
        pair
        for pair in [("neon", "aarch64"), ("avx2", "x86-64")]
        if not fw._native.runs_on_host(pair[0])
    )
    program = fw.compile(export(Wrap(torch.neg), (torch.ones(2),)), target=foreign)
    with pytest.raises(fw.InvalidInputError, match="this CPU cannot run"):
        program(torch.ones(2))
    program.save(path)
    with pytest.raises(fw.UnsupportedError, match=rf"model\.fw: this CPU cannot run it.*{needs}"):
        fw.load(path)


def test_every_changed_byte_and_every_cut_is_noticed(path):
    whole = VERSION_1.read_bytes()
    path.write_bytes(whole)
    with path.open("r+b", buffering=0) as file:
        for position, byte in enumerate(whole):
            os.pwrite(file.fileno(), bytes([byte ^ 1 << position % 8]), position)
            with pytest.raises(fw.Error, match=r"model\.fw: .*(damaged|not a fusew|newer)"):
                fw.load(path)
            os.pwrite(file.fileno(), bytes([byte]), position)
        for length in [*range(len(whole) - 1, 100, -97), *range(100, 0, -1)]:
            file.truncate(length)
            with pytest.raises(fw.InvalidInputError, match=r"model\.fw: the file is truncated"):
                fw.load(path, check_weights=False)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: b"", "it is empty"),
        (lambda data: b"PK\3\4" + data, "a zip archive"),
        (lambda data: data.replace(b"\r\n", b"\n"), "not a fusewright file"),
        (lambda data: data + b"\n", "1 bytes follow its end"),
        (lambda data: data[:8] + b"\xff" + data[9:], "newer fusewright: its format is version 255"),
    ],
)
def test_another_kind_of_file_is_named(path, change, message):
    path.write_bytes(change(VERSION_1.read_bytes()))
    with pytest.raises(fw.Error, match=message):
        fw.load(path)


def test_the_check_of_the_weights_can_be_skipped(path):
    data = bytearray(VERSION_1.read_bytes())
    data[64] ^= 1
    path.write_bytes(data)
    with pytest.raises(fw.InvalidInputError, match="its weights fail their checksum"):
        fw.load(path)
    assert fw.load(path, check_weights=False)(np.array([3]), {"shift": 1})["odd"] == [3]


@pytest.mark.long
def test_a_file_may_be_larger_than_4_gb(path):
    class Large(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("table", torch.zeros(2**20 + 8, 1024))
            self.register_buffer("after", torch.arange(1024.0))

        def forward(self, ids):
            return self.table[ids] + self.after

    model, ids = Large(), torch.tensor([0, 2**19, 2**20 + 7])
    model.table[ids] = torch.randn(3, 1024)
    assert_close(saved(path, model, ids)(ids), model(ids))
    assert path.stat().st_size > 2**32
    path.unlink()


def test_the_examples_of_the_manual_run(tmp_path, monkeypatch):
    examples, names = examples_in("docs/saving.md"), {}
    monkeypatch.chdir(tmp_path)
    for example in examples:
        exec(example, names)
    assert names["y"].shape == (3, 2)


def test_a_loop_whose_first_result_nothing_reads(tmp_path):
    class Doubling(torch.nn.Module):
        def forward(self, x):
            start = torch.zeros((), dtype=torch.int64), x
            return torch.while_loop(lambda i, y: i < 3, lambda i, y: (i + 1, y * 2), start)[1]

    x, path = torch.randn(5), tmp_path / "loop.fw"
    fw.compile(torch.export.export(Doubling(), (x,)), fallback=False).save(path, targets=["host"])
    assert torch.equal(fw.load(path)(x), 8 * x)
