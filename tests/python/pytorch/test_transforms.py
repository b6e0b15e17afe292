"""What sees or changes an operator's call: torch.func, the FLOP counter, and PyTorch's lazy views."""

import pytest
import references
import tlc
import tlc.torch as ops
import torch
from references import assert_close, assert_like_float64, random
from torch import Tensor
from torch.autograd import forward_ad
from torch.utils.flop_counter import FlopCounterMode


def loss(q: Tensor, k: Tensor, gamma: Tensor) -> Tensor:
    o = ops.scaled_dot_product_attention(q, k, ops.rms_norm(k, gamma), is_causal=True)
    return ops.gemm(o[0, 0], o[0, 1].T).float().square().mean()


def test_vmap_of_grad_is_a_loop_of_backward_passes(device: str) -> None:
    qs, k, gamma = (
        random(3, 1, 2, 20, 16, device=device),
        random(1, 2, 20, 16, device=device),
        random(16, device=device),
    )
    got = torch.func.vmap(torch.func.grad(loss, (0, 2)), (0, None, None))(qs, k, gamma)
    for place, q in enumerate(qs):
        for batch, want in zip(got, torch.autograd.grad(loss(q, k, gamma), (q, gamma)), strict=True):
            assert_close(batch[place], want.double(), 2**-9)


def test_flops_are_counted_as_pytorch_counts_its_own(device: str) -> None:
    q, k = random(2, 4, 24, 16, device=device), random(2, 2, 40, 16, device=device)
    with FlopCounterMode(display=False) as counter:
        ops.scaled_dot_product_attention(q, k, k, enable_gqa=True).sum().backward()
        ops.attention(q.transpose(1, 2), k.transpose(1, 2), k.transpose(1, 2))
        ops.gemm(q[0, 0], k[0, 0].T)
    product = 2 * (2 * 4 * 24 * 40) * 16
    assert counter.get_total_flops() == (2 + 5 + 2) * product + 2 * 24 * 16 * 40


def test_no_meaning_is_lost_on_the_short_way(device: str) -> None:
    a = random(8, 8, device=device, dtype=torch.float32).detach()
    negated = torch.complex(a, a).conj().imag
    assert_close(ops.gemm(negated, a), -a.double() @ a.double(), 1e-5)
    assert ops.gemm(a.to("meta"), a.to("meta")).is_meta
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        ops.gemm(a, a)
    assert "tlc::gemm" in {event.name for event in profile.events()}
    with forward_ad.dual_level(), pytest.raises((RuntimeError, NotImplementedError), match="jvp"):
        ops.gemm(forward_ad.make_dual(a, a), a)


def test_a_mask_is_a_bias_of_minus_infinity(device: str) -> None:
    q, k, v = (random(2, length, 2, 16, device=device) for length in (150, 200, 200))
    for shape in ((2, 1, 150, 200), (1, 2, 1, 200)):
        mask = torch.rand(shape, device=device) < 0.7
        mask[..., 128:] = False
        assert_like_float64(
            lambda q, k, v, mask=mask: ops.attention(q, k, v, mask=mask, causal=True),
            lambda q, k, v, mask=mask: references.attention(
                q, k, v, mask.double().log(), causal="bottom_right"
            ),
            *(q, k, v),
        )
    with pytest.raises(tlc.Error, match="'mask' must be bool"):
        ops.attention(q, k, v, mask=mask[..., :100])


def test_the_weights_of_norms_are_optional(device: str) -> None:
    x, weights = random(3, 4, 24, device=device), random(4, 24, device=device)
    functional = torch.nn.functional
    assert_like_float64(ops.layer_norm, lambda x: functional.layer_norm(x, (24,)), x)
    assert_like_float64(ops.rms_norm, lambda x: functional.rms_norm(x, (24,), eps=1e-5), x)
    assert_like_float64(ops.layer_norm, lambda x, gamma: functional.layer_norm(x, (4, 24), gamma), x, weights)
    assert_like_float64(
        lambda x, beta: ops.layer_norm(x, beta=beta),
        lambda x, beta: functional.layer_norm(x, (4, 24), bias=beta),
        x,
        weights,
    )
