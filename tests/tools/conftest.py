"""The surroundings in which the tests run tlc."""

import os
from pathlib import Path

import pytest


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TLC_TUNING_FILE", "tuning.json")


@pytest.fixture
def on_fake_driver(monkeypatch: pytest.MonkeyPatch) -> None:
    """A GPU called Fake, on which every launch does nothing and takes 1 ms."""
    if "TLC_FAKE_DRIVER" not in os.environ:
        pytest.skip("TLC_FAKE_DRIVER does not name the folder of the stand-in driver")
    monkeypatch.setenv("LD_LIBRARY_PATH", os.environ["TLC_FAKE_DRIVER"])
