// Lowers the loads in which each thread takes runs of up to 16 bytes from a tensor to a shared tile: by
// cp.async, or by splicing them from aligned words.
#include "compiler/analysis/channels.h"
#include "compiler/analysis/resources.h"
#include "compiler/lower/addresses.h"
#include "compiler/select/copies.h"

namespace tlc {
namespace {

// The place, in the root of `view`, of what a layout of the view gives to each register.
Place place_in(const View& view, const Layout& layout, Int step) {
  Place place{thread_digits(layout, view.dims), {}, step, view.offsets};
  for (int64_t index = 0; index < layout.size(Axis::Register); ++index) {
    Coordinates& in_root = place.steps.emplace_back(shape_of(view.root).size());
    for (auto [dim, offset] : llvm::zip_equal(
             view.dims, layout.coordinates(Axis::Register, index, static_cast<int>(view.dims.size()))))
      in_root[dim] = offset;
  }
  return place;
}

// Where element `within` of a gather lies.
Address gathered_address(Lowering& code, tile::GatherOp gather, const Ints& within) {
  code.values.map(gather.getBody()->getArguments(), within);
  lower_block(code, *gather.getBody());
  auto element = cast<tile::ElementOp>(gather.getBody()->getTerminator());
  Address address =
      address_of(code, gather.getTensor(),
                 llvm::map_to_vector(element.getIndices(), [&](Value index) { return code.index(index); }));
  address.inside = code.both(address.inside, code.value(element.getWanted()));
  return address;
}

// As the thread's first offset and a constant multiple of each stride, which takes no multiplication of its
// own.
Address stepped_address(Lowering& code, Value tensor, const Place& place) {
  Address address = address_of(code, tensor, place.coordinates(code));
  Place first = place;
  first.step = code.i32(0);
  Int offset = code.integer(address_of(code, tensor, first.coordinates(code)).offset);
  for (int dim = 0; dim < tile::buffer_type(tensor).rank(); ++dim) {
    const auto bytes = llvm::map_to_vector(
        place.steps, [&](const Coordinates& step) { return step[dim] * element_bytes(tensor); });
    const Int multiple = code.lookup(place.step, bytes).to_i64();
    offset = offset + multiple * code.stride(tensor, dim);
  }
  address.offset = offset;
  return address;
}

struct OwnRun {
  Ints within;   // the coordinates of its first element in the tile's slice
  Value active;  // whether it is part of that, and this thread's to copy
};

OwnRun run_in(Lowering& code, tile::CopyOp copy, const Layout& layout, Int step) {
  const Boxes boxes = boxes_of(copy);
  const View tile(copy.getDestination());
  Value active = is_owner(code, layout);
  Place local = place_in(tile, layout, step);
  local.offsets.clear();
  const Ints within = local.coordinates(code);
  for (int dim = 0; dim < std::ssize(tile.shape); ++dim)
    if (layout.extent(dim) * boxes.extents[dim] > tile.shape[dim])
      active = code.both(active, within[tile.dims[dim]].below(tile.shape[dim]));
  return {within, active};
}

void lower_cp_async(Lowering& code, tile::CopyOp copy) {
  const Boxes boxes = boxes_of(copy);
  const int64_t run = boxes.extents[boxes.inner_dim];
  const View tensor(copy.getSource());
  const View tile(copy.getDestination());
  const Layout layout = layout_of_runs(copy);
  const int64_t count = layout.size(Axis::Register);
  // Each address of a gather takes registers of its own, and a producer has few, or fewer if it mostly uses
  // TMA.
  const int64_t unroll = !tensor.gather ? 8 : is_channel(tile.root) && has_tma_loads(tile.root) ? 2 : 4;

  code.repeat(
      count,
      [&](Int step) {
        const auto [within, active] = run_in(code, copy, layout, step);
        code.when(active, [&] {
          const Address from = tensor.gather
                                   ? gathered_address(code, tensor.gather, within)
                                   : stepped_address(code, tensor.root, place_in(tensor, layout, step));
          const Int to = shared_address(code, tile.base, place_in(tile, layout, step));
          code.make<thread::CpAsyncOp>(to, code.pointer(tensor.root), from.offset, from.inside,
                                       run * element_bytes(tile.root));
        });
      },
      count <= unroll ? 0 : unroll);
}

// Copies a tile of 16-bit elements whose lines may start in the middle of a word, and reads nothing beside
// it.
class Splice {
 public:
  Splice(Lowering& code, tile::CopyOp copy)
      : code_(code),
        copy_(copy),
        tensor_(copy.getSource()),
        tile_(copy.getDestination()),
        layout_(layout_of_runs(copy)),
        inner_(boxes_of(copy).inner_dim),
        left_(elements_before_end()) {}

  void run() {
    // Each takes five of the producer's few registers while it is in flight.
    constexpr int64_t kBatch = 4;
    const int64_t count = layout_.size(Axis::Register);
    if (count >= kBatch)
      code_.repeat(count / kBatch, [&](Int batch) { copy_runs(batch * kBatch, kBatch); }, 1);
    if (count % kBatch != 0) copy_runs(code_.i32(count / kBatch * kBatch), count % kBatch);
    code_.when(is_cut(), [&] { copy_cut_runs(); });
  }

 private:
  static constexpr int64_t kRun = kVectorBytes / 2;

  Int start(size_t root_dim) {
    return tensor_.is_whole() ? code_.i64(0) : code_.index(tensor_.offsets[root_dim]);
  }
  Int elements_before_end() {
    const Int extent = extent_of(code_, tensor_.root, tensor_.dims[inner_]);
    return (extent - start(tensor_.dims[inner_])).max(0).min(tile_.shape[inner_]).to_i32();
  }
  // Whether the tensor ends within a run of each line.
  Value is_cut() { return code_.negate((left_ % kRun).equals(0)); }

