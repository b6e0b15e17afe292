#include "kernels/linear/terms.h"

namespace tl::kernels {
namespace {

// The rows of a chunk's vectors, which have a column for each token.
constexpr int kSum = 0;
constexpr int kUnit = 0;  // of the scores, if they are stored, in place of the sums
constexpr int kFromStart = 1;
constexpr int kToEnd = 2;
constexpr int kStrength = 3;
constexpr int kVectors = 4;

Buffer load_keys(const LinearInputs& in, const Buffer& tensor, const Chunk& chunk, const char* name) {
  auto tile = alloc_shared(in.config.dtype, {in.chunk, in.depth}, name);
  in.load(tensor, chunk.tokens, in.key_head(chunk.head), 0, tile);
  return tile;
}

// For gates that all channels share. The diagonal stays as it is.
void fade_pairs(const Decays& decays, const Buffer& pairs) {
  for (auto [t, s] : parallel(kChunk, kChunk))
    pairs(t, s) = if_then_else(s <= t, pairs(t, s) * decays.between(t, s), 0);
}

// What makes all of a tile fit f16.
Expr unit_of_tile(const Buffer& tile, DType rounded_to) {
  if (rounded_to == tile.dtype()) return cast(f32, 1);
  auto greatest = alloc_fragment(f32, {1}, "greatest");
  reduce_absmax(tile, greatest, {0, 1});
  return max(greatest(0), 0x1p-40) * 0x1p-15;
}

Buffer load_strengths(const LinearInputs& in, const Chunk& chunk, const Buffer& vectors) {
  auto beta = alloc_shared(f32, {kChunk}, "strengths");
  if (!in.strength) return beta;
  for (const Expr t : parallel(kChunk)) {
    const Expr given = in.strength_of(chunk.tokens, t, chunk.head);
    beta(t) = given;
    vectors(kStrength, t) = given;
  }
  return beta;
}

// A token's own key reaches it without decay, and with the bonus.
void set_diagonal(const LinearInputs& in, const Expr& head, const Buffer& q, const Buffer& keys,
                  const Buffer& scores) {
  if (!in.bonus) {
    const Buffer own = product(q, keys, {.transpose_b = true});
    for (auto [t, s] : parallel(kChunk, kChunk)) scores(t, s) = if_then_else(s == t, own(t, s), scores(t, s));
    return;
  }
  auto own = alloc_fragment(f32, {kChunk}, "own_scores");
  const auto term = [&](const Expr& t, const Expr& d) { return in.bonus(head, d) * q(t, d) * keys(t, d); };
  reduce_sum(computed_like(q, term), own, 1);
  for (auto [t, s] : parallel(kChunk, kChunk)) scores(t, s) = if_then_else(s == t, own(t), scores(t, s));
}

}  // namespace

Terms::Terms(Kernel& k, const LinearInputs& in, const Chunks& chunks) : in_(in) {
  const LinearAttentionConfig& config = in.config;
  if (config.gating <= Gating::head && !in.strength) return;
  const int64_t depth = in.depth;
  const auto tiles = [&](const char* name, DType dtype, int64_t rows, int64_t columns) {
    return k.workspace(name, dtype, {chunks.count(), in.heads, rows, columns});
  };
  vectors_.emplace(tiles("vectors", f32, kVectors, kChunk));
  if (config.beta) inverse_.emplace(tiles("inverses", f16, kChunk, kChunk));
  if (config.gating != Gating::channel) {
    const bool is_roomy = config.beta && config.arch == "sm_90a" && depth <= 128;
    find_for_tokens(
        chunks.launch(k, in.heads, {.threads = config.beta ? 128 : 32, .blocks_per_sm = is_roomy ? 6 : 0}));
    return;
  }
  faded_.emplace(Faded{
      tiles("faded_q", config.dtype, depth, kChunk), tiles("writing_keys", pair_type(config), depth, kChunk),
      tiles("scores", pair_type(config), kChunk, kChunk), tiles("decays", f32, 1, depth),
      config.beta ? std::optional(tiles("reading_keys", config.dtype, depth, kChunk)) : std::nullopt});
  find_for_channels(
      chunks.launch(k, in.heads, {.blocks_per_sm = config.arch == "sm_90a" && depth <= 128 ? 2 : 0}));
}

void Terms::invert(const Chunk& chunk, const Buffer& pairs, const Buffer& beta) const {
  for (auto [t, s] : parallel(kChunk, kChunk)) pairs(t, s) *= beta(s);
  invert_triangular(pairs, inverse_.value()(chunk.number, chunk.head, all, all),
                    {.unit_diagonal = true, .tf32 = true});
}

void Terms::find_for_tokens(const Chunk& chunk) const {
  const Buffer vectors = vectors_.value()(chunk.number, chunk.head, all, all);
  const auto keys = inverse_ ? std::optional(load_keys(in_, in_.keys, chunk, "k_tile")) : std::nullopt;
  const Buffer beta = load_strengths(in_, chunk, vectors);
  const Decays decays(in_, chunk, 0, 1, Decays::Use::first);
  for (const Expr t : parallel(kChunk)) {
    vectors(kSum, t) = decays.sum(0, t);
    vectors(kFromStart, t) = decays.from_start(0, t);
    vectors(kToEnd, t) = in_.strength ? decays.to_end(0, t) * beta(t) : decays.to_end(0, t);
  }
  if (!keys) return;
  const Buffer pairs = product(*keys, *keys, {.transpose_b = true});
  fade_pairs(decays, pairs);
  invert(chunk, pairs, beta);
}

void Terms::find_for_channels(const Chunk& chunk) const {
  const Faded& faded = faded_.value();
  const int64_t depth = in_.depth;
  const auto own = [&](const Buffer& workspace) { return workspace(chunk.number, chunk.head, all, all); };
  const Buffer q_tile = load_keys(in_, in_.q, chunk, "q_tile");
  const Buffer k_tile = load_keys(in_, in_.keys, chunk, "k_tile");
  const Buffer beta = load_strengths(in_, chunk, own(vectors_.value()));
  const Decays decays(in_, chunk, 0, depth, Decays::Use::first);
  const Buffer q = q_tile.transposed();
  const Buffer keys = k_tile.transposed();

  const auto store = [&](const Buffer& workspace, const Formula& element) {
    copy(filled(depth, kChunk, element), own(workspace));
  };
  store(faded.queries, [&](const Expr& d, const Expr& t) { return q(d, t) * decays.from_start(d, t); });
  store(faded.writing_keys, [&](const Expr& d, const Expr& t) { return keys(d, t) * decays.to_end(d, t); });
  if (faded.reading_keys)
    store(*faded.reading_keys,
          [&](const Expr& d, const Expr& t) { return keys(d, t) * decays.from_start(d, t); });
  for (const Expr d : parallel(depth)) own(faded.whole)(0, d) = decays.whole(d);

  const Buffer of_queries = zeros(kChunk, kChunk);
  const auto of_keys = inverse_ ? std::optional(zeros(kChunk, kChunk)) : std::nullopt;
  // A level has only the queries after its cuts and the keys before them, so one tile holds both.
  auto mixed = alloc_shared(pair_type(in_.config), q.shape(), "faded_q_and_k");
  auto faded_keys = alloc_shared(mixed.dtype(), q.shape(), "faded_keys");
  const Expr unit = unit_of_tile(q_tile, mixed.dtype());
  decays.for_each_level(f32, [&](const Level& level) {
    for (auto [d, t] : parallel(depth, kChunk)) {
      const Expr key = keys(d, t);
      mixed(d, t) = if_then_else(level.is_after_cut(t), q(d, t) * (1 / unit), key) * level.factors(d, t);
      if (of_keys) faded_keys(d, t) = key * level.factors(d, t);
    }
    const auto meet = [&](const Buffer& tokens, const Buffer& pairs) {
      const Buffer all_pairs = product(tokens, tokens, {.transpose_a = true});
      for (auto [t, s] : parallel(kChunk, kChunk))
        pairs(t, s) = if_then_else(level.parts(t, s), all_pairs(t, s), pairs(t, s));
    };
    meet(mixed, of_queries);
    if (of_keys) meet(faded_keys, *of_keys);
  });
  for (auto [t, s] : parallel(kChunk, kChunk)) of_queries(t, s) *= unit;
  set_diagonal(in_, chunk.head, q_tile, k_tile, of_queries);
  if (in_.strength)
    for (auto [t, s] : parallel(kChunk, kChunk)) of_queries(t, s) *= beta(s);
  const Factor scores = rounded(of_queries, faded.scores.dtype());
  copy(scores.values, own(faded.scores));
  if (scores.units) copy(*scores.units, own(vectors_.value())(kUnit, all));
  if (of_keys) invert(chunk, *of_keys, beta);
}

ChunkTerms::ChunkTerms(const Terms& terms, const std::optional<SteadyDecays>& steady, const Chunk& chunk)
    : terms_(terms), in_(terms.in_), steady_(steady), chunk_(chunk) {
  if (terms.vectors_) vectors_.emplace(loaded(*terms.vectors_, "vectors"));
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
  return terms_.faded_ ? loaded(terms_.faded_->queries, "q_tile").transposed()
                       : plain(queries_, in_.q, "q_tile");
}

Buffer ChunkTerms::reading_keys() {
  return terms_.faded_ ? loaded(terms_.faded_->reading_keys.value(), "k_tile").transposed()
                       : plain(keys_, in_.keys, "k_tile");
}

Buffer ChunkTerms::writing_keys() {
  return terms_.faded_ ? loaded(terms_.faded_->writing_keys, "k_tile").transposed()
                       : plain(keys_, in_.keys, "k_tile");
}

Expr ChunkTerms::from_start(const Expr& t) const {
  if (terms_.faded_) return 1.0;
  return steady_ ? steady_->from_start(t) : vector(kFromStart)(t);
}

Expr ChunkTerms::to_end(const Expr& t) const {
  if (terms_.faded_) return in_.strength ? Expr(vector(kStrength)(t)) : Expr(1.0);
  return steady_ ? steady_->to_end(t, chunk_.tokens.count) : vector(kToEnd)(t);
}

Expr ChunkTerms::whole(const Expr& d) const {
  if (steady_) return steady_->after(chunk_.tokens.count);
  return whole_ ? Expr((*whole_)(0, d)) : exp2(vector(kSum)(kChunk - 1));
}

Buffer ChunkTerms::inverse() const { return loaded(terms_.inverse_.value(), "inverse"); }

std::function<Factor()> ChunkTerms::start_scores() {
  const bool has_units = pair_type(in_.config) == f16;
  if (terms_.faded_) {
    return [=, this] {
      return Factor{loaded(terms_.faded_.value().scores, "scores"),
                    has_units ? std::optional(vector(kUnit)) : std::nullopt};
    };
  }
  // One product costs less than to store and load its result.
  const Buffer q = queries();
  const Buffer keys = writing_keys();
  const Buffer pairs = product(q, keys, {.transpose_b = true});
  return [=, this] {
    if (steady_)
      for (auto [t, s] : parallel(in_.chunk, in_.chunk)) pairs(t, s) *= steady_->between(t, s);
    else
      fade_pairs(Decays(in_, vector(kSum)), pairs);
    if (in_.bonus) set_diagonal(in_, chunk_.head, q, keys, pairs);
    if (in_.strength)
      for (auto [t, s] : parallel(kChunk, kChunk)) pairs(t, s) *= vector(kStrength)(s);
    Factor scores = rounded(pairs, alloc_shared(pair_type(in_.config), pairs.shape(), "scores"));
    if (!scores.units) return scores;
    auto units = alloc_shared(f32, {in_.chunk}, "score_units");
    copy(*scores.units, units);
    return Factor{scores.values, units};
  };
}

}  // namespace tl::kernels
