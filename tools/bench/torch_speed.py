"""Times tlc.torch through the calls that users make, beside PyTorch in the same process.

It needs a GPU, PyTorch, transformers, and `tlc` on the path. The argument is a regular expression on the
names of the rows. A ratio is PyTorch's time over tlc's.
"""

import re
import sys
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import partial
from itertools import product
from timeit import repeat
from typing import Any

import tlc.torch as ops
import torch
from measure import median_times
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention import flex_attention as flex

Run = Callable[[], Any]
# A name, the floor, and what makes tlc's run and then those of its peers.
Row = tuple[str, float, Callable[[], list[Run]]]
ROUNDS = 7
HEADS, LENGTH = 16, 4096


def new(*shape: int) -> Tensor:
    return torch.randn(shape, device="cuda", dtype=torch.bfloat16, requires_grad=True)


def in_direction(direction: str, functions: list[Callable[..., Tensor]], *inputs: Tensor) -> list[Run]:
    """After a check that they agree."""
    if direction == "forward":
        inputs = tuple(x.detach() for x in inputs)
    results = [function(*inputs) for function in functions]
    backward = partial(
        torch.autograd.grad, inputs=inputs, grad_outputs=torch.randn_like(results[0]), retain_graph=True
    )
    runs: dict[str, list[Run]] = {
        "forward": [lambda f=f: [f(*inputs)] for f in functions],  # type: ignore[misc]
        "backward": [partial(backward, result) for result in results],
        "both": [lambda f=f: backward(f(*inputs)) for f in functions],  # type: ignore[misc]
    }
    for got, want in zip(*(run() for run in runs[direction][:2]), strict=True):
        if not (got.float() - want).norm() <= 0.02 * want.float().norm():
            raise RuntimeError("the results differ")
    return runs[direction]


def small_calls() -> Iterator[Row]:
    def attention(direction: str, has_mask: bool) -> list[Run]:
        mask = torch.ones(64, 64, dtype=torch.bool, device="cuda").tril()[None, None] if has_mask else None
        functions = (ops.scaled_dot_product_attention, functional.scaled_dot_product_attention)
        return in_direction(
            direction, [partial(f, attn_mask=mask) for f in functions], *(new(1, 4, 64, 64) for _ in "qkv")
        )

    yield "host/sdpa", 1, partial(attention, "forward", False)
    yield "host/sdpa-mask", 1, partial(attention, "forward", True)
    yield "host/sdpa-and-backward", 1 / 1.5, partial(attention, "both", False)
    yield "host/gemm", 1, lambda: in_direction("forward", [ops.gemm, torch.mm], new(64, 64), new(64, 64))