  Value load(int bits, Value offset, int64_t displacement, Value active) {
    return code_
        .make<thread::LoadGlobalOp>(mlir::TypeRange(code_.getIntegerType(bits)), code_.pointer(tensor_.root),
                                    offset, active, /*read_only=*/false, displacement)
        .getResult(0);
  }

  Address address_at(Int step) {
    return stepped_address(code_, tensor_.root, place_in(tensor_, layout_, step));
  }

  // 2 if the run starts in the middle of a word, else 0.
  Int skew_at(Int step) {
    // Runs that are an even number of lines apart are alike, whatever the stride.
    const bool are_alike = llvm::all_of(layout_.digits(Axis::Register),
                                        [](const Digit& digit) { return digit.stride % 2 == 0; });
    const Int offset = code_.integer(address_at(are_alike ? code_.i32(0) : step).offset).to_i32();
    return (offset + code_.make<thread::MisalignmentOp>(code_.pointer(tensor_.root)).getResult()) & 2;
  }

  // A run is three aligned words, the half after those, and one more half: the next, or with a skew the
  // run's first. In that order, a skewed run is rotated by a half.
  void copy_runs(Int first, int64_t count) {
    struct Loaded {
      Ints words;
      SmallVector<Value> halves;
      Int skew;
      Value is_stored;
    };
    SmallVector<Loaded> batch;
    for (int64_t index = 0; index < count; ++index) {
      const Int step = first + index;
      const auto [within, active] = run_in(code_, copy_, layout_, step);
      const Int column = within[inner_].to_i32();
      const Value is_whole = code_.both(active, (column + (kRun - 1)).below(left_));
      const Value is_past = code_.negate(column.below(left_));
      Loaded& run = batch.emplace_back(Loaded{.skew = skew_at(step)});
      run.is_stored = code_.fold<arith::OrIOp>(is_whole, code_.both(active, is_past));
      const Address from = address_at(step);
      const Value wanted = code_.both(is_whole, from.inside);
      const Int aligned = code_.integer(from.offset) + run.skew.to_i64();
      for (const int64_t bytes : {0, 4, 8})
        run.words.push_back(code_.integer(load(32, aligned, bytes, wanted)));
      run.halves.push_back(load(16, aligned, 12, wanted));
      run.halves.push_back(load(16, aligned - (run.skew * 8).to_i64(), 14, wanted));
    }
    // ptxas would otherwise wait for one run before it loads the last. It moves read-only loads past this.
    code_.make<thread::SyncWarpOp>();
    for (auto [index, run] : llvm::enumerate(batch)) {
      run.words.push_back(code_.integer(pack_words(code_, run.halves).front()));
      SmallVector<Value> rotated;
      for (size_t word = 0; word < 4; ++word)
        rotated.push_back(funnel(run.words[(word + 3) % 4], run.words[word], run.skew * 8));
      const Int step = first + static_cast<int64_t>(index);
      const Int to = shared_address(code_, tile_.base, place_in(tile_, layout_, step));
      code_.when(run.is_stored, [&] { code_.make<thread::StoreSharedOp>(to, rotated); });
    }
  }

  // The high word of the pair, once that is shifted left by 0 or 16 bits.
  Value funnel(Int low, Int high, Int bits) {
    const Int raised = high * (1 << 16);
    const Int shifted = (low >> 16) ^ raised;
    const Int stand_in = code_.select(bits.equals(0), high, shifted);
    return code_.make<tile::InlinePtxOp>(code_.getI32Type(), "shf.l.wrap.b32 $0, $1, $2, $3;", stand_in,
                                         ValueRange{low, high, bits});
  }

  // The runs that the tensor's end cuts go element by element, a line to each thread.
  void copy_cut_runs() {
    const int64_t lines = tile_.shape[1 - inner_];
    const int64_t threads = threads_at(copy_);
    const Int of_warp = code_.warp() * kWarpSize;
    const Int thread = of_warp + code_.lane();
    const auto take_turn = [&](Int turn) {
      const Int line = turn * threads + thread;
      code_.when(line.below(lines), [&] { copy_cut_run(line); });
    };
    code_.repeat(llvm::divideCeil(lines, threads), take_turn, 1);
  }

  void copy_cut_run(Int line) {
    Ints within(2, line);
    within[inner_] = left_ / kRun * kRun;
    Ints in_tensor;
    for (size_t dim = 0; dim < shape_of(tensor_.root).size(); ++dim) in_tensor.push_back(start(dim));
    for (auto [dim, at] : llvm::zip_equal(tensor_.dims, within))
      in_tensor[dim] = in_tensor[dim] + at.to_i64();
    const Address from = address_of(code_, tensor_.root, in_tensor);
    SmallVector<Value> elements;
    for (int64_t index = 0; index < kRun; ++index) {
      const Value wanted = code_.both(from.inside, (within[inner_] + index).below(left_));
      elements.push_back(load(16, from.offset, 2 * index, wanted));
    }
    const Int to = shared_address(code_, tile_.base, within);
    code_.make<thread::StoreSharedOp>(to, pack_words(code_, elements));
  }

  Lowering& code_;
  tile::CopyOp copy_;
  View tensor_;
  View tile_;
  Layout layout_;
  int inner_;
  Int left_;  // how many elements of each line come before the tensor's end
};

}  // namespace

void lower_runs(Lowering& code, tile::CopyOp copy) {
  if (copy.getUnit() == tile::CopyUnit::CpAsync) return lower_cp_async(code, copy);
  Splice(code, copy).run();
}

}  // namespace tlc
