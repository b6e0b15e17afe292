// Evaluates formulas.
#include "compiler/plan/formula.h"

#include <algorithm>
#include <optional>
#include <utility>

namespace tlc::plan {
namespace {

constexpr Number kOverflow{.fault = Fault::Overflow};

Number divide(Opcode opcode, int64_t a, int64_t b, int bits) {
  if (b == 0) return {.fault = Fault::DivisionByZero};
  const uint64_t x = zero_extend(a, bits);
  const uint64_t y = zero_extend(b, bits);
  if (opcode == Opcode::DivU) return Number::of(static_cast<int64_t>(x / y));
  if (opcode == Opcode::RemU) return Number::of(static_cast<int64_t>(x % y));
  if (opcode == Opcode::CeilDivU) return Number::of(static_cast<int64_t>((x / y) + (x % y != 0 ? 1 : 0)));
  if (a == INT64_MIN && b == -1) return opcode == Opcode::RemS ? Number::of(0) : kOverflow;
  if (opcode == Opcode::RemS) return Number::of(a % b);
  const bool negative = (a < 0) != (b < 0);
  if (a % b != 0 && opcode == Opcode::CeilDivS && !negative) return Number::of((a / b) + 1);
  if (a % b != 0 && opcode == Opcode::FloorDivS && negative) return Number::of((a / b) - 1);
  return Number::of(a / b);
}

Number shift(Opcode opcode, int64_t a, uint64_t count, int bits) {
  if (count >= static_cast<uint64_t>(bits)) return kOverflow;
  const uint64_t x = zero_extend(a, bits);
  if (opcode == Opcode::ShrS) return Number::of(a >> count);
  if (opcode == Opcode::ShrU) return Number::of(static_cast<int64_t>(x >> count));
  const auto shifted = static_cast<int64_t>(x << count);
  const bool lost_bits = (x << count) >> count != x && shifted >> count != a;
  return bits == 64 && lost_bits ? kOverflow : Number::of(shifted);
}

Number leaf(std::span<const Number> numbers, int64_t index) {
  return std::cmp_less(index, numbers.size()) ? numbers[index] : Number{};
}

// Every launch with new sizes waits for this, so each formula takes one jump.
class Evaluator {
 public:
  Evaluator(std::span<const Formula> formulas, const Leaves& leaves, Number* numbers)
      : formulas_(formulas), leaves_(leaves), numbers_(numbers) {}

  [[nodiscard]] Number evaluate(const Formula& formula) const {
    const Number a = numbers_[formula.operands[0]];
    const Number b = numbers_[formula.operands[1]];
    if (!a.known() || !b.known()) [[unlikely]] {
      if (const std::optional<Number> decided = despite_faults(formula, a, b)) return *decided;
    }
    return apply(formula, a.value, b.value);
  }

 private:
  // Nothing if the formula does not use the faulty operands.
  [[nodiscard]] std::optional<Number> despite_faults(const Formula& formula, Number a, Number b) const {
    const int count = operand_count(formula.opcode);
    if (count == 0 || (count == 1 && a.known())) return std::nullopt;
    if (formula.opcode == Opcode::Select && a.known())
      return a.value != 0 ? b : numbers_[formula.operands[2]];
    // One side decides `n > 0 && m % n == 0`.
    if (formula.bits == 1 && (formula.opcode == Opcode::And || formula.opcode == Opcode::Or)) {
      const int64_t decisive = formula.opcode == Opcode::And ? 0 : -1;
      if ((a.known() && a.value == decisive) || (b.known() && b.value == decisive))
        return Number::of(decisive);
    }
    return a.known() ? b : a;
  }

