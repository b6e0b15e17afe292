// Linear attention, a chunk of tokens at a time. With the state R at the chunk's start, and decays left out:
//
//   u = v, or under the delta rule u = (I + A beta)^-1 (v - k R)      A = k k^T, below the diagonal
//   o = scale (q R + M u)                                              M = q k^T beta, up to the diagonal
//   R += k^T beta u
//
// All of it is transposed here. Each left factor is then a result of the product before, and stays in
// registers.
#include "kernels/linear/forms.h"
#include "kernels/linear/steps.h"

namespace tl::kernels {
namespace {

using OfToken = std::function<Expr(const Expr& t)>;

constexpr GemmOptions kTransposed = {.transpose_b = true};

Buffer load_values(const LinearInputs& in, const Buffer& tensor, const Chunk& chunk, const Expr& column) {
  auto tile = alloc_shared(in.config.dtype, {in.chunk, in.config.block_values}, "v_tile");
  in.load(tensor, chunk.tokens, chunk.head, column, tile);
  return tile.transposed();
}

// It takes half of a warpgroup's registers, or more.
bool is_wide(const Buffer& state) { return state.shape()[1] > 128; }

Factor rounded_state(const Buffer& state, DType dtype) {
  return is_wide(state) ? rounded(state, alloc_shared(dtype, state.shape(), "rounded_state"))
                        : rounded(state, dtype);
}

// For a factor that is added to the state. Warps that share a wide state's rows would each hold all of it.
Buffer alloc_factor(const LinearInputs& in, const Buffer& state, DType dtype) {
  const std::vector<int64_t> shape = {state.shape()[0], in.chunk};
  return is_wide(state) && !has_one_warpgroup(in) ? alloc_shared(dtype, shape, "factor")
                                                  : alloc_fragment(dtype, shape, "factor");
}

Buffer faded(const Buffer& values, const OfToken& decay) {
  return filled(values.shape()[0], values.shape()[1],
                [&](const Expr& j, const Expr& t) { return values(j, t) * decay(t); });
}

// state += values vectors
void write(const LinearInputs& in, const Buffer& state, const Buffer& values, const Buffer& vectors,
           const OfToken& decay) {
  add_product(rounded(faded(values, decay), alloc_factor(in, state, vectors.dtype())), vectors, state);
}

// A product, with the factors that its rows and columns still lack.
Formula times(const Factor& a, const Buffer& b, GemmOptions options, const OfToken& factor = nullptr) {
  const Buffer sums = product(a.values, b, options);
  return
      [=](const Expr& j, const Expr& t) { return sums(j, t) * (factor ? a.unit(j) * factor(t) : a.unit(j)); };
}

// sum + a b^T. To save registers the product can go on from the sum, unless dividing that by two units might
// overflow.
Formula plus_product(const Formula& sum, const Factor& a, const Factor& b, bool saves_registers) {
  if (a.units || !saves_registers) {
    const Formula term = times(a, b.values, kTransposed, [b](const Expr& t) { return b.unit(t); });
    return [=](const Expr& j, const Expr& t) { return sum(j, t) + term(j, t); };
  }
  const Buffer sums = filled(a.values.shape()[0], b.values.shape()[0],
                             [&](const Expr& j, const Expr& t) { return sum(j, t) * (1 / b.unit(t)); });
  gemm(a.values, b.values, sums, kTransposed);
  return [=](const Expr& j, const Expr& t) { return sums(j, t) * b.unit(t); };
}

}  // namespace

void step_forward(const LinearInputs& in, ChunkTerms& at, const Expr& column, const Buffer& state,
                  const ForwardResults& results) {
  const auto [columns, depth] = std::pair(state.shape()[0], state.shape()[1]);
  const Chunk& chunk = at.chunk();
  const auto from_start = [&](const Expr& t) { return at.from_start(t); };
  if (results.states) copy(state, (*results.states)(chunk.number, chunk.head, range(column, columns), all));

  // The products that need nothing of each other start together.
  const auto scores = results.o ? at.start_scores() : nullptr;
  const auto past =
      results.o || in.config.beta ? std::optional(rounded_state(state, in.config.dtype)) : std::nullopt;
  const Formula known =
      in.config.beta ? times(past.value(), at.reading_keys(), kTransposed, from_start) : nullptr;
  const Formula of_earlier = results.o ? times(past.value(), at.queries(), kTransposed, from_start) : nullptr;
  const auto weights = scores ? std::optional(scores()) : std::nullopt;

  const Buffer u = alloc_fragment(f32, {columns, in.chunk}, "written");
  copy(load_values(in, in.v, chunk, column), u);
  if (known)
    for (auto [j, t] : parallel(columns, in.chunk)) u(j, t) -= known(j, t);
  const Factor given = known ? rounded(u, pair_type(in.config))
                             : narrowed(u, alloc_fragment(in.config.dtype, u.shape(), "given"));
  const auto errors = known ? std::optional(product(given.values, at.inverse(), kTransposed)) : std::nullopt;
  for (auto [j, d] : parallel(columns, depth)) state(j, d) *= at.whole(d);
  if (errors) {
    copy(*errors, given.values);
    for (auto [j, t] : parallel(columns, in.chunk)) u(j, t) = (*errors)(j, t) * given.unit(j);
  }
  if (results.errors)
    copy(by_tokens(u, bf16), (*results.errors)(chunk.number, chunk.head, all, range(column, columns)));

  const auto to_end = [&](const Expr& t) { return at.to_end(t); };
  // Without strengths these fit the type of v. Rounding them early frees u's registers for a second
  // accumulator, which a wide state does without.
  const auto narrow = [&] { return narrowed(faded(u, to_end), alloc_factor(in, state, in.config.dtype)); };
  const auto early = in.strength || is_wide(state) ? std::nullopt : std::optional(narrow());
  const Formula of_all = weights ? plus_product(of_earlier, given, *weights, is_wide(state)) : nullptr;
  const Buffer keys = at.writing_keys();
  if (in.strength)
    write(in, state, u, keys, to_end);
  else
    add_product(early ? *early : narrow(), keys, state);
  if (!results.o) return;
  const Buffer o = computed_like(u, [&](const Expr& j, const Expr& t) { return in.scale * of_all(j, t); });
  in.store(by_tokens(o, results.o->dtype()), *results.o, chunk.tokens, chunk.head, column);

  if (!in.config.beta || keys.dtype() != bf16 || !in.config.state_out) return;
  // If keys are nearly parallel, what rounding took from u counts. A next chunk's errors make up for it; the
  // last has none.
  when(chunk.is_last, [&] {
    for (auto [j, t] : parallel(columns, in.chunk))
      u(j, t) = u(j, t) * to_end(t) - cast(bf16, u(j, t) * to_end(t));
    add_product(rounded(u, bf16), keys, state);
  });
}

// The same with the roles of q and k swapped, and time reversed:
//
//   d_v = z = beta k d_R + scale M^T d_o, or under the delta rule d_v = (I + A beta)^-T z
//   d_R += scale q^T d_o, and under the delta rule -= k^T d_v
void step_backward(const LinearInputs& in, ChunkTerms& at, const Buffer& d_o, const Expr& column,
                   const Buffer& d_state, const std::optional<BackwardResults>& results) {
  const auto [columns, depth] = std::pair(d_state.shape()[0], d_state.shape()[1]);
  const Chunk& chunk = at.chunk();
  const Buffer given = load_values(in, d_o, chunk, column);
  if (results && results->d_states)
    copy(d_state, (*results->d_states)(chunk.number, chunk.head, range(column, columns), all));

  const Buffer d_v = alloc_fragment(f32, {columns, in.chunk}, "d_v");
  if (results || in.config.beta) {
    const auto started = at.start_scores();
    const Buffer keys = at.writing_keys();
    const Formula of_later = times(rounded_state(d_state, keys.dtype()), keys, kTransposed,
                                   [&](const Expr& t) { return at.to_end(t); });
    const Factor scores = started();
    for (auto [j, t] : parallel(columns, in.chunk)) d_v(j, t) = given(j, t) * scores.unit(t);
    const Formula of_chunk = times(rounded(d_v, pair_type(in.config)), scores.values, {});
    for (auto [j, t] : parallel(columns, in.chunk)) d_v(j, t) = fma(in.scale, of_chunk(j, t), of_later(j, t));
    if (in.config.beta) copy(computed_like(d_v, times(rounded(d_v, f16), at.inverse(), {})), d_v);
  }
  if (results) in.store(by_tokens(d_v, in.config.dtype), results->d_v, chunk.tokens, chunk.head, column);

  for (auto [j, d] : parallel(columns, depth)) d_state(j, d) *= at.whole(d);
  write(in, d_state, given, at.queries(), [&](const Expr& t) { return in.scale * at.from_start(t); });
  if (in.config.beta)
    write(in, d_state, d_v, at.reading_keys(), [&](const Expr& t) { return -at.from_start(t); });
}

void attend_in_chunks(Kernel& k, const LinearInputs& in, const Buffer& o, const StateAt& first,
                      const StateAt& last) {
  const Chunks chunks(k, in);
  Scans(k, in, chunks)
      .run(k, Direction::forward, first, last,
           [&](ChunkTerms& at, const Expr& column, const Buffer& state, bool wants_results) {
             step_forward(in, at, column, state, {.o = wants_results ? std::optional(o) : std::nullopt});
           });
}

void differentiate_values(Kernel& k, const LinearInputs& in, const Buffer& d_o, const Buffer& d_v,
                          const StateAt& d_last, const StateAt& d_first) {
  const Chunks chunks(k, in);
  Scans(k, in, chunks)
      .run(k, Direction::backward, d_last, d_first,
           [&](ChunkTerms& at, const Expr& column, const Buffer& d_state, bool wants_results) {
             step_backward(in, at, d_o, column, d_state,
                           wants_results ? std::optional(BackwardResults{d_v}) : std::nullopt);
           });
}

Program linear_attention(const LinearAttentionConfig& config) {
  Kernel k("linear_attention");
  const auto in = LinearInputs::declare(k, completed("linear_attention", config), kUsualTokens);
  const Buffer o = k.output("o", config.dtype, in.for_each_token({in.heads, config.value_dim}));
  const auto new_state =
      config.state_out ? std::optional(k.output("new_state", f32, in.shape_of_state())) : std::nullopt;
  attend_in_chunks(k, in, o, states_in(in.state), states_in(new_state));
  return k.finish();
}

}  // namespace tl::kernels
