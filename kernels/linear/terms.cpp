#include "kernels/linear/terms.h"

#include "kernels/linear/host/configuration.h"

namespace tl::kernels {
namespace {

// The rows of a chunk's vectors, which have a column for each token.
constexpr int kSum = 0;
constexpr int kUnit = 0;  // of the scores, if they are stored, in place of the sums
constexpr int kFromStart = 1;
constexpr int kToEnd = 2;
constexpr int kBeta = 3;
constexpr int kVectors = 4;

Buffer load_keys(const LinearInputs& in, const Buffer& tensor, const Chunk& chunk, const char* name) {
  auto tile = alloc_shared(in.config.dtype, {kChunk, key_columns(in.config)}, name);
  in.load(tensor, chunk.tokens, in.key_head(chunk.head), 0, tile);
  return tile;
}

// What each token's query, and under the delta rule its key, gets from each earlier key.
struct Pairs {
  std::optional<Buffer> of_queries, of_keys;
};

Pairs meet_in_levels(const LinearInputs& in, const Decays& decays, const Buffer& q, const Buffer& keys) {
  const int64_t depth = keys.shape()[1];
  const Buffer of_queries = zeros(kChunk, kChunk);
  const auto of_keys = in.beta ? std::optional(zeros(kChunk, kChunk)) : std::nullopt;
  const Factor queries =
      rounded(filled(kChunk, depth, [&](const Expr& t, const Expr& d) { return Expr(q(t, d)); }),
              pair_type(in.config));
  auto faded_q = alloc_fragment(queries.values.dtype(), q.shape(), "faded_q");
  auto faded_keys = alloc_shared(faded_q.dtype(), q.shape(), "faded_keys");
  decays.for_each_level([&](const Level& level) {
    for (auto [t, d] : parallel(kChunk, depth)) {
      const Expr factor = level.factor(t, d);
      faded_q(t, d) = queries.values(t, d) * factor;
      faded_keys(t, d) = keys(t, d) * factor;
    }
    const auto add = [&](const Buffer& readers, const Buffer& sums) {
      const Buffer all_pairs = product(readers, faded_keys, {.transpose_b = true});
      for (auto [t, s] : parallel(kChunk, kChunk)) sums(t, s) += level.pair(t, s, all_pairs(t, s));
    };
    add(faded_q, of_queries);
    if (of_keys) add(faded_keys, *of_keys);
  });
  if (queries.units)
    for (auto [t, s] : parallel(kChunk, kChunk)) of_queries(t, s) *= queries.unit(t);
  return {of_queries, of_keys};
}

// For gates that all channels share. The diagonal stays as it is.
Buffer meet_at_once(const Decays& decays, const Buffer& readers, const Buffer& keys) {
  const Buffer pairs = product(readers, keys, {.transpose_b = true});
  for (auto [t, s] : parallel(kChunk, kChunk))
    pairs(t, s) = if_then_else(s <= t, pairs(t, s) * decays.between(t, s), 0);
  return pairs;
}

// A token's own key reaches it without decay, and with the bonus.
void set_diagonal(const LinearInputs& in, const Expr& head, const Buffer& q, const Buffer& keys,
                  const Buffer& scores) {
  const auto with_bonus = [&](const Expr& t, const Expr& d) { return q(t, d) * in.bonus.value()(head, d); };
  const Factor queries =
      in.bonus ? rounded(filled(kChunk, q.shape()[1], with_bonus), q.dtype()) : Factor{q, std::nullopt};
  const Buffer own = product(queries.values, keys, {.transpose_b = true});
  for (auto [t, s] : parallel(kChunk, kChunk))
    scores(t, s) = if_then_else(s == t, own(t, s) * queries.unit(t), scores(t, s));
}

}  // namespace

Terms::Terms(Kernel& k, const LinearInputs& in, const Chunks& chunks)
    : in_(in), vectors_(k.workspace("vectors", f32, {chunks.count(), in.heads, kVectors, kChunk})) {
  const LinearAttentionConfig& config = in.config;
  const int64_t depth = key_columns(config);
  const auto tiles = [&](const char* name, DType dtype, int64_t columns) {
    return k.workspace(name, dtype, {chunks.count(), in.heads, kChunk, columns});
  };
  if (config.beta) inverse_.emplace(tiles("inverses", f16, kChunk));
  if (config.gating == Gating::channel) {
    faded_.emplace(
        Faded{tiles("faded_q", config.dtype, depth), tiles("writing_keys", pair_type(config), depth),
              tiles("scores", pair_type(config), kChunk),
              k.workspace("decays", f32, {chunks.count(), in.heads, 1, depth}),
              config.beta ? std::optional(tiles("reading_keys", config.dtype, depth)) : std::nullopt});
  }
  find(chunks.launch(k, in.heads, {.threads = inverse_ || faded_ ? 0 : 32}));
}

void Terms::find(const Chunk& chunk) const {
  const int64_t depth = key_columns(in_.config);
  const auto own = [&](const Buffer& workspace) { return workspace(chunk.number, chunk.head, all, all); };
  const Buffer vectors = own(vectors_);
  const auto beta = [&](const Expr& t) { return in_.read(in_.beta.value(), chunk.tokens, t, {chunk.head}); };
  const auto keys =
      faded_ || inverse_ ? std::optional(load_keys(in_, in_.keys, chunk, "k_tile")) : std::nullopt;
  const auto q = faded_ ? std::optional(load_keys(in_, in_.q, chunk, "q_tile")) : std::nullopt;
  const Decays decays(in_, chunk, 0, depth, /*checks=*/true);
  for (const Expr t : parallel(kChunk)) {
    if (!faded_) vectors(kSum, t) = decays.sum(t, 0);
    vectors(kFromStart, t) = faded_ ? Expr(1.0) : decays.from_start(t, 0);
    vectors(kToEnd, t) = faded_ ? Expr(1.0) : decays.to_end(t, 0);
    vectors(kBeta, t) = in_.beta ? beta(t) : Expr(1.0);
  }
  if (!keys) return;
  const Pairs pairs =
      q ? meet_in_levels(in_, decays, *q, *keys) : Pairs{std::nullopt, meet_at_once(decays, *keys, *keys)};
  if (faded_) {
    set_diagonal(in_, chunk.head, q.value(), *keys, pairs.of_queries.value());
    const Factor scores = rounded(*pairs.of_queries, faded_->scores.dtype());
    copy(scores.values, own(faded_->scores));
    for (const Expr t : parallel(kChunk)) vectors(kUnit, t) = scores.unit(t);
    for (auto [t, d] : parallel(kChunk, depth)) {
      const auto store = [&, t = t, d = d](const Buffer& workspace, const Expr& value) {
        workspace(chunk.number, chunk.head, t, d) = value;
      };
      const Expr from_start = decays.from_start(t, d);
      store(faded_->queries, (*q)(t, d) * from_start);
      store(faded_->writing_keys, (*keys)(t, d) * decays.to_end(t, d));
      if (faded_->reading_keys) store(*faded_->reading_keys, (*keys)(t, d) * from_start);
    }
    for (const Expr d : parallel(depth)) own(faded_->whole)(0, d) = decays.whole(d);
  }
  if (!inverse_) return;
  const Buffer& system = pairs.of_keys.value();
  for (auto [t, s] : parallel(kChunk, kChunk)) system(t, s) *= beta(s);
  invert_triangular(system, own(*inverse_), {.unit_diagonal = true, .tf32 = true});
}

ChunkTerms::ChunkTerms(const Terms& terms, const Chunk& chunk)
    : terms_(terms), in_(terms.in_), chunk_(chunk), vectors_(loaded(terms.vectors_, "vectors")) {
  if (terms.faded_) whole_.emplace(loaded(terms.faded_->whole, "decays"));
}

Buffer ChunkTerms::loaded(const Buffer& workspace, const char* name) const {
  const Buffer own = workspace(chunk_.number, chunk_.head, all, all);
  auto tile = alloc_shared(own.dtype(), own.shape(), name);
  copy(own, tile);
  return tile;
}

Buffer ChunkTerms::plain(std::optional<Buffer>& tile, const Buffer& tensor, const char* name) const {
  return tile ? *tile : tile.emplace(load_keys(in_, tensor, chunk_, name));
}

Buffer ChunkTerms::queries() {
  return terms_.faded_ ? loaded(terms_.faded_->queries, "q_tile") : plain(queries_, in_.q, "q_tile");
}

Buffer ChunkTerms::reading_keys() {
  return terms_.faded_ ? loaded(terms_.faded_->reading_keys.value(), "k_tile")
                       : plain(keys_, in_.keys, "k_tile");
}

Buffer ChunkTerms::writing_keys() {
  return terms_.faded_ ? loaded(terms_.faded_->writing_keys, "k_tile") : plain(keys_, in_.keys, "k_tile");
}

Expr ChunkTerms::from_start(const Expr& t) const {
  return terms_.faded_ ? Expr(1.0) : vectors_(kFromStart, t);
}
Expr ChunkTerms::to_end(const Expr& t) const { return terms_.faded_ ? Expr(1.0) : vectors_(kToEnd, t); }
Expr ChunkTerms::beta(const Expr& t) const { return vectors_(kBeta, t); }
Expr ChunkTerms::whole(const Expr& d) const {
  return whole_ ? Expr((*whole_)(0, d)) : exp2(vectors_(kSum, kChunk - 1));
}
Buffer ChunkTerms::inverse() const { return loaded(terms_.inverse_.value(), "inverse"); }

Factor ChunkTerms::scores() {
  const bool has_units = pair_type(in_.config) == f16;
  if (terms_.faded_)
    return {loaded(terms_.faded_->scores, "scores"),
            has_units ? std::optional(vectors_(kUnit, all)) : std::nullopt};
  // One product costs less than to store and load its result.
  const Buffer q = queries();
  const Buffer keys = writing_keys();
  const Buffer pairs = meet_at_once(Decays(in_, vectors_(kSum, all)), q, keys);
  if (in_.bonus) set_diagonal(in_, chunk_.head, q, keys, pairs);
  const Factor scores = rounded(pairs, alloc_shared(pair_type(in_.config), pairs.shape(), "scores"));
  if (!scores.units) return scores;
  auto units = alloc_shared(f32, {kChunk}, "score_units");
  copy(*scores.units, units);
  return {scores.values, units};
}

}  // namespace tl::kernels
