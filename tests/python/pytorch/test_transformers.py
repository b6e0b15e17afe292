"""Models of transformers with tlc's attention: generating, training, compiling, and what is refused."""

from copy import deepcopy
from pathlib import Path
from typing import Any

import pytest
import tlc
import torch
from references import assert_close
from tlc.torch import _attention, _library, register_with_transformers

transformers = pytest.importorskip("transformers")


def twins(kind: str, device: str, theirs: str, **sizes: Any) -> list[Any]:
    """A model with random weights that has the attention `theirs`, and the same with tlc's."""
    register_with_transformers()
    usual = {
        "hidden_size": 64,
        "intermediate_size": 96,
        "head_dim": 16,
        "vocab_size": 64,
        "num_hidden_layers": 2,
    }
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2, "initializer_range": 0.1, "pad_token_id": 0}
    config = transformers.AutoConfig.for_model(kind, **usual | heads | sizes)
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation=theirs).to(device)
    ours = deepcopy(model)
    ours.set_attn_implementation("tlc")
    assert ours.config._attn_implementation == "tlc"
    return [model, ours]


each_family = pytest.mark.parametrize(
    ("kind", "sizes"),
    [
        ("llama", {}),
        ("gemma2", {"sliding_window": 5, "attn_logit_softcapping": 0.5, "query_pre_attn_scalar": 4}),
        ("gpt_oss", {"sliding_window": 5, "num_local_experts": 2, "num_experts_per_tok": 2}),
    ],
)


@each_family
def test_models_give_the_same_logits_with_padding_and_a_cache(
    device: str, kind: str, sizes: dict[str, Any]
) -> None:
    tokens = torch.randint(1, 64, (2, 21), device=device)
    for padding in (0, 4):
        mask = torch.ones_like(tokens)
        mask[0, :padding] = 0
        logits = []
        for model in twins(kind, device, "eager", **sizes):
            with torch.no_grad():
                prompt = model(tokens[:, :-1], attention_mask=mask[:, :-1], use_cache=True)
                last = model(tokens[:, -1:], attention_mask=mask, past_key_values=prompt.past_key_values)
            logits.append(torch.cat([prompt.logits, last.logits], 1)[mask.bool()])
        assert_close(logits[1], logits[0].double(), 1e-4)


@each_family
def test_long_padded_and_packed_inputs_train_as_in_eager(
    device: str, kind: str, sizes: dict[str, Any]
) -> None:
    tokens = torch.randint(1, 64, (2, 150), device=device)
    places = torch.arange(150, device=device).expand(2, -1)
    is_token = places >= torch.tensor([[70], [0]], device=device)
    for inputs in ({"attention_mask": is_token}, {"position_ids": places % 60}):
        results = []
        for model in twins(kind, device, "eager", **sizes):
            logits = model(tokens, use_cache=False, **inputs).logits
            logits.square().mean().backward()
            with torch.no_grad():
                inferred = model(tokens, use_cache=False, **inputs).logits
            results.append((logits, inferred, model.model.layers[0].self_attn.k_proj.weight.grad))
        for want, got in zip(*results, strict=True):
            assert_close(got, want.double(), 1e-3)


def test_layers_share_a_masks_bias_until_the_mask_changes(monkeypatch: pytest.MonkeyPatch) -> None:
    biases = []

    def noted(name: str, parameters: dict[str, Any], inputs: dict[str, Any], *rest: Any) -> None:
        biases.append(inputs["bias"])
        _library.launch(name, parameters, inputs, *rest)

    def hide_a_key(module: Any, arguments: Any, named: dict[str, Any]) -> None:
        named["attention_mask"][..., 3] = False

    monkeypatch.setattr(_attention, "launch", noted)
    model = twins("llama", "cpu", "eager", num_hidden_layers=3)[1]
    model.model.layers[2].register_forward_pre_hook(hide_a_key, with_kwargs=True)
    with torch.no_grad():
        model(torch.ones(1, 5, dtype=torch.long), attention_mask=torch.arange(5)[None] > 0)
    assert biases[0] is biases[1]
    assert [bool(bias[0, 0, 4, 3] == 0) for bias in biases] == [True, True, False]


@each_family
def test_continuous_batching_generates_the_same_tokens(
    device: str, kind: str, sizes: dict[str, Any], monkeypatch: pytest.MonkeyPatch
) -> None:
    # Without psutil, it finds no memory on the CPU.
    handler = "transformers.generation.continuous_batching.cache.PagedAttentionMemoryHandler"
    monkeypatch.setattr(f"{handler}.get_available_memory", lambda *arguments: 2**28)
    eager, ours = (model.eval() for model in twins(kind, device, "eager", **sizes))
    ours.set_attn_implementation("paged|tlc")
    prompts = [torch.randint(1, 64, (length,)).tolist() for length in (3, 21, 12)]
    settings = transformers.GenerationConfig(
        max_new_tokens=6, do_sample=False, eos_token_id=-1, pad_token_id=0
    )
    batching = transformers.ContinuousBatchingConfig(
        block_size=8, num_blocks=64, max_batch_tokens=16, use_cuda_graph=False
    )
    results = ours.generate_batch(prompts, settings, continuous_batching_config=batching, progress_bar=False)
    assert len(results) == len(prompts)
    for result in results.values():
        tokens = torch.tensor([result.prompt_ids + result.generated_tokens], device=device)
        assert eager(tokens).logits[0, -7:-1].argmax(-1).tolist() == result.generated_tokens


