// Retention: attention without a softmax, under a mask or a decay; see docs/retention.md.
// Every form takes q and k [B, S, H, D] and v [B, S, H, Dv], and gives o [B, S, H, Dv].
#pragma once

#include "tl/kernels/common.h"

namespace tl::kernels {

// NOLINTBEGIN(readability-redundant-member-init): keeps -Wextra quiet about fields that a caller omits.

// With mask [H, S, S].
struct RetentionConfig {
  DType dtype = f16;
  int64_t key_dim = 256;
  int64_t value_dim = 448;
  int64_t block_m = 64;
  int64_t block_n = 64;
  Schedule schedule = {};
  std::string arch = "sm_90a";  // the target that the tiles must fit
};
Program retention(const RetentionConfig& config = {});
void retention(const TensorView& q, const TensorView& k, const TensorView& v, const TensorView& mask,
               const TensorView& o, const Where& where = {});
// The same operator with its layouts, warp policy and schedule spelled out. Scores must fit `dtype`.
Program retention_scheduled(const RetentionConfig& config = {});

// With a decay g for each head, and the scalar argument scale.
struct DecayConfig {
  DType dtype = f16;
  int64_t key_dim = 128;
  int64_t value_dim = key_dim;
  bool given_decay = false;  // takes log_decay, f32 [H], which is ln g; otherwise g = 1 - 2^(-5 - h)
  bool normalize = false;    // only the parallel form can
  // Takes state and gives new_state, f32 [B, H, D, Dv]. The parallel form cannot.
  bool state_in = false;
  bool state_out = false;
  // Tokens of a step, and value columns of a block. 0 leaves them to the form.
  int64_t block_tokens = 0;
  int64_t block_values = 0;
  Schedule schedule = {};
  std::string arch = "sm_90a";  // the target that the tiles must fit
};
Program retention_parallel(const DecayConfig& config = {});
Program retention_chunkwise(const DecayConfig& config = {});
Program retention_recurrent(const DecayConfig& config = {});

struct DecayOptions {
  std::optional<double> scale = std::nullopt;  // unset: D^-1/2
  std::optional<TensorView> log_decay = std::nullopt;
  bool normalize = false;
  std::optional<TensorView> state = std::nullopt;  // unset: zero
  std::optional<TensorView> new_state = std::nullopt;
};
void retention_parallel(const TensorView& q, const TensorView& k, const TensorView& v, const TensorView& o,
                        const DecayOptions& options = {}, const Where& where = {});
void retention_chunkwise(const TensorView& q, const TensorView& k, const TensorView& v, const TensorView& o,
                         const DecayOptions& options = {}, const Where& where = {});
void retention_recurrent(const TensorView& q, const TensorView& k, const TensorView& v, const TensorView& o,
                         const DecayOptions& options = {}, const Where& where = {});

// NOLINTEND(readability-redundant-member-init)

}  // namespace tl::kernels
