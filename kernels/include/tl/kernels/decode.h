// Attention of one new token in each sequence over its cached keys and values. See docs/attention.md.
#pragma once

#include "tl/kernels/common.h"

namespace tl::kernels {

// NOLINTBEGIN(readability-redundant-member-init): keeps -Wextra quiet about fields that a caller omits.

// A cache is [pages, tokens, Hk, D] or [pages, Hk, tokens, D].
enum class CacheLayout : uint8_t { nhd, hnd };

// How a sequence finds its keys.
enum class Paging : uint8_t {
  full,     // page b, all of it
  lengths,  // the first lengths[b] of page b
  table,    // the first lengths[b] of the pages page_table[b, :]
  indptr,   // the pages page_indices[page_indptr[b]] on, the last of them up to last_page_len[b]
};

// Numbers but softcap are the defaults of scalar arguments of their names.
struct DecodeOptions {
  CacheLayout layout = CacheLayout::nhd;
  std::optional<double> scale = std::nullopt;  // unset: head_dim^-1/2
  double softcap = 0;
  int32_t window_left = -1;  // earlier keys that a query sees; -1: all
  int32_t splits = 0;        // of each sequence's keys; 0: as many as fill the GPU
  LogBase base = LogBase::e;
};

// q [B, H, D], k_cache, v_cache -> o [B, H, Dv], lse [B, H].
struct DecodeConfig {
  DType dtype = f16;
  int64_t head_dim = 128;
  int64_t value_dim = head_dim;
  DType out_dtype = dtype;
  Paging paging = Paging::full;
  int64_t page_size = 16;  // for a table or indptr
  bool alibi_slopes = false;
  bool lse = true;
  DecodeOptions options = {};
  DType table_dtype = i32;                   // or i64; of page_table, page_indptr and page_indices
  DType lengths_dtype = i32;                 // of lengths and last_page_len
  int64_t block_m = dtype == f32 ? 16 : 64;  // heads of a block, keys of a step
  int64_t block_n = dtype == f32 ? 32 : 64;
  Schedule schedule = {};
};
Program decode(const DecodeConfig& config = {});

struct DecodeTensors {
  std::optional<TensorView> lse = std::nullopt;
  std::optional<TensorView> lengths = std::nullopt;
  std::optional<TensorView> page_table = std::nullopt;
  std::optional<TensorView> page_indptr = std::nullopt;
  std::optional<TensorView> page_indices = std::nullopt;
  std::optional<TensorView> last_page_len = std::nullopt;
  std::optional<TensorView> alibi_slopes = std::nullopt;
};
void decode(const TensorView& q, const TensorView& k_cache, const TensorView& v_cache, const TensorView& o,
            const DecodeOptions& options = {}, const DecodeTensors& more = {}, const Where& where = {});

// NOLINTEND(readability-redundant-member-init)

}  // namespace tl::kernels
