// Places shared tiles by liveness, then spends what is left on speed, most valuable first: a second slot
// for each pipelined channel, room to stage accumulators for TMA stores, and deeper rings. A channel that has
// to take the memory of another tile waits for it at a handover.
//
//   %k = tl.alloc : channel       ->    %k = tl.alloc {slots = 2, offset = 32768} : channel
//   tl.copy %o, %O[...] by tma          tl.staged_store %o through %o_staging, %O[...]
#include "compiler/analysis/channels.h"
#include "compiler/analysis/resources.h"
#include "compiler/budget/registers.h"
#include "compiler/budget/shared_map.h"
#include "compiler/budget/shared_plan.h"
#include "compiler/layout/shared_layouts.h"
#include "compiler/passes.h"
#include "compiler/rewrite/builders.h"

namespace tlc {
namespace {

constexpr int64_t kUsualSlots = 4;
constexpr int64_t kMostSlots = 8;
// Small tiles need more slots to keep enough bytes in flight.
constexpr int64_t kBytesInFlight = int64_t{96} * 1024;
// What it may cost to give each small tile memory of its own.
constexpr int64_t kBytesForSmallTiles = 1024;

class Allocator : private SharedPlan {
 public:
  explicit Allocator(tile::KernelOp kernel)
      : SharedPlan(kernel), kernel_(kernel), is_alone_(fills_register_file(kernel)) {}

  void run() {
    deepen_each(looped, 2);
    // Past this point, more memory is not worth a multiprocessor's second block.
    const int64_t half = (limit - kReservedSharedBytes) / 2;
    const bool streams =
        has_one_product() &&
        (is_one_wave(kernel_) || (is_alone_ && !all_in<tile::GemmOp>(kernel_).front().getClear()));
    if (!streams && !is_alone_ && blocks_per_sm(kernel_) == 1 && place() <= half) limit = half;
    stage_stores(1);
    // A loop would wait for its own stores in each iteration.
    stage_stores(2, /*only_looped=*/true);
    // The producer gets to the next point early only if the loop's rings let it run ahead.
    if (is_persistent(kernel_) && can_run_ahead()) deepen_each(unlooped, 2);
    for (const Value channel : unlooped)
      if (is_held_back(channel)) alloc_of(channel).setSlots(1);
    deepen_all(3);
    stage_stores(2);
    deepen_all(kUsualSlots);
    for (int64_t slots = kUsualSlots + 1; slots <= kMostSlots && (streams || looped_bytes() < kBytesInFlight);
         ++slots)
      deepen_all(slots);
    stage_stores_whole();
    commit();
  }

 private:
  // Such a loop takes its tiles as fast as they can come.
  [[nodiscard]] bool has_one_product() const {
    const SmallVector<tile::GemmOp> products = all_in<tile::GemmOp>(kernel_);
    return products.size() == 1 && tile::is_asynchronous_product(products.front());
  }

