// The gradients of linear attention. A scan forward finds each chunk's state R again, and one backward its
// gradient d_R, and d_v. The chunks are then independent. With e the errors of the delta rule, or v without
// it, and decays left out:
//
//   d_q = scale (d_o R^T + P beta k)                  P = d_o e^T, up to the diagonal
//   d_k = beta d_write + d_read                       N = -d_v e^T, below it, and only under the delta rule
//   d_write = e d_R^T + scale P^T q + N^T k           d_beta = k . d_write
//   d_read = -d_v R^T + N beta k
//
// A gate fades all that was written before it and is read after it. So its gradient is all that is read from
// its token on, less all that is written from there on.
#include <numeric>

#include "kernels/host/parameters.h"
#include "kernels/linear/host/configuration.h"
#include "kernels/linear/scan.h"
#include "kernels/linear/steps.h"

namespace tl::kernels {
namespace {

class Gradients {
 public:
  Gradients(Kernel& k, const LinearInputs& in, const Chunks& chunks)
      : in_(in),
        config_(in.config),
        chunks_(chunks),
        channels_(std::gcd(key_columns(config_), has_little_shared_memory(config_.arch) ? 32 : 64)),
        columns_(config_.block_values),
        d_o_(k.input("d_o", config_.dtype, in.for_each_token({in.heads, config_.value_dim}))),
        d_q_(k.output("d_q", config_.dtype, in.for_each_token({in.key_heads, config_.key_dim}))),
        d_k_(k.output("d_k", config_.dtype, in.for_each_token({in.key_heads, config_.key_dim}))),
        d_v_(k.output("d_v", config_.dtype, in.for_each_token({in.heads, config_.value_dim}))),
        q_of_heads_(config_.grouped_heads ? k.workspace("d_q_of_heads", config_.dtype,
                                                        in.for_each_token({in.heads, config_.key_dim}))
                                          : d_q_),
        k_of_heads_(config_.grouped_heads ? k.workspace("d_k_of_heads", config_.dtype,
                                                        in.for_each_token({in.heads, config_.key_dim}))
                                          : d_k_),
        states_(
            k.workspace("states", bf16, {chunks.count(), in.heads, config_.value_dim, key_columns(config_)})),
        d_states_(k.workspace("d_states", bf16,
                              {chunks.count(), in.heads, config_.value_dim, key_columns(config_)})) {
    if (in.log_decay) d_gates_.emplace(k.output("d_log_decay", f32, in.shape_of_gates()));
    if (config_.gating == Gating::head)
      gate_parts_.emplace(k.workspace("d_log_decay_parts", f32, {chunks.count(), in.heads, kChunk}));
    if (in.beta) d_beta_.emplace(k.output("d_beta", f32, in.for_each_token({in.heads})));
    if (in.beta)
      errors_.emplace(
          k.workspace("errors", bf16, {chunks.count(), in.heads, kChunk, round_up(config_.value_dim, 8)}));
    if (in.bonus) d_bonus_.emplace(k.output("d_bonus", f32, {in.heads, config_.key_dim}));
    if (in.bonus)
      bonus_parts_.emplace(
          k.workspace("d_bonus_parts", f32, {chunks.count(), in.heads, key_columns(config_)}));
  }

  void scan(Kernel& k) const {
    const auto d_new_state =
        config_.state_out ? std::optional(k.input("d_new_state", f32, in_.shape_of_state())) : std::nullopt;
    const auto d_state =
        config_.state_in ? std::optional(k.output("d_state", f32, in_.shape_of_state())) : std::nullopt;
    const Terms terms(k, in_, chunks_);
    const Scans scans(k, in_, chunks_);
    scans.run(k, Direction::forward, in_.state, std::nullopt,
              [&](const Chunk& chunk, const Expr& column, const Buffer& state, bool wants_results) {
                step_forward(
                    in_, terms, chunk, column, state,
                    wants_results ? ForwardResults{.states = states_, .errors = errors_} : ForwardResults{});
              });
    scans.run(k, Direction::backward, d_new_state, d_state,
              [&](const Chunk& chunk, const Expr& column, const Buffer& state, bool wants_results) {
                step_backward(in_, terms, d_o_, chunk, column, state,
                              wants_results ? std::optional(BackwardResults{d_v_, d_states_}) : std::nullopt);
              });
  }

