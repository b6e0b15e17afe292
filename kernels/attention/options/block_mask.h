// A mask in blocks, as PyTorch's BlockMask has it. For each batch, head and row of blocks, the first
// kv_num_blocks of kv_indices name those in which the hook `mask` decides. full_kv_num_blocks and
// full_kv_indices name those that show every pair, and all others are hidden.
#pragma once

#include "tl/kernels/attention.h"

namespace tl::kernels {

struct BlockMask {
  int64_t queries;  // of a block
  int64_t keys;
  bool per_batch;  // if not, the tensors have one
  bool per_head;
  bool has_full_blocks;
};

// Its hooks declare those inputs too, and a launch that turns them into a table.
AttentionHooks with_block_mask(const AttentionHooks& hooks, const BlockMask& blocks);

}  // namespace tl::kernels
