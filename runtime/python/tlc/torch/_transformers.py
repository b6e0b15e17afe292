"""tlc's attention as an `attn_implementation` of Hugging Face transformers.

A model gives what it gives with "eager", or is refused by name. So its masks have a form that it has declared
it can read, each keyword is applied or known to be idle, and a model that would never call tlc is not built.
"""

import sys
from dataclasses import dataclass
from functools import cache, wraps
from typing import Any, NamedTuple

import tlc
import torch
from tlc.torch._attention import attend_by_heads, attention
from tlc.torch._continuous_batching import attend_to_pages
from tlc.torch._sdpa import as_bias
from torch import Tensor
from torch.utils.weak import WeakTensorKeyDictionary

_FEW_QUERIES = 64

# Keywords that eager attention ignores too.
_IDLE_KEYWORDS = frozenset(
    {
        # For kernels that take no mask. Eager attention has its windows and sequence bounds in the mask.
        *("sliding_window", "position_ids", "cache_position", "seq_idx"),
        *("cu_seq_lens_q", "cu_seq_lens_k", "max_length_q", "max_length_k"),
        *("max_seqlen_q", "logits_indices", "logits_processor_args"),
        # FlashAttention's switch; tlc follows torch.use_deterministic_algorithms.
        "deterministic",
        # Arguments of a model or of its loss, which its layers hand on unread.
        *("input_ids", "token_type_ids", "mm_token_type_ids", "use_cache", "logits_to_keep"),
        *("return_dict", "output_hidden_states", "output_router_logits"),
        *("labels", "shift_labels", "num_items_in_batch", "ignore_index"),
        *(
            "image_sizes",
            "vision_feature_layer",
            "vision_feature_select_strategy",
            "interpolate_pos_encoding",
        ),
        *("always_partition", "output_hidden_states_before_downsampling", "num_lookahead_tokens"),
    }
)


class _MaskForms(NamedTuple):
    """What a model can take in place of eager's mask, which is added to the scores."""

    boolean: bool = False
    # A mask with no columns, for the plain causal one. It takes no memory and lets the kernel skip hidden
    # blocks. ("sdpa" has None for that and trusts the layer's `is_causal`, which some models set wrongly.)
    abbreviated: bool = False


# By the class of a configuration, since that is all that a mask function is told of the model.
_mask_forms: dict[type, _MaskForms] = {}


def _additive(visible: Tensor, dtype: torch.dtype) -> Tensor:
    """As in eager attention, a query that sees no key, such as padding, weighs them all alike."""
    return torch.where(visible, visible.new_zeros((), dtype=dtype), torch.finfo(dtype).min)


@dataclass
class _Note:
    """What all layers can know of a mask, for as long as it is unchanged."""

    version: int
    is_padded: bool = True
    bias: Tensor | None = None


_notes = WeakTensorKeyDictionary()


def _can_note(mask: Tensor) -> bool:
    return not torch.compiler.is_compiling() and not mask.is_inference()


def _note_on(mask: Tensor) -> _Note:
    note: _Note | None = _notes.get(mask) if _can_note(mask) else None
    return note if note is not None and note.version == mask._version else _Note(0)


def _mask(*, config: Any = None, allow_is_causal_skip: bool = True, **arguments: Any) -> Tensor | None:
    from transformers.masking_utils import sdpa_mask

    forms = _mask_forms.get(type(config), _MaskForms())
    is_causal = allow_is_causal_skip and not arguments.get("allow_is_bidirectional_skip")
    may_abbreviate = forms.abbreviated and is_causal
    dtype = torch.bool if forms.boolean else arguments.get("dtype", torch.float32)
    visible = sdpa_mask(allow_is_causal_skip=may_abbreviate, **arguments)
    if visible is not None:
        if _can_note(visible):
            _notes[visible] = _Note(visible._version, is_padded=arguments.get("attention_mask") is not None)
        return visible if forms.boolean else _additive(visible, dtype)
    # A single query is the newest token, and sees every key.
    if not may_abbreviate or arguments["q_length"] == 1:
        return None
    shape = (arguments["batch_size"], 1, arguments["q_length"], 0)
    return torch.empty(shape, dtype=dtype, device=arguments.get("device"))


