#include "compiler/analysis/resources.h"

#include "compiler/analysis/channels.h"
#include "compiler/schedule/placement.h"
#include "compiler/select/products.h"

namespace tlc {

const Target& target_of(Operation* op) {
  return *find_target(op->getParentOfType<tile::ProgramOp>().getTargetAttr().getValue());
}

int threads_at(Operation* op) {
  auto role = op->getParentOfType<tile::RoleOp>();
  return role ? static_cast<int>(role.getThreads()) : consumer_threads(kernel_of(op));
}

bool is_wgmma(Operation* op) {
  auto gemm = dyn_cast<tile::GemmOp>(op);
  return gemm && gemm.getUnit() == tile::GemmUnit::Wgmma;
}

bool uses_tensor_cores(tile::KernelOp kernel) {
  return llvm::any_of(all_in<tile::GemmOp>(kernel),
                      [](tile::GemmOp gemm) { return gemm.getUnit().has_value(); });
}

// The most registers of a thread that the accumulators of one loop's products take.
static int64_t accumulator_registers(tile::KernelOp kernel) {
  DenseMap<Operation*, llvm::SmallDenseSet<Value>> seen;
  DenseMap<Operation*, int64_t> elements;
  int64_t most = 0;
  for (tile::GemmOp gemm : all_in<tile::GemmOp>(kernel)) {
    Operation* loop = gemm->getParentOfType<scf::ForOp>();
    if (loop != nullptr && seen[loop].insert(gemm.getC()).second)
      most = std::max(most, elements[loop] += gemm.m() * gemm.n());
  }
  return most / consumer_threads(kernel);
}

RegisterPlan register_plan(tile::KernelOp kernel) {
  Producer producer = Producer::None;
  for (const Value channel : channels_of(kernel))
    producer = std::max(producer, is_filled_by_tma(channel) ? Producer::Tma : Producer::Threads);
  const int threads = consumer_threads(kernel);
  const RegisterPlan plain = plan_registers(threads, producer, blocks_per_sm(kernel), false);
  const bool hungry = target_of(kernel).has_tma && uses_tensor_cores(kernel) && plain.entry < kMaxRegisters;
  return hungry
             ? plan_registers(threads, producer, blocks_per_sm(kernel), true, accumulator_registers(kernel))
             : plain;
}

int64_t spare_shared_bytes(tile::KernelOp kernel, int64_t slots) {
  constexpr int64_t kReserve = 3072;  // for alignment, mbarriers and the compiler's own small tiles
  int64_t spare = target_of(kernel).shared_bytes / blocks_per_sm(kernel) - kReserve;
  for (tile::AllocOp alloc : all_in<tile::AllocOp>(kernel)) {
    if (!is_shared(alloc) || alloc->use_empty()) continue;
    int64_t depth = 1;
    for (tile::CopyOp copy : copies_into(alloc)) {
      auto loop = copy->getParentOfType<scf::ForOp>();
      const tile::PipelineAttr pipeline = loop && is_global(copy.getSource()) ? pipeline_of(loop) : nullptr;
      if (pipeline) depth = std::max(depth, pipeline.getNumStages() > 0 ? pipeline.getNumStages() : slots);
    }
    spare -=
        depth * (has_layout(alloc) ? slot_bytes(alloc) : alloc.getType().elements() * element_bytes(alloc));
  }
  return spare;
}

int packing(Value buffer) {
  if (!is_fragment(buffer) || element_bytes(buffer) > 2 || element_of(buffer).isInteger(1)) return 1;
  const Digits registers = layout_of(buffer).digits(Axis::Register);
  const int per_word = 4 / element_bytes(buffer);
  return !registers.empty() && registers[0].extent % per_word == 0 ? per_word : 1;
}

bool waits_for_points(Operation* op) {
  return llvm::any_of(all_in<tile::AtomicOp>(op), [&](tile::AtomicOp atomic) {
    // One that does not acquire can still wait, for a count.
    const bool reads = is_global(atomic.getBuffer()) && atomic.getOld();
    for (Operation* around = atomic; reads && op->isAncestor(around); around = around->getParentOp())
      if (tile::repeat_condition(around)) return true;
    return false;
  });
}

int64_t register_count(Value fragment, int threads) {
  constexpr int kRegisterBytes = 4;
  const int bytes = element_bytes(fragment);
  if (!has_layout(fragment))
    return llvm::divideCeilSigned(tile::buffer_type(fragment).elements() * std::max(bytes, 2),
                                  threads * kRegisterBytes);
  const int64_t places = layout_of(fragment).size(Axis::Register);
  return places / packing(fragment) * llvm::divideCeilSigned(bytes, kRegisterBytes);
}

int64_t matrix_registers(Operation* scope) {
  DenseMap<Value, int64_t> counts;
  for (const Access& access : accesses(scope)) {
    if (!is_fragment(access.root) ||
        llvm::count_if(shape_of(access.root), [](int64_t extent) { return extent > 1; }) < 2)
      continue;
    counts.try_emplace(access.root, register_count(access.root, threads_at(scope)));
    auto gemm = dyn_cast<tile::GemmOp>(access.op);
    if (!gemm || !gemm.getUnit()) continue;
    counts[access.root] = access.buffer == gemm.getC() ? gemm.getLayoutAttr().getValue().size(Axis::Register)
                                                       : register_operand_words(gemm);
  }
  int64_t total = 0;
  for (auto [fragment, count] : counts) total += count;
  return total;
}

}  // namespace tlc
