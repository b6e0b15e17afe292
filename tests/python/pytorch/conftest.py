"""Each test that asks for a device runs on CPU tensors, and on the GPU if PyTorch and tlc both have one."""

import os
import sys
from collections.abc import Iterator
from importlib import import_module

import pytest
import tlc
import torch

# The default configurations of a few of transformers' models would download others.
os.environ["HF_HUB_OFFLINE"] = "1"


@pytest.fixture
def gpu() -> str:
    if problem := tlc.gpu_problem() if torch.cuda.is_available() else "PyTorch has no GPU":
        pytest.skip(problem)
    return "cuda"


@pytest.fixture(params=["cpu", "gpu"])
def device(request: pytest.FixtureRequest) -> str:
    return "cpu" if request.param == "cpu" else str(request.getfixturevalue("gpu"))


@pytest.fixture(autouse=True)
def seed() -> None:
    torch.manual_seed(0)


@pytest.fixture
def inductor(monkeypatch: pytest.MonkeyPatch, tmp_path_factory: pytest.TempPathFactory) -> Iterator[None]:
    """A cache of this run's own, and the headers where a conda environment has them, active or not."""
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "inductor"))
    monkeypatch.setenv("CPLUS_INCLUDE_PATH", f"{sys.prefix}/include", prepend=":")
    # Each of these compiles PyTorch's headers several more times.
    with import_module("torch._inductor.config").patch(
        {"cpp.vec_isa_ok": False, "cpp_cache_precompile_headers": False}
    ):
        yield
