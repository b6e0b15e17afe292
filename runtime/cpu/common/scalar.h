// Evaluates the operations of `arith` and `math` on all lanes at once, with the results that the GPU gives.
#pragma once

#include <string_view>

#include "runtime/cpu/common/lanes.h"
#include "runtime/cpu/common/numbers.h"

namespace tlc::cpu {

using ScalarOperands = std::array<const Lanes*, 3>;  // an absent operand repeats the first

struct ScalarFunction {
  // How undefined bytes reach the result. With `All` and `Division`, any of them spoils all of it.
  enum class Flow : uint8_t { All, Division, Bytewise, And, Or, Select, ShiftLeft, ShiftRight };
  // Floats are f32 here, and `width` is that of the first operand.
  using Loop = void (*)(Lanes& result, const ScalarOperands& operands, int lanes, int width,
                        int result_width);

  Loop loop = nullptr;
  Flow flow = Flow::All;
};

// `name` is an operation's, followed for a comparison by ".predicate" and for a second result by ".1".
// Null if there is no such operation.
const ScalarFunction* find_scalar_function(std::string_view name);

struct ScalarOperation {
  const ScalarFunction* function = nullptr;
  std::array<ScalarType, 3> operand_types;
  ScalarType result_type;

  // Computes at least the active lanes, and returns those of them that divided by zero.
  Mask evaluate(Lanes& result, const ScalarOperands& operands, Mask active) const;
};

}  // namespace tlc::cpu
