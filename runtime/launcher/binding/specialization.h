// All that a launch says about the code that it needs.
#pragma once

#include "runtime/launcher/binding/binding.h"

namespace tlc {

plan::Facts facts_of(const tl::TensorView& tensor);

struct Specialization {
  std::string_view target;
  bool wide;
  std::pmr::vector<plan::Facts> facts;  // of each tensor

  Specialization(std::string_view target, const Launch& launch);

  // These two leave the target aside.

  // Whether compiling for these tensors gives the code of `plan`.
  [[nodiscard]] bool gives(const plan::Plan& plan) const;
  // Nothing if that code is wrong for these tensors. Otherwise, the more it relies on, the higher.
  [[nodiscard]] std::optional<int> fitness(const plan::Plan& plan) const;

  // What is still true of every launch that `coverage` includes. Each length has code of its own, so
  // `lengths` widens nothing.
  [[nodiscard]] Specialization widened(const plan::Signature& signature, tl::Coverage coverage) const;
};

}  // namespace tlc
