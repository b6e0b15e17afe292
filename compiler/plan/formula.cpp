// Evaluates formulas.
#include "compiler/plan/formula.h"

#include <algorithm>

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

// `bits` is the width of the operands.
Number apply(Opcode opcode, int64_t a, int64_t b, int bits) {
  const uint64_t x = zero_extend(a, bits);
  const uint64_t y = zero_extend(b, bits);
  const auto truth = [](bool holds) { return Number::of(holds ? 1 : 0); };
  int64_t result = 0;
  switch (opcode) {
    case Opcode::ExtU: return Number::of(static_cast<int64_t>(x));
    case Opcode::Add: return __builtin_add_overflow(a, b, &result) ? kOverflow : Number::of(result);
    case Opcode::Sub: return __builtin_sub_overflow(a, b, &result) ? kOverflow : Number::of(result);
    case Opcode::Mul: return __builtin_mul_overflow(a, b, &result) ? kOverflow : Number::of(result);
    case Opcode::DivS:
    case Opcode::DivU:
    case Opcode::CeilDivS:
    case Opcode::CeilDivU:
    case Opcode::FloorDivS:
    case Opcode::RemS:
    case Opcode::RemU: return divide(opcode, a, b, bits);
    case Opcode::MinS: return Number::of(std::min(a, b));
    case Opcode::MinU: return Number::of(x < y ? a : b);
    case Opcode::MaxS: return Number::of(std::max(a, b));
    case Opcode::MaxU: return Number::of(x > y ? a : b);
    case Opcode::And: return Number::of(a & b);
    case Opcode::Or: return Number::of(a | b);
    case Opcode::Xor: return Number::of(a ^ b);
    case Opcode::Shl:
    case Opcode::ShrS:
    case Opcode::ShrU: return shift(opcode, a, y, bits);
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
    default: return Number::of(a);  // ExtS and Trunc: the caller fits the result to its width
  }
}

Number read_leaf(const Formula& formula, const Leaves& leaves) {
  const auto index = static_cast<size_t>(formula.value);
  switch (formula.opcode) {
    case Opcode::Size: return index < leaves.sizes.size() ? leaves.sizes[index] : Number{};
    case Opcode::Scalar: return index < leaves.scalars.size() ? leaves.scalars[index] : Number{};
    case Opcode::Stride:
      return index < leaves.strides.size() ? Number::of(leaves.strides[index][formula.dim]) : Number{};
    case Opcode::Multiprocessors: return leaves.multiprocessors;
    default: return Number::of(formula.value);
  }
}

Number evaluate_one(const Formula& formula, std::span<const Formula> formulas,
                    std::span<const Number> numbers, const Leaves& leaves) {
  const int count = operand_count(formula.opcode);
  if (count == 0) return read_leaf(formula, leaves);
  const Number a = numbers[formula.operands[0]];
  const Number b = count > 1 ? numbers[formula.operands[1]] : a;
  if (formula.opcode == Opcode::Select && a.known()) return a.value != 0 ? b : numbers[formula.operands[2]];
  if (a.known() && b.known()) [[likely]]
    return apply(formula.opcode, a.value, b.value, formulas[formula.operands[0]].bits);
  // One side decides `n > 0 && m % n == 0`.
  if (formula.bits == 1 && (formula.opcode == Opcode::And || formula.opcode == Opcode::Or)) {
    const int64_t decisive = formula.opcode == Opcode::And ? 0 : -1;
    if ((a.known() && a.value == decisive) || (b.known() && b.value == decisive)) return Number::of(decisive);
  }
  return a.known() ? b : a;
}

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
  for (size_t id = 0; id < formulas.size(); ++id) {
    const Number number = evaluate_one(formulas[id], formulas, numbers, leaves);
    numbers[id] = {.value = sign_extend(number.value, formulas[id].bits), .fault = number.fault};
  }
  return numbers;
}

int64_t sign_extend(int64_t value, int bits) { return (value << (64 - bits)) >> (64 - bits); }

uint64_t zero_extend(int64_t value, int bits) {
  return static_cast<uint64_t>(value) & (~uint64_t{0} >> (64 - bits));
}

}  // namespace tlc::plan
