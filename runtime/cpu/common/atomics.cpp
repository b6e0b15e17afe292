#include "runtime/cpu/common/atomics.h"

namespace tlc::cpu {
namespace {

using tile::Atomic;

uint64_t combine(Atomic kind, ScalarType type, bool is_unsigned, uint64_t a, uint64_t b) {
  if (type.is_float()) {
    const float x = to_float(a, type.format);
    const float y = to_float(b, type.format);
    return from_float(kind == Atomic::Add   ? x + y
                      : kind == Atomic::Min ? minimum(x, y)
                                            : maximum(x, y),
                      type.format);
  }
  const bool less = is_unsigned ? a < b : sign_extend(a, type.width) < sign_extend(b, type.width);
  switch (kind) {
    case Atomic::Add: return (a + b) & low_bits(type.width);
    case Atomic::Min: return less ? a : b;
    case Atomic::Max: return less ? b : a;
    case Atomic::And: return a & b;
    case Atomic::Or: return a | b;
    default: return a ^ b;
  }
}

}  // namespace

Element after_atomic(Atomic kind, ScalarType type, bool is_unsigned, Element old,
                     ArrayRef<Element> operands) {
  if (kind == Atomic::Load) return old;
  if (kind == Atomic::Exchange) return operands[0];
  const Poison poison = (old.poison | operands[0].poison).spread();
  if (kind != Atomic::CompareExchange)
    return {combine(kind, type, is_unsigned, old.bits, operands[0].bits), poison};
  return poison ? Element{old.bits, poison} : old.bits == operands[0].bits ? operands[1] : old;
}

}  // namespace tlc::cpu
