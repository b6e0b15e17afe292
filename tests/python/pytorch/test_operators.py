"""The operators against float64 autograd, and under opcheck, torch.compile, autocast and CUDA graphs."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from math import log
from typing import Any

import pytest
import references
import tlc
import tlc.torch as ops
import torch
from references import assert_close, assert_like_float64, random, results_and_gradients
from torch import Tensor
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

F16, BF16, F32 = torch.float16, torch.bfloat16, torch.float32


@pytest.mark.parametrize(
    ("dtype", "options"),
    [
        (F16, {}),
        (BF16, {"causal": "top_left", "scale": -0.2}),
        (F32, {"causal": "bottom_right", "offset": -30}),
        (F16, {"window_left": 20, "window_right": 5, "softcap": 2.0}),
    ],
)
def test_attention_with_grouped_heads(device: str, dtype: torch.dtype, options: dict[str, Any]) -> None:
    new = partial(random, device=device, dtype=dtype)
    inputs = new(2, 140, 4, 64), new(2, 150, 2, 64), new(2, 150, 2, 32)
    assert_like_float64(partial(ops.attention, **options), partial(references.attention, **options), *inputs)


@pytest.mark.parametrize("shape", [(2, 3, 40, 56), (1, 3, 40, 56), (2, 1, 1, 56)])
def test_attention_with_a_bias_and_masks(device: str, shape: tuple[int, ...]) -> None:
    new = partial(random, device=device)
    options: dict[str, Any] = {
        "alibi_slopes": torch.rand(3, device=device) / 8,
        "key_mask": torch.rand(2, 56, device=device) < 0.7,
        "keep": torch.rand(2, 3, 40, 56, device=device) < 0.7,
        "dropout": 0.3,
    }
    assert_like_float64(
        lambda q, k, v, bias: ops.attention(q, k, v, bias=bias, **options),
        partial(references.attention, **options),
        *(new(2, 40, 3, 32), new(2, 56, 3, 32), new(2, 56, 3, 32), new(*shape)),
    )


def test_attention_of_packed_sequences_in_one_tensor(device: str) -> None:
    bounds = [0, 130, 130, 131, 200]
    given = torch.tensor(bounds, device=device)

    def apart(qkv: Tensor) -> Tensor:
        sequences = [qkv[None, start:end].unbind(2) for start, end in pairwise(bounds) if end > start]
        return torch.cat([references.attention(*x, causal="top_left")[0][0] for x in sequences])

    assert_like_float64(
        lambda qkv: ops.attention(*qkv.unbind(1), causal="top_left", cu_seqlens_q=given, cu_seqlens_k=given)[
            0
        ],
        apart,
        random(200, 3, 2, 64, device=device),
    )


def test_dropout_follows_the_generator_and_is_the_same_going_backward(device: str) -> None:
    q, k = random(1, 64, 2, 64, device=device), random(1, 64, 2, 64, device=device)

    def dropped(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        torch.manual_seed(5)
        return ops.attention(q, k, v, dropout=0.25)[0]

    identity = torch.eye(64, device=device, dtype=F16)[None, :, None].expand(1, 64, 2, 64)
    keep = dropped(q, k, identity).transpose(1, 2) > 0
    assert 0.72 < keep.float().mean() < 0.78
    assert not torch.equal(ops.attention(q, k, identity, dropout=0.25)[0].transpose(1, 2) > 0, keep)
    v = random(1, 64, 2, 64, device=device)
    assert_like_float64(dropped, lambda *x: references.attention(*x, keep=keep, dropout=0.25)[0], q, k, v)


def test_deterministic_algorithms_give_the_same_bits(gpu: str) -> None:
    inputs = [random(2, 2048, 8, 128, device=gpu) for _ in "qkv"]
    torch.use_deterministic_algorithms(True)
    try:
        first, second = (results_and_gradients(ops.attention, inputs) for _ in range(2))
    finally:
        torch.use_deterministic_algorithms(False)
    assert all(map(torch.equal, first, second))
    for got, want in zip(results_and_gradients(ops.attention, inputs), first, strict=True):
        assert_close(got, want.double(), 2**-8)


@pytest.mark.parametrize("base", ["e", "2"])
def test_merges(device: str, base: str) -> None:
    unit = 1 if base == "e" else log(2)

    def definition(v: Tensor, s: Tensor) -> tuple[Tensor, Tensor]:
        return ((s * unit).softmax(1)[..., None] * v).sum(1), (s * unit).logsumexp(1) / unit

    v, s = random(21, 2, 3, 40, device=device), random(21, 2, 3, device=device, dtype=F32)
    assert_like_float64(
        lambda v, s: ops.merge_state(v[:, 0], s[:, 0], v[:, 1], s[:, 1], base=base), definition, v, s
    )
    assert_like_float64(partial(ops.merge_states, base=base), definition, v.detach(), s.detach())


def test_attention_in_two_parts_has_the_gradients_of_the_whole(device: str) -> None:
    def in_parts(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        (a, lse_a), (b, lse_b) = (ops.attention(q, k[:, x], v[:, x]) for x in (slice(24), slice(24, None)))
        return ops.merge_state(a, lse_a.mT, b, lse_b.mT, base="e")[0]

    inputs = [random(2, 64, 2, 32, device=device) for _ in "qkv"]
    assert_like_float64(in_parts, lambda *x: references.attention(*x)[0], *inputs)


def test_retention(device: str) -> None:
    def definition(q: Tensor, k: Tensor, v: Tensor, mask: Tensor) -> Tensor:
        scores = torch.einsum("bihd,bjhd->bhij", q, k) * mask
        return torch.einsum("bhij,bjhd->bihd", scores / scores.detach().abs().sum(-1, True).clamp(min=1), v)

    q, k, v = (random(2, 72, 2, dim, device=device) for dim in (32, 32, 48))
    assert_like_float64(ops.retention, definition, q, k, v, random(2, 72, 72, device=device).detach())


@pytest.mark.parametrize("form", ["chunkwise", "recurrent"])
def test_retention_with_decay(device: str, form: str) -> None:
    log_decay = torch.tensor([-0.01, -0.3], device=device)

    def definition(q: Tensor, k: Tensor, v: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        rows = []
        for t in range(q.shape[1]):
            state = log_decay.exp()[:, None, None] * state + k[:, t, :, :, None] * v[:, t, :, None]
            rows.append(0.2 * (q[:, t, :, :, None] * state).sum(2))
        return torch.stack(rows, 1), state

    q, k, v = (random(2, 100, 2, dim, device=device) for dim in (32, 32, 48))
    assert_like_float64(
        lambda q, k, v, state: ops.retention_with_decay(
            q, k, v, log_decay=log_decay, state=state, scale=0.2, form=form
        ),
        definition,
        *(q, k, v, random(2, 2, 32, 48, device=device, dtype=F32)),
    )


def test_gemm_and_norms(device: str) -> None:
    new = partial(random, device=device)
    assert_like_float64(lambda a, b: ops.gemm(a, b.T), lambda a, b: a @ b.T, new(40, 64), new(24, 64))
    assert_like_float64(
        partial(ops.layer_norm, eps=0.1),
        lambda x, gamma, beta: functional.layer_norm(x, (4, 8), gamma, beta, 0.1),
        *(new(3, 5, 4, 8), new(4, 8), new(4, 8)),
    )
    assert_like_float64(
        partial(ops.rms_norm, eps=0.1),
        lambda x, gamma: functional.rms_norm(x, (4, 8), gamma, 0.1),
        *(new(3, 5, 4, 8), new(4, 8)),
    )
    assert_like_float64(
        lambda x, residual, gamma: ops.rms_norm(x, gamma, residual=residual),
        lambda x, residual, gamma: (functional.rms_norm(x + residual, (40,), gamma, 1e-5), x + residual),
        *(new(7, 40), new(7, 40), new(40)),
    )
    assert_like_float64(
        partial(ops.group_norm, groups=2),
        lambda x, gamma, beta: functional.group_norm(x, 2, gamma, beta),
        *(new(3, 6, 16), new(6), new(6)),
    )


def test_decode_is_attention_of_the_last_token(device: str) -> None:
    q, k, v = (
        random(*shape, device=device).detach() for shape in ((2, 4, 64), (6, 16, 2, 64), (6, 16, 2, 64))
    )
    table, lengths = (
        torch.tensor([[4, 0, 2], [1, 5, 3]], device=device),
        torch.tensor([48, 20], device=device),
    )
    o, _ = ops.decode(q, k, v, lengths=lengths, page_table=table, scale=0.1)
    keys, values = (x[table].flatten(1, 2).double() for x in (k, v))
    visible = torch.arange(48, device=device) < lengths[:, None]
    assert_close(
        o,
        references.attention(q[:, None].double(), keys, values, key_mask=visible, scale=0.1)[0][:, 0],
        2**-8,
    )


def rwkv_weights(device: str) -> dict[str, Tensor]:
    new = partial(torch.rand, device=device)
    weights = {name: new(64, dtype=F16) for name in ("ln_w", "ln_b", "mix_k", "mix_v", "mix_r")}
    weights |= {name: (new(64, 64, dtype=F16) - 0.5) / 4 for name in ("wk", "wv", "wr", "wo")}
    return weights | {"gn_w": new(64), "gn_b": new(64), "decay": new(2), "bonus": new(2)}


def test_rwkv5_sequence_equals_its_steps(device: str) -> None:
    weights, x = rwkv_weights(device), torch.randn(3, 64, device=device, dtype=F16)
    sx, state = torch.zeros_like(x[0]), torch.zeros(2, 32, 32, device=device)
    outs, _, last = ops.rwkv5(x, sx, state, weights)
    for token, want in zip(x, outs, strict=True):
        out, sx, state = ops.rwkv5(token, sx, state, weights)
        assert_close(out, want.double(), 2**-7)
    assert_close(state, last.double(), 2**-7)


def every_operator(device: str) -> Callable[[], list[Tensor]]:
    q, k, v = (random(2, 16, 2, 16, device=device) for _ in "qkv")
    bias, s = random(1, 2, 16, 16, device=device), random(2, 16, 2, device=device, dtype=F32)
    gamma, weights = random(16, device=device), rwkv_weights(device)
    state = torch.ones(2, 32, 32, device=device)
    lengths, angles = torch.full((2,), 16, device=device), torch.rand(16, 4, device=device)

    def run() -> list[Tensor]:
        fixed = q.detach()
        return [
            *ops.attention(q, k, v, bias=bias, causal="top_left", dropout=0.1),
            *ops.merge_state(q, s, k, 2 * s, base="e"),
            ops.retention(q, k, v, bias[0].detach()),
            *ops.retention_with_decay(q, k, v),
            ops.gemm(bias[0, 0], bias[0, 1].T),
            ops.layer_norm(q, gamma, gamma),
            ops.group_norm(q, gamma, gamma, groups=4),
            *ops.rms_norm(q, gamma, residual=k),
            *ops.merge_states(fixed, s.detach(), base="2"),
            *ops.decode(fixed[:, 0], fixed, fixed),
            ops.append_cache(fixed, fixed.clone(), lengths, cos=angles, sin=angles, q=fixed),
            *ops.linear_attention(q, k, v, log_decay=-s.abs(), beta=s.sigmoid()),
            ops.linear_attention_step(
                fixed, fixed, fixed, torch.ones(3, 2, 16, 16, device=device), lengths.cumsum(0) // 16
            ),
            ops.flex_attention(q, k, v, lambda s, b, h, i, j: s * gamma[h]),
            *ops.rwkv5(fixed.view(16, 64), weights["ln_b"], state, weights),
        ]

    return run


def leaf(x: Tensor, differentiable: bool) -> Tensor:
    return x.detach().requires_grad_(x.requires_grad and differentiable)


def test_opcheck(device: str) -> None:
    calls: dict[Any, tuple[Any, ...]] = {}

    class Recorder(TorchDispatchMode):  # type: ignore[misc]
        def __torch_dispatch__(
            self, operator: Any, types: Any, arguments: Any = (), named: Any = None
        ) -> Any:
            if operator.namespace == "tlc":
                calls.setdefault(operator, arguments)
            return operator(*arguments, **named or {})

    with Recorder():
        sum(x.sum() for x in every_operator(device)() if x.requires_grad).backward()  # type: ignore[union-attr]
    names = {name for name in torch._C._dispatch_get_all_op_names() if name.startswith("tlc::")}
    assert {operator.name() for operator in calls} == names
    for operator, arguments in calls.items():
        differentiable = not operator.name().endswith("backward")
        leaves = tree_map_only(Tensor, partial(leaf, differentiable=differentiable), arguments)
        torch.library.opcheck(operator, leaves, atol=1e-3, rtol=1e-2)


@pytest.mark.usefixtures("inductor")
def test_compiles_whole_for_any_length(device: str) -> None:
    def layer(x: Tensor) -> Tensor:
        q, k, v = x.unflatten(2, (3, 2, 32)).unbind(2)
        return ops.attention(q, k, v, causal="top_left")[0].flatten(2)

    compiled = torch.compile(layer, fullgraph=True, dynamic=True)
    for length, stance in ((40, "default"), (57, "fail_on_recompile")):
        x = [random(4, length, 192, device=device)]
        with torch.compiler.set_stance(stance):
            for got, want in zip(
                results_and_gradients(compiled, x), results_and_gradients(layer, x), strict=True
            ):
                assert_close(got, want.double(), 2**-9)


@pytest.mark.parametrize("compiled", [False, True])
def test_autocast_casts_the_products_operands_alone(device: str, compiled: bool) -> None:
    inputs = [random(1, 24, 2, 32, device=device, dtype=F32) for _ in "qkv"]
    slopes = torch.rand(2, device=device)

    def cast(*qkv: Tensor) -> tuple[Tensor, Tensor]:
        with torch.autocast(device, BF16):
            return ops.attention(*qkv, alibi_slopes=slopes)

    got = results_and_gradients(
        torch.compile(cast, backend="aot_eager", fullgraph=True) if compiled else cast, inputs
    )
    want = results_and_gradients(
        lambda *x: ops.attention(*(y.bfloat16() for y in x), alibi_slopes=slopes), inputs
    )
    assert [x.dtype for x in got] == [BF16, F32, F32, F32, F32]
    assert all(map(torch.equal, got, want))


@pytest.mark.parametrize("dtype", [torch.float64, torch.int32, torch.bool])
def test_autocast_leaves_float64_and_integers_alone(device: str, dtype: torch.dtype) -> None:
    """So each operator does with them what it does without autocast, which is mostly to refuse them."""
    x = torch.ones(1, 16, 1, 16, device=device, dtype=dtype)
    half = x.bfloat16()

    def outcome(call: Callable[[], Tensor]) -> Any:
        try:
            result = call()
        except tlc.Error as error:
            return str(error).splitlines()[0]
        return result.dtype, result.tolist()

    for call in (
        lambda: ops.attention(x, x, x)[0],
        lambda: ops.scaled_dot_product_attention(x, x, x),
        lambda: ops.gemm(x[0, :, 0], x[0, :, 0]),
        lambda: ops.retention(half, half, half, x[:, :, 0]),
        lambda: ops.retention_with_decay(x, x, x)[0],
    ):
        want = outcome(call)
        with torch.autocast(device, BF16):
            assert outcome(call) == want


def test_order_of_attentions_result_is_checked() -> None:
    q = random(2, 5, 3, 16, device="cpu")
    o = ops.attention(q, q, q, o_order=(1, 0, 2, 3))[0]
    assert o.transpose(0, 1).is_contiguous()
    assert torch.equal(o, ops.attention(q, q, q)[0])
    with pytest.raises(tlc.Error, match=r"o_order is \[0, 1, 1, 3\]"):
        ops.attention(q, q, q, o_order=(0, 1, 1, 3))


def test_cuda_graph_replays_on_new_data_with_new_dropout(gpu: str) -> None:
    q, k, v = (random(2, 300, 4, 64, device=gpu) for _ in "qkv")

    def step() -> list[Tensor]:
        o = ops.attention(q, k, v, causal="top_left")[0]
        return [
            ops.attention(q, k, v, dropout=0.5)[0].detach(),
            o.detach(),
            *torch.autograd.grad(o, (q, k, v), o),
        ]

    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda.synchronize()
        step()
    torch.cuda.synchronize()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        dropped, *results = step()
    q.detach().normal_()
    graph.replay()
    before = dropped.clone()
    graph.replay()
    assert not torch.equal(dropped, before)
    for got, want in zip(results, step()[1:], strict=True):
        assert_close(got, want.double(), 2**-9)


def test_mistakes_are_named() -> None:
    q = random(1, 8, 2, 16, device="cpu")
    with pytest.raises(tlc.Error, match="'q' has 3 dimensions; expected 4"):
        ops.attention(q[0], q, q)
    with pytest.raises(tlc.Error, match="float64"):
        ops.attention(q.double(), q, q)
    with pytest.raises(tlc.Error, match="dropout must be"):
        ops.attention(q, q, q, dropout=1.5)
    with pytest.raises(tlc.Error, match="window_left must be"):
        ops.attention(q, q, q, window_left=-2)
    with pytest.raises(tlc.Error, match="top_left"):
        ops.attention(q, q, q, causal="yes")
    with pytest.raises(tlc.Error, match="no gradient by 'mask'"):
        ops.retention(q, q, q, random(2, 8, 8, device="cpu"))
    with pytest.raises(RuntimeError, match="no autograd formula"):
        ops.decode(q[:, 0], q, q)[0].sum().backward()
