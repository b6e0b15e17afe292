// A merge sort in shared memory. Each iteration sorts a short run in its registers. Then, round after round,
// it finds by bisection where its run of two merged lists begins in each of them, and merges that far.
//
// Keys are sorted as integers that have the same order. Each takes its first position along, by which the
// other tiles are gathered at the end.
#include <numeric>

#include "dsl/composition.h"
#include "dsl/nibbles.h"
#include "tl/dsl/algorithms.h"
#include "tl/dsl/math.h"

namespace tl {
using namespace detail;
namespace {

using Buffers = std::vector<Buffer>;

// Runs are odd, so that those of neighbouring lanes start in different banks.
constexpr int64_t kLongestRun = 17;

// Signed integers that rise in the wanted order.
class Ranks {
 public:
  Ranks(DType key, bool descending, SourceLocation where) : key_(key), descending_(descending), at_{where} {}

  [[nodiscard]] DType dtype() const { return bit_width(key_) == 64 ? i64 : i32; }
  [[nodiscard]] Expr last() const { return cast(dtype(), at_(dtype() == i64 ? INT64_MAX : INT32_MAX)); }

  [[nodiscard]] Expr of(const Expr& key) const {
    if (!is_float(key_)) return directed(unsigned_first(cast(dtype(), at_(key))));
    const Operand real = at_(cast(f32, at_(key)));
    return directed(if_then_else(at_(isnan(real)), INT32_MAX, by_magnitude(bitcast(i32, real))));
  }
  [[nodiscard]] Expr key(const Expr& rank) const {
    if (is_float(key_)) return bitcast(f32, at_(by_magnitude(directed(rank))));
    return cast(key_, at_(unsigned_first(directed(rank))));
  }

 private:
  // Each of these undoes itself.
  [[nodiscard]] Expr directed(const Expr& rank) const { return descending_ ? ~at_(rank) : rank; }
  [[nodiscard]] Expr by_magnitude(const Expr& bits) const {
    return at_(bits) ^ (at_(at_(bits) >> 31) & INT32_MAX);
  }
  [[nodiscard]] Expr unsigned_first(const Expr& bits) const {
    return key_ == u32 || key_ == u64 ? at_(bits) ^ ~at_(last()) : bits;
  }

  DType key_;
  bool descending_;
  At at_;
};

// Sorts along the last axis. An item is a rank, and its position if that is needed.
class Sorter {
 public:
  Sorter(const Buffer& keys, const Ranks& ranks, bool needs_positions, SourceLocation where)
      : at_{where}, axis_(static_cast<int>(keys.shape().size()) - 1), count_(keys.shape().back()) {
    rounds_ = llvm::Log2_64_Ceil(ceildiv(count_, kLongestRun));
    run_ = ceildiv(count_, int64_t{1} << rounds_) | 1;
    runs_ = resized(keys.shape(), axis_, ceildiv(count_, run_));
    padded_ = runs_.back() * run_;
    // A merge looks one item past the end.
    const std::vector<int64_t> shape = resized(keys.shape(), axis_, padded_ + 1);
    items.push_back(allocate_for(keys, "_ranks", tile::Space::Shared, ranks.dtype(), shape, where));
    if (needs_positions)
      items.push_back(allocate_for(keys, "_positions", tile::Space::Shared, count_ < UINT16_MAX ? u16 : i32,
                                   shape, where));
    for (const Buffer& tile : items) annotate_layout(tile, make_linear_layout(tile, where), where);
    for_each_index(keys.shape(), where,
                   [&](const Index& index) { items[0].element(index) = at_(ranks.of(keys.element(index))); });
    for_each_index(resized(shape, axis_, padded_ + 1 - count_), where, [&](const Index& index) {
      items[0].element(at_.moved(index, axis_, index[axis_] + count_)) = at_(ranks.last());
    });
  }

  void run() const {
    sort_runs();
    if (rounds_ == 0) return;
    for (const Expr round : serial(at_(rounds_))) merge(round);
  }

  Buffers items;

 private:
  [[nodiscard]] Index place(const Index& run, int64_t step) const {
    return at_.moved(run, axis_, at_(run[axis_] * run_) + step);
  }

  // Exchanges of neighbours alone keep equal ranks in their order.
  void sort_runs() const {
    for_each_index(runs_, at_.where, [&](const Index& index) {
      std::vector<std::vector<Operand>> held(run_);
      for (int64_t step = 0; step < run_; ++step) {
        const Index from = place(index, step);
        held[step] = {at_(items[0].element(from)), at_(cast(i32, from.back()))};
      }
      for (int64_t pass = 0; pass < run_; ++pass) {
        for (int64_t low = pass % 2; low + 1 < run_; low += 2) {
          std::vector<Operand>& a = held[low];
          std::vector<Operand>& b = held[low + 1];
          const Operand swaps = at_(b[0] < a[0]);
          std::tie(a[0], b[0]) = std::pair(at_(min(a[0], b[0])), at_(max(a[0], b[0])));
          std::tie(a[1], b[1]) =
              std::pair(at_(if_then_else(swaps, b[1], a[1])), at_(if_then_else(swaps, a[1], b[1])));
        }
      }
      for (int64_t step = 0; step < run_; ++step)
        for (const auto [tile, value] : llvm::zip(items, held[step]))
          tile.element(place(index, step)) = value;
    });
  }

