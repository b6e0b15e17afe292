// Normalises rows of any length. A block holds its part of a row from summing it to storing it, so x is read
// once.
#include "kernels/norm/normalize.h"

#include "kernels/norm/block.h"
#include "kernels/norm/setup.h"

namespace tl::kernels {
namespace {

void by_one_block(Kernel& k, const Parts& parts, const Expr& eps, const GridOptions& grid) {
  Block block(parts, k.grid(parts.blocks_of_rows, grid), 0, parts.count);
  when(block.is_off_centre(), [&] {
    block.centre_on_mean();
    block.sum_again(0, parts.count);
  });
  block.store(eps);
}

// A row that several blocks share. Each has a span of its parts, and posts that span's two sums as one word.
// There are two rounds, of which the second is for a new centre.
class Spans {
 public:
  Spans(Kernel& k, const Parts& parts)
      : length(max(ceildiv(parts.count, parts.tile.most_blocks), 1)),
        count(ceildiv(parts.count, length)),
        parts_(parts),
        posted_(k.workspace("sums", i64, {parts.rows.count, 2, count})) {
    // With a word for each thread, the code is the same for any count.
    auto [n, m] = k.grid(ceildiv(count, 16), ceildiv(parts.rows.count, 4), {.threads = 128});
    fill(posted_(block(m, 4), all, block(n, 16)), kMissing);
  }

  [[nodiscard]] Expr begin(const Expr& span) const { return span * length; }
  [[nodiscard]] Expr end(const Expr& span) const { return min(begin(span + 1), parts_.count); }

  // Posts the block's sums for `span`, and replaces them with those of whole rows. They are NaN if a span is
  // missing after `polls` more tries.
  void exchange(const Block& block, const Expr& round, const Expr& span, const Expr& polls,
                const Buffer& words) const {
    const auto [rows, most] = std::pair(parts_.tile.rows, parts_.tile.most_blocks);
    for (auto [r, other] : parallel(rows, most)) {
      when(other == span, [&] {
        const Expr high = cast(i64, bitcast(i32, block.squares(r)) & INT32_MAX);
        atomic_store(posted_(block.first_row + r, round, other),
                     high << 32 | cast(i64, bitcast(u32, block.sum(r))), MemoryOrder::relaxed);
      });
      Var word(i64, kMissing);
      Var left(i32, polls);
      loop_while(
          [&] {
            word = atomic_load(posted_(block.first_row + r, round, other), MemoryOrder::relaxed);
            return word < 0 && left > 0;
          },
          [&] { left -= 1; });
      words(r, other) = word;
    }
    for (const auto& [bit, total] : {std::pair(0, block.sum), std::pair(32, block.squares)}) {
      auto halves = alloc_fragment(f32, {rows, most}, "halves");
      for (auto [r, other] : parallel(rows, most))
        halves(r, other) = bitcast(f32, cast(i32, words(r, other) >> bit));
      reduce_sum(halves, total, 1);
    }
  }

  // A span that is missing, or else a number past the last. Blocks whose `own` spans differ tend to get
  // different ones.
  [[nodiscard]] Expr missing(const Buffer& words, const Expr& own) const {
    auto distances = alloc_fragment(i64, {parts_.tile.rows, parts_.tile.most_blocks}, "distances");
    auto of_rows = alloc_fragment(i64, {parts_.tile.rows}, "nearest_of_rows");
    auto nearest = alloc_fragment(i64, {1}, "nearest");
    for (auto [r, span] : parallel(parts_.tile.rows, parts_.tile.most_blocks))
      distances(r, span) = if_then_else(words(r, span) < 0, span ^ own, INT64_MAX);
    reduce_min(distances, of_rows, 1);
    reduce_min(of_rows, nearest, 0);
    return nearest(0) ^ own;
  }

  Expr length;
  Expr count;

 private:
  static constexpr int64_t kMissing = -1;  // a posted word has no sign bit

  const Parts& parts_;
  Buffer posted_;
};

// Nothing promises that the other blocks of a row run while one waits for their sums. So it waits only as
// long as a block may take to start, and then sums their spans itself, with the same result.
void by_several_blocks(Kernel& k, const Parts& parts, const Expr& eps, const GridOptions& grid) {
  constexpr int64_t kPollsOfAPart = 128;
  const Spans spans(k, parts);
  const Expr patience = min(kPollsOfAPart * spans.length, INT32_MAX);
  auto [own, index] = k.grid(spans.count, parts.blocks_of_rows, grid);
  Block block(parts, index, spans.begin(own), spans.end(own));
  auto words = alloc_fragment(i64, {parts.tile.rows, parts.tile.most_blocks}, "words");
  spans.exchange(block, 0, own, patience, words);

  Var round(i64, 0);
  // Each turn sums a span or ends a round.
  Var turns_left(i32, 2 * (parts.tile.most_blocks + 1));
  loop_while([&] { return block.is_off_centre() && round < 2 && turns_left > 0; },
             [&] {
               turns_left -= 1;
               const Expr missing = spans.missing(words, own);
               const Expr is_complete = missing >= spans.count;
               round += cast(i64, is_complete);
               when(round < 2, [&] {
                 when(is_complete, [&] { block.centre_on_mean(); });
                 const Expr span = clamp(if_then_else(is_complete, own, missing), 0, parts.tile.most_blocks);
                 block.sum_again(spans.begin(span), spans.end(span));
                 spans.exchange(block, round, span, if_then_else(is_complete, patience, 0), words);
               });
             });
  block.store(eps);
}

}  // namespace

void normalize(Kernel& k, const Rows& rows, const NormTile& tile, GridOptions grid) {
  const Expr eps = k.scalar("eps", f32, kNormEps);
  k.require(bitcast(i32, eps) >= 0, "eps must not be negative");
  if (grid.threads == 0) grid.threads = tile.threads;
  if (grid.blocks_per_sm == 0) grid.blocks_per_sm = blocks_in_flight(tile, rows.x.dtype(), grid.threads);
  (tile.split ? by_several_blocks : by_one_block)(k, {rows, tile}, eps, grid);
}

Index digits_of(const Expr& position, const Index& extents) {
  Index digits;
  for (auto extent = extents.begin(); extent != extents.end(); ++extent) {
    const Expr digit = position / max(product_of({extent + 1, extents.end()}), 1);
    digits.emplace_back(extent == extents.begin() ? digit : digit % max(*extent, 1));
  }
  return digits;
}

Expr product_of(const Index& extents) {
  return extents.empty() ? Expr(1) : product_of({extents.begin(), extents.end() - 1}) * extents.back();
}

}  // namespace tl::kernels
