"""The shipped kernels as PyTorch operators, and what is built on them. See docs/pytorch.md."""

from tlc.torch._attention import attention
from tlc.torch._caches import append_cache, decode
from tlc.torch._context_parallel import context_parallel_attention
from tlc.torch._custom import custom_op
from tlc.torch._flex import flex_attention
from tlc.torch._fusion import FusingBackend, fuse_attention
from tlc.torch._layers import gemm, rwkv5
from tlc.torch._linear import linear_attention, linear_attention_step
from tlc.torch._merge import merge_state, merge_states
from tlc.torch._norms import group_norm, layer_norm, rms_norm
from tlc.torch._retention import retention, retention_with_decay
from tlc.torch._sdpa import scaled_dot_product_attention
from tlc.torch._transformers import register_with_transformers

__all__ = [
    "FusingBackend",
    "append_cache",
    "attention",
    "context_parallel_attention",
    "custom_op",
    "decode",
    "flex_attention",
    "fuse_attention",
    "gemm",
    "group_norm",
    "layer_norm",
    "linear_attention",
    "linear_attention_step",
    "merge_state",
    "merge_states",
    "register_with_transformers",
    "retention",
    "retention_with_decay",
    "rms_norm",
    "rwkv5",
    "scaled_dot_product_attention",
]