def test_llama_trains_as_with_pytorchs_attention(device: str) -> None:
    on_gpu = device == "cuda"
    sizes = (
        {"hidden_size": 256, "head_dim": 64, "initializer_range": 0.02}
        if on_gpu
        else {"num_hidden_layers": 1}
    )
    # Each sequence repeats itself, which takes attention to learn.
    batches = torch.randint(1, 64, (50, 8, 16) if on_gpu else (50, 2, 4), device=device).repeat(
        1, 1, 16 if on_gpu else 4
    )
    losses: list[list[float]] = []
    logits = []
    for model in twins("llama", device, "sdpa", **sizes):
        optimizer = torch.optim.AdamW(model.parameters(), 1e-3)
        losses.append([])
        for step, tokens in enumerate(batches):
            with torch.autocast(device, torch.bfloat16):
                output = model(tokens, labels=tokens)
            optimizer.zero_grad()
            output.loss.backward()
            optimizer.step()
            losses[-1].append(output.loss.item())
            logits += [output.logits] if step == 0 else []
    theirs, ours = torch.tensor(losses)
    print(f"loss from {theirs[0]:.3f} to {theirs[-1]:.3f}, ours within {(ours - theirs).abs().max():.4f}")
    assert_close(logits[1], logits[0].double(), 2**-4)
    torch.testing.assert_close(ours, theirs, rtol=0.01, atol=0)
    assert theirs[-10:].mean() < 0.98 * theirs[:10].mean()


@pytest.mark.parametrize("cache", ["dynamic", "static"])
@pytest.mark.parametrize("padding", [0, 3])
def test_generates_the_same(cache: str, padding: int) -> None:
    tokens = torch.randint(3, 64, (2, 9))
    tokens[0, :padding] = 0
    options = {"max_new_tokens": 3, "output_logits": True, "return_dict_in_generate": True}
    theirs, ours = (
        torch.stack(
            model.generate(tokens, attention_mask=tokens > 0, cache_implementation=cache, **options).logits
        )
        for model in twins("llama", "cpu", "eager")
    )
    assert_close(ours, theirs.double(), 1e-4)


@pytest.mark.parametrize("mode", ["padded", "packed", "reentrant checkpoints", "checkpoints"])
def test_gradients_are_the_same(device: str, mode: str) -> None:
    tokens = torch.randint(1, 64, (2, 12), device=device)
    places = torch.arange(12, device=device).expand(2, -1)
    given = {"padded": {"attention_mask": places >= 3}, "packed": {"position_ids": places % 5}}.get(mode, {})
    gradients = []
    for model in twins("llama", device, "eager"):
        if mode.endswith("checkpoints"):
            model.gradient_checkpointing_enable({"use_reentrant": mode != "checkpoints"})
        labels = tokens.masked_fill(places <= 3, -100)
        model(tokens, labels=labels, use_cache=False, num_items_in_batch=16, **given).loss.backward()
        gradients.append(model.model.embed_tokens.weight.grad)
    assert_close(gradients[1], gradients[0].double(), 1e-4)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_padding_stays_finite_in_16_bits(device: str, dtype: torch.dtype) -> None:
    """A query at the padding sees no key, so each of its scores has the least bias that the type has."""
    tokens = torch.randint(1, 64, (2, 12), device=device)
    tokens[0, :4] = 0
    theirs, ours = (model.to(dtype) for model in twins("llama", device, "eager"))
    labels = tokens.masked_fill(torch.arange(12, device=device) <= 4, -100)
    want, got = (model(tokens, attention_mask=tokens > 0, labels=labels) for model in (theirs, ours))
    got.loss.backward()
    assert all(x.isfinite().all() for x in (got.logits, *(weight.grad for weight in ours.parameters())))
    assert_close(got.logits[tokens > 0], want.logits[tokens > 0].double(), 2**-3)


@pytest.mark.parametrize("is_whole", [False, True])
def test_compiles_without_a_graph_break(is_whole: bool) -> None:
    tokens = torch.randint(1, 64, (2, 9))
    theirs, ours = twins("llama", "cpu", "eager")
    torch.compiler.reset()
    for part in [ours] if is_whole else ours.model.layers:
        part.compile(backend="aot_eager", fullgraph=True)
    assert_close(ours(tokens, use_cache=False).logits, theirs(tokens).logits.double(), 1e-4)


