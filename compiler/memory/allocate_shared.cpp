// Places shared tiles by liveness, then spends what is left on speed, most valuable first: a second slot
// for each pipelined channel, room to stage accumulators for TMA stores, and deeper rings.
//
//   %k = tl.alloc {tl.channel}    ->    %k = tl.alloc {tl.channel, slots = 2, offset = 32768}
//   tl.copy %o, %O[...] by tma          tl.staged_store %o through %o_staging, %O[...]
#include "compiler/analysis/channels.h"
#include "compiler/analysis/liveness.h"
#include "compiler/analysis/ranges.h"
#include "compiler/analysis/resources.h"
#include "compiler/layout/fragment_layouts.h"
#include "compiler/layout/shared_layouts.h"
#include "compiler/memory/shared_map.h"
#include "compiler/passes.h"
#include "compiler/schedule/grid.h"
#include "compiler/tile/rewriting.h"
#include "mlir/IR/Iterators.h"

namespace tlc {
namespace {

constexpr int64_t kUsualSlots = 4;
constexpr int64_t kMostSlots = 8;
// Small tiles need more slots to keep enough bytes in flight.
constexpr int64_t kBytesInFlight = int64_t{96} * 1024;
// Such tiles, like those through which warps combine their sums, are not worth a barrier.
constexpr int64_t kSmallBytes = 256;
constexpr int64_t kBytesForSmallTiles = 1024;

// The width of the 16-row pieces in which each warp can hand an accumulator to TMA, or 0.
int64_t piece_width(tile::CopyOp store) {
  const Layout layout = layout_of(store.getSource());
  const std::optional<MatrixDims> dims = matrix_dims(layout);
  const int bytes = element_bytes(store.getDestination());
  if (!dims || dims->row != 0 || (bytes != 2 && bytes != 4)) return 0;
  if (layout.extent(0) * layout.extent(1) != tile::buffer_type(store.getSource()).elements()) return 0;
  const int64_t columns = layout.digits(Axis::Register)[2].extent * kMmaColumns;
  return std::gcd<int64_t>(columns, 128 / bytes);
}

// Which tiles may take the memory of others that are dead.
enum class Reuse : uint8_t { None, OfNeither, NotOfChannels, NotOfSmall, All };

class Allocator {
 public:
  explicit Allocator(tile::KernelOp kernel)
      : kernel_(kernel),
        intervals_(kernel),
        limit_((target_of(kernel).shared_bytes + kReservedSharedBytes) / blocks_per_sm(kernel) -
               kReservedSharedBytes) {
    for (tile::AllocOp alloc : kernel.getOps<tile::AllocOp>())
      if (is_shared(alloc) && !alloc->use_empty()) add_tile(alloc);
    kernel.walk([&](tile::CopyOp copy) {
      if (is_fragment(copy.getSource())) stores_.push_back({copy, piece_width(copy)});
    });
  }

  LogicalResult run() {
    if (!fits() && kernel_->hasAttr(kPersistentByChoice)) kernel_.setPersistence(tile::Persistence::Off);
    if (!fits()) return refuse();
    deepen_each(looped_, 2);
    // Past this point, more memory is not worth a multiprocessor's second block.
    const int64_t half = (limit_ - kReservedSharedBytes) / 2;
    const bool streams = is_one_wave_of_products();
    if (!streams && !is_alone() && blocks_per_sm(kernel_) == 1 && place() <= half) limit_ = half;
    stage_stores(1);
    // A loop would wait for its own stores in each iteration.
    stage_stores(2, /*only_looped=*/true);
    // The producer gets to the next point early only if the loop's rings let it run ahead.
    if (is_persistent(kernel_) && can_run_ahead()) deepen_each(unlooped_, 2);
    for (const Value channel : unlooped_)
      if (is_held_back(channel)) alloc_of(channel).setSlots(1);
    deepen_all(3);
    stage_stores(2);
    deepen_all(kUsualSlots);
    for (int64_t slots = kUsualSlots + 1; slots <= kMostSlots && (streams || looped_bytes() < kBytesInFlight);
         ++slots)
      deepen_all(slots);
    commit();
    return success();
  }

 private:
  struct Piece {
    Value tile;  // null for staging
    int64_t bytes;
    int64_t alignment;
    Interval interval;
    int64_t offset = 0;
  };
  struct Store {
    tile::CopyOp copy;
    int64_t width;
    int64_t buffers = 0;
  };

  // Whether a block's registers leave its multiprocessor no room for another.
  [[nodiscard]] bool is_alone() const {
    const RegisterPlan plan = register_plan(kernel_);
    if (plan.rebalances()) return true;
    const int threads = consumer_threads(kernel_) + plan.producer_threads;
    return llvm::any_of(all_in<tile::GemmOp>(kernel_), [&](tile::GemmOp gemm) {
      return gemm.getUnit() && isa<scf::ForOp>(gemm->getParentOp()) &&
             matrix_registers(gemm->getParentOp()) + kScratchRegisters >
                 plan_registers(threads, Producer::None, 2, false).entry;
    });
  }

