// Decoding is attention for one query of each sequence, on tensors that are named and shaped for that.
#include "kernels/attention/attend.h"
#include "kernels/attention/host/configuration.h"
#include "kernels/host/parameters.h"

namespace tl::kernels {
namespace {

// The heads that share a key head are the rows of one tile, however many they are.
AttentionConfig as_attention(const DecodeConfig& config) {
  const DecodeOptions& options = config.options;
  return completed({.dtype = config.dtype,
                    .head_dim = config.head_dim,
                    .value_dim = config.value_dim,
                    .out_dtype = config.out_dtype,
                    .options = {.window_left = options.window_left,
                                .scale = options.scale,
                                .any_scale = true,
                                .softcap = options.softcap,
                                .base = options.base,
                                .splits = options.splits},
                    .arguments = {.grouped_heads = true,
                                  .key_lengths = config.paging != Paging::full,
                                  .alibi_slopes = config.alibi_slopes,
                                  .lse = config.lse},
                    .block_m = config.block_m,
                    .block_n = config.block_n,
                    .schedule = config.schedule,
                    .packed_heads = config.block_m,
                    .few_rows = true});
}

// Without keys, a wrong length leads to no second fault that could be reported in its place.
Length given_length(const Expr& given, const Expr& capacity) {
  const Expr fits = given >= 0 && given <= capacity;
  return {if_then_else(fits, clamp(given, 0, capacity), 0),
          [=] { check(fits, "each of 'lengths' must be from 0 to the keys that a sequence has room for"); }};
}

Length length_of_pages(const Pages& pages, const Expr& b, const Expr& batches, const Expr& in_last_page,
                       const Expr& capacity) {
  // A wrong entry stays wrong, and cannot overflow.
  const auto entry = [&](const Expr& at) {
    return clamp(pages.starts.value()(min(at, batches)), -1, capacity + 1);
  };
  const Expr start = entry(b);
  const Expr count = entry(b + 1) - start;
  const Expr has_pages = start >= 0 && count >= 0 && (start + count) * pages.size <= capacity;
  const Expr has_end = count <= 0 || (in_last_page >= 1 && in_last_page <= pages.size);
  const Expr keys = clamp((count - 1) * pages.size + clamp(in_last_page, 0, pages.size), 0, capacity);
  return {if_then_else(has_pages && has_end, keys, 0), [=] {
            check(has_pages, "'page_indptr' must never fall, and stay within 'page_indices'");
            check(has_end, "each of 'last_page_len' must be from 1 to the page size");
          }};
}

OperandTensors declare_tensors(Kernel& k, const DecodeConfig& config) {
  const bool is_paged = config.paging >= Paging::table;
  const bool by_tokens = config.options.layout == CacheLayout::nhd;
  const auto [B, H, Hk] = k.dims(Size{"B", 32}, Size{"H", 32}, Size{"Hk", 8});
  const Buffer q = k.input("q", config.dtype, {B, H, config.head_dim});
  const Expr count = is_paged ? k.dims(Size{"pages", 16384}) : B;
  const Expr size = is_paged ? Expr(config.page_size) : k.dims(Size{"S", 8192});
  const auto cache = [&](const char* name, int64_t dim) {
    return HeadTensor{k.input(name, config.dtype, {count, by_tokens ? size : Hk, by_tokens ? Hk : size, dim}),
                      by_tokens ? "bsnh" : "bnsh"};
  };
  const std::vector<HeadTensor> qkv = {
      {q, "bnh"}, cache("k_cache", config.head_dim), cache("v_cache", config.value_dim)};
  const Expr entries = is_paged ? k.dims(Size{"entries", 512}) : Expr(1);
  const Expr capacity = entries * size;
  const auto indices = [&](const char* name, DType dtype, const std::vector<Operand>& shape) {
    return k.input(name, index_type("decode", name, dtype), shape);
  };
  std::optional<Pages> pages;
  std::function<Length(const Expr&)> length;
  if (config.paging == Paging::table)
    pages.emplace(Pages{config.page_size, count, indices("page_table", config.table_dtype, {B, entries})});
  if (config.paging == Paging::indptr) {
    const Buffer starts = indices("page_indptr", config.table_dtype, {B + 1});
    const Pages& all = pages.emplace(
        Pages{config.page_size, count, indices("page_indices", config.table_dtype, {entries}), starts});
    length = [=, last = indices("last_page_len", config.lengths_dtype, {B})](const Expr& b) {
      return length_of_pages(all, b, B, last(b), capacity);
    };
  } else if (config.paging != Paging::full) {
    length = [=, lengths = indices("lengths", config.lengths_dtype, {B})](const Expr& b) {
      return given_length(lengths(b), capacity);
    };
  }
  const auto slopes = config.alibi_slopes ? std::optional(k.input("alibi_slopes", f32, {H})) : std::nullopt;
  const HeadTensor o{k.output("o", config.out_dtype, {B, H, config.value_dim}), "bnh"};
  const auto lse = config.lse ? std::optional(HeadTensor{k.output("lse", f32, {B, H}), "bn"}) : std::nullopt;
  k.require(H == H / max(Hk, 1) * Hk, "the heads of 'k_cache' and 'v_cache' must divide those of 'q'");
  return {{B + 1, B, H, Hk, 1, capacity, 1, capacity}, qkv, o, lse, pages, slopes, length};
}

}  // namespace

Program decode(const DecodeConfig& config) {
  demand_valid(config);
  const AttentionConfig whole = as_attention(config);
  Kernel k("decode");
  attend(k, Operands(whole, declare_tensors(k, config)));
  return k.finish();
}

}  // namespace tl::kernels
