"""Linear attention with autograd, and its decoding step."""

from functools import partial

import pytest
import tlc
import tlc.torch as ops
import torch
from references import assert_close, assert_like_float64, random
from torch import Tensor


def definition(
    q: Tensor, k: Tensor, v: Tensor, g: Tensor, beta: Tensor, state: Tensor
) -> tuple[Tensor, Tensor]:
    rows = []
    for t in range(q.shape[1]):
        state = g[:, t].exp().view(*state.shape[:2], -1, 1) * state
        error = v[:, t, :, None] - k[:, t, :, None] @ state
        state = state + beta[:, t, :, None, None] * k[:, t, :, :, None] * error
        rows.append((q[:, t, :, None] @ state)[:, :, 0] * q.shape[3] ** -0.5)
    return torch.stack(rows, 1), state


def problem(device: str, tokens: int, *channels: int) -> list[Tensor]:
    new = partial(random, device=device)
    wide = partial(new, dtype=torch.float32)
    k = torch.nn.functional.normalize(new(2, tokens, 2, 32), dim=-1)
    gates, beta = -wide(2, tokens, 2, *channels).abs() / 8, wide(2, tokens, 2).sigmoid()
    tensors = new(2, tokens, 2, 32), k, new(2, tokens, 2, 16), gates, beta, wide(2, 2, 32, 16)
    return [x.detach().requires_grad_() for x in tensors]


def ours(q: Tensor, k: Tensor, v: Tensor, g: Tensor, beta: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
    return ops.linear_attention(q, k, v, log_decay=g, beta=beta, state=state)


@pytest.mark.parametrize("channels", [(), (32,)])
def test_the_delta_rule_has_every_gradient(device: str, channels: tuple[int, ...]) -> None:
    q, k, v, *rest = problem(device, 70, *channels)
    assert_like_float64(ours, definition, *(x.bfloat16().detach().requires_grad_() for x in (q, k, v)), *rest)


def test_packed_sequences_have_states_of_their_own(device: str) -> None:
    q, k, v, g, beta, state = problem(device, 5)
    q1, k1, v1, g1, beta1 = (x.flatten(0, 1) for x in (q, k, v, g, beta))
    bounds = torch.tensor([0, 5, 10], device=device)
    got = ops.linear_attention(q1, k1, v1, log_decay=g1, beta=beta1, state=state, cu_seqlens=bounds)
    want = definition(*(x.double() for x in (q, k, v, g, beta, state)))
    assert_close(got[0].view_as(v), want[0], 2**-8)
    assert_close(got[1], want[1], 2**-8)


def test_steps_update_the_chosen_states(device: str) -> None:
    q, k, v, g, beta, state = (x.detach() for x in problem(device, 3))
    want, last = definition(*(x.double() for x in (q, k, v, g, beta, state)))
    states, indices = state.new_zeros(3, 2, 32, 16), torch.tensor([2, 0], device=device)
    states[indices] = state
    for t in map(slice, range(3), range(1, 4)):
        o = ops.linear_attention_step(
            q[:, t], k[:, t], v[:, t], states, indices, log_decay=g[:, t], beta=beta[:, t]
        )
        assert_close(o, want[:, t], 2**-9)
    assert_close(states[indices], last, 2**-18)
    assert not states[1].any()


def test_a_positive_gate_is_refused() -> None:
    q, k, v, g, *_ = problem("cpu", 3)
    with pytest.raises(tlc.Error, match="'log_decay' must be 0 or less"):
        ops.linear_attention(q, k, v, log_decay=-g)


def test_the_operator_passes_opcheck(device: str) -> None:
    q, k, v, g, beta, state = problem(device, 3)
    torch.library.opcheck(torch.ops.tlc.linear_attention, (q, k, v, g, beta, None, state, None, None))
