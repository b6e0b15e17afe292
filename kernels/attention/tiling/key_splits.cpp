#include "kernels/attention/tiling/key_splits.h"

#include "kernels/attention/host/configuration.h"
#include "kernels/host/parameters.h"
#include "kernels/merge/merge_states.h"

namespace tl::kernels {
namespace {

constexpr int64_t kLeastKeys = 512;         // for which another part is worth its start and its merge
constexpr int64_t kKeysForTwoWaves = 2048;  // of a part; shorter ones cost more than their even end gains
constexpr int64_t kSequencesAtOnce = 256;
constexpr int64_t kMergesOfAMultiprocessor = 16;

// The fields of an item. It has all that a block needs, which can then start after one round of loads.
enum Field : uint8_t {
  kSequence,
  kTile,
  kPart,
  kParts,
  kSlot,
  kQueryStart,
  kKeyStart,
  kQueries,
  kKeys,
  kFields
};
// What the first launch counts.
constexpr int kItems = 0;
constexpr int kMerges = 1;
constexpr int kSlots = 2;
constexpr int kCounts = 3;

bool may_differ(const AttentionConfig& config) {
  return config.arguments.cu_seqlens || config.arguments.key_lengths;
}

// A block of few rows waits for memory, and speeds up as the others end. Longer blocks need finer parts to
// end together, if they differ.
int64_t enough_points(const AttentionConfig& config) {
  return (may_differ(config) && !config.few_rows ? 2 : 1) * multiprocessors(config.arch);
}

Expr asked_parts(Kernel& k, const Operands& operands) {
  const Expr asked = k.scalar("splits", i32, operands.config.options.splits);
  k.require(asked >= 0, "splits must be positive, or 0 for the default");
  return clamp(cast(i64, asked), 0, operands.sizes.key_rows);
}

}  // namespace

KeySplits::KeySplits(Kernel& k, const Operands& operands, const QueryTiles& tiles, const Scoring& scoring)
    : operands_(operands),
      tiles_(tiles),
      scoring_(scoring),
      asked_(asked_parts(k, operands)),
      tiles_of_group_(ceildiv(operands.group(), operands.config.packed_heads)),
      head_tiles_(operands.sizes.key_heads * tiles_of_group_),
      heads_of_tile_(clamp(operands.group(), 1, operands.config.packed_heads)),
      all_tiles_(tiles.batches() * tiles.count()),
      fair_parts_(enough_points(operands.config) / max(head_tiles_, 1)),
      even_parts_(max(
          if_then_else(asked_ > 0, asked_,
                       min(fair_parts_ / max(all_tiles_, 1), ceildiv(operands.sizes.key_rows, kLeastKeys))),
          1)),
      slots_(if_then_else(may_differ(operands.config) ? asked_ == 0 : Expr(false),
                          if_then_else(operands.sizes.key_rows > kLeastKeys, fair_parts_, 0),
                          if_then_else(even_parts_ > 1, all_tiles_ * even_parts_, 0))),
      results_(min(operands.sizes.query_rows, queries_of_tile(operands.config)) * heads_of_tile_),
      o_parts_(
          k.workspace("o_parts", f32, {max(slots_, 1), head_tiles_, results_, operands.config.value_dim})),
      lse_parts_(k.workspace("lse_parts", f32, {max(slots_, 1), head_tiles_, results_})) {
  if (!may_differ(operands.config)) return;
  plan(k, plan_.emplace(Plan{k.workspace("items", i32, {all_tiles_ + slots_, int{kFields}}),
                             k.workspace("merges", i32, {max(slots_ / 2, 1)}),
                             k.workspace("counts", i32, {kCounts})}));
}

std::pair<Expr, Expr> KeySplits::keys_of(const QueryTile& sequence) const {
  const auto [first, end] = scoring_.keys_of_any_query(sequence);
  const Expr start = clamp(first.value_or(0), 0, sequence.keys);
  return {start, if_then_else(sequence.queries > 0, clamp(end.value_or(sequence.keys), start, sequence.keys),
                              start)};
}

// Rounding down keeps the parts of all tiles within `fair_parts_`.
Expr KeySplits::parts_for(const Expr& keys, const Expr& all_work) const {
  const Expr one_wave = multiprocessors(operands_.config.arch) / max(head_tiles_, 1);
  const Expr all_parts = if_then_else(all_work < fair_parts_ * kKeysForTwoWaves, one_wave, fair_parts_);
  const Expr deserved = min(keys * all_parts / max(all_work, 1), ceildiv(keys, kLeastKeys));
  return max(if_then_else(asked_ > 0, asked_, deserved), 1);
}

// One point makes the lists, and the others check the pages. The main launch then needs no check, at which
// its warpgroups would have to meet.
void KeySplits::plan(Kernel& k, const Plan& lists) const {
  constexpr int64_t kMostCheckers = 8;
  const auto& [config, sizes, pages] = std::tie(operands_.config, operands_.sizes, operands_.tensors.pages);
  const Expr checkers =
      pages ? clamp(ceildiv(sizes.key_rows, pages->size * Pages::kCheckedAtOnce), 1, kMostCheckers) : Expr(0);
  const Expr point = k.grid(1 + sizes.batches * checkers, {.threads = kSequencesAtOnce});
  // The rows after the last packed sequence are one more.
  when(point == 0, [&] { make_lists(lists, config.arguments.cu_seqlens ? sizes.bounds : sizes.batches); });
  if (!pages) return;
  when(point > 0, [&] {
    const Expr b = (point - 1) / checkers;
    tiles_.check_sequence(b);
    tiles_.check_sequence(b + 1);
    const auto [first, end] = keys_of(tiles_.first_of(b, 0));
    pages->check_keys(b, first, end, (point - 1) % checkers, checkers);
  });
}

void KeySplits::make_lists(const Plan& lists, const Expr& sequences) const {
  const auto tiles_and_keys = [&](const Expr& b) {
    const QueryTile sequence = tiles_.first_of(b, 0);
    const auto [first, end] = keys_of(sequence);
    return std::pair(
        if_then_else(b < sequences, ceildiv(sequence.queries, queries_of_tile(operands_.config)), 0),
        end - first);
  };
  auto work = alloc_fragment(i64, {kSequencesAtOnce}, "work");
  auto all_work = alloc_fragment(i64, {1}, "all_work");
  clear(work);
  for (const Expr first : serial(0, sequences, kSequencesAtOnce)) {
    for (const Expr i : parallel(kSequencesAtOnce)) {
      tiles_.check_sequence(first + i);
      const auto [tiles, keys] = tiles_and_keys(first + i);
      work(i) += tiles * keys;
    }
  }
  reduce_sum(work, all_work, 0);

  auto parts = alloc_fragment(i32, {kSequencesAtOnce}, "parts");
  auto own = alloc_shared(i32, {kCounts, kSequencesAtOnce}, "own");
  auto ends = alloc_shared(i32, {kCounts, kSequencesAtOnce}, "ends");
  std::array before = {Var(i32, 0), Var(i32, 0), Var(i32, 0)};
  for (const Expr first : serial(0, sequences, kSequencesAtOnce)) {
    for (const Expr i : parallel(kSequencesAtOnce)) {
      const auto [tiles, keys] = tiles_and_keys(first + i);
      parts(i) = parts_for(keys, all_work(0));
      own(kItems, i) = tiles * parts(i);
      own(kMerges, i) = if_then_else(parts(i) > 1, tiles, 0);
      own(kSlots, i) = if_then_else(parts(i) > 1, tiles * parts(i), 0);
    }
    cumsum(own, ends, 1);
    for (const Expr i : parallel(kSequencesAtOnce)) {
      const auto start = [&](int count) { return before.at(count) + ends(count, i) - own(count, i); };
      const auto [items, slots, merges] = std::tuple(start(kItems), start(kSlots), start(kMerges));
      const QueryTile sequence = tiles_.first_of(first + i, 0);
      const Expr count = parts(i);
      const Expr tiles = own(kItems, i) / count;
      // The last queries see the most keys, and start first.
      for (const Expr tile : serial(tiles)) {
        when(count > 1, [&] { lists.merges(merges + tile) = items + tile * count; });
        for (const Expr part : serial(count)) {
          const Expr n = tile * count + part;
          const std::array<Expr, kFields> item = {
              first + i,          tiles - 1 - tile, part,         count, slots + n, sequence.query_start,
              sequence.key_start, sequence.queries, sequence.keys};
          for (int field = 0; field < kFields; ++field) lists.items(items + n, field) = item.at(field);
        }
      }
    }
    for (int count = 0; count < kCounts; ++count) before.at(count) += ends(count, kSequencesAtOnce - 1);
  }
  for (const int count : {kItems, kMerges}) lists.counts(count) = before.at(count);
}

Share KeySplits::share_of(const Expr& item, const Expr& head_tile) const {
  const auto& [config, sizes] = std::tie(operands_.config, operands_.sizes);
  const int64_t queries = queries_of_tile(config);
  const Expr key_head = head_tile / max(tiles_of_group_, 1);
  const Expr head =
      key_head * operands_.group() + (head_tile - key_head * tiles_of_group_) * config.packed_heads;
  const Expr tiles = max(tiles_.count(), 1);
  if (!plan_) {
    const Expr index = tiles - 1 - item / even_parts_ % tiles;
    return {{item / even_parts_ / tiles, head, key_head, index, index * queries, 0, 0, sizes.queries,
             sizes.key_rows, config.packed_heads},
            item % even_parts_,
            even_parts_,
            item,
            head_tile};
  }
  // An item beyond the list has no queries and no keys. The bounds keep indices within 32 bits.
  const Expr exists = item < plan_->counts(kItems);
  const auto field = [&](Field number, const Expr& most) {
    return if_then_else(exists, clamp(cast(i64, plan_->items(item, int{number})), 0, most), 0);
  };
  const Expr b = field(kSequence, sizes.batches);
  const Expr index = field(kTile, tiles);
  const Expr query_start = config.arguments.cu_seqlens ? field(kQueryStart, sizes.query_rows) : Expr(0);
  const Expr key_start = tiles_.key_bounds() ? field(kKeyStart, sizes.key_rows) : Expr(0);
  return {{b, head, key_head, config.arguments.cu_seqlens ? query_start / queries + b + index : index,
           min(index * queries, sizes.query_rows), query_start, key_start, field(kQueries, sizes.query_rows),
           field(kKeys, sizes.key_rows), config.packed_heads},
          field(kPart, sizes.key_rows),
          max(field(kParts, sizes.key_rows), 1),
          field(kSlot, slots_),
          head_tile};
}

// Neighbouring heads lie side by side in most caches.
Share KeySplits::launch(Kernel& k) const {
  const Expr even = all_tiles_ * even_parts_;
  auto [head_tile, item] =
      k.grid(head_tiles_, plan_ ? if_then_else(asked_ == 0, all_tiles_ + slots_, even) : even,
             operands_.config.schedule.grid);
  return share_of(item, head_tile);
}

// It lies outside the tensor if the tile has no such query or head.
Element KeySplits::output(const HeadTensor& to, const Share& share, const Expr& step, const Expr& head,
                          const Expr& column) const {
  const QueryTile& tile = share.tile;
  const Expr exists = step < queries_of_tile(operands_.config) && tile.first_query + step < tile.queries &&
                      tile.head + head < (tile.key_head + 1) * operands_.group();
  const bool has_heads = to.axes.find('n') != std::string::npos;
  const Expr row = tile.query_start + tile.first_query + step;
  return to.element(tile.batch, has_heads ? row : if_then_else(exists, row, -1),
                    if_then_else(exists, tile.head + head, -1), column);
}

Expr KeySplits::result_of(const Share& share, const Expr& row) const {
  const QueryTile& tile = share.tile;
  const Expr head = row % tile.packed;
  return if_then_else(head < heads_of_tile_ && tile.query_of(row) < tile.queries,
                      tile.step_of(row) * heads_of_tile_ + head, -1);
}

void KeySplits::store(const Share& share, const Buffer& acc, const Buffer& lse) const {
  const QueryTile& tile = share.tile;
  const auto [rows, columns] = std::pair(acc.shape()[0], acc.shape()[1]);
  const auto store_rows = [&] {
    for (auto [i, d] : parallel(rows, columns))
      output(operands_.o(), share, tile.step_of(i), i % tile.packed, d) = acc(i, d);
  };
  // A tile whose rows all exist is a box of o, which TMA can store.
  const Expr first_head = max(tile.head, 0);
  const auto store_box = [&] {
    for (auto [i, d] : parallel(rows, columns))
      operands_.o().element(tile.batch, tile.query_start + tile.query_of(i), first_head + i % tile.packed,
                            d) = acc(i, d);
  };
  const bool can_be_full = !operands_.config.few_rows && rows % tile.packed == 0;
  const auto store_whole = [&] {
    when(can_be_full ? tile.first_query + rows / tile.packed <= tile.queries &&
                           tile.head + tile.packed <= (tile.key_head + 1) * operands_.group()
                     : Expr(false),
         store_box, store_rows);
    if (!operands_.tensors.lse) return;
    for (const Expr i : parallel(rows))
      output(*operands_.tensors.lse, share, tile.step_of(i), i % tile.packed, 0) = lse(i);
  };
  when(share.parts == 1, store_whole, [&] {
    for (auto [i, d] : parallel(rows, columns))
      o_parts_(share.slot, share.head_tile, result_of(share, i), d) = acc(i, d);
    for (const Expr i : parallel(rows)) lse_parts_(share.slot, share.head_tile, result_of(share, i)) = lse(i);
  });
}

void KeySplits::merge_parts(Kernel& k) const {
  const AttentionConfig& config = operands_.config;
  // A tile of one query has few results, which may have many parts.
  const int64_t rows = queries_of_tile(config) == 1 && config.few_rows ? 1 : 4;
  const MergeTile tile{rows, rows == 1 ? 16 : 8, 1, power_of_two_for(config.value_dim, 128)};
  const Expr merges = plan_ ? min(slots_ / 2, all_tiles_) : slots_ / even_parts_;
  const Expr turns = ceildiv(results_, rows);
  const Expr sharers =
      clamp(kMergesOfAMultiprocessor * multiprocessors(config.arch) / max(merges * head_tiles_, 1), 1, turns);
  auto [c, sharer, head_tile, number] =
      k.grid(ceildiv(config.value_dim, tile.columns), sharers, head_tiles_, merges);
  const Expr item =
      plan_ ? if_then_else(number < plan_->counts(kMerges), plan_->merges(number), plan_->counts(kItems))
            : number * even_parts_;
  const Share share = share_of(item, head_tile);
  const Expr results =
      clamp(share.tile.queries - share.tile.first_query, 0, queries_of_tile(config)) * heads_of_tile_;
  for (const Expr turn : serial(ceildiv(ceildiv(results, rows) - sharer, max(sharers, 1)))) {
    const Expr first = (turn * sharers + sharer) * rows;
    const auto slot = [&](const Expr& i, const Expr& n) {
      return if_then_else(n < share.parts && first + i < results, share.slot + n, -1);
    };
    const Merged merged =
        merge(config.options.base, tile,
              {share.parts, f32,
               [&](const Expr& i, const Expr& n, const Expr&, const Expr& d) {
                 return Expr(o_parts_(slot(i, n), head_tile, first + i, c * tile.columns + d));
               },
               [&](const Expr& i, const Expr& n, const Expr&) {
                 return Expr(lse_parts_(slot(i, n), head_tile, first + i));
               }});
    const auto result = [&](const HeadTensor& to, const Expr& i, const Expr& column) {
      return output(to, share, (first + i) / heads_of_tile_, (first + i) % heads_of_tile_, column);
    };
    for (auto [i, j, d] : parallel(rows, 1, tile.columns))
      result(operands_.o(), i, c * tile.columns + d) = merged.values(i, j, d);
    if (!operands_.tensors.lse) continue;
    when(c == 0, [&] {
      for (auto [i, j] : parallel(rows, 1)) result(*operands_.tensors.lse, i, 0) = merged.log_sums(i, j);
    });
  }
}

}  // namespace tl::kernels
