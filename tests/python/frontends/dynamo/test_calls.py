"""What runs between Dynamo's guards and the kernels."""

import sys

import torch
from torch.testing import assert_close


def files_of_frames(call):
    files = set()
    sys.setprofile(lambda frame, event, _: event == "call" and files.add(frame.f_code.co_filename))
    try:
        call()
    finally:
        sys.setprofile(None)
    return files


def test_a_plain_graph_runs_no_python_of_ours_or_of_aot_autograd():
    compiled = torch.compile(lambda x, unused, y: (y - x, x.sum()), backend="fusewright")
    x, y = torch.randn(2, 5)
    assert_close(compiled(x, None, y), (y - x, x.sum()))
    files = files_of_frames(lambda: compiled(x, None, y))
    assert not [name for name in files if "/fusewright/_" in name or "runtime_wrappers" in name]
    assert torch._dynamo.config.record_runtime_overhead


def test_a_result_made_in_inference_mode_is_an_inference_tensor():
    compiled = torch.compile(lambda x: x + 1, backend="fusewright")
    with torch.inference_mode():
        assert compiled(torch.ones(3)).is_inference()
    assert not compiled(torch.ones(3)).is_inference()


def test_a_graph_that_switches_gradients_off_still_does():
    def switch(x):
        torch.set_grad_enabled(False)
        return x + 1

    compiled = torch.compile(switch, backend="fusewright")
    for _ in range(2):
        with torch.enable_grad():
            compiled(torch.ones(3))
            assert not torch.is_grad_enabled()
