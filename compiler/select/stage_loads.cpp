// A tile of a tensor that is read straight into registers stalls its readers. Where nothing else would hide
// that and there is room, it goes through a shared tile, which the producer fills ahead. That is so in and
// around a pipelined loop of products, as for a bias or a residual, and in the pipelined loops of a small
// grid.
//
//                                                    tl.copy %Bias[m, n] [128, 128], %staged
//   tl.parallel { s(i, j) += Bias(m + i, n + j) } -> tl.parallel { s(i, j) += staged(i, j) }
#include "compiler/analysis/channels.h"
#include "compiler/analysis/resources.h"
#include "compiler/budget/budget.h"
#include "compiler/budget/registers.h"
#include "compiler/passes.h"
#include "compiler/rewrite/builders.h"
#include "compiler/select/boxes.h"
#include "compiler/select/copies.h"
#include "compiler/select/gathers.h"
#include "compiler/tile/placement.h"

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

// The shared tile that `reader` is to take the slice from.
Value stage(Value slice, Operation* reader) {
  const Value staged = tile::allocate_like(reader, slice, tile::Space::Shared, "_staged");
  OpBuilder builder(reader);
  auto copy = tile::CopyOp::create(builder, reader->getLoc(), slice, staged);
  if (!pipeline_of(reader->getParentOp())) {
    copy.setEarly(true);
    alloc_of(staged).setSlots(1);
  }
  return staged;
}

// Makes a claim for each read that could be staged.
class Reads {
 public:
  void find_in(scf::ForOp loop) {
    // Between products, a stall costs more than a producer that runs cp.async.
    row_bytes_ = loop.getOps<tile::GemmOp>().empty() ? kVectorBytes : kLeastCpAsyncBytes;
    for (const tile::CopyOp copy : loop.getOps<tile::CopyOp>()) stage_copy(copy);
    for (const tile::ParallelOp parallel : loop.getOps<tile::ParallelOp>()) stage_elements(parallel);
  }

  void find_around(scf::ForOp loop) {
    row_bytes_ = kVectorBytes;
    for (Operation* op : llvm::to_vector(llvm::make_pointer_range(*loop->getBlock()))) {
      // What precedes the loop is worth it if it is the sum's first value.
      const auto starts_sum = [&](tile::GemmOp gemm) { return writes(op, tile::root_of(gemm.getC())); };
      if (op->isBeforeInBlock(loop) && llvm::none_of(loop.getOps<tile::GemmOp>(), starts_sum)) continue;
      if (auto copy = dyn_cast<tile::CopyOp>(op)) stage_copy(copy);
      if (auto parallel = dyn_cast<tile::ParallelOp>(op)) stage_elements(parallel);
    }
  }

  SmallVector<Claim> take_claims() { return std::exchange(claims_, {}); }

 private:
  bool claim(Value slice, Operation* reader, Change change) {
    const View view(slice);
    const int inner_dim =
        static_cast<int>(llvm::find(view.dims, contiguous_dim(view.root)) - view.dims.begin());
    if (view.shape.size() != 2 || inner_dim == 2 || !is_as_launched(view.root, reader) ||
        tensor_obstacle(reader, slice, inner_dim, false, row_bytes_))
      return false;
    add(slice, reader, std::move(change));
    return true;
  }

  void add(Value tensor, Operation* reader, Change change) {
    claims_.push_back({.change = std::move(change),
                       .location = reader->getLoc(),
                       .technique = "warp_specialize",
                       .refusal = fmt::format("no producer warp loads '{}' ahead", tile::name_of(tensor))});
  }

  void stage_copy(tile::CopyOp original) {
    const Value destination = original.getDestination();
    // Neither TMA nor cp.async converts.
    const bool converts = is_shared(destination) &&
                          element_of(destination) != element_of(original.getSource()) &&
                          pipeline_of(original->getParentOp());
    if (!is_global(original.getSource()) || !(is_fragment(destination) || converts)) return;
    claim(original.getSource(), original, [=](const mlir::IRMapping& to) {
      tile::CopyOp copy = mapped(to, original);
      copy.getSourceMutable().assign(stage(copy.getSource(), copy));
    });
  }

  void stage_elements(tile::ParallelOp parallel) {
    for (const tile::LoadOp load : llvm::to_vector(parallel.getOps<tile::LoadOp>()))
      stage_element(load, parallel);
  }

  // For a read of a box with two dimensions, of its transpose, or of rows that a table names.
  void stage_element(tile::LoadOp load, tile::ParallelOp parallel) {
    if (!is_global(load.getBuffer()) || parallel.getExtents().size() != 2) return;
    tile::hoist_invariants(parallel);
    OpBuilder builder(parallel);
    for (const bool transposed : {false, true}) {
      const Value slice = box_at(builder, load.getLoc(), load.getBuffer(), load.getIndices(),
                                 parallel.getBody(), parallel.getExtents(), transposed);
      const auto change = [=](const mlir::IRMapping& to) {
        const ValueRange point = mapped(to, parallel).getBody()->getArguments();
        mapped(to, load)->setOperands({stage(to.lookupOrDefault(slice), mapped(to, parallel)),
                                       point[transposed ? 1 : 0], point[transposed ? 0 : 1]});
      };
      if (slice && claim(slice, parallel, change)) return;
    }
    if (!pipeline_of(parallel->getParentOp()) || !is_gatherable(load, parallel)) return;
    const auto type =
        tile::BufferType::get(parallel.getExtents(), element_of(load.getBuffer()), tile::Space::Shared);
    add(load.getBuffer(), parallel, [=](const mlir::IRMapping& to) {
      tile::LoadOp own = mapped(to, load);
      gather_through(tile::allocate_for(own, type, own.getBuffer(), "_staged"), own, mapped(to, parallel));
    });
  }

  SmallVector<Claim> claims_;
  int row_bytes_ = kVectorBytes;
};

// Whether a multiprocessor gets too few blocks for their loads to hide each other's latency, and each has
// the registers to spare for a producer.
bool has_too_few_blocks(tile::KernelOp kernel) {
  constexpr int64_t kFewBlocks = 3;
  const int64_t most = kFewBlocks * target_of(kernel).multiprocessors;
  if (typical_blocks(kernel, most) > most || blocks_per_sm(kernel) > 1 || uses_tensor_cores(kernel))
    return false;
  const int threads = consumer_threads(kernel);
  return would_hold_fragments(kernel, threads, plan_registers(threads, Producer::Threads, 1, false),
                              /*copies=*/2);
}

}  // namespace

LogicalResult stage_loads(tile::KernelOp kernel, const Budget& budget) {
  if (!kernel.getWarpSpecialize().value_or(true) || split_parts(kernel) > 1) return success();
  Reads reads;
  const bool has_few_blocks = has_too_few_blocks(kernel);
  scf::ForOp last;
  for (scf::ForOp loop : all_in<scf::ForOp>(kernel)) {
    const bool multiplies = !loop.getOps<tile::GemmOp>().empty();
    if (!pipeline_of(loop) || has_explicit_schedule(loop) || !(multiplies || has_few_blocks)) continue;
    reads.find_in(loop);
    if (multiplies && isa<tile::PointsOp>(loop->getParentOp())) last = loop;
  }
  budget.grant(reads.take_claims());
  if (last) reads.find_around(last);
  budget.grant(reads.take_claims(), {.slots = 3, .staging = true});
  return success();
}

}  // namespace tlc