  void merge(const Expr& round) const {
    std::vector<Buffers> merged(run_);
    for (Buffers& step : merged)
      for (const Buffer& tile : items)
        step.push_back(allocate_for(tile, "_merged", tile::Space::Fragment,
                                    tile.dtype() == u16 ? i32 : tile.dtype(), runs_, at_.where));
    for_each_index(runs_, at_.where,
                   [&](const Index& index) { merge_run(index, at_(cast(i32, at_(round))), merged); });
    for_each_index(runs_, at_.where, [&](const Index& index) {
      for (int64_t step = 0; step < run_; ++step)
        for (const auto [tile, held] : llvm::zip_equal(items, merged[step]))
          tile.element(place(index, step)) = at_(held.element(index));
    });
  }

  void merge_run(const Index& index, const Operand& round, const std::vector<Buffers>& merged) const {
    const auto item = [&](size_t part, const Operand& position) {
      return at_(items[part].element(at_.moved(index, axis_, Expr(position.node()))));
    };
    const Operand run = at_(cast(i32, index[axis_]));
    const Operand start = at_(at_(at_(run >> (round + 1)) << (round + 1)) * run_);
    const Expr width = at_(cast(i32, at_(run_))) << round;
    const Operand middle = at_(min(at_(start + width), padded_));
    const Operand end = at_(min(at_(middle + width), padded_));
    // If the run starts at `a` in the first list, it starts at `both - a` in the second.
    const Operand both = at_(at_(run * run_) + middle);
    Var low(i32, at_(max(start, both - end)), at_.where);
    Var high(i32, at_(min(middle, both - middle)), at_.where);
    loop_while([&] { return at_(low) < at_(high); },
               [&] {
                 const Operand probe = at_(at_(at_(low) + at_(high)) >> 1);
                 const Operand is_taken = at_(item(0, probe) <= item(0, at_(at_(both - 1) - probe)));
                 low = at_(if_then_else(is_taken, probe + 1, at_(low)));
                 high = at_(if_then_else(is_taken, at_(high), probe));
               },
               at_.where);
    Operand a = at_(low);
    Operand b = at_(both - a);
    Operand rank_a = item(0, a);
    Operand rank_b = item(0, b);
    for (const Buffers& step : merged) {
      const Operand takes_b = at_((b < end) && at_((a >= middle) || at_(rank_b < rank_a)));
      const Operand taken = at_(if_then_else(takes_b, b, a));
      step[0].element(index) = at_(if_then_else(takes_b, rank_b, rank_a));
      if (items.size() > 1) step[1].element(index) = item(1, taken);
      const Operand next = at_(taken + 1);
      const Operand rank = item(0, next);
      a = at_(if_then_else(takes_b, a, next));
      b = at_(if_then_else(takes_b, next, b));
      rank_a = at_(if_then_else(takes_b, rank_a, rank));
      rank_b = at_(if_then_else(takes_b, rank, rank_b));
    }
  }

  At at_;
  int axis_;
  int64_t count_;
  int64_t rounds_;
  int64_t run_;
  int64_t padded_;
  std::vector<int64_t> runs_;
};

}  // namespace

void sort(const Buffers& sources, const Buffers& destinations, int axis, SortOptions options,
          SourceLocation where) {
  if (sources.empty() || sources.size() != destinations.size())
    fail(where, fmt::format("sort needs a destination for each of its sources, and has {} for {}",
                            destinations.size(), sources.size()));
  const Buffer& keys = sources.front();
  demand_axis("sort", keys, axis, where);
  for (const Buffer& buffer : llvm::concat<const Buffer>(sources, destinations))
    demand_shape("sort", buffer, keys.shape(), where);
  std::vector<int> axis_last(keys.shape().size());
  std::iota(axis_last.begin(), axis_last.end(), 0);
  std::rotate(axis_last.begin() + axis, axis_last.begin() + axis + 1, axis_last.end());

  as_one_statement(where, [&] {
    const At at{where};
    const Ranks ranks(unpacked_type(keys.dtype()), options.descending, where);
    const Sorter sorter(keys.permuted(axis_last, where), ranks, sources.size() > 1, where);
    sorter.run();
    const auto item = [&](size_t part, const Index& index) {
      return sorter.items[part].permuted(inverse(axis_last), where).element(index);
    };
    // Every source is read before any destination is written.
    Buffers results = {computed(
        unpacked_type(keys.dtype()), keys.shape(),
        [&](const Index& index) { return ranks.key(item(0, index)); }, where)};
    for (const Buffer& source : llvm::drop_begin(sources)) {
      const DType dtype = unpacked_type(source.dtype());
      results.push_back(allocate_for(source, "_sorted", tile::Space::Fragment, dtype, keys.shape(), where));
      const auto carried = [&](const Index& index) -> Expr {
        return source.element(at.moved(index, axis, item(1, index)));
      };
      copy(computed(dtype, keys.shape(), carried, where), results.back(), where);
    }
    for (const auto [result, destination] : llvm::reverse(llvm::zip_equal(results, destinations)))
      copy(result, destination, where);
  });
}

void sort(const Buffer& source, const Buffer& destination, int axis, SortOptions options,
          SourceLocation where) {
  sort(Buffers{source}, Buffers{destination}, axis, options, where);
}

void sort(const Buffer& source, const Buffer& destination, const Buffer& indices, int axis,
          SortOptions options, SourceLocation where) {
  demand_axis("sort", source, axis, where);
  demand_indices("sort", indices, source.shape()[axis], where);
  const Buffer positions =
      computed(i32, source.shape(), [=](const Index& index) { return Expr(index[axis].node()); }, where);
  sort({source, positions}, {destination, indices}, axis, options, where);
}

}  // namespace tl
