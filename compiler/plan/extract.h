// Reads signatures, launch plans and formulas out of the IR.
#pragma once

#include <map>

#include "compiler/plan/plan.h"
#include "compiler/tile/ops.h"

namespace tlc::plan {

// Of a verified program, before or after lowering.
FailureOr<Signature> extract_signature(tile::ProgramOp program);
// Of a program that lower_to_threads has processed.
FailureOr<Plan> extract_plan(tile::ProgramOp program);

// "file:line", or nothing if the location has no line.
std::string source_line(Location location);

// Turns scalar values of a program into formulas, each of them once.
class FormulaBuilder {
 public:
  FormulaBuilder(tile::ProgramOp program, std::vector<Formula>& formulas);

  // Nothing unless the value is integer arithmetic on leaves; `obstacle` is then the value that is not.
  std::optional<FormulaId> add(Value value);
  [[nodiscard]] Value obstacle() const { return obstacle_; }
  FormulaId add(const Formula& formula);
  // Makes `value` one more size, and returns its number.
  int add_size(Value value);
  // The number of a tensor, size or scalar among those of its kind.
  [[nodiscard]] int number(Value declared) const { return numbers_.lookup(declared); }

 private:
  [[nodiscard]] std::optional<Formula> leaf(Value value) const;

  std::vector<Formula>& formulas_;
  std::map<Formula, FormulaId> distinct_;
  DenseMap<Value, FormulaId> ids_;
  DenseMap<Value, int> numbers_;
  int sizes_ = 0;
  Value obstacle_;
};

}  // namespace tlc::plan
