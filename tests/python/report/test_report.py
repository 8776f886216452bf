"""What `explain` shows beyond its counts, and the `fusewright` command."""

import json
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import pytest
import torch

import fusewright as fw
from support.cases import CASES, basics  # noqa: F401


def two_layers(x, w):
    hidden = (x.clone() @ w).relu()
    return (hidden @ w).softmax(-1)


ARGS = torch.randn(50, 64), torch.randn(64, 64)


def test_the_text_tells_the_whole_story():
    report = fw.explain(two_layers, *ARGS)
    (change,) = [change for change in report.changes if change.name == "fold_clone"]
    assert (change.op, change.type) == ("copy", "f32[50, 64]")
    assert "hidden = (x.clone() @ w).relu()" in change.source
    assert set(report.seconds) == {
        "import",
        "passes",
        "fusion",
        "lowering",
        "memory plan",
        "machine code",
    }
    before, after = str(report).split("after the passes:\n")
    assert "= copy" in before
    assert "= copy" not in after
    for text in (
        "fold_clone: copy f32[50, 64], at",
        "not fused with kernel 0, which passes it f32[50, 64]",
    ):
        assert text in after


@pytest.mark.parametrize(
    ("fn", "reason"),
    [
        (lambda x: x.softmax(1) @ x, "a matmul reads each element many times"),
        (lambda x: (x @ x).sum(1), "needs whole rows"),
        (lambda x: (x @ x)[1:] * 2, "a slice, a window or a broadcast"),
        (lambda x: (y := x @ x) + y.t(), "at two positions"),
        (lambda x: torch.cat([x @ x, x]).sum(), "concatenation"),
        (lambda x: torch.special.bessel_j0(x * 2) * 2, "a call lies between them"),
        (lambda x: x.cumsum(0) * 2, "a scan has no epilogue"),
        (lambda x: x @ x.exp().sin(), "too costly to compute again"),
        (lambda x: (x @ x) * (x @ x.t()), "a sibling"),
    ],
)
def test_why_neighbours_are_not_fused(fn, reason):
    assert any(reason in b.reason for b in fw.explain(fn, torch.randn(9, 9)).boundaries)


@pytest.mark.parametrize("dynamic", [False, True])
def test_peak_memory_counts_what_is_alive_at_once(dynamic):
    def chain(x):
        for axis in (0, 1) * 5:
            x = x.softmax(axis)
        return x

    x = torch.randn(64, 128)
    assert 3 * x.nbytes <= fw.explain(chain, x, dynamic=dynamic).peak_memory < 4 * x.nbytes


def test_a_profile_times_each_kernel_and_changes_nothing(tmp_path):
    def fn(x, w):
        x.add_(1)
        torch._dynamo.graph_break()
        return two_layers(x, w)

    x = torch.zeros(50, 64)
    report = fw.explain(fn, x, ARGS[1], profile=True, dynamic=True)
    assert torch.equal(x, torch.ones(50, 64))
    assert all(kernel.seconds > 0 and kernel.share_of_peak > 0 for kernel in report.kernels)
    assert [k.operations for k in report.kernels if k.kind == "matmul"] == [2 * 50 * 64 * 64] * 2
    assert "% of the peak" in str(report)

    report.save_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert {e["name"] for e in events} == {
        f"kernel {i}, {k.kind}" for i, k in enumerate(report.kernels)
    }
    with pytest.raises(fw.InvalidInputError, match="profile=True"):
        fw.explain(two_layers, *ARGS).save_trace(tmp_path / "none.json")


@pytest.mark.parametrize("streams", [False, True])
def test_streams_run_the_towers_a_layer_at_a_time(streams, tmp_path):
    fn, (args,) = CASES["streams-forty_inputs_in_ten_towers"].build()
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        fw.explain(fn, *args, profile=True, streams=streams).save_trace(tmp_path / "trace.json")
    finally:
        torch.set_num_threads(threads)
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    order = [event["args"]["ops"] for event in events]
    first_hidden_layer = next(i for i, ops in enumerate(order) if "max" in ops)
    assert sum("gather" in ops for ops in order[:first_hidden_layer]) == (10 if streams else 1)


def test_the_page_stands_alone_and_keeps_the_users_names_as_text(tmp_path):
    hostile = '</code></pre></title><img src=x onerror="alert(1)">$summary'
    source = tmp_path / "<b>model.py"
    source.write_text(f"def fn(x):\n    return (x.clone() @ x).matrix_exp().sum(1)  # {hostile}\n")
    names = {}
    exec(compile(source.read_text(), source, "exec"), names)
    fw.explain(names["fn"], torch.randn(9, 9)).save_html(tmp_path / "report.html")

    tags, texts = [], []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.handle_data = texts.append
    parser.feed((tmp_path / "report.html").read_text())
    assert any(hostile in text and "<b>model.py" in text for text in texts)
    assert not {"img", "b", "link"} & {tag for tag, _ in tags}
    assert all(a.get("href", "#").startswith("#") and "src" not in a for _, a in tags)
    assert sum("data-kernel" in attributes for _, attributes in tags) == 2


GRAPH = """graph(%x: f32[n]) {
  %0 = copy %x text="clone" : f32[n]
  %1 = neg %0 : f32[n]
  return %0
}
"""


def opt(*arguments, text=None):
    command = [Path(sys.executable).with_name("fusewright"), "opt", *arguments]
    result = subprocess.run(command, input=text, capture_output=True, text=True)
    return result.returncode, result.stdout + result.stderr


def test_opt_runs_the_passes_that_it_is_given(tmp_path):
    (tmp_path / "g.ir").write_text("\ufeff" + GRAPH, newline="\r\n")
    assert opt(tmp_path / "g.ir") == (0, "graph(%0: f32[n]) {\n  return %0\n}\n")
    kept = "graph(%0: f32[n]) {\n  %1 = neg %0 : f32[n]\n  return %0\n}\n"
    assert opt("--passes", "fold_clone,fold_add", "-", text=GRAPH) == (0, kept)


def test_opt_names_what_is_wrong(tmp_path):
    for arguments, text, message in [
        (["-"], GRAPH.replace("neg", "frob"), "-: line 3, column 8: expected an op"),
        (["--passes", "fold", "-"], GRAPH, "there is no pass 'fold'; the passes are"),
        ([tmp_path / "absent.ir"], None, "No such file"),
    ]:
        status, output = opt(*arguments, text=text)
        assert (status, message in output, "Traceback" in output) == (1, True, False)
