"""Programs that outlast the process."""

import os
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import fusewright as fw


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("FUSEWRIGHT_CACHE_DIR", str(tmp_path / "new/cache"))
    monkeypatch.delenv("FUSEWRIGHT_CACHE_MB")
    return tmp_path / "new/cache"


def scaled(factor=2.0, **options):
    torch.compiler.reset()
    return torch.compile(lambda x: x.abs() * factor, backend="fusewright", options=options)(
        torch.tensor([-1.0, 3.0])
    ).tolist()


def entries(folder):
    return {path.name: path.stat().st_ino for path in folder.iterdir()}


def test_processes_share_it_and_a_later_one_generates_no_code(folder):
    script = """if True:
        import fusewright._native as native
        from fusewright._base.disk_cache import disk_cache
        compiled = 0
        for n in range(2, 12):
            text = f"graph(%x: f32[m, {n}]) {{\\n%y = sum %x axes=[1] : f32[m]\\nreturn %y\\n}}"
            graph, host = native.Graph.parse(text), native.Target("host")
            report = native.compile(graph, host, [], [], True, None, disk_cache(), {}).report
            compiled += report.kernels_compiled
        print(compiled)"""

    def kernels_compiled(_=None):
        return int(subprocess.check_output([sys.executable, "-c", script]))

    with ThreadPoolExecutor(3) as pool:
        assert sum(pool.map(kernels_compiled, range(3))) >= 10
    assert (kernels_compiled(), len(entries(folder))) == (0, 10)


def test_it_is_private_and_a_hit_is_counted(folder):
    scaled()
    before, hits = entries(folder), fw.stats().cache_hits
    assert scaled() == [2, 6]
    assert (entries(folder), fw.stats().cache_hits) == (before, hits + 1)
    modes = [stat.S_IMODE(x.stat().st_mode) for x in (folder.parent, folder, *folder.iterdir())]
    assert modes == [0o700, 0o700, 0o600]


def test_constants_options_targets_and_rules_make_other_entries(folder):
    def rule(factor):
        return fw.rule(pattern=lambda x: x.abs(), check=False, name="same")(lambda x: x * factor)

    lesser = list(filter(fw._native.runs_on_host, fw._native.target_names()))[-1]
    assert scaled(0.0) == scaled(-0.0) == [0, 0]
    assert scaled() == scaled(streams=False) == scaled(target=lesser) == [2, 6]
    assert scaled(disable=["shrink_sums"]) == [2, 6]
    assert (scaled(rules=[rule(5)]), scaled(rules=[rule(7)])) == ([-10, 30], [-14, 42])
    assert len(entries(folder)) == 8


@pytest.mark.parametrize("harm", ["cut", "flipped", "misnamed", "writable by others"])
def test_a_bad_entry_is_replaced(folder, harm):
    scaled(3.0)
    (other,) = folder.iterdir()
    scaled()
    (entry,) = set(folder.iterdir()) - {other}
    good = entry.read_bytes()
    bad = {
        "cut": good[:99],
        "flipped": good[:70] + b"?" + good[71:],
        "misnamed": other.read_bytes(),
    }
    entry.write_bytes(bad.get(harm, good))
    entry.chmod(0o600 if harm in bad else 0o666)
    assert scaled() == [2, 6]
    assert (entry.read_bytes(), stat.S_IMODE(entry.stat().st_mode)) == (good, 0o600)


def test_a_folder_that_cannot_be_written_only_costs_a_compile(tmp_path, folder, monkeypatch):
    (tmp_path / "file").touch()
    for place in ("/proc/self", tmp_path / "file", tmp_path / "file/below"):
        monkeypatch.setenv("FUSEWRIGHT_CACHE_DIR", str(place))
        assert scaled() == [2, 6]


def test_it_drops_what_was_used_longest_ago_and_nothing_else(folder, monkeypatch):
    scaled()
    (used,) = folder.iterdir()
    (foreign := folder / "notes.txt").write_bytes(bytes(100_000))
    limit = used.stat().st_size * 3.5
    monkeypatch.setenv("FUSEWRIGHT_CACHE_MB", str(limit / 1e6))
    inode = used.stat().st_ino
    for factor in range(3, 9):
        for path in folder.iterdir():
            os.utime(path, (0, path.stat().st_mtime - 10))
        scaled()
        scaled(float(factor))
    assert (len(entries(folder)), used.stat().st_ino, foreign.exists()) == (4, inode, True)


def test_the_environment_places_it(tmp_path, folder, monkeypatch):
    monkeypatch.setenv("FUSEWRIGHT_CACHE_MB", "0")
    scaled()
    assert not folder.exists()
    monkeypatch.setenv("FUSEWRIGHT_CACHE_MB", "plenty")
    with pytest.raises(RuntimeError, match="FUSEWRIGHT_CACHE_MB is 'plenty'"):
        scaled()
    monkeypatch.delenv("FUSEWRIGHT_CACHE_MB")
    monkeypatch.delenv("FUSEWRIGHT_CACHE_DIR")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    scaled()
    assert len(entries(tmp_path / "fusewright")) == 1


def test_pytorchs_switch_for_all_caches_turns_it_off(folder):
    with torch.compiler.config.patch(force_disable_caches=True):
        scaled()
    assert not folder.exists() or not entries(folder)
    scaled()
    assert entries(folder)
