"""Files with several entries, and with assets."""

import copy

import pytest
import torch
from torch.testing import assert_close

import fusewright as fw
from support import ledger
from support.c_programs import ROOT, build, run
from support.command import error_of, result_of

VERSION_2 = ROOT / "tests/files/version-2.fw"


@torch.no_grad()
def check_ledger(program):
    model, x = ledger.Ledger(), torch.rand(3, 32)
    assert list(program.entries) == ["add", "balance"]
    assert dict(program.assets) == ledger.ASSETS
    assert_close(program(x), model.add(x))
    assert_close(program.entries["add"](x=x[:1]), model.add(x[:1]))
    twin = copy.deepcopy(program)
    program.reset()
    assert_close(twin.entries["balance"](x), model.balance(x))
    assert_close(program.entries["balance"](x), x @ model.weight)


def test_the_second_format_still_opens():
    check_ledger(fw.load(VERSION_2))


def test_a_decoder_of_the_first_format_still_generates():
    """It is of a Llama with one layer. The tokens are what `transformers` generated."""
    program = fw.load(ROOT / "tests/files/version-1-decoder.fw")
    assert (list(program.entries), dict(program.assets)) == (["main"], {})
    assert list(program.decoder().generate([3, 1, 4], 8)) == [12, 4, 29, 0, 29, 21, 18, 12]


def test_entries_share_their_weights_and_their_state(tmp_path):
    ledger.save(tmp_path / "ledger.fw", ["host"])
    check_ledger(fw.load(tmp_path / "ledger.fw"))
    file = result_of("inspect", tmp_path / "ledger.fw")
    assert [x["bytes"] for x in file["weights"] + file["state"]] == [4096, 128]
    assert file["entries"]["balance"]["dimensions"] == [{"name": "rows", "min": 1, "max": 50}]
    assert file["assets"] == {"empty": 0, "words": 8}


@torch.no_grad()
def test_equal_weights_of_captured_modules_are_stored_once(tmp_path):
    first, x = torch.nn.Linear(256, 256), torch.rand(2, 256)
    entries = {"first": fw.compile(first), "second": fw.compile(copy.deepcopy(first))}
    for entry in entries.values():
        entry(x)
    fw.save(entries, tmp_path / "twins.fw", targets=["host"])
    assert (tmp_path / "twins.fw").stat().st_size < 1.5 * first.weight.nbytes
    assert_close(fw.load(tmp_path / "twins.fw").entries["second"](x), first(x))


def test_bench_takes_any_entry():
    timed = result_of("bench", VERSION_2, "--entry", "balance", "--dim", "rows=7", "--calls", "1")
    assert timed["inputs"][0]["shape"] == [7, 32]
    assert "the entries are add, balance" in error_of("bench", VERSION_2, "--entry", "other")


def test_what_cannot_be_an_entry_or_an_asset_is_refused(tmp_path):
    model, path = ledger.Ledger(), tmp_path / "ledger.fw"
    for entries, assets, message in [
        ({}, None, "at least one"),
        ({"add": model.add}, None, "pass it to compile first"),
        ({"add": fw.compile(model.add)}, {"words": "text"}, "from str to bytes"),
    ]:
        with pytest.raises(fw.InvalidInputError, match=message):
            fw.save(entries, path, assets=assets)
    assert not path.exists()


def test_the_c_api_lists_and_runs_them(tmp_path):
    run(build("entries", tmp_path), VERSION_2)
