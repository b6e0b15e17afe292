// A tile of a tensor that is read straight into registers stalls its readers. Where nothing else would hide
// that and there is room, it goes through a shared tile, which the producer fills ahead. That is so in and
// around a pipelined loop of products, as for a bias or a residual, and in the pipelined loops of a small
// grid.
//
//                                                    tl.copy %Bias[m, n] [128, 128], %staged
//   tl.parallel { s(i, j) += Bias(m + i, n + j) } -> tl.parallel { s(i, j) += staged(i, j) }
#include "compiler/analysis/channels.h"
#include "compiler/analysis/liveness.h"
#include "compiler/analysis/ranges.h"
#include "compiler/analysis/resources.h"
#include "compiler/passes.h"
#include "compiler/schedule/placement.h"
#include "compiler/select/boxes.h"
#include "compiler/select/copies.h"
#include "compiler/tile/rewriting.h"

namespace tlc {
namespace {

// Whether the reader's point has not yet written the tensor, and so can read it at any earlier time.
bool is_as_launched(Value tensor, Operation* reader) {
  Block* point = points_of(kernel_of(reader)).getBody();
  return llvm::all_of(accesses_to(tensor), [&](const Access& access) {
    Operation* statement = access.writes ? point->findAncestorOpInBlock(*access.op) : nullptr;
    return statement == nullptr || (reader->getBlock() == point && reader->isBeforeInBlock(statement));
  });
}

class Staging {
 public:
  // The loads that the program pipelines itself come first.
  explicit Staging(tile::KernelOp kernel) : kernel_(kernel), spare_(spare_shared_bytes(kernel, 2)) {}

  void run_in(scf::ForOp loop) {
    slots_ = std::max<int64_t>(pipeline_of(loop).getNumStages(), 1);
    // Between products, a stall costs more than a producer that runs cp.async.
    row_bytes_ = loop.getOps<tile::GemmOp>().empty() ? kVectorBytes : kLeastCpAsyncBytes;
    for (tile::CopyOp copy : llvm::to_vector(loop.getOps<tile::CopyOp>())) stage_copy(copy);
    for (const tile::ParallelOp parallel : loop.getOps<tile::ParallelOp>()) stage_elements(parallel);
  }

  // This takes only what leaves the loop three slots, and its store some staging.
  void run_around(scf::ForOp loop) {
    constexpr int64_t kStagingBytes = int64_t{16} * 1024;
    slots_ = 1;
    row_bytes_ = kVectorBytes;
    spare_ = std::min(spare_, spare_shared_bytes(kernel_, 3) - kStagingBytes);
    for (Operation* op : llvm::to_vector(llvm::make_pointer_range(*loop->getBlock()))) {
      // What precedes the loop is worth it if it is the sum's first value.
      const auto starts_sum = [&](tile::GemmOp gemm) { return writes(op, tile::root_of(gemm.getC())); };
      if (op->isBeforeInBlock(loop) && llvm::none_of(loop.getOps<tile::GemmOp>(), starts_sum)) continue;
      if (auto copy = dyn_cast<tile::CopyOp>(op)) stage_copy(copy);
      if (auto parallel = dyn_cast<tile::ParallelOp>(op)) stage_elements(parallel);
    }
  }

 private:
  Value stage(Value slice, Operation* reader) {
    const View view(slice);
    const int64_t bytes = tile::buffer_type(slice).elements() * element_bytes(slice) * slots_;
    const int inner_dim =
        static_cast<int>(llvm::find(view.dims, contiguous_dim(view.root)) - view.dims.begin());
    if (view.shape.size() != 2 || inner_dim == 2 || bytes > spare_ || !is_as_launched(view.root, reader) ||
        tensor_obstacle(reader, slice, inner_dim, false, row_bytes_))
      return {};
    spare_ -= bytes;
    const Value staged = tile::allocate_like(reader, slice, tile::Space::Shared, "_staged");
    OpBuilder builder(reader);
    Operation* copy = tile::CopyOp::create(builder, reader->getLoc(), slice, staged);
    if (!pipeline_of(reader->getParentOp())) {
      copy->setAttr(kEarly, builder.getUnitAttr());
      alloc_of(staged).setSlots(1);
    }
    return staged;
  }

  void stage_copy(tile::CopyOp copy) {
    if (!is_global(copy.getSource()) || !is_fragment(copy.getDestination())) return;
    if (const Value staged = stage(copy.getSource(), copy)) copy.getSourceMutable().assign(staged);
  }

  void stage_elements(tile::ParallelOp parallel) {
    for (const tile::LoadOp load : llvm::to_vector(parallel.getOps<tile::LoadOp>()))
      stage_element(load, parallel);
  }

  // For a read of a box with two dimensions, or of its transpose.
  void stage_element(tile::LoadOp load, tile::ParallelOp parallel) {
    const ValueRange point = parallel.getBody()->getArguments();
    if (!is_global(load.getBuffer()) || point.size() != 2) return;
    tile::hoist_invariants(parallel);
    OpBuilder builder(parallel);
    for (const bool transposed : {false, true}) {
      const Value slice = box_at(builder, load.getLoc(), load.getBuffer(), load.getIndices(),
                                 parallel.getBody(), parallel.getExtents(), transposed);
      if (const Value staged = slice ? stage(slice, parallel) : Value()) {
        load.getBufferMutable().assign(staged);
        load.getIndicesMutable().assign({point[transposed ? 1 : 0], point[transposed ? 0 : 1]});
        return;
      }
    }
  }

  tile::KernelOp kernel_;
  int64_t spare_;
  int64_t slots_ = 1;
  int row_bytes_ = kVectorBytes;
};

// Whether a multiprocessor gets too few blocks for their loads to hide each other's latency, and each has
// the registers to spare for a producer.
bool is_starved(tile::KernelOp kernel) {
  constexpr int64_t kFewBlocks = 3;
  const int64_t most = kFewBlocks * target_of(kernel).multiprocessors;
  int64_t blocks = 1;
  for (const Value extent : kernel.getGrid())
    blocks = std::min(blocks, most + 1) *
             std::clamp<int64_t>(Ranges::typical(extent).value_or(INT64_MAX), 0, most + 1);
  if (blocks > most || blocks_per_sm(kernel) > 1 || uses_tensor_cores(kernel)) return false;
  const int threads = consumer_threads(kernel);
  const Pressure peak =
      peak_pressure(kernel, [&](Value fragment) { return register_count(fragment, threads); });
  return 2 * peak.weight + kScratchRegisters <= plan_registers(threads, Producer::Threads, 1, false).consumer;
}

}  // namespace

LogicalResult stage_loads(tile::KernelOp kernel) {
  if (!kernel.getWarpSpecialize().value_or(true) || split_parts(kernel) > 1) return success();
  Staging staging(kernel);
  const bool starved = is_starved(kernel);
  scf::ForOp last;
  for (scf::ForOp loop : all_in<scf::ForOp>(kernel)) {
    const bool multiplies = !loop.getOps<tile::GemmOp>().empty();
    if (!pipeline_of(loop) || has_explicit_schedule(loop) || !(multiplies || starved)) continue;
    staging.run_in(loop);
    if (multiplies && isa<tile::PointsOp>(loop->getParentOp())) last = loop;
  }
  if (last) staging.run_around(last);
  return success();
}

}  // namespace tlc
