// Checks a configuration of attention, and fills in what it leaves open.
#pragma once

#include "tl/kernels/attention_backward.h"
#include "tl/kernels/decode.h"

namespace tl::kernels {

// These throw an Error that names the parameter.
void demand_valid(const AttentionConfig& config);
void demand_valid(const DecodeConfig& config);
void demand_softcap(const char* program, double softcap);

// Whether `short_sequences` changes its tiles.
bool wants_small_blocks(const AttentionConfig& config);

// Valid, and with its scale, ALiBi form and tiles set.
AttentionConfig completed(AttentionConfig config);
AttentionBackwardConfig completed(AttentionBackwardConfig config);
// Those that are 0.
void choose_tiles(AttentionBackwardConfig& config);

// The columns of a tile for a head dimension. Those beyond it read as zeros.
int64_t tile_width(int64_t head_dim, DType dtype = f16);

// Those of them that q k^T takes.
inline int64_t product_depth(const AttentionConfig& config) {
  const bool is_half = config.dtype == f16 || config.dtype == bf16;
  return is_half ? ceildiv(config.head_dim, 16) * 16 : tile_width(config.head_dim, config.dtype);
}

inline int64_t queries_of_tile(const AttentionConfig& config) {
  return config.block_m / std::max<int64_t>(config.packed_heads, 1);
}
// Whether the options let heads share a tile.
bool can_pack_heads(const AttentionConfig& config);

inline bool is_packed(HeadLayout layout) {
  return layout == HeadLayout::bsn3h || layout == HeadLayout::bs3nh;
}
inline bool has_dropout(const AttentionConfig& config) {
  return config.options.dropout > 0 || config.arguments.keep;
}
// Whether keys may end before their tensor does.
inline bool has_padding(const AttentionArguments& arguments) {
  return arguments.cu_seqlens || arguments.key_lengths || arguments.key_mask;
}

// Whether key_mask or the user's mask must be looked at for each batch. Packed sequences are one batch.
inline bool is_masked_by_batch(const AttentionConfig& config) {
  const AttentionArguments& has = config.arguments;
  return !has.cu_seqlens && (has.key_mask || has.key_lengths || config.hooks.mask_per_batch);
}

}  // namespace tl::kernels
