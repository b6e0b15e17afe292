// Formulas as text, and the test of whether compiled code suits a tensor.
#include "compiler/plan/plan.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

namespace tlc::plan {
namespace {

std::string_view spelling(Opcode opcode) {
  switch (opcode) {
    case Opcode::Add: return "+";
    case Opcode::Sub: return "-";
    case Opcode::Mul: return "*";
    case Opcode::DivS:
    case Opcode::FloorDivS: return "/";
    case Opcode::RemS: return "%";
    case Opcode::CeilDivS: return "ceildiv";
    case Opcode::MinS: return "min";
    case Opcode::MaxS: return "max";
    default: return opcode_names()[static_cast<size_t>(opcode)];
  }
}

}  // namespace

std::string Signature::describe(FormulaId id, int depth) const {
  const Formula& formula = formulas[id];
  const int count = operand_count(formula.opcode);
  if (formula.opcode == Opcode::Constant) return std::to_string(formula.value);
  if (formula.opcode == Opcode::Size) return sizes[formula.value].name;
  if (formula.opcode == Opcode::Scalar) return scalars[formula.value].name;
  if (depth == 0) return "...";
  std::vector<std::string> operands;
  for (const FormulaId operand : std::span(formula.operands).first(count))
    operands.push_back(describe(operand, depth - 1));
  if (count == 1) return operands[0];
  const std::string_view name = spelling(formula.opcode);
  if (name.size() == 1) return fmt::format("({} {} {})", operands[0], name, operands[1]);
  return fmt::format("{}({})", name, fmt::join(operands, ", "));
}

bool Assumption::admits(Facts other) const {
  return other.contiguous_dim == facts.contiguous_dim &&
         std::min(other.alignment, wanted_alignment) == std::min(facts.alignment, wanted_alignment);
}

bool Assumption::holds_for(Facts other) const {
  return facts.contiguous_dim == -1 || (other.contiguous_dim == facts.contiguous_dim &&
                                        other.alignment >= std::min(facts.alignment, wanted_alignment));
}

bool same_arguments(const Signature& first, const Signature& second) {
  const auto is_scratch = [&](const Tensor& tensor) {
    return tensor.use == Use::Scratch && std::ranges::all_of(tensor.extents, [&](FormulaId extent) {
             return second.formulas[extent].opcode == Opcode::Constant;
           });
  };
  const auto scratch = std::ranges::find_if(second.tensors, is_scratch);
  return first.sizes == second.sizes && first.scalars == second.scalars &&
         std::all_of(scratch, second.tensors.end(), is_scratch) &&
         std::ranges::equal(
             first.tensors, std::span(second.tensors.begin(), scratch), [](const Tensor& a, const Tensor& b) {
               return a.name == b.name && a.type == b.type && a.extents.size() == b.extents.size();
             });
}

}  // namespace tlc::plan
