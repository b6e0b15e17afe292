// Lowers the copies that TMA runs: in both directions, and the staged store of a fragment.
#include "compiler/select/copies.h"

#include "compiler/analysis/channels.h"
#include "compiler/analysis/chunks.h"
#include "compiler/analysis/ranges.h"
#include "compiler/layout/fragment_layouts.h"
#include "compiler/lower/addresses.h"
#include "compiler/lower/rings.h"
#include "compiler/select/merged_boxes.h"
#include "compiler/select/stacked_boxes.h"

namespace tlc {
namespace {

// A slice of a tensor, as TMA addresses it.
class TmaSlice {
 public:
  // `box`, like a place in the slice, is along the dimensions of the tile.
  TmaSlice(Lowering& code, Value slice, ArrayRef<int64_t> box, int swizzle, bool adds) : view_(slice) {
    if (view_.gather) look_at_run();
    const int inner = contiguous_dim(view_.root);
    order_ = {inner};
    for (int dim = tile::buffer_type(view_.root).rank() - 1; dim >= 0; --dim)
      if (dim != inner) order_.push_back(dim);
    SmallVector<int64_t> sides(order_.size(), 1);
    SmallVector<int64_t> in_slice(box);
    if (box.size() < view_.dims.size()) {
      in_slice = sides_of_rows(slice, box[0]).value_or(SmallVector<int64_t>());
      in_slice.push_back(box[1]);
    }
    for (auto [dim, side] : llvm::zip_equal(view_.dims, in_slice)) sides[dim] = side;

    // Coordinates have 32 bits. One that is far outside the tensor only has to stay outside.
    constexpr int64_t kFar = 4 * kNarrowSizeLimit;
    Ranges ranges;
    for (size_t dim = 0; dim < order_.size(); ++dim) {
      Int start = view_.is_whole() ? code.i64(0) : code.index(view_.offsets[dim]);
      if (!view_.is_whole() && !ranges.of(view_.offsets[dim]).within(-kFar, kFar))
        start = start.max(-kFar).min(kFar);
      starts_.push_back(start.to_i32());
    }

    SmallVector<Value> part;
    if (tile::ClipOp clip = view_.clip) {
      // A map cannot be empty. If the clip is, it covers the first row, and no box reaches that.
      const Int rows = code.host.integer(clip.getEnd()) - Value(clip.getStart());
      const Value is_empty = rows.max(0).equals(0);
      part = {code.host.select(is_empty, code.host.i64(0), clip.getStart()), rows.max(1)};
      Int& start = starts_[clip.getDim()];
      const Int moved = start - Value(code.index(part.front()).to_i32());
      start = code.select(code.value(is_empty), code.i32(-kFar), moved);
    }
    const auto box_sides = llvm::map_to_vector(order_, [&](int64_t dim) { return sides[dim]; });
    map_ = code.tensor_map(view_.root, ValueRange(part), ArrayRef(order_), ArrayRef(box_sides), swizzle, adds,
                           view_.clip ? view_.clip.getDimAttr() : nullptr);
  }

  [[nodiscard]] Value map() const { return map_; }

  [[nodiscard]] SmallVector<Value> coordinates(ArrayRef<Int> in_tile) const {
    Ints in_slice(in_tile.begin(), in_tile.end());
    while (in_slice.size() < view_.dims.size()) {
      const Int row = in_slice.front();
      const int64_t side = view_.shape[view_.dims.size() - in_slice.size()];
      in_slice.front() = row % side;
      in_slice.insert(in_slice.begin(), row / side);
    }
    Ints at = starts_;
    for (auto [dim, offset] : llvm::zip_equal(view_.dims, in_slice)) at[dim] = at[dim] + offset;
    return llvm::map_to_vector(order_, [&](int64_t dim) -> Value { return at[dim]; });
  }