@pytest.mark.parametrize("kind", ["llama", "gpt2", "gpt_oss"])
def test_plain_causal_mask_is_never_stored(kind: str, monkeypatch: pytest.MonkeyPatch) -> None:
    calls = []

    def noted(name: str, parameters: dict[str, Any], inputs: dict[str, Any], *rest: Any) -> None:
        calls.append((parameters["causal"], inputs["bias"], inputs.get("captured_0")))
        _library.launch(name, parameters, inputs, *rest)

    monkeypatch.setattr(_attention, "launch", noted)
    sizes = {"num_local_experts": 2, "num_experts_per_tok": 2} if kind == "gpt_oss" else {}
    tokens = torch.randint(1, 64, (2, 9))
    twins(kind, "cpu", "eager", **sizes)[1](tokens, attention_mask=torch.ones_like(tokens))
    assert calls == 2 * [("top_left", None, None)]


def test_refusals_name_the_model_and_the_cause(tmp_path: Path) -> None:
    tokens = torch.randint(1, 64, (2, 9))
    theirs, llama = twins("llama", "cpu", "eager")
    with pytest.raises(tlc.Error, match=r"LlamaAttention cannot use .* the keyword 'sparsity'"):
        llama(tokens, sparsity=0.5)
    with pytest.raises(tlc.Error, match=r"LlamaAttention cannot use .* output_attentions"):
        llama(tokens, output_attentions=True)
    assert_close(llama(tokens, sparsity=None).logits, theirs(tokens).logits.double(), 1e-4)
    with pytest.raises(tlc.Error, match=r"LlamaAttention cannot use .* from 1 to 576, not 1024"):
        twins("llama", "cpu", "eager", head_dim=1024)[1](tokens)

    transformers.BloomModel(transformers.BloomConfig(vocab_size=64)).save_pretrained(tmp_path)
    with pytest.raises(tlc.Error, match=r"BloomModel cannot use .* computes attention itself"):
        transformers.AutoModel.from_pretrained(tmp_path, attn_implementation="tlc")


def test_layer_that_is_causal_without_a_mask() -> None:
    """Eager attention lets Moshi see the future unless it is given a mask, and "sdpa" does not."""
    tokens = torch.randint(1, 64, (2, 9))
    theirs, ours = twins("moshi", "cpu", "eager", ffn_dim=96)
    with pytest.raises(tlc.Error, match=r"MoshiAttention cannot use .* an attention_mask"):
        ours(tokens)
    want, got = (model(tokens, attention_mask=torch.ones_like(tokens)).logits for model in (theirs, ours))
    assert_close(got, want.double(), 1e-4)


def test_model_that_was_never_asked_gets_eagers_masks() -> None:
    register_with_transformers()
    model = transformers.BloomModel(transformers.BloomConfig(vocab_size=64, initializer_range=0.2)).eval()
    tokens = torch.randint(1, 64, (2, 9))
    want = model(tokens).last_hidden_state
    model.config._attn_implementation = "tlc"
    assert torch.equal(model(tokens).last_hidden_state, want)


def test_subclass_without_a_source_file_is_taken() -> None:
    theirs, _ = twins("llama", "cpu", "eager")
    in_notebook: Any = type("InNotebook", (transformers.LlamaForCausalLM,), {"__module__": "builtins"})
    ours = in_notebook._from_config(deepcopy(theirs.config), attn_implementation="tlc")
    ours.load_state_dict(theirs.state_dict())
    tokens = torch.randint(1, 64, (2, 9))
    assert_close(ours(tokens).logits, theirs(tokens).logits.double(), 1e-4)


def test_part_of_a_model_can_use_tlc_where_the_whole_is_refused() -> None:
    register_with_transformers()
    with torch.device("meta"):
        with pytest.raises(tlc.Error, match="GotOcr2Model cannot use"):
            transformers.AutoModel.from_config(transformers.GotOcr2Config(), attn_implementation="tlc")
        model = transformers.AutoModel.from_config(
            transformers.GotOcr2Config(), attn_implementation={"text_config": "tlc"}
        )
    assert model.language_model.config._attn_implementation == "tlc"


def test_arguments_for_images_pass_through_the_layers() -> None:
    register_with_transformers()
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = transformers.LlavaConfig(
        vision_config=sizes | {"model_type": "pixtral", "image_size": 8, "patch_size": 4},
        text_config=sizes | {"vocab_size": 64, "initializer_range": 0.2},
        image_token_index=63,
        vision_feature_select_strategy="full",
    )
    model = transformers.LlavaForConditionalGeneration(config).eval()
    tokens = torch.tensor([[5, 63, 63, 63, 63, 7, 9]])
    image = {"pixel_values": torch.randn(1, 3, 8, 8), "image_sizes": torch.tensor([[8, 8]])}
    logits = []
    for implementation in ("eager", "tlc"):
        model.set_attn_implementation(implementation)
        logits.append(model(tokens, **image, vision_feature_layer=-1).logits)
    assert_close(logits[1], logits[0].double(), 1e-4)
