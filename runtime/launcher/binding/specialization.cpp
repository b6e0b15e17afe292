// Finds what is true of a launch's tensors, and which code serves them.
#include "runtime/launcher/binding/specialization.h"

#include <algorithm>
#include <bit>

#include "compiler/target/target.h"
#include "runtime/launcher/tensor/elements.h"

namespace tlc {
namespace {

constexpr int64_t kMaxTmaStrideBytes = int64_t{1} << 40;

bool is_wide(const Launch& launch) {
  for (const LaunchTensor& tensor : launch.tensors)
    for (const int64_t extent : tensor.view.shape())
      if (extent > kNarrowSizeLimit) return true;
  return std::ranges::any_of(launch.sizes, [](plan::Number size) { return size.value > kNarrowSizeLimit; });
}

// For each formula, a power of two up to kVectorBytes that divides it whatever the sizes are.
std::vector<int> divisors(std::span<const plan::Formula> formulas) {
  std::vector<int> known;
  for (const plan::Formula& formula : formulas) {
    const auto operand = [&](int position) { return known[formula.operands[position]]; };
    switch (formula.opcode) {
      case plan::Opcode::Constant:
        known.push_back(1 << std::countr_zero(static_cast<uint64_t>(formula.value | kVectorBytes)));
        break;
      case plan::Opcode::Mul: known.push_back(std::min(operand(0) * operand(1), kVectorBytes)); break;
      case plan::Opcode::Add:
      case plan::Opcode::Sub:
      case plan::Opcode::MinS:
      case plan::Opcode::MaxS: known.push_back(std::min(operand(0), operand(1))); break;
      default: known.push_back(1);
    }
  }
  return known;
}

}  // namespace

plan::Facts facts_of(const tl::TensorView& tensor) {
  const int element_bytes = tl::dtype_bytes(tensor.dtype());
  const plan::Facts general{.contiguous_dim = -1, .alignment = element_bytes};
  int contiguous = tensor.rank() - 1;
  while (contiguous >= 0 && tensor.strides()[contiguous] != 1) --contiguous;
  if (contiguous < 0 || tensor.shape()[contiguous] == 0) return general;
  // The lowest bit of an OR is the power of two that divides every term.
  uint64_t terms = kVectorBytes | reinterpret_cast<uintptr_t>(tensor.data()) |
                   static_cast<uint64_t>(tensor.shape()[contiguous] * element_bytes);
  for (int dim = 0; dim < tensor.rank(); ++dim) {
    if (dim == contiguous || tensor.shape()[dim] == 1) continue;
    if (tensor.shape()[dim] == 0) return general;
    const int64_t stride = tensor.strides()[dim] * element_bytes;
    if (stride < 0 || stride >= kMaxTmaStrideBytes) return general;
    terms |= static_cast<uint64_t>(stride);
  }
  return {.contiguous_dim = contiguous, .alignment = 1 << std::countr_zero(terms)};
}

Specialization::Specialization(std::string_view target, const Launch& launch)
    : target(target), wide(is_wide(launch)), facts(launch.memory()) {
  facts.reserve(launch.tensors.size());
  for (const LaunchTensor& tensor : launch.tensors) facts.push_back(facts_of(tensor.view));
}

bool Specialization::gives(const plan::Plan& plan) const {
  return plan.wide == wide && std::ranges::equal(std::span(plan.assumptions).first(facts.size()), facts,
                                                 &plan::Assumption::admits);
}

std::optional<int> Specialization::fitness(const plan::Plan& plan) const {
  if ((wide && !plan.wide) || !std::ranges::equal(std::span(plan.assumptions).first(facts.size()), facts,
                                                  &plan::Assumption::holds_for))
    return std::nullopt;
  if (gives(plan)) return INT32_MAX;
  int total = plan.wide ? 0 : 1;
  for (const plan::Assumption& assumption : plan.assumptions)
    if (assumption.facts.contiguous_dim >= 0) total += assumption.facts.alignment;
  return total;
}

Specialization Specialization::widened(const plan::Signature& signature, tl::Coverage coverage) const {
  Specialization wider = *this;
  if (coverage <= tl::Coverage::lengths) return wider;
  wider.wide |= coverage == tl::Coverage::layouts;
  const std::vector<int> known = divisors(signature.formulas);
  for (size_t index = 0; index < facts.size(); ++index) {
    const plan::Tensor& tensor = signature.tensors[index];
    const int element_bytes = tl::dtype_bytes(dtype_named(tensor.type));
    plan::Facts& fact = wider.facts[index];
    if (coverage == tl::Coverage::layouts) {
      fact = {.contiguous_dim = -1, .alignment = element_bytes};
    } else if (fact.contiguous_dim >= 0) {
      fact.alignment = std::min(fact.alignment, known[tensor.extents[fact.contiguous_dim]] * element_bytes);
    }
  }
  return wider;
}

}  // namespace tlc
