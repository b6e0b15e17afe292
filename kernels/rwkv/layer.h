// The arguments of an RWKV-5 time-mixing layer, and the formulas that its two forms share.
#pragma once

#include <vector>

#include "tl/kernels/rwkv.h"

namespace tl::kernels {

// Indices of RwkvLayer::projections.
enum Projection : uint8_t { kKey, kValue, kReceptance, kGate };

struct RwkvLayer {
  struct Matrix {
    Buffer mix, weights;
  };

  // The extents that x and out have before C. The states and their results share the first.
  static RwkvLayer declare(Kernel& k, const RwkvConfig& config,
                           const std::optional<Expr>& batch = std::nullopt,
                           const std::optional<Expr>& tokens = std::nullopt);

  [[nodiscard]] bool is_gated() const { return projections.size() > kGate; }

  // A fragment with the layer norm of one token.
  [[nodiscard]] Buffer layer_norm(const Buffer& token) const;
  // Channel c of a projection's input, from this token's layer norm and the one before.
  [[nodiscard]] Expr mixed(size_t projection, const Expr& c, const Expr& now, const Expr& before) const;
  // A channel of wo's input, from its group norm and the gate's projection, if there is one.
  [[nodiscard]] Expr gated(const Expr& normal, const std::optional<Expr>& gate) const;

  Buffer X, Sx, State, LnW, LnB, GnW, GnB;
  std::vector<Matrix> projections;
  Buffer Wo, Decay, Bonus, Out, Xx, NewState;
  Expr eps;
};

// Of Decay or Bonus, for a key channel of a head.
Expr of_key(const Buffer& values, const Expr& head, const Expr& channel);

// Gives each row of an f32 fragment the mean 0 and the variance 1.
void standardize(const Buffer& rows, const Expr& eps);

// With each 16-bit operation rounded, as in the models' own code, unless the options say otherwise.
GridOptions rounding_each_step(GridOptions options);

void demand_valid(const char* program, const RwkvConfig& config);

}  // namespace tl::kernels
