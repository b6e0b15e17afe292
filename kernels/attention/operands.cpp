#include "kernels/attention/operands.h"

#include "kernels/attention/configuration.h"

namespace tl::kernels {
namespace {

// What `choices` has for each of a tensor's axes. They are given in the order of "bsn3h".
template <class T>
std::vector<T> along(std::string_view axes, const std::array<T, 5>& choices) {
  std::vector<T> chosen;
  for (const char axis : axes) chosen.push_back(choices.at(std::string_view("bsn3h").find(axis)));
  return chosen;
}

// Packed sequences have no axis for the batch.
std::string axes_of(HeadLayout layout, bool cu_seqlens) {
  return std::string(std::array{"bsnh", "bnsh", "bsh", "bsn3h", "bs3nh"}.at(static_cast<size_t>(layout)))
      .substr(cu_seqlens ? 1 : 0);
}

AttentionSizes declare_sizes(Kernel& k, const AttentionConfig& config) {
  const AttentionArguments& has = config.arguments;
  const HeadLayout layout = config.options.layout;
  const auto size_or = [&](bool own, const Size& size, const Expr& same) {
    return own ? k.dims(size) : same;
  };
  const Expr first = k.dims(has.cu_seqlens ? Size{"bounds", 5} : Size{"B", 4});
  const Expr batches = has.cu_seqlens ? first - 1 : first;
  const Expr query_rows = k.dims(has.cu_seqlens ? Size{"Tq", 16384} : Size{"Sq", 4096});
  const Expr key_rows =
      size_or(!is_packed(layout), has.cu_seqlens ? Size{"Tk", 16384} : Size{"Sk", 4096}, query_rows);
  const Expr heads = size_or(layout != HeadLayout::bsh, {"H", 16}, 1);
  const Expr key_heads = size_or(has.grouped_heads, {"Hk", 2}, heads);
  const bool has_matrices = has.keep || has.probs;
  const Expr queries =
      size_or(has.cu_seqlens && (has_matrices || (has.bias && has.bias_per_query)), {"Sq", 4096}, query_rows);
  const Expr keys =
      size_or(has.cu_seqlens && (has_matrices || has.bias || has.key_mask), {"Sk", 4096}, key_rows);
  if (has.cu_seqlens) k.require(batches >= 0, "'cu_seqlens_q' must hold at least its first 0");
  if (has.grouped_heads)
    k.require(heads == heads / max(key_heads, 1) * key_heads,
              "the heads of 'k' and 'v' must divide those of 'q'");
  return {has.cu_seqlens ? first : first + 1, batches, heads, key_heads, query_rows, key_rows, queries, keys};
}

}  // namespace

std::vector<HeadTensor> declare_like_qkv(const AttentionConfig& config, const AttentionSizes& sizes,
                                         const Declare& declare) {
  const std::string axes = axes_of(config.options.layout, config.arguments.cu_seqlens);
  const auto tensor = [&](const char* name, const Expr& rows, const Expr& heads, int64_t dim) {
    return declare(name, along<Operand>(axes, {sizes.batches, rows, heads, 3, dim}));
  };
  if (is_packed(config.options.layout)) {
    const Buffer qkv = tensor("qkv", sizes.query_rows, sizes.heads, config.head_dim);
    return {{qkv, axes, 0}, {qkv, axes, 1}, {qkv, axes, 2}};
  }
  return {{tensor("q", sizes.query_rows, sizes.heads, config.head_dim), axes},
          {tensor("k", sizes.key_rows, sizes.key_heads, config.head_dim), axes},
          {tensor("v", sizes.key_rows, sizes.key_heads, config.value_dim), axes}};
}

HeadTensor declare_like_o(const AttentionConfig& config, const AttentionSizes& sizes,
                          const Declare& declare) {
  const HeadLayout layout = is_packed(config.options.layout) ? HeadLayout::bsnh : config.options.layout;
  const std::string axes = axes_of(layout, config.arguments.cu_seqlens);
  return {
      declare("o", along<Operand>(axes, {sizes.batches, sizes.query_rows, sizes.heads, 3, config.value_dim})),
      axes};
}

std::vector<Operand> shape_of_lse(const AttentionConfig& config, const AttentionSizes& sizes) {
  if (config.arguments.cu_seqlens) return {sizes.heads, sizes.query_rows};
  return {sizes.batches, sizes.heads, sizes.query_rows};
}

Buffer HeadTensor::box(const Expr& batch, const Expr& first_row, const Expr& head, const Buffer& tile) const {
  return tensor.slice(along<Subscript>(axes, {Operand(batch), range(first_row, tile.shape()[0]),
                                              Operand(head), Operand(slot), range(0, tile.shape()[1])}));
}

Element HeadTensor::element(const Expr& batch, const Expr& row, const Expr& head, const Expr& column) const {
  return tensor.element(along<Operand>(axes, {batch, row, head, slot, column}));
}

Operands::Operands(Kernel& k, const AttentionConfig& config, Pass pass)
    : config(config),
      sizes(declare_sizes(k, config)),
      qkv_(declare_like_qkv(
          config, sizes,
          [&](const auto& name, const auto& shape) { return k.input(name, config.dtype, shape); })),
      o_(declare_like_o(config, sizes, [&](const auto& name, const auto& shape) {
        return pass == Pass::forward ? k.output(name, config.out_dtype, shape)
                                     : k.input(name, config.out_dtype, shape);
      })) {
  const AttentionArguments& has = config.arguments;
  if (has.lse) {
    const std::vector<Operand> shape = shape_of_lse(config, sizes);
    lse_.emplace(pass == Pass::forward ? k.output("lse", f32, shape) : k.input("lse", f32, shape));
  }
  if (has.key_mask) key_mask_.emplace(k.input("key_mask", *has.key_mask, {sizes.batches, sizes.keys}));
  if (!has.probs) return;
  const Buffer& probs = probs_.emplace(
      k.output("probs", config.dtype, {sizes.batches, sizes.heads, sizes.queries, sizes.keys}));
  if (!has.cu_seqlens && !has.key_lengths) return;
  // No tile reaches the entries beyond a sequence's lengths.
  auto [n, m, h, b] =
      k.grid(ceildiv(sizes.keys, 128), ceildiv(sizes.queries, 32), sizes.heads, sizes.batches);
  clear(probs(b, h, block(m, 32), block(n, 128)));
}

void Operands::load_queries(const QueryTile& tile, const Buffer& to) const {
  copy(qkv_[0].box(tile.batch, tile.query_start + tile.first_query, tile.head, to), to);
}

void Operands::load_keys(const QueryTile& tile, const Expr& first_key, const Buffer& to) const {
  copy(qkv_[1].box(tile.batch, tile.key_start + first_key, tile.key_head, to), to);
}

Expr Operands::is_unmasked(const QueryTile& tile, const Expr& key) const {
  return key_mask_ ? cast(boolean, (*key_mask_)(tile.batch, key)) : Expr(true);
}

void Operands::store_output(const QueryTile& tile, const Buffer& acc) const {
  const Expr first_row = tile.query_start + tile.first_query;
  store_rows(acc, o_, tile.batch, first_row, tile.head, tile.queries - tile.first_query);
}

void Operands::store_rows(const Buffer& from, const HeadTensor& to, const Expr& batch, const Expr& first_row,
                          const Expr& head, const Expr& rows) const {
  const auto store_all = [&] { copy(from, to.box(batch, first_row, head, from)); };
  if (!config.arguments.cu_seqlens) return store_all();
  when(rows >= from.shape()[0], store_all, [&] {
    for (auto [i, d] : parallel(from.shape()[0], from.shape()[1]))
      to.element(batch, if_then_else(i < rows, first_row + i, -1), head, d) = from(i, d);
  });
}

void Operands::store_lse(const QueryTile& tile, const std::function<Expr(const Expr&)>& of_row) const {
  if (!lse_) return;
  for (const Expr i : parallel(config.block_m)) {
    const Expr query = tile.first_query + i;
    if (config.arguments.cu_seqlens)
      when(query < tile.queries, [&] { (*lse_)(tile.head, tile.query_start + query) = of_row(i); });
    else
      (*lse_)(tile.batch, tile.head, query) = of_row(i);
  }
}

void Operands::store_probability(const QueryTile& tile, const Expr& row, const Expr& key,
                                 const Expr& value) const {
  if (!probs_) return;
  const Expr query = tile.first_query + row;
  const Expr inside = query < tile.queries && key < tile.keys;
  (*probs_)(tile.batch, tile.head, query, key) = if_then_else(inside, value, 0);
}

}  // namespace tl::kernels
