"""Cuts the default configuration of any architecture of transformers down, by the names of its fields.

Heads keep their real width, and a layer of each kind stays.
"""

import re
from collections.abc import Iterator
from copy import deepcopy
from typing import Any

import transformers

Fields = dict[str, Any]
VOCABULARY = 128

_DEPTH = r"(.*_)?(num_hidden_layers|num_layers|n_layers?|(en|de)coder_layers)|depth|layers|num_blocks"
_HEADS = r"(?!mamba|linear|index)(.*_)?(attention_heads|num_heads|n_heads?)"
_WIDTH = r"hidden_size|d_model|n_embd|embed_dim|dim|hidden_dim|emb_dim"
_MAY_BE_A_WIDTH = (
    r"(?!.*(head_dim|image_size|patch|position|window)).*(size|dims?|d_model|n_embd|width|global|groups)"
)
# The greatest value that a field keeps.
_LIMITS = {
    r".*(intermediate_size|ffn_dim|ffn_hidden_size|feedforward).*|d_ff|dff|dim_ff|mlp_dim|d_inner": 32,
    r"share_expert_dim|merged_hidden_size|hc_lowrank|(q|kv|o)_lora_rank": 32,
    r".*vocab_size.*|.*_vocab|num_hash_buckets|num_embeddings|codebook_size": VOCABULARY,
    r"(moe_)?num_(local_)?experts|n_routed_experts|zero_expert_num|num_filters": 4,
    r"base_channels|upsample_initial_channel": 32,
    r"num_experts_per_tok(en)?|moe_k|moe_topk|top_k_experts": 2,
    r"n_group|topk_group|first_k_dense_replace|o_groups": 1,
    r"index_n_heads|index_topk_blocks|index_block_size|index_kpool|linear_num_(key_|value_)?heads": 2,
    r"num_kv_shared_layers": 0,
    # Windows and sparse selections must be shorter than the sequence to have any effect.
    r"sliding_window(_size)?|attention_(chunk|window)_size|local_attention|index_topk|keep_window_size": 4,
    r"mamba_chunk_size|mamba_d_state|ssm_state_size|state_size|num_queries|canvas_length|num_frames": 16,
    r"max_source_positions": 64,
    r"max_position_embeddings": 4096,
}

