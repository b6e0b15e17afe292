// Derivatives of staged functions of scalars, which the compiler finds from their operations.
#pragma once

#include <functional>

#include "tl/dsl/tiles.h"

namespace tl {

// function'(x), as f32. A float may pass through a Var, unless a loop or a branch changes that.
Expr derivative(const std::function<Expr(const Expr&)>& function, const Operand& x);

struct Gradient {
  Buffer tensor;
  Buffer sums;  // of the same shape
};
// A statement. For each element of these tensors that the function reads, it adds `weight` times the
// derivative by that element to its sum, atomically.
void add_gradients(const std::function<Expr()>& function, const Operand& weight,
                   const std::vector<Gradient>& gradients);

// The number that a float is known to be while the program is built, if any.
std::optional<double> known_value(const Operand& value);

}  // namespace tl
