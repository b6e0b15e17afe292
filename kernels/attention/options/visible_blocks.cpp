#include "kernels/attention/options/visible_blocks.h"

#include "kernels/attention/host/configuration.h"

namespace tl::kernels {
namespace {

// A tile's blocks are cut into at most this many spans, which keeps the lists linear in the length. A list
// has a count, and then twice the number of each visible span, plus 1 if that is full.
constexpr int64_t kSpans = 255;

// What the mask does in a span.
constexpr int kShowsSome = 1;
constexpr int kHidesSome = 2;

Expr blocks_in_span(const Expr& count) { return max(ceildiv(count, kSpans), 1); }

}  // namespace

Walk Walk::over(const Expr& first, const Expr& end) {
  return {end - first, [=](const Expr& step) { return Step{first + step}; }};
}

Walk Walk::part(const Expr& number, const Expr& parts) const {
  const Expr all = max(steps, 0);
  const Expr length = ceildiv(all, parts);
  const Expr first = min(number * length, all);
  return {min(length, all - first), [first, whole = at](const Expr& step) { return whole(first + step); }};
}

BlockLists::BlockLists(Kernel& k, const std::string& name, const Operands& operands, const Scoring& scoring,
                       const Expr& batches, const Expr& heads, const Expr& tiles)
    : config_(operands.config),
      scoring_(scoring),
      per_batch_(is_masked_by_batch(config_)),
      per_head_(config_.hooks.mask && config_.hooks.mask_per_head),
      lists_(k.workspace(name, u16,
                         {per_batch_ ? batches : Expr(1), per_head_ ? heads : Expr(1), tiles, 1 + kSpans})) {}

// A launch with a point for each span, which leaves its view in the list's place of that number.
void BlockLists::ask_for_pairs(Kernel& k, const Expr& most_blocks, const RowOf& row_of) const {
  auto [span, index, head, batch] =
      k.grid(min(most_blocks, kSpans), lists_.extent(2), lists_.extent(1), lists_.extent(0));
  const Row row = row_of(batch, head, index);
  const Expr blocks = blocks_in_span(row.count);
  // key_mask is the same for all queries.
  const int64_t queries = config_.hooks.mask ? row.queries : 1;
  auto view = alloc_fragment(i32, {queries, row.keys}, "view");
  auto shows = alloc_fragment(i32, {1}, "shows");
  auto greatest = alloc_fragment(i32, {1}, "greatest");
  clear(view);
  for (const Expr block : serial(max(span * blocks, row.first), min((span + 1) * blocks, row.end))) {
    for (const Expr sharer : serial(row.sharers)) {
      const auto [tile, first_key] = row.corner(block, sharer);
      for (auto [i, j] : parallel(queries, row.keys)) {
        const Expr key = first_key + j;
        const Expr kind = if_then_else(scoring_.passes_free_mask(tile, i, key), kShowsSome, kHidesSome);
        view(i, j) |= if_then_else(tile.first_query + i < tile.queries && key < tile.keys, kind, 0);
      }
    }
  }
  reduce_max(view, greatest, {0, 1});
  for (auto [i, j] : parallel(queries, row.keys)) view(i, j) &= kShowsSome;
  reduce_max(view, shows, {0, 1});
  lists_(batch, head, index, span) = greatest(0) | shows(0);
}

void BlockLists::ask_for_blocks(const Row& row, const Buffer& views) const {
  const Expr blocks = blocks_in_span(row.count);
  clear(views);
  for (const Expr turn : serial(blocks * row.sharers)) {
    for (const Expr span : parallel(1 + kSpans)) {
      const Expr block = span * blocks + turn % blocks;
      const auto [tile, first_key] = row.corner(block, turn / blocks);
      const auto [any, all] = scoring_.view_block(tile, first_key, row.queries, row.keys);
      views(span) |= if_then_else(block >= row.first && block < row.end,
                                  if_then_else(any, kShowsSome, 0) | if_then_else(all, 0, kHidesSome), 0);
    }
  }
}

void BlockLists::survey(Kernel& k, const Expr& most_blocks, const RowOf& row_of) const {
  if (!scoring_.can_view_blocks()) ask_for_pairs(k, most_blocks, row_of);
  auto [tile, head, batch] = k.grid(lists_.extent(2), lists_.extent(1), lists_.extent(0));
  auto views = alloc_fragment(i32, {1 + kSpans}, "views");
  auto places = alloc_fragment(i32, {1 + kSpans}, "places");
  if (scoring_.can_view_blocks()) {
    ask_for_blocks(row_of(batch, head, tile), views);
  } else {
    for (const Expr span : parallel(1 + kSpans))
      views(span) = lists_(batch, head, tile, if_then_else(span < min(most_blocks, kSpans), span, -1));
  }
  for (const Expr span : parallel(1 + kSpans)) places(span) = views(span) & kShowsSome;
  cumsum(places, places, 0);
  // The last span is always empty, and stores the count.
  for (const Expr span : parallel(1 + kSpans)) {
    const Expr place =
        if_then_else(span == kSpans, 0, if_then_else(views(span) & kShowsSome, places(span), -1));
    lists_(batch, head, tile, place) =
        if_then_else(span == kSpans, places(span), 2 * span + (views(span) == kShowsSome));
  }
}

Walk BlockLists::walk(const Expr& batch, const Expr& head, const Expr& tile, const Expr& count) const {
  const Buffer list = lists_(per_batch_ ? batch : Expr(0), per_head_ ? head : Expr(0), tile, all);
  const Expr blocks = blocks_in_span(count);
  return {list(0) * blocks, [=](const Expr& step) {
            const Expr entry = list(1 + step / blocks);
            return Walk::Step{min(entry / 2 * blocks + step % blocks, count), entry % 2 == 1};
          }};
}

KeyBlocks::KeyBlocks(Kernel& k, const Operands& operands, const QueryTiles& tiles, const Scoring& scoring)
    : keys_(operands.config.block_n), scoring_(scoring) {
  if (!scoring.has_free_mask()) return;
  lists_.emplace(k, "visible_keys", operands, scoring, tiles.batches(), operands.sizes.heads, tiles.count());
  lists_->survey(k, ceildiv(operands.sizes.key_rows, keys_),
                 [&](const Expr& batch, const Expr& head, const Expr& index) {
                   const QueryTile tile = tiles.at(batch, head, index);
                   return BlockLists::Row{.first = scoring.first_visible(tile) / keys_,
                                          .end = ceildiv(scoring.end_of_visible(tile), keys_),
                                          .count = ceildiv(tile.keys, keys_),
                                          .queries = operands.config.block_m,
                                          .keys = keys_,
                                          .corner = [tile, keys = keys_](const Expr& block, const Expr&) {
                                            return std::pair(tile, block * keys);
                                          }};
                 });
}

Walk KeyBlocks::walk(const QueryTile& tile) const {
  if (lists_) return lists_->walk(tile.batch, tile.head, tile.index, ceildiv(tile.keys, keys_));
  return Walk::over(scoring_.first_visible(tile) / keys_, ceildiv(scoring_.end_of_visible(tile), keys_));
}

}  // namespace tl::kernels