  void deepen(ArrayRef<Value> channels, int64_t slots) {
    SmallVector<int64_t> before;
    for (const Value channel : channels) {
      before.push_back(slots_of(channel));
      alloc_of(channel).setSlots(slots);
    }
    if (fits()) return;
    for (auto [channel, old] : llvm::zip_equal(channels, before)) alloc_of(channel).setSlots(old);
  }
  void deepen_all(int64_t slots) { deepen(looped, slots); }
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
        const Interval own = intervals.of(statement);
        use = {std::min(use.begin, own.begin), access.writes ? use.end : std::max(use.end, own.end)};
      }
      return use;
    };
    return llvm::any_of(unlooped, [&, own = use_of(channel)](Value other) {
      return slots_of(other) == 1 && use_of(other).begin < own.begin && use_of(other).end >= own.end;
    });
  }

  [[nodiscard]] int64_t looped_bytes() const {
    int64_t bytes = 0;
    for (const Value channel : looped) bytes += ring_bytes(channel);
    return bytes;
  }

  void stage_stores(int64_t buffers, bool only_looped = false) {
    for (Store& store : stores) {
      if (!store.can_use(buffers) || (only_looped && !store.copy->getParentOfType<scf::ForOp>())) continue;
      const int64_t before = std::exchange(store.buffers, buffers);
      if (!fits()) store.buffers = before;
    }
  }

  // In the memory of dead tiles, no piece need wait for an earlier one.
  void stage_stores_whole() {
    if (is_persistent(kernel_) || !has_one_product()) return;
    const int64_t bytes = place();
    for (Store& store : stores) {
      if (store.buffers == 0) continue;
      const int64_t before = std::exchange(store.buffers, store.pieces());
      if (place() > bytes) store.buffers = before;
    }
  }

  // Stores that are alike go through one tile, in which each warp waits only for itself.
  Value staging_for(const Store& store, int64_t offset, tile::StagedStoreOp last) {
    tile::CopyOp copy = store.copy;
    if (last && last->getBlock() == copy->getBlock() && last.getStaging().getType() == store.staging_type() &&
        offset_of(last.getStaging()) == offset && layout_of(last.getSource()) == layout_of(copy.getSource()))
      return last.getStaging();
    const Value staging = tile::allocate_for(copy, store.staging_type(), copy.getSource(), "_staging");
    set_layout(staging, swizzled_layout(shape_of(staging), element_bytes(staging), 1),
               "staging for TMA stores");
    alloc_of(staging).setOffset(offset);
    return staging;
  }

  // Reuse costs barriers, and gains nothing for a block that has the multiprocessor to itself.
  void place_finally() {
    for (const Reuse reuse : {Reuse{.by_any = false}, Reuse{.by_channels = false, .by_small_tiles = false},
                              Reuse{.by_channels = false}})
      if (is_alone_ && place(reuse) <= limit) return;
    const int64_t most = std::min(limit, place() + kBytesForSmallTiles);
    if (place({.by_small_tiles = false}) > most) place();
  }

  // Whether other tiles may have had some of its bytes before each time that the channel starts.
  [[nodiscard]] bool takes_over(const Piece& channel) const {
    const bool repeats = is_persistent(kernel_) ||
                         start_of_channel(channel.tile, tile::Role::Consumer)->getParentOfType<scf::ForOp>();
    return llvm::any_of(pieces, [&](const Piece& other) {
      return &other != &channel && other.offset < channel.offset + channel.bytes &&
             channel.offset < other.offset + other.bytes &&
             (repeats || other.interval.begin < channel.interval.begin);
    });
  }

  void insert_handovers() {
    llvm::MapVector<Operation*, Operation*> starts;
    for (const Piece& piece : pieces)
      if (piece.tile && is_channel(piece.tile) && takes_over(piece))
        starts[start_of_channel(piece.tile, tile::Role::Consumer)] =
            start_of_channel(piece.tile, tile::Role::Producer);
    for (const auto& [of_consumers, of_producer] : starts) {
      remark(of_consumers->getLoc(), "warp_specialize")
          << "these loads do not start early: their tiles take the shared memory of earlier ones";
      for (Operation* start : {of_consumers, of_producer}) {
        OpBuilder builder(start);
        tile::HandoverOp::create(builder, start->getLoc());
      }
    }
  }

  void commit() {
    place_finally();
    if (concession == Concession::RunningAhead) insert_handovers();
    auto piece = pieces.begin();
    for (; piece != pieces.end() && piece->tile; ++piece) alloc_of(piece->tile).setOffset(piece->offset);
    tile::StagedStoreOp last;
    for (Store& store : stores) {
      tile::CopyOp copy = store.copy;
      OpBuilder builder(copy);
      if (store.buffers == 0) {
        if (store.width > 0)
          remark(copy.getLoc(), "tma") << "this store does not use TMA: no shared memory is left to stage it";
        tile::build_copy_loop(builder, copy).setLayoutAttr(alloc_of(copy.getSource()).getLayoutAttr());
      } else {
        const Value staging = staging_for(store, (piece++)->offset, last);
        last = tile::StagedStoreOp::create(builder, copy.getLoc(), copy.getSource(), staging,
                                           copy.getDestination(), store.pieces(), Value(), copy.getAdd());
      }
      copy.erase();
    }
  }

  tile::KernelOp kernel_;
  bool is_alone_;
};

}  // namespace

LogicalResult allocate_shared(tile::KernelOp kernel) {
  Allocator(kernel).run();
  return success();
}

}  // namespace tlc
