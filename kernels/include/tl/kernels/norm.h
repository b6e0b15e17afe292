// y = (x - mean) / sqrt(variance + eps) * gamma + beta, over parts of x; see docs/norms.md.
#pragma once

#include <vector>

#include "tl/kernels/common.h"

namespace tl::kernels {

// NOLINTBEGIN(readability-redundant-member-init): keeps -Wextra quiet about fields that a caller omits.

inline constexpr double kNormEps = 1e-5;

// What a grid point holds. A row is the elements that share a mean, and is made of lines along its last axis.
struct NormTile {
  int64_t rows;
  int64_t lines;
  int64_t columns;
  int threads;
  int blocks = 1;            // of a cluster, over which it is spread
  bool in_registers = true;  // between its two uses; or else it is read again, from the caches

  auto operator<=>(const NormTile&) const = default;
};

// gamma, beta and their gradients have the shape of the `axes` of x. Each program has the scalar argument
// eps.
struct LayerNormConfig {
  DType dtype = f16;
  DType weight_dtype = dtype;
  // Of x. The extents of `axes` are fixed, and the others are only typical.
  std::vector<int64_t> shape = {8192, 4096};
  std::vector<int> axes = {-1};                 // in rising order; negative ones count from the end
  std::optional<NormTile> tile = std::nullopt;  // unset: the one that suits `shape`
  GridOptions grid = {};
  // Normalises h = x + residual, and gives h too. The backward programs take h as their x, and add d_h to
  // d_x.
  bool residual = false;
  std::string arch = "sm_90a";  // that the default tile suits
};
// x, [residual], gamma, beta -> y, [h]
Program layer_norm(const LayerNormConfig& config = {});
// x, [residual], gamma -> y, [h], with y = x / sqrt(mean(x^2) + eps) * gamma
Program rms_norm(const LayerNormConfig& config = {});
// x, gamma, d_y, [d_h] -> d_x, d_gamma, d_beta
Program layer_norm_backward(const LayerNormConfig& config = {});
// x, gamma, d_y, [d_h] -> d_x, d_gamma
Program rms_norm_backward(const LayerNormConfig& config = {});

struct LayerNormOptions {
  double eps = kNormEps;
  std::vector<int> axes = {};  // empty: the last ones, as many as gamma has
  // The first two are for the forward functions, and come together.
  std::optional<TensorView> residual = std::nullopt;
  std::optional<TensorView> h = std::nullopt;
  std::optional<TensorView> d_h = std::nullopt;
};
void layer_norm(const TensorView& x, const TensorView& gamma, const TensorView& beta, const TensorView& y,
                const LayerNormOptions& options = {}, const Where& where = {});
void rms_norm(const TensorView& x, const TensorView& gamma, const TensorView& y,
              const LayerNormOptions& options = {}, const Where& where = {});
void layer_norm_backward(const TensorView& x, const TensorView& gamma, const TensorView& d_y,
                         const TensorView& d_x, const TensorView& d_gamma, const TensorView& d_beta,
                         const LayerNormOptions& options = {}, const Where& where = {});
void rms_norm_backward(const TensorView& x, const TensorView& gamma, const TensorView& d_y,
                       const TensorView& d_x, const TensorView& d_gamma, const LayerNormOptions& options = {},
                       const Where& where = {});

// x [B, C, ...], gamma and beta [C] -> y, with the scalar argument eps. A row is C / groups adjacent channels
// of one sample.
struct GroupNormConfig {
  DType dtype = f16;
  DType weight_dtype = dtype;
  // Of x. C is fixed, and the other extents are only typical.
  std::vector<int64_t> shape = {64, 512, 1024};
  int64_t groups = 32;
  std::optional<NormTile> tile = std::nullopt;
  GridOptions grid = {};
  std::string arch = "sm_90a";
};
Program group_norm(const GroupNormConfig& config = {});

struct GroupNormOptions {
  int64_t groups = 0;  // must be given
  double eps = kNormEps;
};
void group_norm(const TensorView& x, const TensorView& gamma, const TensorView& beta, const TensorView& y,
                const GroupNormOptions& options, const Where& where = {});

// NOLINTEND(readability-redundant-member-init)

}  // namespace tl::kernels