def _read_mask(
    module: Any, mask: Tensor | None, is_causal: bool | None, query: Tensor, keys: int
) -> tuple[Tensor | None, str]:
    """attention's `bias` and `causal`."""
    if mask is not None and mask.shape[-1] == 0:
        return None, "top_left"
    if mask is not None and mask.dtype == torch.bool:
        note = _note_on(mask)
        if note.bias is None or note.bias.dtype != query.dtype:
            note.bias = _additive(mask, query.dtype)
        mask = note.bias
    if mask is not None:
        return as_bias(mask, query.shape[:1], keys, query.dtype), "none"
    if is_causal is None:
        is_causal = getattr(module, "is_causal", False)
    if not is_causal or query.shape[2] == 1:
        return None, "none"
    if type(getattr(module, "config", None)) in _mask_forms:
        raise tlc.Error(
            "the layer says that it is causal, but the model made no mask, so eager attention would see "
            "later tokens; giving the model an attention_mask may settle that"
        )
    return None, "top_left"  # a layer on its own, which has no model to make its masks


def _skips_blocks(mask: Tensor | None, query: Tensor, key: Tensor) -> bool:
    """Few queries are faster with a bias. Padding needs one for its gradients, since in eager attention a
    query that sees no key has some."""
    if mask is None or mask.dtype != torch.bool or query.shape[2] <= _FEW_QUERIES:
        return False
    has_gradients = torch.is_grad_enabled() and (query.requires_grad or key.requires_grad)
    return mask.shape[2:] == (query.shape[2], key.shape[2]) and not (
        has_gradients and _note_on(mask).is_padded
    )


