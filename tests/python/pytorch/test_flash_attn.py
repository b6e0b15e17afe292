"""The functions of flash-attn, against their documented meaning."""

from functools import partial

import pytest
import references
import tlc
import torch
from references import assert_close, assert_like_float64, random
from tlc.torch import flash_attn
from torch import Tensor


def test_options_and_packed_forms(device: str) -> None:
    q, kv, qkv = (
        random(*shape, device=device) for shape in ((2, 30, 4, 16), (2, 50, 2, 2, 16), (2, 30, 3, 4, 16))
    )
    slopes = torch.rand(4, device=device)
    options = {"softcap": 3.0, "alibi_slopes": slopes}
    assert_like_float64(
        lambda q, kv: flash_attn.flash_attn_kvpacked_func(
            q, kv, 0.0, 0.2, True, (25, 7), deterministic=True, **options
        ),
        lambda q, kv: references.attention(
            q, *kv.unbind(2), scale=0.2, causal="bottom_right", window_left=25, **options
        )[0],
        *(q, kv),
    )
    assert_like_float64(
        lambda qkv: flash_attn.flash_attn_qkvpacked_func(qkv, window_size=(3, 5), return_attn_probs=True)[:2],
        lambda qkv: references.attention(*qkv.unbind(2), window_left=3, window_right=5),
        qkv,
    )


def test_sequences_of_different_lengths(device: str) -> None:
    def apart(q: Tensor, kv: Tensor, queries: list[int], keys: list[int]) -> Tensor:
        pairs = zip(q[None].split(queries, 1), kv[None].split(keys, 1), strict=True)
        return torch.cat(
            [references.attention(x, *y.unbind(2), causal="bottom_right")[0][0] for x, y in pairs]
        )

    q, kv, qkv = (random(*shape, device=device) for shape in ((25, 4, 16), (48, 2, 2, 16), (25, 3, 4, 16)))
    of_q, of_k = torch.tensor([[0, 5, 25], [0, 16, 48]], dtype=torch.int32, device=device)
    assert_like_float64(
        lambda q, kv: flash_attn.flash_attn_varlen_kvpacked_func(q, kv, of_q, of_k, 20, 32, causal=True),
        partial(apart, queries=[5, 20], keys=[16, 32]),
        *(q, kv),
    )
    assert_like_float64(
        lambda qkv: flash_attn.flash_attn_varlen_qkvpacked_func(qkv, of_q, 20, causal=True),
        lambda qkv: apart(qkv[:, 0], qkv[:, 1:], [5, 20], [5, 20]),
        qkv,
    )
    table = torch.tensor([[2, -1], [1, 0]], dtype=torch.int32, device=device)
    k, v = kv.view(3, 16, 2, 2, 16).flip(0).unbind(2)
    got = flash_attn.flash_attn_varlen_func(q, k, v, of_q, of_k, 20, 32, causal=True, block_table=table)
    assert_close(got, apart(q.double(), kv.double(), [5, 20], [16, 32]), 2**-7)


@pytest.mark.parametrize("placing", ["in order", "cache_batch_idx", "block_table"])
def test_a_cache_is_appended_to_and_turned(device: str, placing: str) -> None:
    new = partial(random, device=device)
    q, k, v, k_cache, v_cache = (
        x.detach()
        for x in (new(2, 3, 4, 16), new(2, 3, 2, 16), new(2, 3, 2, 16), new(3, 32, 2, 16), new(3, 32, 2, 16))
    )
    rows, lengths = [0, 1] if placing == "in order" else [2, 0], [4, 20]
    places = torch.tensor(rows, dtype=torch.int32, device=device)
    placed = {
        "in order": {},
        "cache_batch_idx": {placing: places},
        "block_table": {placing: places[:, None]},
    }[placing]
    angles = torch.randn(32, 4, device=device)
    cos, sin = angles.cos().half(), angles.sin().half()

    def turned(x: Tensor, start: int) -> Tensor:
        turn = torch.complex(cos.double(), sin.double())[start : start + 3, None]
        pairs = torch.view_as_complex(x.double()[..., :8].unflatten(-1, (4, 2)).contiguous())
        return torch.cat([torch.view_as_real(pairs * turn).flatten(-2), x[..., 8:]], -1)

    want = [
        references.attention(
            turned(q[b], length)[None],
            torch.cat([k_cache[row, :length], turned(k[b], length)])[None],
            torch.cat([v_cache[row, :length], v[b]])[None].double(),
            causal="bottom_right",
        )
        for b, (row, length) in enumerate(zip(rows, lengths, strict=True))
    ]
    seen = torch.tensor(lengths, dtype=torch.int32, device=device)
    got = flash_attn.flash_attn_with_kvcache(
        q, k_cache, v_cache, k, v, cos, sin, seen, causal=True, return_softmax_lse=True, **placed
    )
    for result, parts in zip(got, zip(*want, strict=True), strict=True):
        assert_close(result, torch.cat(parts), 2**-7)
    assert seen.tolist() == lengths
    assert torch.equal(v_cache[rows[1], 20:23], v[1])
    for length in (None, 7):
        whole, _ = references.attention(
            q.double(), k_cache[rows, :length].double(), v_cache[rows, :length].double()
        )
        assert_close(
            flash_attn.flash_attn_with_kvcache(q, k_cache, v_cache, cache_seqlens=length, **placed),
            whole,
            2**-7,
        )


def test_what_cannot_be_honoured_is_refused() -> None:
    x = random(1, 4, 1, 16, device="cpu").detach()
    with pytest.raises(tlc.Error, match="return_attn_probs"):
        flash_attn.flash_attn_func(x, x, x, 0.1, return_attn_probs=True)
    with pytest.raises(tlc.Error, match="cache_leftpad"):
        flash_attn.flash_attn_with_kvcache(x, x, x, cache_leftpad=torch.zeros(1))
    with pytest.raises(tlc.Error, match="need causal or a window"):
        flash_attn.flash_attn_with_kvcache(x, x, x, x, x, x[0, :, 0, :4], x[0, :, 0, :4], 0)
    with pytest.raises(tlc.Error, match="'qkv' is"):
        flash_attn.flash_attn_qkvpacked_func(x)
