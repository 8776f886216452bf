"""`nn.LSTM`, `nn.GRU` and `nn.RNN`, as loops."""

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import fusewright as fw
from support.harness import Wrap, assert_matches_eager

SEQUENCES = fw.Tensor((3, fw.Dim("steps"), 5), torch.float32)

LAYERS = {
    "lstm": lambda: nn.LSTM(5, 8, 2, batch_first=True, bidirectional=True),
    "projected": lambda: nn.LSTM(5, 8, batch_first=True, bias=False, proj_size=4),
    "gru": lambda: nn.GRU(5, 8, batch_first=True),
}


@pytest.mark.filterwarnings("ignore:LSTM with projections")
@pytest.mark.parametrize("name", LAYERS)
@torch.no_grad()
def test_one_compilation_serves_any_length(name):
    layer = LAYERS[name]().eval()

    def fn(x: SEQUENCES):
        return layer(x)

    program = fw.compile(fn, fallback=False)
    for steps in (1, 7, 8, 75, 531):
        x = torch.randn(3, steps, 5)
        assert_close(program(x), layer(x))
    with pytest.raises(RuntimeError, match="empty"):
        program(torch.randn(3, 0, 5))


@pytest.mark.filterwarnings("ignore:The tensor attributes")
@pytest.mark.parametrize("steps", [3, 21])
@torch.no_grad()
def test_an_exported_layer_in_a_file(steps, tmp_path):
    layer = nn.RNN(5, 8, nonlinearity="relu" if steps == 3 else "tanh", bidirectional=True)
    args = torch.randn(steps, 2, 5), torch.randn(2, 2, 8)
    program = fw.compile(torch.export.export(layer, args), verify=True)
    program.save(tmp_path / "rnn.fw", targets=["host"])
    assert_close((program(*args), fw.load(tmp_path / "rnn.fw")(*args)), (layer(*args),) * 2)


@pytest.mark.filterwarnings("ignore:The tensor attributes")
@torch.no_grad()
def test_only_the_last_state(tmp_path):
    layer, x = nn.LSTM(5, 8, bidirectional=True), torch.randn(19, 2, 5)
    classifier = Wrap(layer)
    classifier.register_forward_hook(lambda module, args, results: results[1][0])
    fw.compile(torch.export.export(classifier, (x,))).save(tmp_path / "last.fw", targets=["host"])
    assert_close(fw.load(tmp_path / "last.fw")(x), classifier(x))


def test_where_dynamo_lets_an_lstm_through():
    layer = nn.LSTM(5, 8, bidirectional=True).eval()
    with torch._dynamo.config.patch(allow_rnn=True):
        assert_matches_eager(layer, (torch.randn(11, 2, 5),))
