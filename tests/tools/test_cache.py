"""The disk cache, through the tlc command."""

import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.tools.command import COPY, tlc


@pytest.fixture(autouse=True)
def with_own_cache(in_scratch_folder: None, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("TLC_CACHE_DIR", "cache")
    monkeypatch.delenv("TLC_CACHE_MB")
    Path("copy.mlir").write_text(COPY.replace("TYPE", "f32"))


def entries() -> dict[str, int]:
    """An entry that is written again has a new inode."""
    return {file.name: file.stat().st_ino for file in Path("cache").iterdir()}


def test_show_and_clear() -> None:
    assert re.fullmatch(r"folder +/.*/cache\nentries +0\nsize +0.0 of 512 MiB\n", tlc("cache"))
    assert not Path("cache").exists()
    first = tlc("compile", "copy.mlir")
    written = entries()
    assert tlc("compile", "copy.mlir", "-DM=77") == first
    assert entries() == written
    assert "entries  1\n" in tlc("cache", "show")
    assert "entries  0\n" in tlc("cache", "clear")
    assert not entries()
    tlc("cache", "empty", status=2)


def test_eight_processes_race_for_one_entry() -> None:
    expected = tlc("compile", "copy.mlir", TLC_CACHE_MB="0")
    assert not Path("cache").exists()
    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(lambda _: tlc("compile", "copy.mlir"), range(8))) == {expected}
    (entry,) = Path("cache").iterdir()
    entry.write_bytes(entry.read_bytes().replace(b".entry", b".entrz"))
    assert tlc("compile", "copy.mlir") == expected
    assert b".entrz" not in entry.read_bytes()


def test_where_it_is() -> None:
    home = Path.cwd() / "home"
    tlc("compile", "copy.mlir", TLC_CACHE_DIR="", XDG_CACHE_HOME="", HOME=str(home))
    assert len(list((home / ".cache/tlc").iterdir())) == 1
    shutil.rmtree(home)
    assert f"{home}/tlc\n" in tlc("cache", TLC_CACHE_DIR="", XDG_CACHE_HOME=str(home))
    assert "no home folder" in tlc("cache", TLC_CACHE_DIR="", XDG_CACHE_HOME="", HOME="")


def test_a_folder_that_cannot_be_used_costs_a_warning() -> None:
    output = tlc("compile", "copy.mlir", TLC_CACHE_DIR="copy.mlir/cache")
    assert ".entry" in output
    assert "warning: compiled code is not kept on disk: cannot open" in output
    assert "not used: its limit is 0" in tlc("cache", TLC_CACHE_MB="0")
    assert "TLC_CACHE_MB is '1G'" in tlc("compile", "copy.mlir", TLC_CACHE_MB="1G", status=1)