  void differentiate_chunks(Kernel& k) const {
    const Chunk chunk =
        chunks_.launch(k, in_.heads, {.threads = 128, .blocks_per_sm = config_.arch == "sm_90a" ? 2 : 0});
    const auto vector = [](const char* name) {
      auto tile = alloc_fragment(f32, {kChunk}, name);
      clear(tile);
      return tile;
    };
    const Shared shared{vector("d_beta"), vector("balances"), vector("reads"),
                        alloc_shared(f32, {kChunk}, "beta")};
    for (const Expr t : parallel(kChunk))
      shared.beta(t) = in_.beta ? in_.read(*in_.beta, chunk.tokens, t, {chunk.head}) : Expr(1.0);
    // Some of the packed chunks have no rows, and no scan has stored anything for them.
    when(chunk.tokens.rows > 0, [&] {
      const Pairs pairs = find_pairs(chunk);
      for (const Expr n : serial(key_columns(config_) / channels_))
        differentiate_channels(chunk, n * channels_, pairs, shared);
    });
    if (gate_parts_ || config_.gating == Gating::token)
      cumsum(shared.balances, shared.balances, 0, {.reverse = true});
    for (const Expr t : parallel(kChunk)) {
      const Expr d_gate = shared.balances(t) - shared.reads(t);
      if (d_beta_) in_.at(*d_beta_, chunk.tokens, t, {chunk.head}) = shared.d_beta(t);
      if (gate_parts_)
        (*gate_parts_)(chunk.number, chunk.head, t) = if_then_else(t < chunk.tokens.count, d_gate, 0);
      if (config_.gating == Gating::token) in_.at(d_gates_.value(), chunk.tokens, t, {chunk.head}) = d_gate;
    }
    if (bonus_parts_)
      when(chunk.tokens.rows == 0, [&] { clear((*bonus_parts_)(chunk.number, chunk.head, all)); });
  }

  void add_up_heads(Kernel& k) const {
    const Chunk chunk = chunks_.launch(k, in_.key_heads, {});
    auto part = alloc_fragment(f32, {kChunk, channels_}, "part");
    for (const auto& [from, to] : {std::pair(q_of_heads_, d_q_), std::pair(k_of_heads_, d_k_)}) {
      for (const Expr n : serial(key_columns(config_) / channels_)) {
        const Buffer sum = zeros(kChunk, channels_);
        for (const Expr member : serial(in_.group())) {
          in_.load(from, chunk.tokens, chunk.head * in_.group() + member, n * channels_, part);
          for (auto [t, d] : parallel(kChunk, channels_)) sum(t, d) += part(t, d);
        }
        in_.store(sum, to, chunk.tokens, chunk.head, n * channels_);
      }
    }
  }

  // For the inputs that all tokens share.
  void add_up_chunks(Kernel& k) const {
    constexpr int64_t kAtOnce = 32;
    const Expr head = k.grid(in_.heads);
    const auto sum_of = [&](const Buffer& parts, int64_t columns) {
      const Buffer sums = zeros(kAtOnce, columns);
      for (const Expr n : serial(ceildiv(chunks_.count(), kAtOnce)))
        for (auto [i, d] : parallel(kAtOnce, columns)) sums(i, d) += parts(n * kAtOnce + i, head, d);
      return sums;
    };
    if (gate_parts_) {
      auto total = alloc_fragment(f32, {1}, "d_log_decay");
      reduce_sum(sum_of(*gate_parts_, kChunk), total, {0, 1});
      d_gates_.value()(head) = total(0);
    }
    if (!bonus_parts_) return;
    auto totals = alloc_fragment(f32, {key_columns(config_)}, "d_bonus");
    reduce_sum(sum_of(*bonus_parts_, totals.shape()[0]), totals, 0);
    copy(totals, d_bonus_.value()(head, range(0, totals.shape()[0])));
  }

 private:
  // What the blocks of channels add to, and beta.
  struct Shared {
    Buffer d_beta;
    Buffer balances;  // what each token reads less what it writes, if all channels share its gate
    Buffer reads;
    Buffer beta;
  };
  // scale P and N
  struct Pairs {
    Buffer of_queries;
    std::optional<Buffer> of_keys;
  };
  struct ValueTiles {
    Buffer d_o, errors;
    std::optional<Buffer> d_v;
  };

  // The products are all in bf16, whose range no gradient leaves.
  void for_each_block_of_values(
      const Chunk& chunk, const std::function<void(const Expr& column, const ValueTiles&)>& body) const {
    for (const Expr n : serial(ceildiv(config_.value_dim, columns_))) {
      const auto load = [&](const Buffer& tensor, const char* name) {
        auto tile = alloc_shared(bf16, {kChunk, columns_}, name);
        if (errors_ && &tensor == &in_.v)
          copy((*errors_)(chunk.number, chunk.head, all, block(n, columns_)), tile);
        else
          in_.load(tensor, chunk.tokens, chunk.head, n * columns_, tile);
        return tile;
      };
      body(n * columns_, {load(d_o_, "d_o_tile"), load(in_.v, "error_tile"),
                          in_.beta ? std::optional(load(d_v_, "d_v_tile")) : std::nullopt});
    }
  }

