// The kernels of all the norms. An RMS norm is one without beta, whose rows count as having a mean of 0.
#pragma once

#include "kernels/norm/rows.h"

namespace tl::kernels {

struct NormTensors {
  Buffer x;
  std::optional<Buffer> residual;
  Buffer gamma;
  std::optional<Buffer> beta;
  Buffer y;
  std::optional<Buffer> h;  // x + residual
};

struct NormGradients {
  Buffer x, gamma, d_y;
  std::optional<Buffer> d_h;
  Buffer d_x, d_gamma;
  std::optional<Buffer> d_beta;
};

// Each adds the argument eps, and its launches.
void normalize(Kernel& k, const Tiling& tiling, const NormTensors& tensors);
// Each element of a row must have its own weight.
void differentiate(Kernel& k, const Tiling& tiling, const NormGradients& tensors, std::string_view arch);

}  // namespace tl::kernels
