"""Assignments to `.data` in a typed function."""

import pytest
import torch

import fusewright as fw


def test_replacing_a_tensors_data_is_refused():
    def replace(x: fw.Tensor([3], torch.float32)):
        y = x + 1
        y.data = x * 5
        return y

    with pytest.raises(fw.UnsupportedError, match=r"assigns to a tensor's \.data"):
        fw.compile(replace)(torch.ones(3))


def test_changing_a_tensors_data_in_place_is_traced():
    def increase(x: fw.Tensor([3], torch.float32)):
        y = x + 1
        y.data += x * 5
        return y

    assert fw.compile(increase)(torch.ones(3)).tolist() == [7, 7, 7]
