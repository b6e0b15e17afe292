// Joins two attention results over disjoint keys, each weighted by its share of the softmax's sum.
#include <algorithm>

#include "kernels/host/parameters.h"
#include "kernels/merge/weights.h"

namespace tl::kernels {
namespace {

Program merge(LogBase base, const MergeStateConfig& config, bool in_place) {
  const auto& [dtype, D, write_s, masked, block_heads, block_elements, grid] = config;
  const char* name = in_place ? "merge_state_in_place" : "merge_state";
  demand_float(name, dtype, true);
  demand_positive(name, {{"head_dim", D}, {"block_heads", block_heads}, {"block_elements", block_elements}});
  // In place, a block has whole heads, or it could overwrite an s that another has yet to read.
  const int64_t columns = in_place ? D : std::min(D, block_elements);
  const int64_t heads = std::clamp<int64_t>(block_elements / columns, 1, block_heads);
  const int64_t tokens = masked ? 1 : std::max<int64_t>(block_elements / columns / heads, 1);

  Kernel k(name);
  auto [T, H] = k.dims(Size{"T", 2048}, Size{"H", 32});
  auto Va = in_place ? k.inout("v", dtype, {T, H, D}) : k.input("v_a", dtype, {T, H, D});
  auto Sa = in_place ? k.inout("s", f32, {T, H}) : k.input("s_a", f32, {T, H});
  auto Vb = k.input(in_place ? "v_other" : "v_b", dtype, {T, H, D});
  auto Sb = k.input(in_place ? "s_other" : "s_b", f32, {T, H});
  auto Mask = masked ? std::optional(k.input("mask", boolean, {T})) : std::nullopt;
  auto V = in_place ? Va : k.output("v", dtype, {T, H, D});
  auto S = write_s ? std::optional(in_place ? Sa : k.output("s", f32, {T, H})) : std::nullopt;
  // Small blocks, with two vectors of each input a thread, end a short launch the soonest.
  GridOptions options = grid;
  if (options.threads == 0 && columns <= block_elements) options.threads = 64;
  auto [n, h, t] = k.grid(ceildiv(D, columns), ceildiv(H, heads), ceildiv(T, tokens), options);
  const auto part = [&](const auto& v) { return v(block(t, tokens), block(h, heads), block(n, columns)); };
  const auto sums = [&](const auto& s) { return s(block(t, tokens), block(h, heads)); };

  auto a = alloc_fragment(dtype, {tokens, heads, columns}, "a");
  auto b = alloc_fragment(dtype, {tokens, heads, columns}, "b");
  auto weight_a = alloc_fragment(f32, {tokens, heads}, "weight_a");
  auto weight_b = alloc_fragment(f32, {tokens, heads}, "weight_b");
  auto merged = alloc_fragment(f32, {tokens, heads}, "merged");

  const auto merge_part = [&] {
    copy(part(Va), a);
    copy(part(Vb), b);
    copy(sums(Sa), weight_a);
    copy(sums(Sb), weight_b);
    for (auto [i, j] : parallel(tokens, heads)) {
      const Expr log_a = log_weight(weight_a(i, j));
      const Expr log_b = log_weight(weight_b(i, j));
      const Expr top = offset_for(max(log_a, log_b));
      const Expr share_a = power(base, log_a - top);
      const Expr share_b = power(base, log_b - top);
      const Expr sum = share_a + share_b;
      const Expr reciprocal = 1 / max(sum, 1);  // one share is 1 unless both states are empty
      weight_a(i, j) = share_a * reciprocal;
      weight_b(i, j) = share_b * reciprocal;
      merged(i, j) = top + logarithm(base, sum);
    }
    for (auto [i, j, d] : parallel(tokens, heads, columns))
      a(i, j, d) = weighted(weight_a(i, j), a(i, j, d)) + weighted(weight_b(i, j), b(i, j, d));
    copy(a, part(V));
    if (S) when(n == 0, [&] { copy(merged, sums(*S)); });
  };
  if (Mask)
    when((*Mask)(t), merge_part);
  else
    merge_part();
  return k.finish();
}

}  // namespace

Program merge_state(LogBase base, const MergeStateConfig& config) { return merge(base, config, false); }

Program merge_state_in_place(LogBase base, const MergeStateConfig& config) {
  return merge(base, config, true);
}

}  // namespace tl::kernels
