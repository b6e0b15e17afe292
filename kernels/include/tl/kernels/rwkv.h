// The time mixing of RWKV-5, for one token or a sequence; see docs/rwkv.md. C is H heads of N channels.
#pragma once

#include "tl/kernels/common.h"

namespace tl::kernels {

// NOLINTBEGIN(readability-redundant-member-init): keeps -Wextra quiet about fields that a caller omits.

// Of the group norm. Trained models need this one.
inline constexpr double kRwkvEps = 64e-5;

// 5.1 adds a gate, and 5.2 also gives each key channel its own decay and bonus.
enum class RwkvVersion : uint8_t { v5, v5_1, v5_2 };

// x, sx, state and the weights, in the order of RwkvWeights -> out, xx, new_state, with the scalar argument
// eps.
struct RwkvConfig {
  DType dtype = f16;
  int64_t heads = 64;
  int64_t head_size = 64;
  RwkvVersion version = RwkvVersion::v5;
  // Of rwkv5_step: the rows of each matrix in one load, and the columns of wo for each block.
  int64_t block_k = 64;
  int64_t block_n = 64;
  // Of rwkv5_sequence: a typical number of tokens, which picks the tiles. A launch may have any.
  int64_t tokens = 16;
  bool batched = false;         // of rwkv5_sequence: x, sx, state and the outputs have a first axis B
  Schedule schedule = {};       // of the products
  std::string arch = "sm_90a";  // the target that the tiles must fit
};
// x and out are [C].
Program rwkv5_step(const RwkvConfig& config = {});
// x and out are [T, C] or [B, T, C], and xx is that of the last token.
Program rwkv5_sequence(const RwkvConfig& config = {});

// The version follows from what is given.
struct RwkvWeights {
  TensorView ln_w, ln_b;                           // [C]
  TensorView gn_w, gn_b;                           // f32 [C]
  TensorView mix_k, mix_v, mix_r;                  // [C]
  TensorView wk, wv, wr, wo;                       // [C, C], as [in, out]
  TensorView decay, bonus;                         // f32 [H], or [H, N] in 5.2
  std::optional<TensorView> mix_g = std::nullopt;  // these two from 5.1 on
  std::optional<TensorView> wg = std::nullopt;
};
struct RwkvOptions {
  double eps = kRwkvEps;
};
// sx [C] and state, f32 [H, N, N], start at 0; xx and new_state are those of the next call.
void rwkv5_step(const TensorView& x, const TensorView& sx, const TensorView& state,
                const RwkvWeights& weights, const TensorView& out, const TensorView& xx,
                const TensorView& new_state, const RwkvOptions& options = {}, const Where& where = {});
void rwkv5_sequence(const TensorView& x, const TensorView& sx, const TensorView& state,
                    const RwkvWeights& weights, const TensorView& out, const TensorView& xx,
                    const TensorView& new_state, const RwkvOptions& options = {}, const Where& where = {});

// NOLINTEND(readability-redundant-member-init)

}  // namespace tl::kernels
