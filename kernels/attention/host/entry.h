// The configuration of attention, going forward or backward, from parameters; and a call's options as
// parameters.
#pragma once

#include "tl/kernels/attention.h"
#include "tl/kernels/decode.h"
#include "tl/program_cache.h"

namespace tl::kernels {

inline constexpr std::array kCacheLayouts = {"nhd", "hnd"};
inline int token_dim(CacheLayout layout) { return layout == CacheLayout::nhd ? 1 : 2; }

// All but the tiles and the schedule.
AttentionConfig read_attention(Parameters& parameters);

// Whether many queries have so few keys that the backward pass should split them.
bool has_few_keys(const CallInfo& call, HeadLayout layout);

// Launches attention or its backward pass. `tensors` starts with q, k and v, or with qkv.
void launch_attention(std::string_view program, Arguments tensors, const AttentionOptions& options,
                      const AttentionTensors& more, const Where& where,
                      std::initializer_list<Setting> further = {});

}  // namespace tl::kernels
