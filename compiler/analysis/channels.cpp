#include "compiler/analysis/channels.h"

namespace tlc {
namespace {

bool has_load_by(Value channel, tile::CopyUnit unit) {
  return llvm::any_of(copies_into(channel), [&](tile::CopyOp copy) { return copy.getUnit() == unit; });
}

}  // namespace

SmallVector<Value> channels_of(tile::KernelOp kernel) {
  SmallVector<Value> channels;
  for (tile::AllocOp alloc : kernel.getOps<tile::AllocOp>())
    if (is_channel(alloc)) channels.push_back(alloc);
  return channels;
}

SmallVector<tile::CopyOp> copies_into(Value root) {
  SmallVector<tile::CopyOp> copies;
  for (const Access& access : accesses_to(root))
    if (auto copy = dyn_cast<tile::CopyOp>(access.op); copy && access.writes) copies.push_back(copy);
  return copies;
}

bool has_tma_loads(Value channel) { return has_load_by(channel, tile::CopyUnit::Tma); }

bool is_filled_by_tma(Value channel) {
  return has_load_by(channel, tile::CopyUnit::Tma) && !has_load_by(channel, tile::CopyUnit::CpAsync);
}

bool is_filled_by_cp_async(Value channel) {
  return has_load_by(channel, tile::CopyUnit::CpAsync) && !has_load_by(channel, tile::CopyUnit::Tma);
}

bool is_filled_by_both(Value channel) {
  return has_load_by(channel, tile::CopyUnit::Tma) && has_load_by(channel, tile::CopyUnit::CpAsync);
}

llvm::SetVector<Value> control_of(tile::CopyOp load) {
  llvm::SetVector<Value> values;
  const auto add_what_leads_to = [&](Operation* statement) {
    for (Operation* op = statement->getParentOp(); isa<scf::ForOp, scf::IfOp>(op); op = op->getParentOp()) {
      values.insert(op->operand_begin(), op->operand_end());
      if (tile::RepeatIfOp repeat = tile::repeat_condition(op)) values.insert(repeat);
    }
  };
  values.insert(load.getSource());
  add_what_leads_to(load);
  for (size_t next = 0; next < values.size(); ++next) {
    Operation* op = values[next].getDefiningOp();
    if (op != nullptr && !isa<tile::TensorOp>(op)) values.insert(op->operand_begin(), op->operand_end());
    for (Operation* assignment : assignments_to(values[next])) {
      values.insert(assignment->operand_begin(), assignment->operand_end());
      add_what_leads_to(assignment);
    }
  }
  return values;
}

SmallVector<Operation*> assignments_to(Value value) {
  SmallVector<Operation*> assignments;
  if (!value.getDefiningOp<tile::AllocOp>() || !is_in(value, tile::Space::Variable)) return assignments;
  for (const Access& access : accesses_to(value))
    if (access.writes) assignments.push_back(access.op);
  return assignments;
}

}  // namespace tlc