_EXPERTS = {"num_experts": 4, "top_k_experts": 2, "moe_intermediate_size": 32}
_ROPE = {"rope_type": "default", "rope_theta": 10000.0}
_MAMBA = {"mamba_n_heads": 4, "mamba_d_head": "auto"}
_SERIES = {"prediction_length": 4, "context_length": 25, "num_time_features": 1, "feature_size": 10}
# For defaults that are incomplete, that the rules break, or that leave a kind of attention out. They are
# by the type of a configuration, wherever it is, and apply after the rules.
_REPAIRS: dict[str, Fields] = {
    "audio-spectrogram-transformer": {"max_length": 64},
    "bamba": _MAMBA | {"attn_layer_indices": [1]},
    "blt": {"num_hidden_layers": 2},
    **{
        kind: {"image_token_index": 100, "video_token_index": 100, "num_query_tokens": 4}
        for kind in ("blip-2", "instructblip", "instructblipvideo")
    },
    "chameleon": {"vocabulary_map": {"<image>": 100}},
    "cohere_compass_text": {"rope_parameters": {"full_attention": _ROPE | {"mrope_section": [22, 22, 20]}}},
    "dac": {"encoder_hidden_size": 4, "decoder_hidden_size": 32, "hidden_size": 64},
    "dbrx": {
        "attn_config": {"kv_n_heads": 2, "rope_theta": 10000.0, "clip_qkv": 8.0},
        "ffn_config": {"hidden_size": 512, "ffn_hidden_size": 512},
    },
    "deepseek_v2": {"num_experts_per_tok": 2},
    "diffusion_gemma": {"vision_config": {"model_type": "gemma4_vision", "num_hidden_layers": 1}},
    "diffusion_gemma_text": _EXPERTS,
    "dots1": {"n_routed_experts": 4, "n_shared_experts": 1, "num_experts_per_tok": 2},
    "emu3": {"vocabulary_map": {"<image>": 100, "<|extra_200|>": 101}},
    "esm": {"vocab_size": VOCABULARY, "pad_token_id": 1},
    "gemma4_audio": {"input_size": 128, "subsampling_conv_channels": [128, 32]},
    "glm4v_moe_text": {"head_dim": 128},
    "granitemoehybrid": _MAMBA | {"layer_types": ["linear_attention", "full_attention"]},
    "hrm_text": {"num_layers_per_stack": None},
    "hunyuan_vl_text": {"head_dim": 128, "rope_parameters": _ROPE | {"mrope_section": [16, 16, 16, 16]}},
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1},
    "kosmos_2_5_vision_model": {"max_num_patches": 64},
    "kosmos-2.5": {"latent_query_num": 8},
    "kosmos-2": {"latent_query_num": 4},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"], "num_dense_layers": 1},
    "mamba2": {"num_heads": 4, "n_groups": 1, "chunk_size": 16},
    "minimax_m3_vl_text": {"layer_types": ["full_attention", "minimax_m3_sparse"]},
    "moonshine_streaming": {"num_key_value_heads": 4},
    "nemotron": {"num_key_value_heads": 2},
    "nemotron_h": {"mamba_num_heads": 8, "chunk_size": 16},
    "qwen4_exp_text": {
        "indexer_n_heads": 2,
        "indexer_kv_heads": 1,
        "indexer_head_dim": 256,
        "indexer_budget": 4,
        "indexer_compress_ratio": 2,
    },
    "qwen2_5_omni_text": {"head_dim": 128},
    "recurrent_gemma": {"block_types": ["recurrent", "attention"]},
    "step3p5": {"sliding_window": 4},
    "swin": {"window_size": 2},
    "t5gemma2_text": {"dropout_rate": 0.0},
    "videoprism_vision_model": {"image_size": 72},
    "vivit": {"image_size": 32},
    "xlstm": {"hidden_size": 128, "embedding_dim": 128},
    "xmod": {"default_language": "en_XX"},
    "zamba": {
        "hidden_size": 128,
        "attention_hidden_size": 256,
        "attention_head_dim": 64,
        "num_hidden_layers": 2,
        "layers_block_type": ["hybrid", "hybrid"],
    },
    "zamba2": {
        "hidden_size": 320,
        "attention_hidden_size": 640,
        "mamba_headdim": 80,
        "hybrid_layer_ids": [2],
        "chunk_size": 16,
    },
    **{
        kind: {"rope_parameters": _ROPE | {"partial_rotary_factor": 0.5}}
        for kind in ("glm4v_text", "glm_image_text")
    },
    **{kind: {"head_dim": 128} for kind in ("hunyuan_v1_dense", "hunyuan_v1_moe", "ministral")},
    **dict.fromkeys(("informer", "time_series_transformer"), _SERIES),
}
# Those that are made of other models have no defaults for them.
_PARTS = {
    "encoder-decoder": {"encoder": "bert", "decoder": "gpt2"},
    "speech-encoder-decoder": {"encoder": "wav2vec2", "decoder": "gpt2"},
    "vision-encoder-decoder": {"encoder": "vit", "decoder": "gpt2"},
    "vision-text-dual-encoder": {"vision_config": "vit", "text_config": "bert"},
    **{kind: {"backbone_config": "resnet"} for kind in ("conditional_detr", "deformable_detr", "detr")},
}


def parts_of(fields: Fields) -> Iterator[Fields]:
    """A configuration, and those in it."""
    yield fields
    for name, value in fields.items():
        is_named_so = name.endswith("_config") and name != "per_layer_config"
        if isinstance(value, dict) and (is_named_so or "model_type" in value):
            yield from parts_of(value)


def _numbers(fields: Fields, pattern: str) -> dict[str, int]:
    return {name: x for name, x in fields.items() if type(x) is int and re.fullmatch(pattern, str(name))}