  [[nodiscard]] Pairs find_pairs(const Chunk& chunk) const {
    const Buffer of_queries = zeros(kChunk, kChunk);
    const auto of_keys = in_.beta ? std::optional(zeros(kChunk, kChunk)) : std::nullopt;
    for_each_block_of_values(chunk, [&](const Expr&, const ValueTiles& tiles) {
      gemm(tiles.d_o, tiles.errors, of_queries, {.transpose_b = true});
      if (of_keys) gemm(tiles.d_v.value(), tiles.errors, *of_keys, {.transpose_b = true});
    });
    const auto kept = [&](const Buffer& sums, const Expr& factor) {
      auto tile = alloc_shared(f32, sums.shape(), "pairs");
      for (auto [t, s] : parallel(kChunk, kChunk)) tile(t, s) = sums(t, s) * factor;
      return tile;
    };
    return {kept(of_queries, in_.scale), of_keys ? std::optional(kept(*of_keys, -1)) : std::nullopt};
  }

  void differentiate_channels(const Chunk& chunk, const Expr& first, const Pairs& pairs,
                              const Shared& shared) const {
    const Decays decays(in_, chunk, first, channels_, /*checks=*/false);
    auto q = alloc_shared(config_.dtype, {kChunk, channels_}, "q_tile");
    auto keys = alloc_shared(config_.dtype, q.shape(), "k_tile");
    in_.load(in_.q, chunk.tokens, in_.key_head(chunk.head), first, q);
    in_.load(in_.keys, chunk.tokens, in_.key_head(chunk.head), first, keys);
    const auto written = [&](const Expr& t, const Expr& d) { return keys(t, d) * shared.beta(t); };

    // Through the states at the chunk's ends.
    const Buffer d_q = zeros(kChunk, channels_);
    const Buffer d_write = zeros(kChunk, channels_);
    const Buffer d_read = zeros(kChunk, channels_);
    auto passing = alloc_fragment(f32, {channels_}, "read_after_chunk");
    clear(passing);
    for_each_block_of_values(chunk, [&](const Expr& column, const ValueTiles& tiles) {
      auto state = alloc_shared(bf16, {columns_, channels_}, "state_tile");
      auto d_state = alloc_shared(bf16, state.shape(), "d_state_tile");
      copy(states_(chunk.number, chunk.head, range(column, columns_), range(first, channels_)), state);
      copy(d_states_(chunk.number, chunk.head, range(column, columns_), range(first, channels_)), d_state);
      gemm(tiles.d_o, state, d_q);
      gemm(tiles.errors, d_state, d_write);
      if (tiles.d_v) gemm(*tiles.d_v, state, d_read);
      if (!d_gates_) return;
      reduce_sum(computed_like(state, [&](const Expr& j,
                                          const Expr& d) { return cast(f32, state(j, d)) * d_state(j, d); }),
                 passing, 0, {.clear = false});
    });
    for (auto [t, d] : parallel(kChunk, channels_)) {
      d_q(t, d) *= in_.scale * decays.from_start(t, d);
      d_write(t, d) *= decays.to_end(t, d);
      if (in_.beta) d_read(t, d) *= -decays.from_start(t, d);
    }
    if (d_gates_) {
      for (const Expr d : parallel(channels_)) passing(d) *= decays.whole(d);
      reduce_sum(
          computed_like(q, [&](const Expr& t, const Expr& d) { return written(t, d) * d_write(t, d); }),
          passing, 0, {.clear = false});
    }

    // Between two tokens of the chunk.
    decays.for_each_level([&](const Level& level) {
      const auto faded = [&](const auto& vectors) {
        auto tile = alloc_shared(bf16, q.shape(), "faded");
        for (auto [t, d] : parallel(kChunk, channels_))
          tile(t, d) = level.factor ? vectors(t, d) * level.factor(t, d) : Expr(vectors(t, d));
        return tile;
      };
      const auto add = [&](const Buffer& a, const Buffer& b, const Buffer& sum, GemmOptions options) {
        if (!level.factor) return gemm(a, b, sum, options);
        const Buffer part = product(a, b, options);
        for (auto [t, d] : parallel(kChunk, channels_)) sum(t, d) += part(t, d) * level.factor(t, d);
      };
      const Buffer writers = faded(written);
      const auto meet = [&](const Buffer& all_pairs, const Buffer& readers, const Buffer& d_readers) {
        auto weights = alloc_shared(bf16, all_pairs.shape(), "weights");
        for (auto [t, s] : parallel(kChunk, kChunk)) weights(t, s) = level.pair(t, s, all_pairs(t, s));
        add(weights, writers, d_readers, {});
        add(weights, faded(readers), d_write, {.transpose_a = true});
      };
      meet(pairs.of_queries, q, d_q);
      if (pairs.of_keys) meet(*pairs.of_keys, keys, d_read);
    });
    if (d_gates_) {
      const auto read = [&](const Expr& t, const Expr& d) {
        return in_.beta ? q(t, d) * d_q(t, d) + keys(t, d) * d_read(t, d) : q(t, d) * d_q(t, d);
      };
      add_to_gates(
          chunk, first, read, [&](const Expr& t, const Expr& d) { return written(t, d) * d_write(t, d); },
          passing, shared);
    }

    // Between a token and itself, which no gate fades.
    for (auto [t, d] : parallel(kChunk, channels_)) {
      const Expr own = in_.bonus ? pairs.of_queries(t, t) * (*in_.bonus)(chunk.head, first + d)
                                 : Expr(pairs.of_queries(t, t));
      d_q(t, d) += own * written(t, d);
      d_write(t, d) += own * q(t, d);
    }
    if (bonus_parts_) {
      auto sums = alloc_fragment(f32, {channels_}, "d_bonus");
      reduce_sum(
          computed_like(
              q, [&](const Expr& t, const Expr& d) { return pairs.of_queries(t, t) * q(t, d) * keys(t, d); }),
          sums, 0);
      copy(sums, (*bonus_parts_)(chunk.number, chunk.head, range(first, channels_)));
    }
    if (in_.beta) {
      reduce_sum(computed_like(q, [&](const Expr& t, const Expr& d) { return keys(t, d) * d_write(t, d); }),
                 shared.d_beta, 1, {.clear = false});
      for (auto [t, d] : parallel(kChunk, channels_))
        d_write(t, d) = d_write(t, d) * shared.beta(t) + d_read(t, d);
    }
    in_.store(d_q, q_of_heads_, chunk.tokens, chunk.head, first);
    in_.store(d_write, k_of_heads_, chunk.tokens, chunk.head, first);
  }

