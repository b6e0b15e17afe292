"""The twin of scaled_dot_product_attention against PyTorch's."""

from collections.abc import Callable
from functools import partial
from inspect import signature
from typing import Any

import pytest
import tlc
import torch
from references import TOLERANCES, assert_close, assert_like_float64, random, results_and_gradients
from tlc.torch import scaled_dot_product_attention
from torch import Tensor
from torch.nn import functional
from torch.nn.attention.bias import causal_lower_right, causal_upper_left


@pytest.mark.parametrize(
    ("shapes", "options"),
    [
        ([(2, 3, 20, 16), (2, 3, 30, 16), (2, 3, 30, 8)], {"is_causal": True}),
        ([(2, 4, 20, 16), (2, 2, 30, 16), (2, 2, 30, 16)], {"enable_gqa": True, "scale": 0.0}),
        ([(2, 4, 20, 16), (2, 2, 30, 16), (2, 1, 30, 16)], {"enable_gqa": True}),
        ([(20, 16), (30, 16), (30, 16), (30,)], {}),
        ([(3, 20, 16), (1, 30, 16), (1, 30, 16), (20, 30)], {}),
        ([(2, 3, 1, 20, 16), (3, 2, 30, 16), (3, 2, 30, 16), (2, 1, 1, 20, 30)], {}),
    ],
)
def test_shapes_broadcast_as_in_pytorch(
    device: str, shapes: list[tuple[int, ...]], options: dict[str, Any]
) -> None:
    inputs = [random(*shape, device=device) for shape in shapes]
    assert_like_float64(
        partial(scaled_dot_product_attention, **options),
        partial(functional.scaled_dot_product_attention, **options),
        *inputs,
    )


def test_boolean_mask_with_a_row_that_sees_nothing(device: str) -> None:
    mask = torch.rand(2, 1, 24, 24, device=device) < 0.5
    mask[1, 0, 3] = False
    inputs = [random(2, 3, 24, 16, device=device) for _ in "qkv"]
    assert_like_float64(scaled_dot_product_attention, functional.scaled_dot_product_attention, *inputs, mask)


@pytest.mark.parametrize("make", [causal_upper_left, causal_lower_right])
@pytest.mark.parametrize(("queries", "keys"), [(8, 20), (20, 20), (1, 20)])
def test_causal_bias_means_its_triangle(device: str, make: Any, queries: int, keys: int) -> None:
    inputs = [random(2, 2, length, 16, device=device) for length in (queries, keys, keys)]
    triangle = torch.ones(queries, keys, dtype=torch.bool, device=device)
    triangle = triangle.tril(keys - queries if make is causal_lower_right else 0)
    assert_like_float64(
        partial(scaled_dot_product_attention, attn_mask=make(queries, keys)),
        partial(functional.scaled_dot_product_attention, attn_mask=triangle),
        *inputs,
    )


def test_masks_of_other_types() -> None:
    class Plain(Tensor): ...  # type: ignore[misc]

    class Overriding(Tensor):  # type: ignore[misc]
        @classmethod
        def __torch_function__(cls, *arguments: Any, **keywords: Any) -> Any:
            return super().__torch_function__(*arguments, **keywords)

    q, mask = random(1, 2, 4, 16, device="cpu"), torch.randn(4, 4)
    want = scaled_dot_product_attention(q, q, q, mask)
    for same in (torch.nn.Parameter(mask), mask.as_subclass(Plain)):
        assert torch.equal(scaled_dot_product_attention(q, q, q, same), want)
    with pytest.raises(tlc.Error, match="attn_mask is a Overriding"):
        scaled_dot_product_attention(q, q, q, mask.as_subclass(Overriding))
    with pytest.raises(tlc.Error, match="a CausalBias or is_causal, not both"):
        scaled_dot_product_attention(q, q, q, causal_lower_right(4, 4), is_causal=True)
    with pytest.raises(tlc.Error, match="for 2 queries and 4 keys, but there are 4 and 4"):
        scaled_dot_product_attention(q, q, q, causal_lower_right(2, 4))


