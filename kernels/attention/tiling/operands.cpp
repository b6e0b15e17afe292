#include "kernels/attention/tiling/operands.h"

#include "kernels/attention/host/configuration.h"
#include "kernels/host/parameters.h"

namespace tl::kernels {
namespace {

constexpr int64_t kMostPagedKeys = 1 << 26;  // of a sequence; the masks then compare 32-bit numbers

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
  const auto entries = has.page_size > 0 ? std::optional(k.dims(Size{"entries", 512})) : std::nullopt;
  const Expr key_rows = entries ? min(*entries * has.page_size, kMostPagedKeys)
                                : size_or(!is_packed(layout),
                                          has.cu_seqlens ? Size{"Tk", 16384} : Size{"Sk", 4096}, query_rows);
  const Expr heads = size_or(layout != HeadLayout::bsh, {"H", 16}, 1);
  const Expr key_heads = size_or(has.grouped_heads, {"Hk", 2}, heads);
  const bool has_matrices = has.keep || has.probs;
  const Expr queries =
      size_or(has.cu_seqlens && (has_matrices || (has.bias && has.bias_per_query)), {"Sq", 4096}, query_rows);
  const Expr keys =
      size_or((has.cu_seqlens || has.page_size > 0) && (has_matrices || has.bias || has.key_mask),
              {"Sk", 4096}, key_rows);
  if (has.cu_seqlens) k.require(batches >= 0, "'cu_seqlens_q' must hold at least its first 0");
  if (has.grouped_heads)
    k.require(heads == heads / max(key_heads, 1) * key_heads,
              "the heads of 'k' and 'v' must divide those of 'q'");
  return {has.cu_seqlens ? first : first + 1,
          batches,
          heads,
          key_heads,
          query_rows,
          key_rows,
          queries,
          keys,
          entries};
}

OperandTensors declare_tensors(Kernel& k, const AttentionConfig& config, Pass pass) {
  const AttentionArguments& has = config.arguments;
  const AttentionSizes sizes = declare_sizes(k, config);
  const auto pages = has.page_size > 0 ? std::optional(k.dims(Size{"pages", 2048})) : std::nullopt;
  const auto input = [&](const std::string& name, const std::vector<Operand>& shape) {
    return k.input(name, name.starts_with('q') ? config.dtype : config.kv_dtype.value_or(config.dtype),
                   shape);
  };
  const auto result = [&](const std::string& name, const std::vector<Operand>& shape) {
    const DType dtype = name == "lse" ? f32 : config.out_dtype;
    return pass == Pass::forward ? k.output(name, dtype, shape) : k.input(name, dtype, shape);
  };
  OperandTensors tensors{sizes, declare_like_qkv(config, sizes, input, pages),
                         declare_like_o(config, sizes, result)};
  if (has.lse)
    tensors.lse.emplace(
        HeadTensor{result("lse", shape_of_lse(config, sizes)), has.cu_seqlens ? "ns" : "bns"});
  if (!pages) return tensors;
  const DType index = index_type("attention", "page_table", has.page_table_dtype);
  tensors.pages.emplace(
      Pages{has.page_size, *pages, k.input("page_table", index, {sizes.batches, sizes.entries.value()})});
  return tensors;
}

}  // namespace

std::vector<HeadTensor> declare_like_qkv(const AttentionConfig& config, const AttentionSizes& sizes,
                                         const Declare& declare, const std::optional<Expr>& pages) {
  const std::string axes = axes_of(config.options.layout, config.arguments.cu_seqlens);
  const Buffer q =
      declare(is_packed(config.options.layout) ? "qkv" : "q",
              along<Operand>(axes, {sizes.batches, sizes.query_rows, sizes.heads, 3, config.head_dim}));
  if (is_packed(config.options.layout)) return {{q, axes, 0}, {q, axes, 1}, {q, axes, 2}};
  const auto like_keys = [&](const char* name, int64_t dim) {
    const std::string own = pages ? axes_of(config.options.layout, false) : axes;
    const Expr rows = pages ? Expr(config.arguments.page_size) : sizes.key_rows;
    return HeadTensor{
        declare(name, along<Operand>(own, {pages.value_or(sizes.batches), rows, sizes.key_heads, 3, dim})),
        own};
  };
  const HeadTensor keys = like_keys("k", config.head_dim);
  return {{q, axes}, keys, config.arguments.latent ? keys : like_keys("v", config.value_dim)};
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
    : config(config), tensors(declare_tensors(k, config, pass)), sizes(tensors.sizes) {
  const AttentionArguments& has = config.arguments;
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
  const HeadTensor& q = qkv()[0];
  if (config.packed_heads == 0)
    return copy(q.box(tile.batch, tile.query_start + tile.first_query, tile.head, to), to);
  const bool has_one_query = queries_of_tile(config) == 1;
  for (auto [i, d] : parallel(to.shape()[0], to.shape()[1])) {
    to(i, d) = q.element(tile.batch, tile.query_start + (has_one_query ? tile.first_query : tile.query_of(i)),
                         has_one_query ? tile.head + i : tile.head_of(i), d);
  }
}

Element Operands::key_element(const HeadTensor& from, const QueryTile& tile, const Expr& key,
                              const Expr& column) const {
  const auto [batch, row] =
      tensors.pages ? tensors.pages->locate(tile.batch, key) : std::pair(tile.batch, tile.key_start + key);
  return from.element(batch, row, tile.key_head, column);
}

void Operands::load_keys(const QueryTile& tile, const Expr& first_key, const Buffer& to) const {
  copy(qkv()[1].box(tile.batch, tile.key_start + first_key, tile.key_head, to), to);
}

Expr Operands::is_unmasked(const QueryTile& tile, const Expr& key) const {
  return key_mask_ ? cast(boolean, (*key_mask_)(tile.batch, key)) : Expr(true);
}

void Operands::store_output(const QueryTile& tile, const Buffer& acc) const {
  const Expr first_row = tile.query_start + tile.first_query;
  store_rows(acc, o(), tile.batch, first_row, tile.head, tile.queries - tile.first_query);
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

void Operands::store_lse(const QueryTile& tile, const Buffer& lse) const {
  if (!tensors.lse) return;
  for (const Expr i : parallel(config.block_m)) {
    const Expr query = tile.first_query + i;
    when(config.arguments.cu_seqlens ? query < tile.queries : Expr(true),
         [&] { tensors.lse->element(tile.batch, tile.query_start + query, tile.head, 0) = lse(i); });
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
