#include "kernels/attention/tiling/query_tiles.h"

#include "kernels/attention/host/configuration.h"
#include "kernels/host/parameters.h"

namespace tl::kernels {
namespace {

constexpr int64_t kCachedBytes = int64_t{16} << 20;
constexpr int64_t kTilesAtOnce = 128;

}  // namespace

QueryTiles::QueryTiles(Kernel& k, const Operands& operands) : operands_(operands) {
  const auto& [config, sizes] = std::tie(operands.config, operands.sizes);
  const auto indices = [&](const char* name, DType dtype, const Expr& count) {
    return k.input(name, index_type("attention", name, dtype), {count});
  };
  const DType bound_type = config.arguments.cu_seqlens_dtype;
  if (config.arguments.key_lengths && !operands.tensors.length)
    key_lengths_.emplace(indices("key_lengths", config.arguments.key_lengths_dtype, sizes.batches));
  if (!config.arguments.cu_seqlens) return;
  const Buffer query_bounds = indices("cu_seqlens_q", bound_type, sizes.bounds);
  Packing& packing = packing_.emplace(Packing{query_bounds});
  if (!operands.tensors.pages)
    packing.key_bounds.emplace(
        is_packed(config.options.layout) ? query_bounds : indices("cu_seqlens_k", bound_type, sizes.bounds));
  // KeySplits finds the sequences of its own tiles.
  if (config.packed_heads > 0 && !config.arguments.key_mask) return;
  packing.owners.emplace(k.workspace("owners", i32, {count()}));
  find_owners(k, packing);
}

Expr QueryTiles::batches() const {
  return operands_.config.arguments.cu_seqlens ? Expr(1) : operands_.sizes.batches;
}

// Packed sequence b has the tiles from start / block_m + b on, which leaves each enough. The rows after the
// last one count as a further sequence, without keys.
Expr QueryTiles::count() const {
  const auto& [config, sizes] = std::tie(operands_.config, operands_.sizes);
  return config.arguments.cu_seqlens ? sizes.query_rows / queries_of_tile(config) + sizes.bounds
                                     : ceildiv(sizes.query_rows, queries_of_tile(config));
}

void QueryTiles::find_owners(Kernel& k, const Packing& packing) const {
  const auto& [config, sizes] = std::tie(operands_.config, operands_.sizes);
  const Expr part = k.grid(ceildiv(count(), kTilesAtOnce));
  for (const Expr i : parallel(kTilesAtOnce)) {
    const Expr index = part * kTilesAtOnce + i;
    packing.owners.value()(index) = last_sequence(sizes.batches, [&](const Expr& b) {
      return packing.query_bounds(b) / queries_of_tile(config) + b <= index;
    });
    check_bounds_at(index);
  }
}

void QueryTiles::check_bounds_at(const Expr& index) const {
  if (!packing_) return;
  const auto& [config, sizes] = std::tie(operands_.config, operands_.sizes);
  check_bounds("cu_seqlens_q", packing_->query_bounds, index, sizes.batches, sizes.query_rows, sizes.queries);
  if (!packing_->key_bounds) return;
  const char* name = is_packed(config.options.layout) ? "cu_seqlens_q" : "cu_seqlens_k";
  check_bounds(name, *packing_->key_bounds, index, sizes.batches, sizes.key_rows, sizes.keys);
}

Rows QueryTiles::keys_of(const Packing& packing, const Expr& sequence) const {
  const AttentionSizes& sizes = operands_.sizes;
  return packing.key_bounds ? rows_of(*packing.key_bounds, sequence, sizes.batches, sizes.key_rows)
                            : Rows{0, sizes.key_rows};
}

Expr QueryTiles::key_head(const Expr& head) const {
  return operands_.config.arguments.grouped_heads ? head / max(operands_.group(), 1) : head;
}

Length QueryTiles::length_of(const Expr& batch, const Expr& keys) const {
  if (operands_.tensors.length) return operands_.tensors.length(batch);
  if (!key_lengths_) return {keys, [] {}};
  const Expr length = (*key_lengths_)(batch);
  const Expr fits =
      length >= 0 && length <= (operands_.tensors.pages ? min(keys, operands_.sizes.keys) : keys);
  return {clamp(length, 0, keys),
          [=] { check(fits, "each of 'key_lengths' must be from 0 to the number of keys"); }};
}

// KeySplits checks all lengths in a launch of its own.
Expr QueryTiles::unpadded(const Expr& batch, const Expr& keys) const {
  const Length length = length_of(batch, keys);
  if (operands_.config.packed_heads == 0) length.check();
  return length.keys;
}

void QueryTiles::check_sequence(const Expr& sequence) const {
  check_bounds_at(sequence);
  length_of(sequence, packing_ ? keys_of(*packing_, sequence).count : operands_.sizes.key_rows).check();
}

QueryTile QueryTiles::at(const Expr& batch, const Expr& head, const Expr& index) const {
  const auto& [config, sizes] = std::tie(operands_.config, operands_.sizes);
  if (!packing_)
    return {batch,
            head,
            key_head(head),
            index,
            index * queries_of_tile(config),
            0,
            0,
            sizes.queries,
            unpadded(batch, sizes.key_rows)};
  const Expr b = max(cast(i64, packing_->owners.value()(index)), 0);
  const Rows queries = rows_of(packing_->query_bounds, b, sizes.batches, sizes.query_rows);
  const Rows keys = keys_of(*packing_, b);
  const Expr first_query = clamp(index - b - queries.start / queries_of_tile(config), 0, sizes.query_rows) *
                           queries_of_tile(config);
  const Expr has_work = b < sizes.batches && first_query < queries.count;
  return {b,
          head,
          key_head(head),
          index,
          min(first_query, sizes.query_rows + queries_of_tile(config)),
          queries.start,
          keys.start,
          queries.count,
          if_then_else(has_work, unpadded(b, keys.count), 0)};
}

QueryTile QueryTiles::first_of(const Expr& sequence, const Expr& head) const {
  if (!packing_) return at(sequence, head, 0);
  const auto& [config, sizes] = std::tie(operands_.config, operands_.sizes);
  const Rows queries = rows_of(packing_->query_bounds, sequence, sizes.batches, sizes.query_rows);
  const Rows keys = keys_of(*packing_, sequence);
  return {sequence,
          head,
          key_head(head),
          queries.start / queries_of_tile(config) + sequence,
          0,
          queries.start,
          keys.start,
          queries.count,
          if_then_else(sequence < sizes.batches, unpadded(sequence, keys.count), 0)};
}

std::optional<Buffer> QueryTiles::key_bounds() const {
  return packing_ ? packing_->key_bounds : std::nullopt;
}

// Heads run one after another. Under a mask they run in bands whose keys and values fit L2 together, so
// that the longest rows of a whole band start first. With a bias, the batches that may share it run together.
QueryTile QueryTiles::launch(Kernel& k, const Expr& is_idle) const {
  const auto& [config, sizes] = std::tie(operands_.config, operands_.sizes);
  const bool is_even = config.options.causal == Causal::none && !packing_ && !config.hooks.mask;
  const Expr cached = kCachedBytes / (2 * (config.head_dim + config.value_dim) * max(sizes.key_rows, 1));
  GridOptions options = config.schedule.grid;
  if (!options.group)
    options.group.emplace(config.arguments.bias ? min(batches(), cached)
                          : is_even             ? Expr(1)
                                                : cached * operands_.group());
  auto [pair, from_end] = k.grid(batches() * sizes.heads, if_then_else(is_idle, 0, count()), options);
  const Expr index = count() - 1 - from_end;
  return config.arguments.bias ? at(pair % batches(), pair / batches(), index)
                               : at(pair / sizes.heads, pair % sizes.heads, index);
}

}  // namespace tl::kernels