@pytest.mark.parametrize("is_boolean", [False, True])
def test_mask_and_is_causal_both_apply(device: str, is_boolean: bool) -> None:
    inputs = [random(2, 2, length, 16, device=device) for length in (12, 20, 20)]
    mask = random(2, 1, 12, 20, device=device)
    mask = (mask > -0.5).index_fill(3, torch.tensor(0, device=device), True) if is_boolean else mask
    future = torch.ones(12, 20, dtype=torch.bool, device=device).triu(1)

    def definition(q: Tensor, k: Tensor, v: Tensor, mask: Tensor) -> Any:
        both = mask.masked_fill(future, False if is_boolean else -torch.inf)
        return functional.scaled_dot_product_attention(q, k, v, both)

    assert_like_float64(partial(scaled_dot_product_attention, is_causal=True), definition, *inputs, mask)


LAYOUTS: dict[str, Callable[[Tensor], Tensor]] = {
    "contiguous": lambda x: x,
    "rows before heads": lambda x: x.transpose(1, 2).contiguous().transpose(1, 2),
    "rows first": lambda x: x.permute(2, 0, 1, 3).contiguous().permute(1, 2, 0, 3),
    "packed": lambda x: torch.stack(3 * [x.transpose(1, 2)], 2)[:, :, 1].transpose(1, 2),
    "columns before rows": lambda x: x.mT.contiguous().mT,
    "no batch": lambda x: x[0].transpose(0, 1).contiguous().transpose(0, 1),
    "two batch axes": lambda x: x.transpose(1, 2).contiguous().transpose(1, 2).expand(2, *x.shape),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
def test_result_has_the_strides_of_pytorchs(device: str, layout: str, dtype: torch.dtype) -> None:
    q, k, v = (LAYOUTS[layout](random(2, 4, 24, 64, device=device, dtype=dtype).detach()) for _ in "qkv")
    calls: list[tuple[tuple[Tensor, ...], dict[str, Any]]] = [
        ((q, k, v), {}),
        ((q, k, v), {"is_causal": True}),
    ]
    if device == "cpu":  # on a GPU, which of PyTorch's kernels takes these depends on its version
        calls += [
            ((q, k[..., :2, :, :], v[..., :2, :, :]), {"enable_gqa": True}),
            ((q, k[..., :1, :, :], v[..., :1, :, :]), {}),
            ((q, k, v[..., :8]), {}),
            ((q, k, v, q.new_zeros(24, 24)), {}),
            ((q, k, v, q.new_zeros(4, 24, 24)), {}),
        ]
    for tensors, options in calls:
        got = scaled_dot_product_attention(*tensors, **options)
        want = functional.scaled_dot_product_attention(*tensors, **options)
        assert got.stride() == want.stride(), ([x.shape for x in tensors], options)
        assert_close(got, want.double(), 2 * TOLERANCES[dtype])


@pytest.mark.parametrize("layout", ["contiguous", "rows first"])
@pytest.mark.parametrize("mask", [None, torch.zeros(6, 9), causal_lower_right(6, 9)], ids=type)
def test_compiles_whole_with_the_same_strides(layout: str, mask: Tensor | None) -> None:
    inputs = [LAYOUTS[layout](random(2, 3, length, 16, device="cpu")) for length in (6, 9, 9)]
    torch.compiler.reset()
    eager = partial(scaled_dot_product_attention, attn_mask=mask)
    compiled = torch.compile(eager, backend="aot_eager", fullgraph=True, dynamic=True)
    got, want = (results_and_gradients(function, inputs) for function in (compiled, eager))
    assert got[0].stride() == want[0].stride()
    assert all(map(torch.equal, got, want))


def test_signature_and_edges() -> None:
    schema = torch.ops.aten.scaled_dot_product_attention.default._schema
    ours = signature(scaled_dot_product_attention).parameters.values()
    assert [(x.name, x.kind == x.KEYWORD_ONLY) for x in ours] == [
        (x.name, x.kwarg_only) for x in schema.arguments
    ]
    q = random(1, 2, 4, 16, device="cpu")
    assert not scaled_dot_product_attention(q, q, q, dropout_p=1.0).any()
    assert scaled_dot_product_attention(q[:0], q[:0], q[:0]).shape == (0, 2, 4, 16)
    nested = torch.nested.nested_tensor([torch.ones(2, 16), torch.ones(3, 16)], layout=torch.jagged)
    with pytest.raises(tlc.Error, match="no nested tensors"):
        scaled_dot_product_attention(nested, nested, nested)
    with pytest.raises(tlc.Error, match="bool or of a float type"):
        scaled_dot_product_attention(q, q, q, torch.ones(4, 4, dtype=torch.int64))
