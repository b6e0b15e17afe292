// The gradients of one chunk, given its state R and the gradient d_R at its end. With e the errors of the
// delta rule, or v without it, and decays left out:
//
//   d_q = scale (d_o R^T + P beta k)                  P = d_o e^T, up to the diagonal
//   d_k = beta d_write + d_read                       N = -d_v e^T, below it, and only under the delta rule
//   d_write = e d_R^T + scale P^T q + N^T k           d_beta = k . d_write
//   d_read = -d_v R^T + N beta k
//
// A gate fades all that was written before it and is read after it. So its gradient is all that is read from
// its token on, less all that is written from there on. The fragments here have a row for each channel, and
// the products are all in bf16, whose range no gradient leaves.
#include "kernels/linear/gradients.h"

#include <numeric>

#include "kernels/linear/decays.h"
#include "kernels/linear/factors.h"

namespace tl::kernels {
namespace {

// A warpgroup has 64 channels. With the most to hold, two of them share the work on the pairs, and so avoid
// spills.
int64_t channels_at_once(const LinearAttentionConfig& config) {
  const bool holds_most = config.beta && config.gating == Gating::channel && config.arch == "sm_90a";
  return std::gcd(key_columns(config), holds_most ? 128 : 64);
}

Buffer zero_vector(int64_t size, const char* name) {
  auto vector = alloc_fragment(f32, {size}, name);
  clear(vector);
  return vector;
}

class ChunkGradients {
 public:
  ChunkGradients(const LinearInputs& in, const GradientTensors& tensors, const Chunk& chunk)
      : in_(in), tensors_(tensors), chunk_(chunk), channels_(channels_at_once(in.config)) {
    for (const Expr t : parallel(kChunk)) beta_(t) = in.strength_of(chunk.tokens, t, chunk.head);
    find_pairs();
  }

  void run() const {
    for (const Expr first : serial(0, in_.depth, channels_)) differentiate_channels(first);
    if (tensors_.gate_parts || in_.config.gating == Gating::token)
      cumsum(balances_, balances_, 0, {.reverse = true});
    for (const Expr t : parallel(kChunk)) {
      const Expr d_gate = balances_(t) - reads_(t);
      if (tensors_.d_beta) in_.at(*tensors_.d_beta, chunk_.tokens, t, {chunk_.head}) = d_beta_(t);
      if (tensors_.gate_parts)
        (*tensors_.gate_parts)(chunk_.number, chunk_.head, t) =
            if_then_else(t < chunk_.tokens.count, d_gate, 0);
      if (in_.config.gating == Gating::token)
        in_.at(tensors_.d_gates.value(), chunk_.tokens, t, {chunk_.head}) = d_gate;
    }
  }

 private:
  struct ValueTiles {
    Expr column;
    Buffer d_o, errors;
    std::optional<Buffer> d_v;
  };
  // Of a block of channels.
  struct Sums {
    Buffer d_q, d_write, d_read;
    Buffer passing;  // what is read after the chunk
  };

  [[nodiscard]] Buffer load(const Buffer& tensor, const Expr& head, const Expr& column,
                            int64_t columns) const {
    auto tile = alloc_shared(bf16, {kChunk, columns}, "token_tile");
    in_.load(tensor, chunk_.tokens, head, column, tile);
    return tile;
  }

  void for_each_block_of_values(const std::function<void(const ValueTiles&)>& body) const {
    const int64_t columns = in_.config.block_values;
    for (const Expr column : serial(0, in_.config.value_dim, columns)) {
      const auto of_head = [&](const Buffer& tensor) { return load(tensor, chunk_.head, column, columns); };
      const Buffer errors =
          tensors_.errors ? alloc_shared(bf16, {kChunk, columns}, "error_tile") : of_head(in_.v);
      if (tensors_.errors)
        copy((*tensors_.errors)(chunk_.number, chunk_.head, all, range(column, columns)), errors);
      body({column, of_head(tensors_.d_o), errors,
            in_.config.beta ? std::optional(of_head(tensors_.d_v)) : std::nullopt});
    }
  }

  // Levels only choose among the pairs, so one rounding serves them all.
  [[nodiscard]] Buffer alloc_like_pairs(const char* name) const {
    return alloc_shared(in_.config.gating == Gating::channel ? bf16 : f32, {kChunk, kChunk}, name);
  }

  void find_pairs() {
    const Buffer of_queries = zeros(kChunk, kChunk);
    const auto of_keys = in_.config.beta ? std::optional(zeros(kChunk, kChunk)) : std::nullopt;
    for_each_block_of_values([&](const ValueTiles& tiles) {
      gemm(tiles.d_o, tiles.errors, of_queries, {.transpose_b = true});
      if (of_keys) gemm(tiles.d_v.value(), tiles.errors, *of_keys, {.transpose_b = true});
    });
    for (auto [t, s] : parallel(kChunk, kChunk)) pairs_(t, s) = of_queries(t, s) * in_.scale;
    for (const Expr t : parallel(kChunk)) diagonal_(t) = pairs_(t, t);
    if (of_keys)
      copy(computed_like(*of_keys, [&](const Expr& t, const Expr& s) { return -(*of_keys)(t, s); }),
           key_pairs_.emplace(alloc_like_pairs("key_pairs")));
  }

