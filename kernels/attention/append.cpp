// Appends keys and values to a cache, with a rotary embedding and quantisation on the way. A point has one
// token.
#include "kernels/attention/options/quantization.h"
#include "kernels/host/parameters.h"
#include "kernels/sequences.h"

namespace tl::kernels {
namespace {

constexpr int64_t kHeadsAtOnce = 8;
constexpr int64_t kLargestDim = 4096;

void demand(bool holds, const std::string& message) {
  if (!holds) throw Error("append_cache: " + message);
}

void demand_valid(const AppendConfig& config) {
  demand_float("append_cache", config.dtype, true);
  demand(config.cache_dtype == config.dtype || config.cache_dtype == e4m3,
         "the caches must have the type of 'k', or e4m3");
  demand(config.head_dim >= 1 && config.value_dim >= 0 &&
             std::max(config.head_dim, config.value_dim) <= kLargestDim,
         "head_dim and value_dim must be at most 4096, and head_dim at least 1");
  demand(config.page_size >= 0, "page_size must be positive, or 0 for no 'page_table'");
  demand(config.rotary_dim >= 0 && config.rotary_dim <= config.head_dim && config.rotary_dim % 2 == 0,
         "rotary_dim, twice the columns of 'cos', must be even and at most head_dim");
  demand(!config.q || config.rotary_dim > 0, "'q' needs 'cos' and 'sin'");
  demand(!config.v_scale || config.value_dim > 0, "'v_scale' needs 'v'");
}

struct Rotary {
  Buffer cos, sin;
  Expr position;
  bool interleaved;
};

// One token of a tensor, by head and column.
using Token = std::function<Element(const Expr& head, const Expr& column)>;

void move_heads(const Token& from, const Token& to, const Expr& heads, int64_t dim,
                const std::optional<Rotary>& rotary,
                const std::function<Expr(const Expr& value, const Expr& head)>& stored) {
  const int64_t pairs = rotary ? rotary->cos.shape()[1] : 0;
  for (const Expr first : serial(0, heads, kHeadsAtOnce)) {
    if (rotary) {
      for (auto [i, d] : parallel(kHeadsAtOnce, pairs)) {
        const Expr h = first + i;
        const auto [left, right] =
            rotary->interleaved ? std::pair(2 * d, 2 * d + 1) : std::pair(d, d + pairs);
        const auto [x, y] = std::pair(cast(f32, from(h, left)), cast(f32, from(h, right)));
        const auto [c, s] = std::pair(cast(f32, rotary->cos(rotary->position, d)),
                                      cast(f32, rotary->sin(rotary->position, d)));
        to(h, left) = stored(x * c - y * s, h);
        to(h, right) = stored(y * c + x * s, h);
      }
    }
    if (2 * pairs == dim) continue;
    for (auto [i, d] : parallel(kHeadsAtOnce, dim - (2 * pairs)))
      to(first + i, 2 * pairs + d) = stored(from(first + i, 2 * pairs + d), first + i);
  }
}

}  // namespace

Program append_cache(const AppendConfig& config) {
  demand_valid(config);
  const bool is_paged = config.page_size > 0;
  const bool by_tokens = config.options.layout == CacheLayout::nhd;
  const DType index = index_type("append_cache", "key_lengths", config.index_dtype);

  Kernel k("append_cache");
  const auto [B, S, Hk] =
      k.dims(Size{"B", 8}, config.cu_seqlens ? Size{"T", 8192} : Size{"S", 1024}, Size{"Hk", 8});
  const Expr count = is_paged ? k.dims(Size{"pages", 2048}) : B;
  const Expr size = is_paged ? Expr(config.page_size) : k.dims(Size{"capacity", 4096});
  const Expr entries = is_paged ? k.dims(Size{"entries", 256}) : Expr(1);
  const auto like_k = [&](const Expr& heads, int64_t dim) {
    return config.cu_seqlens ? std::vector<Operand>{S, heads, dim} : std::vector<Operand>{B, S, heads, dim};
  };
  const auto cache = [&](const char* name, int64_t dim) {
    return k.inout(name, config.cache_dtype, {count, by_tokens ? size : Hk, by_tokens ? Hk : size, dim});
  };
  const auto scales = [&](bool is_given, const char* name) {
    return is_given ? std::optional(HeadScales(k, name, B, Hk)) : std::nullopt;
  };
  const bool has_v = config.value_dim > 0;
  const Buffer K = k.input("k", config.dtype, like_k(Hk, config.head_dim));
  const Buffer k_cache = cache("k_cache", config.head_dim);
  const Buffer lengths = k.input("key_lengths", index, {B});
  const auto V =
      has_v ? std::optional(k.input("v", config.dtype, like_k(Hk, config.value_dim))) : std::nullopt;
  const auto v_cache = has_v ? std::optional(cache("v_cache", config.value_dim)) : std::nullopt;
  const auto bounds = config.cu_seqlens ? std::optional(k.input("cu_seqlens", index, {B + 1})) : std::nullopt;
  const auto pages =
      is_paged ? std::optional(Pages{config.page_size, count, k.input("page_table", index, {B, entries})})
               : std::nullopt;
  const std::optional<HeadScales> k_scale = scales(config.k_scale, "k_scale");
  const std::optional<HeadScales> v_scale = scales(config.v_scale, "v_scale");
  const Expr positions = config.rotary_dim > 0 ? k.dims(Size{"positions", 8192}) : Expr(0);
  const auto angles = [&](const char* name) {
    return config.rotary_dim > 0
               ? std::optional(k.input(name, config.rotary_dtype, {positions, config.rotary_dim / 2}))
               : std::nullopt;
  };
  const std::optional<Buffer> cos = angles("cos");
  const std::optional<Buffer> sin = angles("sin");
  const Expr H = config.q ? k.dims(Size{"H", 32}) : Hk;
  const auto Q =
      config.q ? std::optional(k.input("q", config.dtype, like_k(H, config.head_dim))) : std::nullopt;
  const auto q_out =
      config.q ? std::optional(k.output("q_out", config.dtype, like_k(H, config.head_dim))) : std::nullopt;
  const auto tokens_of = [&](const Expr& b) { return bounds ? rows_of(*bounds, b, B, S) : Rows{0, S}; };

  // All is checked before any cache is written.
  {
    constexpr int64_t kAtOnce = 128;
    const Expr b = k.grid(bounds ? B + 1 : B);
    if (bounds) check_bounds("cu_seqlens", *bounds, b, B, S, S);
    const Expr added = if_then_else(b < B, tokens_of(b).count, 0);
    const Expr length = lengths(b);
    check(length >= added && length <= entries * size,
          "each of 'key_lengths' must count the new tokens too, and fit the cache");
    if (cos)
      check(added == 0 || length <= positions, "'cos' and 'sin' have fewer rows than one of 'key_lengths'");
    if (pages) pages->check_keys(b, length - added, length);
    for (const Expr first : serial(0, if_then_else(b < B, Hk, 0), kAtOnce)) {
      for (const Expr h : parallel(kAtOnce))
        for (const std::optional<HeadScales>& of : {k_scale, v_scale})
          if (of) of->check_at(b, first + h);
    }
  }

  const auto [t, batch] = k.grid(S, bounds ? Expr(1) : B);
  const Expr b = bounds ? last_sequence(B, [&](const Expr& next) { return (*bounds)(next) <= t; }) : batch;
  const Rows rows = tokens_of(b);
  const Expr position = clamp(cast(i64, lengths(b)) - rows.count + t - rows.start, 0, entries * size);
  const auto [page, slot] = pages ? pages->locate(b, position) : std::pair(b, position);
  const auto token_of = [&](const Buffer& tensor) -> Token {
    return
        [&, tensor](const Expr& h, const Expr& d) { return bounds ? tensor(t, h, d) : tensor(b, t, h, d); };
  };
  // Rows after the last sequence go to no page.
  const auto place_in = [&, to = if_then_else(b < B, page, -1)](const Buffer& tensor) -> Token {
    return [&, tensor, to](const Expr& h, const Expr& d) {
      return by_tokens ? tensor(to, slot, h, d) : tensor(to, h, slot, d);
    };
  };
  const auto divided_by = [&](const std::optional<HeadScales>& of) {
    return [&](const Expr& value, const Expr& h) {
      return of ? if_then_else(of->at(b, h) > 0, cast(f32, value) / of->at(b, h), 0) : value;
    };
  };
  const auto rotary =
      cos && sin ? std::optional(Rotary{*cos, *sin, position, config.options.interleaved}) : std::nullopt;
  move_heads(token_of(K), place_in(k_cache), Hk, config.head_dim, rotary, divided_by(k_scale));
  if (V && v_cache)
    move_heads(token_of(*V), place_in(*v_cache), Hk, config.value_dim, std::nullopt, divided_by(v_scale));
  if (Q && q_out)
    move_heads(token_of(*Q), token_of(*q_out), H, config.head_dim, rotary,
               [](const Expr& value, const Expr&) { return value; });
  return k.finish();
}

}  // namespace tl::kernels