def _keep_selected(bias: Tensor | None, selection: Tensor, block: int, query: Tensor, keys: int) -> Tensor:
    """Hides all but the blocks of keys in `selection` [B, groups of heads, Sq, count], where -1 is none."""
    blocks = -(-keys // block)
    selected = selection.new_zeros((*selection.shape[:3], blocks + 1), dtype=torch.bool)
    selected = selected.scatter(3, torch.where(selection < 0, blocks, selection).long(), True)
    selected = selected.repeat_interleave(block, 3)[..., :keys]
    if selection.shape[1] > 1:
        selected = selected.repeat_interleave(query.shape[1] // selection.shape[1], 1)
    bias = query.new_zeros(()) if bias is None else bias
    return torch.where(selected, bias, torch.finfo(bias.dtype).min)


def _refuse_unknown(keywords: dict[str, Any]) -> None:
    for name, given in keywords.items():
        if given is not None and name not in _IDLE_KEYWORDS:
            raise tlc.Error(f"tlc does not know the keyword '{name}', which could change the result")


def _attend(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    dropout: float = 0.0,
    scaling: float | None = None,
    is_causal: bool | None = None,
    position_bias: Tensor | None = None,
    softcap: float | None = None,
    s_aux: Tensor | None = None,
    indices: Tensor | None = None,
    block_indices: Tensor | None = None,
    output_attentions: bool | None = None,
    **others: Any,
) -> Tensor:
    if output_attentions:
        raise tlc.Error("output_attentions asks for the attention weights, which tlc never stores")
    _refuse_unknown(others)
    keys = key.shape[2]
    # As a mask, and not as a bias, it lets the kernels skip hidden blocks.
    is_alone = indices is None and block_indices is None and position_bias is None
    mask = attention_mask if is_alone and _skips_blocks(attention_mask, query, key) else None
    bias, causal = (
        _read_mask(module, attention_mask, is_causal, query, keys) if mask is None else (None, "none")
    )
    if indices is not None:
        bias = _keep_selected(bias, indices[:, None], 1, query, keys)
    if block_indices is not None:
        block = getattr(getattr(module, "indexer", None), "block_size", None)
        if block is None:
            raise tlc.Error("the keyword 'block_indices' needs the layer's indexer.block_size")
        bias = _keep_selected(bias, block_indices, block, query, keys)
    if position_bias is not None:
        position_bias = as_bias(position_bias, query.shape[:1], keys, query.dtype)
        bias = position_bias if bias is None else bias + position_bias
    dropout = dropout if getattr(module, "training", True) else 0.0
    if mask is None and not softcap and s_aux is None:
        return attend_by_heads(query, key, value, bias, causal, scaling, dropout, (0, 2, 1, 3)).transpose(
            1, 2
        )
    o, lse = attention(
        *(x.transpose(1, 2) for x in (query, key, value)),
        causal=causal,
        scale=scaling,
        softcap=softcap or 0.0,
        dropout=dropout,
        bias=bias,
        mask=mask,
        sinks=None if s_aux is None else s_aux.float(),
    )
    if mask is None:
        return o
    # In eager attention a query that sees no key weighs them all alike.
    mean = value.mean(2).to(o.dtype).repeat_interleave(query.shape[1] // value.shape[1], 1)
    return torch.where((lse == -torch.inf).mT.contiguous()[..., None], mean[:, None], o).contiguous()


def _refusal(refused: object, reason: object) -> tlc.Error:
    return tlc.Error(
        f"{type(refused).__name__} cannot use tlc's attention: {reason}. "
        'Use attn_implementation="eager" for the model, or for this part of it'
    )


def _attention(module: Any, *arguments: Any, **keywords: Any) -> tuple[Tensor, None]:
    try:
        return _attend(module, *arguments, **keywords), None
    except tlc.Error as error:
        raise _refusal(module, error) from None


def _paged_attention(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    dropout: float = 0.0,
    scaling: float | None = None,
    softcap: float | None = None,
    s_aux: Tensor | None = None,
    **others: Any,
) -> tuple[Tensor, None]:
    if others.get("cache") is None or dropout > 0:
        raise _refusal(module, "its paged form is only for continuous batching")
    names = ("cache", "cu_seq_lens_q", "cu_seq_lens_k", "max_seqlen_k", "read_index", "write_index")
    batch = {name: others.pop(name) for name in names}
    _refuse_unknown(others | {"attention_mask": attention_mask})
    sinks = None if s_aux is None else s_aux.float()
    return attend_to_pages(
        module, query, key, value, scale=scaling, softcap=softcap or 0.0, sinks=sinks, **batch
    ), None


def _admit(model: Any, name: str) -> None:
    """Refuses one of transformers' own models if it would not call tlc, and notes what masks others take."""
    uses_interface = False
    bases: tuple[Any, ...] = type(model).__mro__
    for base in bases:
        if base.__module__ == "transformers.modeling_utils":
            break
        names = getattr(sys.modules.get(base.__module__), "__dict__", {})
        uses_interface |= "ALL_ATTENTION_FUNCTIONS" in names
        if not base.__module__.startswith("transformers.models.") or not hasattr(base, "config_class"):
            continue
        # Older models choose a layer's class from a table, by the name of the implementation.
        lacks_class = any(key.endswith("_ATTENTION_CLASSES") and name not in names[key] for key in names)
        if lacks_class or not base._can_set_attn_implementation():
            raise _refusal(model, "it computes attention itself, not through the AttentionInterface")
    # The masks of "sdpa" are boolean. Those of FlashAttention have a form of their own, so a model that
    # supports it hands them on unread.
    forms = _MaskForms(uses_interface and model._supports_sdpa, uses_interface and model._supports_flash_attn)
    earlier = _mask_forms.get(type(model.config), forms)
    _mask_forms[type(model.config)] = _MaskForms(*map(min, forms, earlier))


@cache
def _watch_models() -> None:
    """transformers asks a model whether it supports its own implementations, but has no hook for others."""
    from transformers import AttentionInterface, PreTrainedModel

    choose = PreTrainedModel.get_correct_attn_implementation

    @wraps(choose)
    def choose_and_admit(model: Any, *arguments: Any, **keywords: Any) -> str:
        name: str = choose(model, *arguments, **keywords)
        if AttentionInterface().get(name) in (_attention, _paged_attention):
            _admit(model, name)
        return name

    PreTrainedModel.get_correct_attn_implementation = choose_and_admit


def register_with_transformers(name: str = "tlc") -> None:
    """Makes `name` a value of `attn_implementation`."""
    from transformers import AttentionInterface, AttentionMaskInterface

    AttentionInterface.register(name, _attention)
    AttentionInterface.register(f"paged|{name}", _paged_attention)
    AttentionMaskInterface.register(name, _mask)
    _watch_models()
