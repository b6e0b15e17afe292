#include "compiler/budget/shared_plan.h"

#include "compiler/analysis/channels.h"
#include "compiler/analysis/resources.h"
#include "compiler/budget/shared_map.h"
#include "compiler/layout/fragment_layouts.h"
#include "compiler/layout/shared_layouts.h"
#include "mlir/IR/Iterators.h"

namespace tlc {
namespace {

// Such tiles, like those through which warps combine their sums, are not worth a barrier.
constexpr int64_t kSmallBytes = 256;

int64_t piece_width(tile::CopyOp store) {
  const Layout layout = layout_of(store.getSource());
  const std::optional<MatrixDims> dims = matrix_dims(layout);
  const int bytes = element_bytes(store.getDestination());
  if (!dims || (bytes != 2 && bytes != 4)) return 0;
  if (is_turned(layout) && (bytes != 2 || shape_of(store.getDestination()).size() != 2)) return 0;
  if (layout.extent(0) * layout.extent(1) != tile::buffer_type(store.getSource()).elements()) return 0;
  const int64_t columns = layout.digits(Axis::Register)[2].extent * kMmaColumns;
  return std::gcd<int64_t>(columns, 128 / bytes);
}

tile::KernelOp without_unused_tiles(tile::KernelOp kernel) {
  kernel.walk<mlir::WalkOrder::PostOrder, mlir::ReverseIterator>([](Operation* op) {
    if (isa<mlir::ViewLikeOpInterface, tile::AllocOp>(op) && op->use_empty()) op->erase();
  });
  return kernel;
}

bool is_refilled_by_a_loop(Value channel) {
  return llvm::any_of(channel.getUsers(), [](Operation* user) {
    return isa<tile::ReceiveOp>(user) && user->getParentOfType<scf::ForOp>();
  });
}

}  // namespace

// A thread holds half as many registers of a piece as the piece has columns.
int64_t SharedPlan::Store::pieces() const {
  return layout_of(copy->getOperand(0)).size(Axis::Register) / (width / 2);
}

tile::BufferType SharedPlan::Store::staging_type() const {
  const int64_t count = int64_t{consumer_threads(kernel_of(copy))} / kWarpSize * buffers;
  const int64_t columns = is_turned(layout_of(copy->getOperand(0))) ? kMmaRows : width;
  return tile::BufferType::get({count * kMmaRows * width / columns, columns}, element_of(copy->getOperand(1)),
                               tile::Space::Shared);
}

SharedPlan::SharedPlan(tile::KernelOp kernel)
    : intervals(without_unused_tiles(kernel)),
      limit((target_of(kernel).shared_bytes + kReservedSharedBytes) / blocks_per_sm(kernel) -
            kReservedSharedBytes),
      kernel_(kernel) {
  const SmallVector<Value> channels = channels_of(kernel);
  for (const Value channel : channels)
    if (!alloc_of(channel).getSlots())
      (is_refilled_by_a_loop(channel) ? looped : unlooped).push_back(channel);
  kernel.walk([&](tile::CopyOp copy) {
    if (is_fragment(copy.getSource())) stores.push_back({copy, piece_width(copy)});
  });
  find_lifetimes();
  if (kernel.getPersistentByChoice() && !fits()) {
    kernel.setPersistence(tile::Persistence::Off);
    concession = Concession::Persistence;
    find_lifetimes();
  }
  if (!channels.empty() && !fits()) {
    concession = Concession::RunningAhead;
    find_lifetimes();
  }
}

void SharedPlan::find_lifetimes() {
  tiles_.clear();
  for (const Value tile : kernel_.getOps<tile::AllocOp>())
    if (is_shared(tile))
      tiles_.emplace_back(tile, lifetime(tile, intervals, concession == Concession::RunningAhead));
}

int64_t SharedPlan::place(Reuse reuse) {
  const Interval always = intervals.of(kernel_.getOperation());
  pieces.clear();
  for (auto [tile, interval] : tiles_) {
    const bool reuses = reuse.by_any && (reuse.by_small_tiles || ring_bytes(tile) > kSmallBytes) &&
                        (reuse.by_channels || !is_channel(tile)) && !is_posted(tile);
    pieces.push_back({tile, ring_bytes(tile), shared_alignment(layout_of(tile)), reuses ? interval : always});
  }
  for (const Store& store : stores) {
    if (store.buffers == 0) continue;
    const tile::BufferType type = store.staging_type();
    pieces.push_back({{},
                      type.elements() * type.element_bytes(),
                      8 * store.width * type.element_bytes(),
                      reuse.by_any ? intervals.of(store.copy) : always});
  }
  // The most aligned and largest come first.
  SmallVector<Piece*> order(llvm::make_pointer_range(pieces));
  llvm::stable_sort(order, [](Piece* a, Piece* b) {
    return std::tie(a->alignment, a->bytes) > std::tie(b->alignment, b->bytes);
  });
  SmallVector<Piece*> placed;  // by offset
  int64_t end = 0;
  for (Piece* piece : order) {
    for (const Piece* other : placed) {
      if (other->interval.overlaps(piece->interval) && other->offset < piece->offset + piece->bytes)
        piece->offset =
            std::max<int64_t>(piece->offset, llvm::alignTo(other->offset + other->bytes, piece->alignment));
    }
    placed.insert(llvm::upper_bound(placed, piece, [](Piece* a, Piece* b) { return a->offset < b->offset; }),
                  piece);
    end = std::max(end, piece->offset + piece->bytes);
  }
  return ControlArea(kernel_, end, concession == Concession::RunningAhead).end;
}

}  // namespace tlc
