// Writes new keys and values to a cache. See docs/serving.md.
#pragma once

#include "tl/kernels/decode.h"

namespace tl::kernels {

// NOLINTBEGIN(readability-redundant-member-init): keeps -Wextra quiet about fields that a caller omits.

struct AppendOptions {
  CacheLayout layout = CacheLayout::nhd;
  bool interleaved = false;  // a rotary pair is two neighbours, and not one column of each half
};

// k [B, S, Hk, D] and v become the last S of each sequence's `key_lengths` tokens in k_cache and v_cache.
struct AppendConfig {
  DType dtype = f16;
  int64_t head_dim = 128;
  int64_t value_dim = head_dim;  // 0 if there is no v
  DType cache_dtype = dtype;
  AppendOptions options = {};
  bool cu_seqlens = false;
  int64_t page_size = 0;    // 0 if there is no page_table, and sequence b has page b
  DType index_dtype = i32;  // or i64; of key_lengths, cu_seqlens and page_table
  bool k_scale = false;
  bool v_scale = false;
  int64_t rotary_dim = 0;  // the leading columns that `cos` and `sin` turn
  DType rotary_dtype = f32;
  bool q = false;  // whether q is turned too, into q_out
};
Program append_cache(const AppendConfig& config = {});

struct AppendTensors {
  std::optional<TensorView> v = std::nullopt;
  std::optional<TensorView> v_cache = std::nullopt;
  std::optional<TensorView> cu_seqlens = std::nullopt;
  std::optional<TensorView> page_table = std::nullopt;
  std::optional<TensorView> k_scale = std::nullopt;
  std::optional<TensorView> v_scale = std::nullopt;
  std::optional<TensorView> cos = std::nullopt;
  std::optional<TensorView> sin = std::nullopt;
  std::optional<TensorView> q = std::nullopt;
  std::optional<TensorView> q_out = std::nullopt;
};
void append_cache(const TensorView& k, const TensorView& k_cache, const TensorView& key_lengths,
                  const AppendOptions& options = {}, const AppendTensors& more = {}, const Where& where = {});

// NOLINTEND(readability-redundant-member-init)

}  // namespace tl::kernels