  [[nodiscard]] Sums through_states(const Expr& first, const Decays& decays, const Buffer& written) const {
    const Sums sums = {zeros(channels_, kChunk), zeros(channels_, kChunk), zeros(channels_, kChunk),
                       zero_vector(channels_, "passing")};
    for_each_block_of_values([&](const ValueTiles& tiles) {
      constexpr GemmOptions kBothTransposed = {.transpose_a = true, .transpose_b = true};
      auto state = alloc_shared(bf16, {in_.config.block_values, channels_}, "state_tile");
      auto d_state = alloc_shared(bf16, state.shape(), "d_state_tile");
      const Range columns = range(tiles.column, state.shape()[0]);
      copy(tensors_.states(chunk_.number, chunk_.head, columns, range(first, channels_)), state);
      copy(tensors_.d_states(chunk_.number, chunk_.head, columns, range(first, channels_)), d_state);
      gemm(state, tiles.d_o, sums.d_q, kBothTransposed);
      gemm(d_state, tiles.errors, sums.d_write, kBothTransposed);
      if (tiles.d_v) gemm(state, *tiles.d_v, sums.d_read, kBothTransposed);
      if (!tensors_.d_gates) return;
      const auto both = [&](const Expr& j, const Expr& d) { return cast(f32, state(j, d)) * d_state(j, d); };
      reduce_sum(computed_like(state, both), sums.passing, 0, {.clear = false});
    });
    for (auto [d, t] : parallel(channels_, kChunk)) {
      const Expr from_start = decays.from_start(d, t);
      sums.d_q(d, t) *= in_.scale * from_start;
      sums.d_write(d, t) *= decays.to_end(d, t);
      if (in_.config.beta) sums.d_read(d, t) *= -from_start;
    }
    if (!tensors_.d_gates) return sums;
    for (const Expr d : parallel(channels_)) sums.passing(d) *= decays.whole(d);
    const auto to_later = [&](const Expr& d, const Expr& t) { return written(d, t) * sums.d_write(d, t); };
    reduce_sum(computed_like(sums.d_q, to_later), sums.passing, 1, {.clear = false});
    return sums;
  }

  // What passes within the chunk from the keys that write to those queries or keys that read.
  struct Passage {
    Buffer pairs, readers, writers, d_readers, d_writers;
  };

  static void add_at_once(const Passage& passage, const Decays& decays) {
    auto weights = alloc_shared(bf16, {kChunk, kChunk}, "weights");
    for (auto [t, s] : parallel(kChunk, kChunk))
      weights(t, s) = if_then_else(s < t, passage.pairs(t, s) * decays.between(t, s), 0);
    gemm(passage.writers, weights, passage.d_readers, {.transpose_b = true});
    gemm(passage.readers, weights, passage.d_writers);
  }

  // At a level, each token either reads or writes.
  void add_level(const Passage& passage, const Level& level) const {
    auto weights = alloc_shared(bf16, {kChunk, kChunk}, "weights");
    auto faded = alloc_fragment(bf16, {channels_, kChunk}, "faded");
    for (auto [t, s] : parallel(kChunk, kChunk))
      weights(t, s) = if_then_else(level.parts(t, s), passage.pairs(t, s), 0);
    for (auto [d, t] : parallel(channels_, kChunk))
      faded(d, t) = if_then_else(level.is_after_cut(t), passage.readers(d, t), passage.writers(d, t)) *
                    level.factors(d, t);
    const Buffer sums = product(faded, weights);
    gemm(faded, weights, sums, {.transpose_b = true});
    for (auto [d, t] : parallel(channels_, kChunk)) {
      const auto added = [&, d = d, t = t](const Buffer& to) {
        return fma(sums(d, t), cast(f32, level.factors(d, t)), to(d, t));
      };
      passage.d_readers(d, t) =
          if_then_else(level.is_after_cut(t), added(passage.d_readers), passage.d_readers(d, t));
      passage.d_writers(d, t) =
          if_then_else(level.is_after_cut(t), passage.d_writers(d, t), added(passage.d_writers));
    }
  }

  // With a bonus, a token reads before its own gate.
  void add_to_gates(const Expr& first, const Formula& read, const Formula& written,
                    const Buffer& passing) const {
    const Buffer balances = filled(channels_, kChunk, [&](const Expr& d, const Expr& t) {
      return read(d, t) - written(d, t) + if_then_else(t == kChunk - 1, passing(d), 0);
    });
    if (in_.config.gating != Gating::channel) {
      reduce_sum(balances, balances_, 0, {.clear = false});
      if (in_.bonus) reduce_sum(computed_like(balances, read), reads_, 0, {.clear = false});
      return;
    }
    cumsum(balances, balances, 1, {.reverse = true});
    for (auto [d, t] : parallel(channels_, kChunk))
      in_.at(tensors_.d_gates.value(), chunk_.tokens, t, {chunk_.head, first + d}) =
          in_.bonus ? balances(d, t) - read(d, t) : Expr(balances(d, t));
  }

