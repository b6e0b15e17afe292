// Tries values of each size, and sees which of them align some tensor's rows in a way that the code cares
// for.
#include "runtime/compile/lengths.h"

#include <algorithm>
#include <bit>

#include "compiler/target/target.h"

namespace tlc {
namespace {

// Small values give each alignment of rows like S or S + 1, and powers of two that of rows like S / 128.
std::vector<int64_t> trial_values() {
  std::vector<int64_t> values;
  for (int64_t value = 1; value <= kNarrowSizeLimit; value += value < kVectorBytes ? 1 : value)
    values.push_back(value);
  return values;
}

// `wanted`, had the launch's sizes been these.
Specialization resized(Specialization wanted, const plan::Signature& signature, const Launch& launch,
                       const plan::Numbers& sizes) {
  const auto evaluate = [&](const plan::Numbers& values) {
    return plan::evaluate(signature.formulas, {.sizes = values, .scalars = launch.scalars});
  };
  const plan::Numbers before = evaluate(launch.sizes);
  const plan::Numbers after = evaluate(sizes);
  for (size_t index = 0; index < launch.tensors.size(); ++index) {
    plan::Facts& facts = wanted.facts[index];
    if (facts.contiguous_dim < 0) continue;
    const plan::FormulaId row = signature.tensors[index].extents[facts.contiguous_dim];
    if (!after[row].known() || (before[row].known() && before[row].value == after[row].value)) continue;
    const tl::TensorView& view = launch.tensors[index].view;
    const uint64_t bytes = static_cast<uint64_t>(after[row].value) * tl::dtype_bytes(view.dtype());
    facts.alignment = 1 << std::countr_zero(kVectorBytes | reinterpret_cast<uintptr_t>(view.data()) | bytes);
  }
  return wanted;
}

// Whether a compiler that asks what it asked for `plan` makes the same code of both.
bool are_alike(const Specialization& first, const Specialization& second, const plan::Plan& plan) {
  for (size_t index = 0; index < first.facts.size(); ++index) {
    const plan::Assumption assumed{first.facts[index], plan.assumptions[index].wanted_alignment};
    if (!assumed.admits(second.facts[index])) return false;
  }
  return true;
}

}  // namespace

std::vector<Specialization> at_other_lengths(const plan::Signature& signature, const Launch& launch,
                                             const Specialization& wanted, const plan::Plan& plan) {
  // For each size that has any, the variants of its other values.
  std::vector<std::vector<Specialization>> of_given;
  std::vector<std::vector<Specialization>> of_open;
  for (size_t size = 0; size < launch.sizes.size(); ++size) {
    std::vector<Specialization> others;
    plan::Numbers sizes = launch.sizes;
    for (const int64_t value : trial_values()) {
      sizes[size] = plan::Number::of(value);
      Specialization other = resized(wanted, signature, launch, sizes);
      const auto is_same = [&](const Specialization& known) { return are_alike(known, other, plan); };
      if (!other.gives(plan) && std::ranges::none_of(others, is_same)) others.push_back(std::move(other));
    }
    if (!others.empty()) (launch.sizes[size].known() ? of_given : of_open).push_back(std::move(others));
  }
  const std::vector<std::vector<Specialization>>& lengths = of_open.empty() ? of_given : of_open;
  return lengths.size() == 1 ? lengths.front() : std::vector<Specialization>();
}

}  // namespace tlc
