// Tries values of each size, and sees which of them align some tensor's rows in a way that the code cares
// for.
#include "runtime/jit/program/lengths.h"

#include <algorithm>
#include <bit>

#include "compiler/target/target.h"

namespace tlc {
namespace {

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

std::vector<Specialization> at_each_value(size_t size, const plan::Signature& signature, const Launch& launch,
                                          const Specialization& wanted) {
  std::vector<Specialization> all;
  plan::Numbers sizes = launch.sizes;
  // Small values give each alignment of rows like S or S + 1, and powers of two that of rows like S / 128.
  for (int64_t value = 1; value <= kNarrowSizeLimit; value += value < kVectorBytes ? 1 : value) {
    sizes[size] = plan::Number::of(value);
    all.push_back(resized(wanted, signature, launch, sizes));
  }
  return all;
}

std::optional<size_t> find_length(const plan::Signature& signature, const Launch& launch,
                                  const Specialization& wanted, const plan::Plan& plan) {
  std::vector<size_t> given;
  std::vector<size_t> open;
  for (size_t size = 0; size < launch.sizes.size(); ++size) {
    if (std::ranges::any_of(at_each_value(size, signature, launch, wanted),
                            [&](const Specialization& other) { return !other.gives(plan); }))
      (launch.sizes[size].known() ? given : open).push_back(size);
  }
  const std::vector<size_t>& candidates = open.empty() ? given : open;
  return candidates.size() == 1 ? std::optional(candidates.front()) : std::nullopt;
}

}  // namespace

std::vector<Specialization> at_other_lengths(const plan::Signature& signature, const Launch& launch,
                                             const Specialization& wanted,
                                             std::span<const SharedBinary> known) {
  const std::optional<size_t> length = find_length(signature, launch, wanted, known.front()->plan);
  if (!length) return {};
  std::vector<Specialization> others;
  for (const Specialization& other : at_each_value(*length, signature, launch, wanted)) {
    const auto serves = [&](const SharedBinary& code) { return other.gives(code->plan); };
    const auto is_same = [&](const Specialization& taken) {
      return are_alike(taken, other, known.back()->plan);
    };
    if (std::ranges::none_of(known, serves) && std::ranges::none_of(others, is_same)) others.push_back(other);
  }
  return others;
}

}  // namespace tlc
