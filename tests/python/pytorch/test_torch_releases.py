"""What keeps one build working with several releases of PyTorch, or with none."""

import ast
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
import torch

import fusewright as fw

PACKAGE = Path(fw.__file__).parent
SAVED = Path(__file__).parents[2] / "files/version-1.fw"


def private_torch_names(source):
    tree = ast.parse(source)
    used, imported = [], {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            used += [x.name for x in node.names]
            imported |= {x.asname: x.name for x in node.names if x.asname}
        elif isinstance(node, ast.ImportFrom):
            used += [f"{node.module}.{x.name}" for x in node.names]
            imported |= {x.asname or x.name: f"{node.module}.{x.name}" for x in node.names}
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute):
            root, _, rest = ast.unparse(node).partition(".")
            used.append(f"{imported.get(root, root)}.{rest}")
    return sorted(set(filter(is_private, used)))


def is_private(name):
    if not name.startswith("torch.") or name.startswith("torch.ops.") or name == "torch._check":
        return False
    return any(part.startswith("_") and not part.endswith("__") for part in name.split("."))


def test_private_names_are_kept_to_two_modules():
    found = {
        str(path.relative_to(PACKAGE)): names
        for path in PACKAGE.rglob("*.py")
        if (names := private_torch_names(path.read_text()))
    }
    assert found.keys() == {"_torch/private.py", "_loaded/pytorch.py"}


@pytest.mark.parametrize(
    ("source", "names"),
    [
        ("import torch._dynamo", ["torch._dynamo"]),
        ("from torch._ops import OpOverload", ["torch._ops.OpOverload"]),
        ("def f():\n  from torch.utils import _pytree as trees", ["torch.utils._pytree"]),
        ("torch._neg_view(x)", ["torch._neg_view"]),
        ("import torch.nn.functional as F\nF._pad", ["torch.nn.functional._pad"]),
        ("from torch import compiler\ncompiler._flag", ["torch.compiler._flag"]),
        ("torch._check(torch.__version__), torch.ops.aten._to_copy, self._own", []),
    ],
)
def test_the_search_finds_private_names(source, names):
    assert private_torch_names(source) == names


def output_of(script):
    return subprocess.check_output([sys.executable, "-c", textwrap.dedent(script)], text=True)


def test_nothing_is_imported_before_it_is_needed():
    script = f"""
        import sys, fusewright as fw
        program = fw.load({str(SAVED)!r})
        print("torch" in sys.modules)
        import torch
        program(torch.tensor([1, 2, 7]), {{"shift": 1}})
        print([name for name in ("torch._dynamo", "sympy") if name in sys.modules])"""
    assert output_of(script) == "False\n[]\n"


NEEDERS = [
    "fw.backend(None, [])",
    "fw.compile(abs)",
    "fw.explain(abs, 1)",
    "fw.verify(abs, 1)",
    "fw.quantize(None, 'int8')",
    "fw.load_quantized('.')",
    "fw.Tensor([1], None)",
    "fw.DTypeVar('T', None)",
    "fw.ops",
    "fw.testing",
]


def test_an_absent_torch_is_named():
    script = f"""
        import sys
        sys.modules["torch"] = None
        import fusewright as fw
        for call in {NEEDERS}:
            try:
                eval(call)
            except ImportError as error:
                print(str(error).partition(" needs ")[2])"""
    expected = "PyTorch 2.11 or later, which is not installed: pip install torch"
    assert output_of(script).splitlines() == [expected] * len(NEEDERS)


@pytest.mark.parametrize("release", ["2.9.1+cpu", "2.10.0"])
def test_an_old_torch_is_named(monkeypatch, release):
    monkeypatch.setattr(torch, "__version__", release)
    for name in ("ops", "testing"):
        monkeypatch.delitem(vars(fw), name, raising=False)
    for call in NEEDERS:
        with pytest.raises(fw.Error, match=r"needs PyTorch 2\.11 or later") as raised:
            eval(call)
        assert f"but {release} is installed" in str(raised.value)


@pytest.mark.parametrize("release", ["2.11.0a0+git1234567", "2.15.0.dev20270101", "3.0.0"])
def test_any_later_torch_is_accepted(monkeypatch, release):
    monkeypatch.setattr(torch, "__version__", release)
    fw.Tensor([1], torch.float32)