 private:
  // Of a gather in runs, the one at whose corner its body has just been lowered.
  void look_at_run() {
    view_.offsets = cast<tile::ElementOp>(view_.gather.getBody()->getTerminator()).getIndices();
    view_.dims.assign(stack_of(view_.gather).value_or(Stack()).dims);
  }

  View view_;
  SmallVector<int64_t> order_;
  Value map_;
  Ints starts_;
};

template <class Store>
mlir::TypeAttr summed_type(Store store) {
  return store.getAdd() ? mlir::TypeAttr::get(element_of(store.getDestination())) : nullptr;
}

// In a multicast, each block of the cluster fetches its part of every panel for all of them.
void lower_tma(Lowering& code, tile::CopyOp copy, bool prefetch) {
  const bool is_store = is_global(copy.getDestination());
  const View tile(is_store ? copy.getSource() : copy.getDestination());
  const int sharers = !is_store && is_multicast(tile.root) ? cluster_size(code.kernel) : 1;
  const Boxes boxes = boxes_of(copy);
  const TmaSlice slice(code, is_store ? copy.getDestination() : copy.getSource(), boxes.extents,
                       layout_of(tile.root).swizzle(), copy.getAdd());
  auto count = [&](int dim) { return dim == kNoDim ? 1 : tile.shape[dim] / boxes.extents[dim]; };
  const int64_t panels = count(boxes.inner_dim);
  const Int slot = slot_address(code, tile.base);
  const Value full = is_store ? Value() : Ring::of(code, tile.root).full();

  code.repeat(panels * count(boxes.split_dim) / sharers, [&](Int box) {
    Ints corner(tile.shape.size(), code.i32(0));
    corner[boxes.inner_dim] = box % panels * boxes.extents[boxes.inner_dim];
    if (boxes.split_dim != kNoDim) {
      const Int first = box / panels * sharers;
      corner[boxes.split_dim] =
          (sharers > 1 ? first + code.cluster_rank() : first) * boxes.extents[boxes.split_dim];
    }
    Ints in_tile;
    for (int dim = 0; dim < tile::buffer_type(tile.root).rank(); ++dim)
      in_tile.push_back(tile.is_whole() ? code.i32(0) : code.index(tile.offsets[dim]).to_i32());
    for (auto [dim, offset] : llvm::zip_equal(tile.dims, corner)) in_tile[dim] = in_tile[dim] + offset;
    const Int address = slot + plain_offset(code, tile.root, in_tile);
    if (prefetch)
      code.make<thread::TmaPrefetchOp>(slice.map(), slice.coordinates(corner));
    else if (is_store)
      code.make<thread::TmaStoreOp>(address, slice.map(), slice.coordinates(corner), summed_type(copy));
    else
      code.make<thread::TmaLoadOp>(address, slice.map(), full, slice.coordinates(corner),
                                   sharers > 1 ? code.getI64IntegerAttr((1 << sharers) - 1) : nullptr);
  });
  if (is_store) code.make<thread::CommitOp>(thread::Queue::TmaStore);
}

// The producer's warps take the runs in turn, since each first has to look up its own.
void lower_stacked_tma(Lowering& code, tile::CopyOp load, tile::GatherOp gather) {
  constexpr int64_t kWarps = kWarpgroupSize / kWarpSize;
  const Value tile = load.getDestination();
  const Boxes boxes = boxes_of(load);
  const int64_t runs = shape_of(tile)[0] / boxes.extents[0];
  std::vector<std::pair<Int, TmaSlice>> own;
  for (int64_t first = 0; first < runs; first += kWarps) {
    const Int row = (code.warp() + first) * boxes.extents[0];
    code.values.map(gather.getBody()->getArguments(), Ints{row.to_i64(), code.i64(0)});
    lower_block(code, *gather.getBody());
    own.emplace_back(row, TmaSlice(code, gather, boxes.extents, layout_of(tile).swizzle(), false));
  }
  const Int slot = slot_address(code, tile);
  const Value full = Ring::of(code, tile).full();
  code.when(code.make<thread::ElectOp>(), [&] {
    for (const auto& [row, slice] : own) {
      code.when(runs % kWarps == 0 ? code.boolean(true) : row.below(shape_of(tile)[0]), [&] {
        code.repeat(shape_of(tile)[1] / boxes.extents[1], [&](Int panel) {
          const Int column = panel * boxes.extents[1];
          code.make<thread::TmaLoadOp>(slot + plain_offset(code, tile, {row, column}), slice.map(), full,
                                       slice.coordinates({code.i32(0), column}), nullptr);
        });
      });
    }
  });
}

int64_t width_of_piece(tile::StagedStoreOp store) {
  return 2 * layout_of(store.getSource()).size(Axis::Register) / store.getPiecesAttr().getInt();
}

// Writes a piece of a warp's fragment, from register `first` on, to its rows of the staging tile.
void write_piece(Lowering& code, tile::StagedStoreOp store, Int first, Int buffer, int64_t warp_rows) {
  const Value staging = store.getStaging();
  const int64_t width = width_of_piece(store);
  const int64_t piece_bytes = kMmaRows * width * element_bytes(staging);
  const Layout layout = layout_of(store.getSource());
  const auto place_of = [&](const Digits& lanes) {
    return Place{Layout::fragment({}, lanes, {{layout.size(Axis::Warp), 0, warp_rows}}), {}, first};
  };
  const auto element = [&](Int index) {
    const Value held = read_register(code, store.getSource(), index);
    return tile::convert(code, code.location, held, element_of(store.getSource()), element_of(staging));
  };
  if (element_bytes(staging) == 2) {
    constexpr int64_t kRun = 8;
    const bool turns = is_turned(layout);
    Place place = place_of(matrix_address_lanes(turns ? 1 : 0, turns ? 0 : 1, turns));
    for (int64_t index = 0; index < width / 2; index += kRun)
      place.steps.push_back(layout.coordinates(Axis::Register, index, 2));
    return code.repeat(std::ssize(place.steps), [&](Int step) {
      place.step = step;
      const Int in_first = shared_address(code, staging, place);
      const Int address = in_first + buffer * piece_bytes;
      SmallVector<Value> elements;
      for (int64_t index = 0; index < kRun; ++index) elements.push_back(element(first + step * kRun + index));
      code.make<thread::StoreMatrixOp>(address, pack_words(code, elements), turns);
    });
  }
  // A step stores a pair of columns in one half of the rows. The swizzle would send four rows to the banks of
  // two, so two of them begin in the middle of the piece.
  Place place = place_of(layout.digits(Axis::Lane));
  place.steps = {{0, 0}};
  place.step = code.i32(0);
  const Int twisted = width > kMmaColumns ? code.lane() / (128 / width) % 2 : code.i32(0);
  const Int untwisted = shared_address(code, staging, place);
  const Int start = untwisted ^ twisted * (2 * width);
  code.repeat(width / 4, [&](Int step) {
    const Int in_row = start ^ step / 2 * (kMmaColumns * element_bytes(staging));
    const Int in_first = in_row + step % 2 * (piece_bytes / 2);
    const Int address = in_first + buffer * piece_bytes;
    SmallVector<Value> pair;
    for (const int index : {0, 1}) {
      const Value own = element(first + step * 2 + index);
      const Value other = element(first + (step ^ width / kMmaColumns) * 2 + index);
      pair.push_back(code.fold<arith::SelectOp>(twisted.equals(0), own, other));
    }
    code.make<thread::StoreSharedOp>(address, pair);
  });
}

}  // namespace

void lower_copy(Lowering& code, tile::CopyOp copy) {
  if (copy.getUnit() != tile::CopyUnit::Tma) return lower_runs(code, copy);
  if (const tile::GatherOp gather = View(copy.getSource()).gather)
    return lower_stacked_tma(code, copy, gather);
  const Value active = is_global(copy.getDestination()) ? code.point_is_real : code.boolean(true);
  code.when(active, [&] { code.in_one_thread([&] { lower_tma(code, copy, false); }); });
}

void prefetch(Lowering& code, tile::CopyOp load) {
  code.in_one_thread([&] { lower_tma(code, load, true); });
}

void lower_staged_store(Lowering& code, tile::StagedStoreOp store) {
  const Layout layout = layout_of(store.getSource());
  const Value staging = store.getStaging();
  const int64_t width = width_of_piece(store);
  const int64_t columns = shape_of(staging)[1];
  const int64_t rows = kMmaRows * width / columns;  // of a piece
  const int64_t warp_rows = shape_of(staging)[0] / layout.size(Axis::Warp);
  const int64_t buffers = warp_rows / rows;
  const int64_t piece_registers = width / 2;
  const int64_t pieces = store.getPiecesAttr().getInt();
  const TmaSlice slice(code, store.getDestination(), {rows, columns}, layout_of(staging).swizzle(),
                       store.getAdd());
  const bool in_use = store.getStagingInUse();

  auto await_buffer = [&](int64_t pending) {
    code.make<thread::WaitOp>(thread::Queue::TmaStore, pending);
    code.make<thread::SyncWarpOp>();
  };
  auto publish = [&](llvm::function_ref<void()> send) {
    code.make<thread::FenceOp>(thread::Fence::AsyncProxy);
    code.make<thread::SyncWarpOp>();
    code.when(code.make<thread::ElectOp>(), [&] {
      send();
      code.make<thread::CommitOp>(thread::Queue::TmaStore);
    });
  };
  auto send_piece = [&](Int piece) {
    Ints corner;
    for (const int dim : {0, 1}) {
      const Int of_warp = digit_sum(code, layout.digits(Axis::Warp), code.warp(), dim);
      corner.push_back(of_warp +
                       digit_sum(code, layout.digits(Axis::Register), piece * piece_registers, dim));
    }
    const Int first_row = code.warp() * warp_rows;
    const Int row = first_row + piece % buffers * rows;
    const Int address = code.shared(offset_of(staging)) + row * (columns * element_bytes(staging));
    code.make<thread::TmaStoreOp>(address, slice.map(), slice.coordinates(corner), summed_type(store));
  };
  auto store_piece = [&](Int piece, Int first_register) {
    if (in_use && pieces % buffers == 0) {
      await_buffer(buffers - 1);
    } else {
      // An earlier run of this statement has ended in the buffer with which this one begins.
      if (in_use) code.when(piece.equals(0), [&] { await_buffer(0); });
      if (pieces > buffers) code.when(code.negate(piece.below(buffers)), [&] { await_buffer(buffers - 1); });
    }
    write_piece(code, store, first_register, piece % buffers, warp_rows);
    publish([&] { send_piece(piece); });
  };
  code.when(code.both(store.getPiece() ? code.boolean(true) : code.point_is_real, is_owner(code, layout)),
            [&] {
              // In a loop, the wait and the fence matter more than an early start.
              if (!store.getPiece() && pieces == buffers && store->getParentOfType<scf::ForOp>()) {
                if (in_use) await_buffer(0);
                code.repeat(pieces, [&](Int piece) {
                  write_piece(code, store, piece * piece_registers, piece, warp_rows);
                });
                return publish([&] { code.repeat(pieces, send_piece); });
              }
              if (!store.getPiece())
                return code.repeat(pieces, [&](Int piece) { store_piece(piece, piece * piece_registers); });
              store_piece(code.index(store.getPiece()).to_i32(), code.i32(0));
              const Value registers = code.registers(store.getSource());
              const auto type = cast<thread::RegistersType>(registers.getType());
              const int64_t distance = type.getCount() / pieces;
              code.repeat(type.getCount() - distance, [&](Int place) {
                const Value moved = code.make<thread::GetOp>(type.getElement(), registers, place + distance);
                code.make<thread::SetOp>(moved, registers, place);
              });
            });
}

}  // namespace tlc