  // Its loads all miss L2, and no other block runs while they take their time.
  [[nodiscard]] bool is_one_wave_of_products() const {
    const SmallVector<tile::GemmOp> products = all_in<tile::GemmOp>(kernel_);
    const int64_t multiprocessors = target_of(kernel_).multiprocessors;
    int64_t blocks = split_parts(kernel_);
    for (const Value extent : tile::KernelOp(kernel_).getGrid())
      blocks = std::min(blocks, multiprocessors + 1) *
               std::clamp<int64_t>(Ranges::typical(extent).value_or(INT64_MAX), 0, multiprocessors + 1);
    return products.size() == 1 && is_wgmma(products.front()) && blocks <= multiprocessors;
  }

  void add_tile(Value tile) {
    Interval interval = intervals_.of(tile).value_or(Interval{0, 0});
    if (is_channel(tile)) {
      bool looped = false;
      for (Operation* user : tile.getUsers()) {
        interval.end = std::max(interval.end, intervals_.of(user).end);
        for (Operation* loop = user; (loop = loop->getParentOfType<scf::ForOp>()) != nullptr;) {
          interval.end = std::max(interval.end, intervals_.of(loop).end);
          looped |= isa<tile::ReceiveOp>(user);
        }
      }
      interval.begin = 0;
      if (!alloc_of(tile).getSlots()) (looped ? looped_ : unlooped_).push_back(tile);
    }
    tiles_.emplace_back(tile, interval);
  }

  [[nodiscard]] tile::BufferType staging_type(const Store& store) const {
    const int64_t rows = int64_t{consumer_threads(kernel_)} / kWarpSize * store.buffers * kMmaRows;
    return tile::BufferType::get({rows, store.width}, element_of(store.copy->getOperand(1)),
                                 tile::Space::Shared);
  }

  // First fit, from the most aligned and largest on. Gives the bytes that the kernel would need.
  int64_t place(Reuse reuse = Reuse::All) {
    const Interval always = intervals_.of(kernel_.getOperation());
    pieces_.clear();
    for (auto [tile, interval] : tiles_) {
      // The producer fills a channel for the next point while the consumers finish this one.
      const bool pinned =
          reuse == Reuse::None ||
          ((reuse == Reuse::OfNeither || reuse == Reuse::NotOfSmall) && ring_bytes(tile) <= kSmallBytes) ||
          (is_channel(tile) && (reuse <= Reuse::NotOfChannels || is_persistent(kernel_)));
      pieces_.push_back(
          {tile, ring_bytes(tile), shared_alignment(layout_of(tile)), pinned ? always : interval});
    }
    for (const Store& store : stores_) {
      if (store.buffers == 0) continue;
      const tile::BufferType type = staging_type(store);
      pieces_.push_back({{},
                         type.elements() * type.element_bytes(),
                         8 * store.width * type.element_bytes(),
                         reuse == Reuse::None ? always : intervals_.of(store.copy)});
    }
    SmallVector<Piece*> order(llvm::make_pointer_range(pieces_));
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
      placed.insert(
          llvm::upper_bound(placed, piece, [](Piece* a, Piece* b) { return a->offset < b->offset; }), piece);
      end = std::max(end, piece->offset + piece->bytes);
    }
    return ControlArea(kernel_, end).end;
  }

  bool fits() { return place() <= limit_; }

  void deepen(ArrayRef<Value> channels, int64_t slots) {
    SmallVector<int64_t> before;
    for (const Value channel : channels) {
      before.push_back(slots_of(channel));
      alloc_of(channel).setSlots(slots);
    }
    if (fits()) return;
    for (auto [channel, old] : llvm::zip_equal(channels, before)) alloc_of(channel).setSlots(old);
  }
  void deepen_all(int64_t slots) { deepen(looped_, slots); }
  void deepen_each(ArrayRef<Value> channels, int64_t slots) {
    SmallVector<Value> by_size(channels);
    llvm::stable_sort(by_size, [](Value a, Value b) { return slot_bytes(a) > slot_bytes(b); });
    for (const Value channel : by_size) deepen(channel, slots);
  }

  [[nodiscard]] bool can_run_ahead() const {
    return llvm::any_of(channels_of(kernel_), [](Value channel) { return slots_of(channel) > 1; });
  }

  // Whether the producer first waits for the only slot of a tile that is in use for at least as long.
  [[nodiscard]] bool is_held_back(Value channel) const {
    const auto use_of = [&](Value tile) {
      Interval use{INT_MAX, 0};
      for (const Access& access : accesses_to(tile)) {
        Operation* statement = access.op;
        while (auto loop = statement->getParentOfType<scf::ForOp>()) statement = loop;
        const Interval own = intervals_.of(statement);
        use = {std::min(use.begin, own.begin), access.writes ? use.end : std::max(use.end, own.end)};
      }
      return use;
    };
    return llvm::any_of(unlooped_, [&, own = use_of(channel)](Value other) {
      return slots_of(other) == 1 && use_of(other).begin < own.begin && use_of(other).end >= own.end;
    });
  }