def norm(name: str, direction: str, length: int) -> list[Run]:
    weights = [new(length) for _ in range(2 if name == "layer_norm" else 1)]

    def theirs(x: Tensor, *weights: Tensor) -> Tensor:
        return getattr(functional, name)(x, (length,), *weights, eps=1e-5)

    return in_direction(direction, [getattr(ops, name), theirs], new(2**27 // length, length), *weights)


def causal(b: Tensor, h: Tensor, i: Tensor, j: Tensor) -> Tensor:
    return i >= j


def variant(name: str, direction: str) -> list[Run]:
    documents = torch.arange(LENGTH, device="cuda") // 700
    prefixes = torch.tensor([500, 1000, 1500, 2000], device="cuda")
    score_mods: dict[str, Any] = {
        "alibi": lambda s, b, h, i, j: s + torch.exp2(-(h + 1) * 8.0 / HEADS) * (j - i),
        "softcap": lambda s, b, h, i, j: 30 * torch.tanh(s / 30),
    }
    mask_mods: dict[str, Any] = {
        "window": flex.and_masks(causal, lambda b, h, i, j: i - j < 1024),
        "prefix": flex.or_masks(causal, lambda b, h, i, j: j < prefixes[b]),
        "documents": flex.and_masks(causal, lambda b, h, i, j: documents[i] == documents[j]),
        "neighbours": lambda b, h, i, j: ((i // 64 - j // 64).abs() <= 6) & ((i % 64 - j % 64).abs() <= 6),
    }
    blocks = flex.create_block_mask(
        mask_mods.get(name, causal), 4 if name == "prefix" else None, None, LENGTH, LENGTH
    )

    def attend(function: Any, q: Tensor, k: Tensor, v: Tensor, table: Tensor | None = None) -> Tensor:
        score_mod = (
            score_mods.get(name) if table is None else lambda s, b, h, i, j: s + table[h, i - j + LENGTH]
        )
        # With its default tiles, PyTorch's backward pass has no room for the table's gradient.
        return function(
            q, k, v, score_mod, blocks, kernel_options=None if table is None else {"bwd_num_stages": 2}
        )

    torch.compiler.reset()
    functions = [ops.flex_attention, torch.compile(flex.flex_attention, dynamic=False)]
    learned = [new(HEADS, 2 * LENGTH).detach().float().requires_grad_()] if name == "learned" else []
    return in_direction(
        direction,
        [partial(attend, f) for f in functions],
        *(new(4, HEADS, LENGTH, 128) for _ in "qkv"),
        *learned,
    )


def llama(task: str, batch: int) -> list[Run]:
    """Two layers of Llama 3 8B, with a small vocabulary."""
    import transformers

    ops.register_with_transformers()
    sizes = {"hidden_size": 4096, "intermediate_size": 14336, "num_key_value_heads": 8, "vocab_size": 1024}
    config = transformers.LlamaConfig(**sizes, num_hidden_layers=2, max_position_embeddings=16384)
    with torch.device("cuda"):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
        tokens, places = torch.randint(1024, (batch, 8192)), torch.arange(8192)[None]
        is_token = places[:, :4096] >= 512 * torch.arange(batch)[:, None]
    cache = transformers.DynamicCache()
    for layer in range(2 if task == "generate" else 0):
        cache.update(*(new(batch, 8, 8192, 128).detach() for _ in "kv"), layer)

    def run(implementation: str, backend: Any = None) -> None:
        model.config._attn_implementation = implementation
        with torch.set_grad_enabled(task == "train"), sdpa_kernel(backend) if backend else nullcontext():
            if task == "train":
                model(tokens, position_ids=places % 1024, labels=tokens, use_cache=False).loss.backward()
            elif task == "prefill":
                model(tokens[:, :4096], attention_mask=is_token, logits_to_keep=1)
            else:
                for _ in range(8):
                    model(tokens[:, :1], past_key_values=cache)
                cache.crop(-8)

    other = SDPBackend.FLASH_ATTENTION if task == "generate" else SDPBackend.EFFICIENT_ATTENTION
    return [partial(run, "tlc"), partial(run, "sdpa"), partial(run, "sdpa", other)]


def all_rows() -> Iterator[Row]:
    yield from small_calls()
    directions = ("forward", "backward")
    for name, direction, length in product(("layer_norm", "rms_norm"), directions, (1024, 4096)):
        yield f"norms/{name}-{length}-{direction}", 1.5, partial(norm, name, direction, length)
    variants = ("causal", "alibi", "softcap", "window", "prefix", "documents", "neighbours", "learned")
    for name, direction in product(variants, directions):
        yield f"flex/{name}-{direction}", 1.1, partial(variant, name, direction)
    for task, batch, floor in (
        ("generate", 1, 1),
        ("generate", 32, 1),
        ("prefill", 4, 1.18),
        ("train", 1, 1.45),
    ):
        yield f"llama/{task}-{batch}", floor, partial(llama, task, batch)


def milliseconds(name: str, runs: list[Run]) -> list[float]:
    if name.startswith("host/"):
        return [min(repeat(run, torch.cuda.synchronize, number=100, repeat=ROUNDS)) * 10 for run in runs]
    for run in runs:
        run()
    return median_times(runs, ROUNDS)


def main() -> None:
    print(f"{'row':34} {'tlc, ms':>9} {'PyTorch':>9} ratio floor   {torch.cuda.get_device_name()}")
    for name, floor, make in all_rows():
        if re.search(sys.argv[1] if len(sys.argv) > 1 else "", name):
            ours, *peers = milliseconds(name, make())
            print(
                f"{name:34} {ours:9.4f} {min(peers):9.4f} {min(peers) / ours:5.2f} {floor:5.2f}", flush=True
            )


if __name__ == "__main__":
    main()
