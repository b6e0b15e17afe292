// Atomic updates of elements and of whole tiles.
#include "tl/dsl/atomics.h"

#include "dsl/composition.h"

namespace tl {
using namespace detail;
namespace {

using tile::Atomic;

Expr atomic(Atomic kind, const Element& target, const std::vector<Operand>& operands, MemoryOrder order) {
  const Node& element = *target.node();
  const SourceLocation where = element.where;
  Builder& builder = Builder::current(where);
  std::vector<Handle> nodes;
  nodes.reserve(operands.size());
  for (const Operand& operand : operands) nodes.push_back(as(element.dtype, operand.node(), where));
  const SmallVector<Value> values = builder.values(where, nodes);
  const SmallVector<Value> place = builder.values(where, place_of(element));
  const Handle old = allocate(tile::Space::Variable, element.dtype, {}, "old", where);
  builder.statement<tile::AtomicOp>(where, kind, static_cast<tile::Order>(order), place.front(), values,
                                    ValueRange(place).drop_front(), old->value, ValueRange());
  return Expr(load({old}, where));
}

void update_each(Atomic kind, const Buffer& destination, const Buffer& source, SourceLocation where) {
  const char* name = kind == Atomic::Add ? "atomic_add" : kind == Atomic::Min ? "atomic_min" : "atomic_max";
  demand_box(name, source, where);
  demand_shape(name, destination, source.shape(), where);
  if (root_of(source, where) == root_of(destination, where))
    fail(where, fmt::format("'{}' cannot be both the source and the destination of {}",
                            name_of(source, where), name));
  for_each_index(source.shape(), where, [&](const Index& index) {
    atomic(kind, destination.element(index), {{source.element(index), where}}, MemoryOrder::relaxed);
  });
}

}  // namespace

Expr atomic_add(const Element& target, const Operand& value, MemoryOrder order) {
  return atomic(Atomic::Add, target, {value}, order);
}
Expr atomic_min(const Element& target, const Operand& value, MemoryOrder order) {
  return atomic(Atomic::Min, target, {value}, order);
}
Expr atomic_max(const Element& target, const Operand& value, MemoryOrder order) {
  return atomic(Atomic::Max, target, {value}, order);
}
Expr atomic_and(const Element& target, const Operand& value, MemoryOrder order) {
  return atomic(Atomic::And, target, {value}, order);
}
Expr atomic_or(const Element& target, const Operand& value, MemoryOrder order) {
  return atomic(Atomic::Or, target, {value}, order);
}
Expr atomic_xor(const Element& target, const Operand& value, MemoryOrder order) {
  return atomic(Atomic::Xor, target, {value}, order);
}
Expr atomic_exchange(const Element& target, const Operand& value, MemoryOrder order) {
  return atomic(Atomic::Exchange, target, {value}, order);
}
Expr atomic_compare_exchange(const Element& target, const Operand& expected, const Operand& value,
                             MemoryOrder order) {
  return atomic(Atomic::CompareExchange, target, {expected, value}, order);
}
Expr atomic_load(const Element& target, MemoryOrder order) { return atomic(Atomic::Load, target, {}, order); }
void atomic_store(const Element& target, const Operand& value, MemoryOrder order) {
  atomic(Atomic::Exchange, target, {value}, order);
}

void atomic_add(const Buffer& destination, const Buffer& source, SourceLocation where) {
  if (is_view(source) || is_view(destination)) return update_each(Atomic::Add, destination, source, where);
  Builder& builder = Builder::current(where);
  const SmallVector<Value> values = builder.values(where, {source.node(), destination.node()});
  if (tile::space_of(values[0]) == tile::Space::Global || tile::space_of(values[1]) != tile::Space::Global)
    return update_each(Atomic::Add, destination, source, where);
  builder.statement<tile::CopyOp>(where, values[0], values[1], nullptr, nullptr, true);
}

void atomic_min(const Buffer& destination, const Buffer& source, SourceLocation where) {
  update_each(Atomic::Min, destination, source, where);
}
void atomic_max(const Buffer& destination, const Buffer& source, SourceLocation where) {
  update_each(Atomic::Max, destination, source, where);
}

}  // namespace tl