  [[nodiscard]] int64_t looped_bytes() const {
    int64_t bytes = 0;
    for (const Value channel : looped_) bytes += ring_bytes(channel);
    return bytes;
  }

  void stage_stores(int64_t buffers, bool only_looped = false) {
    for (Store& store : stores_) {
      if (only_looped && !store.copy->getParentOfType<scf::ForOp>()) continue;
      // A thread holds half as many registers of a piece as the piece has columns.
      if (store.width == 0 ||
          layout_of(store.copy.getSource()).size(Axis::Register) < buffers * store.width / 2)
        continue;
      const int64_t before = std::exchange(store.buffers, buffers);
      if (!fits()) store.buffers = before;
    }
  }

  // Stores that are alike go through one tile, in which each warp waits only for itself.
  Value staging_for(const Store& store, int64_t offset, tile::StagedStoreOp last) {
    tile::CopyOp copy = store.copy;
    if (last && last->getBlock() == copy->getBlock() && last.getStaging().getType() == staging_type(store) &&
        offset_of(last.getStaging()) == offset && layout_of(last.getSource()) == layout_of(copy.getSource()))
      return last.getStaging();
    const Value staging =
        tile::allocate_for(copy, staging_type(store), tile::name_of(copy.getSource()) + "_staging");
    set_layout(staging, swizzled_layout(shape_of(staging), element_bytes(staging), 1),
               "staging for TMA stores");
    alloc_of(staging).setOffset(offset);
    return staging;
  }

  // Reuse costs barriers, and gains nothing for a block that has the multiprocessor to itself.
  void place_finally() {
    for (const Reuse reuse : {Reuse::None, Reuse::OfNeither, Reuse::NotOfChannels})
      if (is_alone() && place(reuse) <= limit_) return;
    const int64_t most = std::min(limit_, place() + kBytesForSmallTiles);
    if (place(Reuse::NotOfSmall) > most) place();
  }

  void commit() {
    place_finally();
    auto piece = pieces_.begin();
    for (; piece != pieces_.end() && piece->tile; ++piece) alloc_of(piece->tile).setOffset(piece->offset);
    tile::StagedStoreOp last;
    for (Store& store : stores_) {
      tile::CopyOp copy = store.copy;
      OpBuilder builder(copy);
      if (store.buffers == 0) {
        if (store.width > 0)
          mlir::emitRemark(copy.getLoc())
              << "this store does not use TMA: no shared memory is left to stage it";
        tile::build_copy_loop(builder, copy).setLayoutAttr(alloc_of(copy.getSource()).getLayoutAttr());
      } else {
        const Value staging = staging_for(store, (piece++)->offset, last);
        last = tile::StagedStoreOp::create(builder, copy.getLoc(), copy.getSource(), staging,
                                           copy.getDestination(), Value(), copy.getAdd());
      }
      copy.erase();
    }
  }

  LogicalResult refuse() {
    constexpr size_t kListed = 6;
    auto kibibytes = [](int64_t bytes) { return fmt::format("{:.4g}", static_cast<double>(bytes) / 1024); };
    const int64_t needed = place();
    llvm::stable_sort(pieces_, [](const Piece& a, const Piece& b) { return a.bytes > b.bytes; });
    std::vector<std::string> parts;
    for (const Piece& piece : ArrayRef(pieces_).take_front(kListed)) {
      parts.push_back(fmt::format("{}: {}{} KiB", tile::name_of(piece.tile),
                                  slots_of(piece.tile) > 1 ? fmt::format("{} x ", slots_of(piece.tile)) : "",
                                  kibibytes(slot_bytes(piece.tile))));
    }
    const bool crowded = blocks_per_sm(kernel_) > 1;
    return mlir::emitError(pieces_.front().tile.getLoc()) << fmt::format(
               "shared memory needs {} KiB, {} has {}{} ({}); lower num_stages{} or use smaller tiles",
               kibibytes(needed), target_of(kernel_).name, kibibytes(limit_),
               crowded ? " for each block" : "", fmt::join(parts, ", "), crowded ? " or blocks_per_sm" : "");
  }

  tile::KernelOp kernel_;
  Intervals intervals_;
  int64_t limit_;
  SmallVector<std::pair<Value, Interval>> tiles_;
  // Channels whose depth is the compiler's to choose, by whether a loop refills them.
  SmallVector<Value> looped_;
  SmallVector<Value> unlooped_;
  SmallVector<Store> stores_;
  std::vector<Piece> pieces_;  // the last placement: the tiles, then the staging of the stores
};

}  // namespace

LogicalResult allocate_shared(tile::KernelOp kernel) {
  kernel.walk<mlir::WalkOrder::PostOrder, mlir::ReverseIterator>([](Operation* op) {
    if (isa<tile::SliceOp, tile::SlotOp, tile::GatherOp, tile::AllocOp>(op) && op->use_empty()) op->erase();
  });
  return Allocator(kernel).run();
}

}  // namespace tlc
