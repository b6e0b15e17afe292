// The four programs whose rows are axes of x.
#pragma once

#include "kernels/norm/host/setup.h"

namespace tl::kernels {

struct NormKind {
  const char* name;
  bool has_mean;
  bool is_backward;
};
inline constexpr NormKind kLayerNorm = {"layer_norm", true, false};
inline constexpr NormKind kRmsNorm = {"rms_norm", false, false};
inline constexpr NormKind kLayerNormBackward = {"layer_norm_backward", true, true};
inline constexpr NormKind kRmsNormBackward = {"rms_norm_backward", false, true};

// Whether each axis of x is one of a row's.
std::vector<bool> row_axes(const NormKind& kind, const LayerNormConfig& config);
RowShape row_shape(const NormKind& kind, const LayerNormConfig& config);

}  // namespace tl::kernels
