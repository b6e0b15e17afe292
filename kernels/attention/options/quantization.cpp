#include "kernels/attention/options/quantization.h"

namespace tl::kernels {

HeadScales::HeadScales(Kernel& k, const std::string& name, const Expr& batches, const Expr& key_heads)
    : name_(name),
      batches_(k.dims(Size{(name + "_B").c_str(), 1})),
      heads_(k.dims(Size{(name + "_H").c_str(), 1})),
      tensor_(k.input(name, f32, {batches_, heads_})) {
  k.require((batches_ == 1 || batches_ == batches) && (heads_ == 1 || heads_ == key_heads),
            "'" + name + "' must have one batch or all, and one head or those of the keys");
}

Expr HeadScales::at(const Expr& batch, const Expr& key_head) const {
  return tensor_(min(batch, batches_ - 1), min(key_head, heads_ - 1));
}

void HeadScales::check_at(const Expr& batch, const Expr& key_head) const {
  const Expr scale = at(batch, key_head);
  check(scale >= 0 && scale < infinity, "each of '" + name_ + "' must be finite, and not negative");
}

Quantization Quantization::declare(Kernel& k, const Operands& operands) {
  const AttentionArguments& has = operands.config.arguments;
  const auto scales = [&](bool is_given, const char* name) {
    return is_given ? std::optional(HeadScales(k, name, operands.sizes.batches, operands.sizes.key_heads))
                    : std::nullopt;
  };
  const std::optional<HeadScales> of_queries = scales(has.q_scale, "q_scale");
  const std::optional<HeadScales> of_keys = scales(has.k_scale, "k_scale");
  return {of_queries, of_keys, has.latent ? of_keys : scales(has.v_scale, "v_scale")};
}

void Quantization::check(const QueryTile& tile) const {
  for (const std::optional<HeadScales>& scales : {q, k, v})
    if (scales) scales->check_at(tile.batch, tile.key_head);
}

std::optional<Expr> Quantization::of_scores(const QueryTile& tile) const {
  if (!q && !k) return std::nullopt;
  const Expr of_queries = q ? q->at(tile.batch, tile.key_head) : Expr(1.0);
  return k ? of_queries * k->at(tile.batch, tile.key_head) : of_queries;
}

std::optional<Expr> Quantization::of_values(const QueryTile& tile) const {
  return v ? std::optional(v->at(tile.batch, tile.key_head)) : std::nullopt;
}

}  // namespace tl::kernels
