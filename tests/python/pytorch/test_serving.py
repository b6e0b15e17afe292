"""Attention from paged caches, sinks, and the example of a shared prefix."""

import runpy
from functools import partial
from pathlib import Path

import pytest
import references
import tlc
import tlc.torch as ops
import torch
from references import assert_close, assert_like_float64, random
from torch import Tensor

PAGE = 8


def fixed(*shape: int, device: str) -> Tensor:
    return random(*shape, device=device).detach()


def test_sinks_have_a_gradient(device: str) -> None:
    def definition(q: Tensor, k: Tensor, v: Tensor, sinks: Tensor) -> tuple[Tensor, Tensor]:
        o, lse = references.attention(q, k, v, causal="top_left")
        whole = torch.logaddexp(lse, sinks[:, None])
        return o * (lse - whole).exp().transpose(1, 2)[..., None], whole

    new = partial(random, device=device)
    assert_like_float64(
        lambda q, k, v, sinks: ops.attention(q, k, v, sinks=sinks, causal="top_left"),
        definition,
        *(new(2, 40, 4, 32), new(2, 40, 2, 32), new(2, 40, 2, 32), new(4, dtype=torch.float32)),
    )


@pytest.mark.parametrize("cache_dtype", [torch.float16, torch.float8_e4m3fn])
def test_a_cache_serves_a_prefill_and_then_decodes(device: str, cache_dtype: torch.dtype) -> None:
    q, k, v = (fixed(2, 20, heads, 32, device=device) for heads in (6, 2, 2))
    k, v = (x.to(cache_dtype).half() for x in (k, v))
    k_cache, v_cache = (torch.full((6, PAGE, 2, 32), torch.nan, device=device).to(cache_dtype) for _ in "kv")
    table = torch.tensor([[4, 0, 2], [1, 5, 3]], device=device)
    want, _ = references.attention(q.double(), k.double(), v.double(), causal="top_left")
    for new in (slice(0, 15), slice(15, 16), slice(16, 20)):
        lengths = torch.full((2,), new.stop, device=device)
        ops.append_cache(k[:, new], k_cache, lengths, v=v[:, new], v_cache=v_cache, page_table=table)
        o, _ = ops.attention(
            q[:, new], k_cache, v_cache, page_table=table, key_lengths=lengths, causal="bottom_right"
        )
        assert_close(o, want[:, new], 2**-7)


def test_latent_attention_reads_its_values_from_the_keys(device: str) -> None:
    q, k = random(2, 1, 8, 96, device=device), fixed(2, 70, 1, 96, device=device)
    o, _ = ops.attention(q, k, value_dim=64)
    assert_close(o, references.attention(q.double(), k.double(), k[..., :64].double())[0], 2**-7)
    with pytest.raises(tlc.Error, match="no gradients without 'v'"):
        o.sum().backward()
    with pytest.raises(tlc.Error, match="either 'v', or value_dim"):
        ops.attention(q, k)


def test_a_shared_prefix_gives_what_whole_sequences_do(device: str) -> None:
    example = runpy.run_path(str(Path(__file__).parents[3] / "docs/examples/shared_prefix.py"))
    q, k, v = fixed(3, 4, 32, device=device), *(fixed(8, PAGE, 2, 32, device=device) for _ in "kv")
    indices = partial(torch.tensor, device=device)
    prefix, own = indices([[7, 2]]), indices([[0, 1], [3, 4], [5, 6]])
    lengths = indices([1, 16, 9])
    got = example["decode_with_prefix"](q, k, v, (prefix, indices([2 * PAGE])), (own, lengths))
    for b, table in enumerate(torch.cat([prefix.expand(3, 2), own], 1)):
        keys, values = (x[table].flatten(0, 1)[None, : 2 * PAGE + lengths[b]].double() for x in (k, v))
        assert_close(got[b], references.attention(q[None, None, b].double(), keys, values)[0][0, 0], 2**-7)


def test_one_graph_serves_changing_lengths(gpu: str) -> None:
    q, k, v = fixed(3, 1, 8, 64, device=gpu), *(fixed(3, 3000, 2, 64, device=gpu) for _ in "kv")
    lengths = torch.ones(3, device=gpu, dtype=torch.int32)
    ops.attention(q, k, v, key_lengths=lengths)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        o, _ = ops.attention(q, k, v, key_lengths=lengths)
    for given in ([3000, 5, 700], [1, 2999, 0]):
        lengths.copy_(torch.tensor(given))
        graph.replay()
        seen = torch.arange(3000, device=gpu) < lengths[:, None]
        assert_close(o, references.attention(q.double(), k.double(), v.double(), key_mask=seen)[0], 2**-7)


def error_of(got: Tensor, want: Tensor) -> float:
    return float((got.double() - want).norm() / want.norm())


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("queries", [1, 4, 100])
def test_errors_are_within_twice_those_of_pytorch(device: str, dtype: torch.dtype, queries: int) -> None:
    q, k, v = (
        fixed(2, *shape, 64, device=device).to(dtype) for shape in ((queries, 4), (1200, 1), (1200, 1))
    )
    want, _ = references.attention(q.double(), k.double(), v.double())
    theirs = torch.nn.functional.scaled_dot_product_attention(
        *(x.transpose(1, 2) for x in (q, k, v)), enable_gqa=True
    )
    table = torch.arange(2 * 1200 // PAGE, device=device).view(2, -1)
    caches = (x.view(-1, PAGE, 1, 64) for x in (k, v))
    ours, _ = ops.attention(q, *caches, page_table=table, key_lengths=torch.full((2,), 1200, device=device))
    assert error_of(ours, want) <= 2 * error_of(theirs.transpose(1, 2), want)


@pytest.mark.parametrize("queries", [4, 520])
def test_errors_in_8_bits_are_those_of_rounding_the_inputs_and_the_weights(device: str, queries: int) -> None:
    exact = [fixed(1, rows, 1, 64, device=device).double() for rows in (queries, 300, 300)]
    want, _ = references.attention(*exact)
    narrow = [x.float().to(torch.float8_e4m3fn) for x in exact]
    q, k, v = (x.double()[0, :, 0] for x in narrow)
    scores = q @ k.T / 8
    weights = 448 * (scores - scores.amax(1, keepdim=True)).exp()
    rounded = weights.float().to(torch.float8_e4m3fn).double() @ v / weights.sum(1, keepdim=True)
    ours, _ = ops.attention(*narrow)
    assert error_of(ours, want) <= 1.15 * error_of(rounded.view_as(want), want)
