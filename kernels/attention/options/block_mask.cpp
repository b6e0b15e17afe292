#include "kernels/attention/options/block_mask.h"

#include "kernels/host/parameters.h"

namespace tl::kernels {
namespace {

// The entries of the table, [batches, heads, rows, columns].
constexpr int kHidden = 0;
constexpr int kPartial = 1;
constexpr int kFull = 2;

Buffer make_table(Kernel& k, const BlockMask& blocks) {
  constexpr int64_t kAtOnce = 128;
  auto [batches, heads, rows, listed] = k.dims("mask_B", "mask_H", "mask_rows", "mask_listed");
  const Expr columns = k.scalar("mask_columns", i64);
  std::vector<std::tuple<Buffer, Buffer, int>> lists;
  const auto declare = [&](const std::string& prefix, const Expr& entries, int kind) {
    const Buffer counts = k.input(prefix + "num_blocks", i32, {batches, heads, rows});
    lists.emplace_back(counts, k.input(prefix + "indices", i32, {batches, heads, rows, entries}), kind);
  };
  declare("kv_", listed, kPartial);
  if (blocks.has_full_blocks) declare("full_kv_", k.dims("mask_listed_full"), kFull);
  const Buffer table = k.workspace("mask_table", u8, {batches, heads, rows, columns});
  auto [row, head, batch] = k.grid(rows, heads, batches);
  for (const Expr first : serial(0, columns, kAtOnce))
    for (const Expr i : parallel(kAtOnce)) table(batch, head, row, first + i) = kHidden;
  for (const auto& [counts, indices, kind] : lists) {
    const Expr count = min(counts(batch, head, row), indices.extent(3));
    for (const Expr first : serial(0, count, kAtOnce)) {
      for (const Expr i : parallel(kAtOnce))
        table(batch, head, row, if_then_else(first + i < count, indices(batch, head, row, first + i), -1)) =
            kind;
    }
  }
  return table;
}

Expr entry(const BlockMask& blocks, const Position& at, const Expr& query, const Expr& key) {
  return at.tensors.back()(blocks.per_batch ? at.batch : Expr(0), blocks.per_head ? at.head : Expr(0),
                           query / blocks.queries, key / blocks.keys);
}

// Places that meet every block which `size` positions from 0 on may touch.
std::vector<int64_t> probes(int64_t size, int64_t side) {
  std::vector<int64_t> places;
  for (int64_t place = 0; place < size - 1; place += side) places.push_back(place);
  places.push_back(size - 1);
  return places;
}

}  // namespace

AttentionHooks with_block_mask(const AttentionHooks& hooks, const BlockMask& blocks) {
  demand_positive("attention", {{"mask_block_queries", blocks.queries}, {"mask_block_keys", blocks.keys}});
  AttentionHooks result = hooks;
  result.declare = [=](Kernel& k) {
    std::vector<Buffer> tensors = hooks.declare(k);
    tensors.push_back(make_table(k, blocks));
    return tensors;
  };
  result.mask = [=](const Position& at) {
    const Expr kind = entry(blocks, at, at.query, at.key);
    return hooks.mask ? kind == kFull || (kind == kPartial && hooks.mask(at)) : kind != kHidden;
  };
  result.mask_per_batch = blocks.per_batch || (hooks.mask && hooks.mask_per_batch);
  result.mask_per_head = blocks.per_head || (hooks.mask && hooks.mask_per_head);
  // For tiny blocks of the mask, asking for each pair is as quick.
  constexpr int64_t kLeastPairs = 256;
  if (blocks.queries * blocks.keys < kLeastPairs) return result;
  result.mask_of_block = [=](const Position& first, int64_t queries, int64_t keys) {
    Var least(i32, kFull);
    Var greatest(i32, kHidden);
    for (const int64_t i : probes(queries, blocks.queries)) {
      for (const int64_t j : probes(keys, blocks.keys)) {
        const Expr kind = entry(blocks, first, first.query + i, first.key + j);
        least = min(least, kind);
        greatest = max(greatest, kind);
      }
    }
    return BlockView{.any = greatest != kHidden, .all = least >= (hooks.mask ? kFull : kPartial)};
  };
  return result;
}

}  // namespace tl::kernels
