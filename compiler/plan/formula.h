// Integer arithmetic on the sizes and scalars of a launch, kept as a DAG and evaluated without the compiler.
#pragma once

#include <array>
#include <compare>
#include <cstdint>
#include <memory_resource>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace tlc::plan {

// clang-format off
enum class Opcode : uint8_t {
  // Leaves. `value` is the constant, or the number of the size, scalar or tensor; a stride has `dim` too.
  Constant, Size, Scalar, Stride, Multiprocessors,
  // The operations of the arith dialect.
  ExtS, ExtU, Trunc,
  Add, Sub, Mul, DivS, DivU, CeilDivS, CeilDivU, FloorDivS, RemS, RemU, MinS, MinU, MaxS, MaxU,
  And, Or, Xor, Shl, ShrS, ShrU, Eq, Ne, LtS, LeS, GtS, GeS, LtU, LeU, GtU, GeU,
  Select,
};
// clang-format on

// The name of each opcode, in order: that of its arith operation or cmpi predicate if it has one.
std::span<const std::string_view> opcode_names();
int operand_count(Opcode opcode);

// A position in a list of formulas. Operands stand before their users.
using FormulaId = int;

struct Formula {
  Opcode opcode = Opcode::Constant;
  int bits = 64;
  int64_t value = 0;
  int dim = 0;
  std::array<FormulaId, 3> operands{};  // 0 where it has none

  auto operator<=>(const Formula&) const = default;
};

// A fault travels with a value, so that it matters only if the value is used. Arithmetic on 64 bits, which
// is that of sizes, overflows; narrower types wrap, as they do in a kernel.
enum class Fault : uint8_t { None, Unknown, DivisionByZero, Overflow };

struct Number {
  int64_t value = 0;  // sign-extended from the formula's width; a float is its bit pattern
  Fault fault = Fault::Unknown;

  static Number of(int64_t value) { return {.value = value, .fault = Fault::None}; }
  [[nodiscard]] bool known() const { return fault == Fault::None; }
};

// The values of the leaves. What is missing is unknown.
struct Leaves {
  std::span<const Number> sizes;
  std::span<const Number> scalars;
  std::span<const int64_t* const> strides;  // of each tensor
  Number multiprocessors;
};

using Numbers = std::pmr::vector<Number>;
Numbers evaluate(std::span<const Formula> formulas, const Leaves& leaves,
                 Numbers::allocator_type memory = {});

inline int64_t sign_extend(int64_t value, int bits) { return (value << (64 - bits)) >> (64 - bits); }
inline uint64_t zero_extend(int64_t value, int bits) {
  return static_cast<uint64_t>(value) & (~uint64_t{0} >> (64 - bits));
}

}  // namespace tlc::plan