  // The caller fits the result to its width. Sign extension keeps the order of unsigned numbers.
  [[nodiscard]] Number apply(const Formula& formula, int64_t a, int64_t b) const {
    const auto bits = [&] { return formulas_[formula.operands[0]].bits; };
    const auto truth = [](bool holds) { return Number::of(holds ? 1 : 0); };
    const auto [x, y] = std::pair<uint64_t, uint64_t>(a, b);
    int64_t result = 0;
    switch (formula.opcode) {
      case Opcode::Constant: return Number::of(formula.value);
      case Opcode::Size: return leaf(leaves_.sizes, formula.value);
      case Opcode::Scalar: return leaf(leaves_.scalars, formula.value);
      case Opcode::Stride:
        return leaves_.strides.empty() ? Number{} : Number::of(leaves_.strides[formula.value][formula.dim]);
      case Opcode::Multiprocessors: return leaves_.multiprocessors;
      case Opcode::ExtS:
      case Opcode::Trunc: return Number::of(a);
      case Opcode::ExtU: return Number::of(static_cast<int64_t>(zero_extend(a, bits())));
      case Opcode::Add: return __builtin_add_overflow(a, b, &result) ? kOverflow : Number::of(result);
      case Opcode::Sub: return __builtin_sub_overflow(a, b, &result) ? kOverflow : Number::of(result);
      case Opcode::Mul: return __builtin_mul_overflow(a, b, &result) ? kOverflow : Number::of(result);
      case Opcode::DivS:
      case Opcode::DivU:
      case Opcode::CeilDivS:
      case Opcode::CeilDivU:
      case Opcode::FloorDivS:
      case Opcode::RemS:
      case Opcode::RemU: return divide(formula.opcode, a, b, bits());
      case Opcode::MinS: return Number::of(std::min(a, b));
      case Opcode::MinU: return Number::of(x < y ? a : b);
      case Opcode::MaxS: return Number::of(std::max(a, b));
      case Opcode::MaxU: return Number::of(x > y ? a : b);
      case Opcode::And: return Number::of(a & b);
      case Opcode::Or: return Number::of(a | b);
      case Opcode::Xor: return Number::of(a ^ b);
      case Opcode::Shl:
      case Opcode::ShrS:
      case Opcode::ShrU: return shift(formula.opcode, a, zero_extend(b, bits()), bits());
      case Opcode::Eq: return truth(a == b);
      case Opcode::Ne: return truth(a != b);
      case Opcode::LtS: return truth(a < b);
      case Opcode::LeS: return truth(a <= b);
      case Opcode::GtS: return truth(a > b);
      case Opcode::GeS: return truth(a >= b);
      case Opcode::LtU: return truth(x < y);
      case Opcode::LeU: return truth(x <= y);
      case Opcode::GtU: return truth(x > y);
      case Opcode::GeU: return truth(x >= y);
      case Opcode::Select: return numbers_[formula.operands[a != 0 ? 1 : 2]];
    }
    return {};
  }

  std::span<const Formula> formulas_;
  const Leaves& leaves_;
  Number* numbers_;
};

}  // namespace

std::span<const std::string_view> opcode_names() {
  // clang-format off
  static constexpr auto kNames = std::to_array<std::string_view>({
      "constant", "size", "scalar", "stride", "multiprocessors",
      "extsi", "extui", "trunci",
      "addi", "subi", "muli", "divsi", "divui", "ceildivsi", "ceildivui", "floordivsi", "remsi", "remui",
      "minsi", "minui", "maxsi", "maxui",
      "andi", "ori", "xori", "shli", "shrsi", "shrui",
      "eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge",
      "select"});
  // clang-format on
  static_assert(kNames.size() == static_cast<size_t>(Opcode::Select) + 1);
  return kNames;
}

int operand_count(Opcode opcode) {
  if (opcode <= Opcode::Multiprocessors) return 0;
  if (opcode <= Opcode::Trunc) return 1;
  return opcode == Opcode::Select ? 3 : 2;
}

Numbers evaluate(std::span<const Formula> formulas, const Leaves& leaves, Numbers::allocator_type memory) {
  Numbers numbers(formulas.size(), memory);
  Number* next = numbers.data();
  const Evaluator evaluator(formulas, leaves, next);
  for (const Formula& formula : formulas) {
    const Number number = evaluator.evaluate(formula);
    *next++ = {.value = sign_extend(number.value, formula.bits), .fault = number.fault};
  }
  return numbers;
}

}  // namespace tlc::plan