  void differentiate_channels(const Expr& first) const {
    const Buffer q = load(in_.q, in_.key_head(chunk_.head), first, channels_).transposed();
    const Buffer keys = load(in_.keys, in_.key_head(chunk_.head), first, channels_).transposed();
    const Decays decays(in_, chunk_, first, channels_, Decays::Use::later);
    const Buffer written = in_.config.beta ? alloc_shared(bf16, keys.shape(), "beta_k") : keys;
    if (in_.config.beta)
      for (auto [d, t] : parallel(channels_, kChunk)) written(d, t) = keys(d, t) * beta_(t);

    const Sums sums = through_states(first, decays, written);
    std::vector<Passage> passages = {{pairs_, q, written, sums.d_q, sums.d_write}};
    if (key_pairs_) passages.push_back({*key_pairs_, keys, written, sums.d_read, sums.d_write});
    for (const Passage& passage : passages) {
      if (in_.config.gating == Gating::channel)
        decays.for_each_level(bf16, [&](const Level& level) { add_level(passage, level); });
      else
        add_at_once(passage, decays);
    }
    const auto read = [&](const Expr& d, const Expr& t) {
      return in_.config.beta ? q(d, t) * sums.d_q(d, t) + keys(d, t) * sums.d_read(d, t)
                             : q(d, t) * sums.d_q(d, t);
    };
    if (tensors_.d_gates)
      add_to_gates(
          first, read, [&](const Expr& d, const Expr& t) { return written(d, t) * sums.d_write(d, t); },
          sums.passing);

    // No gate fades what a token gets from itself.
    for (auto [d, t] : parallel(channels_, kChunk)) {
      const Expr own = in_.bonus ? diagonal_(t) * in_.bonus(chunk_.head, first + d) : Expr(diagonal_(t));
      sums.d_q(d, t) += own * written(d, t);
      sums.d_write(d, t) += own * q(d, t);
    }
    if (tensors_.bonus_parts) {
      auto d_bonus = alloc_fragment(f32, {channels_}, "d_bonus");
      reduce_sum(computed_like(sums.d_q, [&](const Expr& d,
                                             const Expr& t) { return diagonal_(t) * q(d, t) * keys(d, t); }),
                 d_bonus, 1);
      copy(d_bonus, (*tensors_.bonus_parts)(chunk_.number, chunk_.head, range(first, channels_)));
    }
    if (in_.config.beta) {
      reduce_sum(computed_like(sums.d_q,
                               [&](const Expr& d, const Expr& t) { return keys(d, t) * sums.d_write(d, t); }),
                 d_beta_, 0, {.clear = false});
      for (auto [d, t] : parallel(channels_, kChunk))
        sums.d_write(d, t) = sums.d_write(d, t) * beta_(t) + sums.d_read(d, t);
    }
    in_.store(by_tokens(sums.d_q, in_.config.dtype), tensors_.q_of_heads, chunk_.tokens, chunk_.head, first);
    in_.store(by_tokens(sums.d_write, in_.config.dtype), tensors_.k_of_heads, chunk_.tokens, chunk_.head,
              first);
  }

  const LinearInputs& in_;
  const GradientTensors& tensors_;
  Chunk chunk_;
  int64_t channels_;
  Buffer beta_ = alloc_shared(f32, {kChunk}, "beta");
  Buffer pairs_ = alloc_like_pairs("pairs");  // scale P
  Buffer diagonal_ = alloc_shared(f32, {kChunk}, "diagonal");
  std::optional<Buffer> key_pairs_;  // N
  // Sums over the channels. A token's balance is what it reads less what it writes.
  Buffer d_beta_ = zero_vector(kChunk, "d_beta");
  Buffer balances_ = zero_vector(kChunk, "balances");
  Buffer reads_ = zero_vector(kChunk, "reads");
};

}  // namespace

void differentiate_chunks(Kernel& k, const LinearInputs& in, const Chunks& chunks,
                          const GradientTensors& tensors) {
  const bool is_wide = channels_at_once(in.config) > 64;
  const Chunk chunk = chunks.launch(
      k, in.heads,
      {.threads = is_wide ? 256 : 128, .blocks_per_sm = in.config.arch == "sm_90a" && !is_wide ? 2 : 0});
  // Some of the packed chunks have no rows, and no scan has stored anything for them.
  when(chunk.tokens.rows > 0, [&] { ChunkGradients(in, tensors, chunk).run(); });
}

}  // namespace tl::kernels
