// Checks a configuration of linear attention, and fills in what it leaves open.
#pragma once

#include "tl/kernels/linear_attention.h"

namespace tl::kernels {

inline constexpr int64_t kChunk = 64;
inline constexpr int64_t kUsualTokens = 8192;

// These throw an Error that names the parameter.
LinearAttentionConfig completed(const char* program, LinearAttentionConfig config);
LinearAttentionConfig completed_recurrent(const char* program, LinearAttentionConfig config);

// Of the tiles of q and k. Those beyond key_dim read as zeros.
int64_t key_columns(const LinearAttentionConfig& config);

}  // namespace tl::kernels