  // `passing` is what is read after the chunk. With a bonus, a token reads before its own gate.
  void add_to_gates(const Chunk& chunk, const Expr& first, const Formula& read, const Formula& written,
                    const Buffer& passing, const Shared& shared) const {
    if (config_.gating != Gating::channel) {
      const auto at_end = [&](const Expr& t, const Expr& d) {
        return if_then_else(t == kChunk - 1, passing(d), 0);
      };
      reduce_sum(
          computed(f32, {kChunk, channels_},
                   [&](const Expr& t, const Expr& d) { return read(t, d) - written(t, d) + at_end(t, d); }),
          shared.balances, 1, {.clear = false});
      if (in_.bonus) reduce_sum(computed(f32, {kChunk, channels_}, read), shared.reads, 1, {.clear = false});
      return;
    }
    auto d_gates = alloc_shared(f32, {kChunk, channels_}, "d_gates");
    for (auto [t, d] : parallel(kChunk, channels_)) d_gates(t, d) = read(t, d) - written(t, d);
    sum_along_tokens(d_gates, /*reverse=*/true);
    for (auto [t, d] : parallel(kChunk, channels_))
      d_gates(t, d) += in_.bonus ? passing(d) - read(t, d) : Expr(passing(d));
    in_.store(d_gates, d_gates_.value(), chunk.tokens, chunk.head, first);
  }

  const LinearInputs& in_;
  const LinearAttentionConfig& config_;
  const Chunks& chunks_;
  int64_t channels_;
  int64_t columns_;
  Buffer d_o_, d_q_, d_k_, d_v_;
  Buffer q_of_heads_, k_of_heads_;  // d_q and d_k before the heads of a group are added up
  Buffer states_, d_states_;
  std::optional<Buffer> errors_, d_gates_, gate_parts_, d_beta_, d_bonus_, bonus_parts_;
};

}  // namespace

Program linear_attention_backward(const LinearAttentionConfig& config) {
  Kernel k("linear_attention_backward");
  const LinearInputs in(k, completed("linear_attention_backward", config), kUsualTokens);
  const Chunks chunks(k, in);
  const Gradients gradients(k, in, chunks);
  gradients.scan(k);
  gradients.differentiate_chunks(k);
  if (config.grouped_heads) gradients.add_up_heads(k);
  if (config.gating == Gating::head || config.bonus) gradients.add_up_chunks(k);
  return k.finish();
}

}  // namespace tl::kernels
