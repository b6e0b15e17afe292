"""Programs called directly on PyTorch's tensors."""

from importlib import import_module
from pathlib import Path

import pytest
import tlc
import torch


def integers(*shape: int, device: str) -> torch.Tensor:
    return torch.randint(-3, 4, shape, device=device).bfloat16()


def test_views_are_used_in_place_and_outputs_are_tensors(device: str) -> None:
    a, b = integers(50, 64, device=device)[3:], torch.nn.Parameter(integers(24, 64, device=device))
    gemm = tlc.load("gemm", inputs={"a": a, "b": b.T})
    c = gemm(a, b.T)
    assert (type(c), c.device, c.dtype) == (torch.Tensor, a.device, a.dtype)
    assert torch.equal(c, (a.float() @ b.float().T).bfloat16())
    wide = a.new_zeros(47, 48)
    gemm(a, b.T, wide[:, 1::2])
    assert torch.equal(wide[:, 1::2], c)
    assert not wide[:, ::2].any()
    assert gemm(a[:0], b.T).shape == (0, 24)


def test_tensors_without_plain_memory_are_refused() -> None:
    a = torch.ones(4, 4, dtype=torch.float16)
    gemm = tlc.load("gemm")
    for unfit in (a.to_sparse(), a.to("meta")):
        with pytest.raises(TypeError, match="cannot export argument 'b'"):
            gemm(a, b=unfit)
    with pytest.raises(tlc.Error, match="argument number 2: the tensor is float64"):
        gemm(a, a.double())
    with pytest.raises(tlc.Error, match="whose elements overlap"):
        gemm(a, a, torch.ones_like(a[:1]).expand(4, 4))


def test_launch_follows_the_current_stream(gpu: str) -> None:
    a = torch.zeros(128, 128, dtype=torch.float16, device=gpu)
    gemm = tlc.load("gemm", inputs={"a": a, "b": a})
    gemm(a, a)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(50_000_000)
        c = gemm(a.fill_(1), a)
    gemm.synchronize()
    assert (c == 128).all()


def test_workspace_comes_from_the_allocator_of_pytorch(gpu: str) -> None:
    a, b = integers(512, 515, device=gpu), integers(515, 512, device=gpu)
    gemm, c = tlc.load("gemm", inputs={"a": a, "b": b}), a.new_empty(512, 512)
    torch.cuda.reset_peak_memory_stats()
    gemm(a, b, c)
    assert torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated() >= a.nbytes
    assert torch.equal(c, (a.float() @ b.float()).bfloat16())


def test_bundle_runs(gpu: str, tmp_path: Path) -> None:
    a = integers(64, 64, device=gpu)
    (tmp_path / "gemm.tlcb").write_bytes(tlc.load("gemm", inputs={"a": a, "b": a}).emit("bundle"))
    assert torch.equal(tlc.load_bundle(tmp_path / "gemm.tlcb")(a, a), (a.float() @ a.float()).bfloat16())


def test_first_call_does_not_fix_the_tiles_of_attention() -> None:
    cache = import_module("tlc.torch._library")._programs["attention"]
    built = []
    for queries, keys in ((16, 16), (16, 1400), (24, 24), (16, 1300)):
        q, k = (torch.zeros(1, tokens, 1, 24, dtype=torch.float16) for tokens in (queries, keys))
        import_module("tlc.torch").attention(q, k, k, causal="bottom_right")
        built.append(cache.builds)
    assert [count - built[0] for count in built] == [0, 1, 1, 1]
