// Lowers an atomic to one instruction or, where the hardware has none, to a loop around compare-and-swap.
#include "compiler/lower/addresses.h"
#include "compiler/rewrite/builders.h"

namespace tlc {
namespace {

using tile::Atomic;
using tile::Order;

Value instruction(Lowering& code, Atomic kind, Order order, const Address& address, ValueRange operands,
                  Value active, bool fetches) {
  const Type element = element_of(address.buffer);
  // Only `atom` exchanges and acquires, and it has a result.
  fetches |= kind >= Atomic::Exchange || order == Order::Acquire || order == Order::AcquireRelease;
  const Type result = fetches ? tile::scalar_type(element) : Type();
  const auto function = static_cast<thread::Atomic>(kind);
  Operation* op = is_shared(address.buffer)
                      ? code.make<thread::AtomicSharedOp>(result, address.offset, active, operands, function,
                                                          element.isUnsignedInteger())
                            .getOperation()
                      : code.make<thread::AtomicGlobalOp>(
                            result, code.pointer(address.buffer), address.offset, active, operands, function,
                            element.isUnsignedInteger(), static_cast<thread::Order>(order));
  return fetches ? op->getResult(0) : Value();
}

Value by_swapping(Lowering& code, tile::AtomicOp atomic, const Address& address, Value operand,
                  Value active) {
  const Type type = operand.getType();
  const Value first = instruction(code, Atomic::Load, Order::Relaxed, address, {}, active, true);
  auto loop = code.make<scf::WhileOp>(type, first);
  const OpBuilder::InsertionGuard guard(code);
  const Value expected = code.createBlock(&loop.getBefore(), {}, type, code.location)->getArgument(0);
  const auto kind = atomic.getKind() == Atomic::Add   ? tile::Reduction::Sum
                    : atomic.getKind() == Atomic::Min ? tile::Reduction::Min
                                                      : tile::Reduction::Max;
  const Value wanted = tile::combine(code, code.location, kind, type, expected, operand);
  const Value found = instruction(code, Atomic::CompareExchange, atomic.getOrder(), address,
                                  {expected, wanted}, active, true);
  const auto bits = [&](Value real) {
    return code.integer(code.make<arith::BitcastOp>(code.getIntegerType(type.getIntOrFloatBitWidth()), real));
  };
  const Value expected_bits = bits(expected);
  code.make<scf::ConditionOp>(code.negate(bits(found).equals(expected_bits)), found);
  code.make<scf::YieldOp>(code.createBlock(&loop.getAfter(), {}, type, code.location)->getArgument(0));
  return loop.getResult(0);
}

}  // namespace

int64_t atomic_run(tile::AtomicOp atomic) {
  const bool has_vectors = target_of(atomic).has(kVectorAtomics) && is_global(atomic.getBuffer()) &&
                           isa<mlir::FloatType>(element_of(atomic.getBuffer()));
  return has_vectors && atomic.getKind() == Atomic::Add && !atomic.getOld() ? 4 : 1;
}

Value lower_atomic(Lowering& code, tile::AtomicOp atomic, const Address& address, ValueRange operands,
                   Value active) {
  const Type element = element_of(address.buffer);
  if (is_global(address.buffer)) active = code.both(code.both(active, code.point_is_real), address.inside);
  const bool chooses = atomic.getKind() == Atomic::Min || atomic.getKind() == Atomic::Max;
  if ((chooses && element.isF32()) || (element.isBF16() && !target_of(atomic).has(kBf16Atomics)))
    return by_swapping(code, atomic, address, operands.front(), active);
  return instruction(code, atomic.getKind(), atomic.getOrder(), address, operands, active,
                     static_cast<bool>(atomic.getOld()));
}

}  // namespace tlc