def _defaults(config_class: Any) -> Fields:
    given = {
        name: _defaults(transformers.CONFIG_MAPPING[kind])
        for name, kind in _PARTS.get(config_class.model_type, {}).items()
    }
    if given.get("decoder", {}).get("model_type") == "gpt2":
        given["decoder"]["add_cross_attention"] = True
    fields: Fields = config_class(**given).to_dict()
    for part in parts_of(fields):
        for name in ("_name_or_path", "output_attentions"):
            part.pop(name, None)
    return fields


def _cut_counts(fields: Fields) -> None:
    for pattern, limit in _LIMITS.items():
        fields.update({name: min(x, limit) for name, x in _numbers(fields, pattern).items()})
    if isinstance(fields.get("intermediate_size"), list):
        fields["intermediate_size"] = [32 for _ in fields["intermediate_size"]]
    for name, token in _numbers(fields, r".*token_(id|index|idx)|pad_index").items():
        fields[name] = token if token < VOCABULARY else VOCABULARY // 2 + token % (VOCABULARY // 2)
    if len(_numbers(fields, "image_size|patch_size")) == 2:
        fields["image_size"] = min(fields["image_size"], max(4 * fields["patch_size"], 64))


def _cut_depth(fields: Fields) -> None:
    """Keeps two layers, and the first of each kind."""
    for name, depth in _numbers(fields, _DEPTH).items():
        if depth <= 2:
            continue
        lists = {key: x for key, x in fields.items() if isinstance(x, list) and len(x) == depth > 4}
        kinds = [[x[layer] for x in lists.values() if isinstance(x[layer], str)] for layer in range(depth)]
        kept = sorted({0, 1, *(kinds.index(kind) for kind in kinds)})
        fields[name] = len(kept)
        fields.update({key: [x[layer] for layer in kept] for key, x in lists.items()})
        if special := fields.get("per_layer_config"):
            fields["per_layer_config"] = {kept.index(int(x)): special[x] for x in special if int(x) in kept}
        # A backbone gives the results of several layers, and needs as many.
        if (stages := fields.get("out_indices")) and "depths" not in fields:
            fields[name] = max(len(kept), len(stages))
            fields.update(out_indices=[*range(1, fields[name] + 1)][-len(stages) :], out_features=None)
            fields.pop("stage_names", None)
    if isinstance(fields.get("depths"), list):
        fields["depths"] = [min(x, 2) if type(x) is int else x for x in fields["depths"]]


def _cut_width(parts: list[Fields]) -> None:
    """Keeps four heads. Any other width that equals a model's, such as a projector's, follows it."""
    widths: dict[int, int] = {}
    for fields in parts:
        if not (counts := _numbers(fields, _HEADS)):
            continue
        for width in _numbers(fields, _WIDTH).values():
            head = width // max(counts.values())
            widths.setdefault(width, min(width, 4 * (head + head % 2)))
        for name, count in _numbers(fields, r"(.*_)?num_(key_value|kv)_heads").items():
            fields[name] = min(count, 4 if count in counts.values() else 2)
        fields.update({name: min(count, 4) for name, count in counts.items()})
    for fields in parts:
        sizes = _numbers(fields, _MAY_BE_A_WIDTH)
        fields.update({name: widths.get(size, size) for name, size in sizes.items() if size > VOCABULARY})
        if "decoder_in_channels" in fields:
            fields["decoder_in_channels"] = [widths.get(size, size) for size in fields["decoder_in_channels"]]


def configurations(model_class: Any) -> Iterator[Fields]:
    """From the most cut down to the least, since some architectures depend on their widths or depths."""
    defaults = _defaults(model_class.config_class)
    for cuts_width, cuts_depth in ((True, True), (False, True), (True, False)):
        fields = deepcopy(defaults)
        parts = list(parts_of(fields))
        for part in parts:
            _cut_counts(part)
            if cuts_depth:
                _cut_depth(part)
        if cuts_width:
            _cut_width(parts)
        for part in parts:
            part.update(deepcopy(_REPAIRS.get(part.get("model_type", ""), {})))
        yield fields
