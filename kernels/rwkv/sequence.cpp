// RWKV-5 time mixing of sequences. The products take the tokens of all sequences as one matrix, and the state
// is that of linear attention, with steady gates and a bonus.
#include <algorithm>

#include "kernels/host/parameters.h"
#include "kernels/linear/factors.h"
#include "kernels/linear/forms.h"
#include "kernels/rwkv/layer.h"
#include "tl/kernels/gemm.h"

namespace tl::kernels {
namespace {

// A projection. In f16 each head of a token has a unit that makes it fit.
struct Heads {
  [[nodiscard]] Expr unit(const Expr& row, const Expr& head) const {
    return units ? Expr((*units)(head, row)) : Expr(1.0);
  }

  Buffer values;
  std::optional<Buffer> units;
};

class Sequences {
 public:
  Sequences(Kernel& k, const RwkvConfig& config)
      : k_(k),
        config_(config),
        batch_(config.batched ? k.dims(Size{"B", 1}) : Expr(1)),
        length_(k.dims(Size{"T", config.tokens})),
        layer_(
            RwkvLayer::declare(k, config, config.batched ? std::optional(batch_) : std::nullopt, length_)) {}

  void run() const {
    std::vector<Buffer> inputs;
    for (const char letter : std::string(kLetters, layer_.projections.size()))
      inputs.push_back(k_.workspace({letter, 'x'}, config_.dtype, {rows_, channels_}));
    mix_tokens(inputs);
    std::vector<Heads> z;
    for (size_t index = 0; index < inputs.size(); ++index) z.push_back(project(index, inputs[index]));
    const Buffer& gated = inputs.front();  // whose first use is over
    normalize_heads(z, attend(z), gated);
    add_to_input(gated);
  }

 private:
  static constexpr const char* kLetters = "kvrg";

  template <class... Indices>
  [[nodiscard]] auto of_sequence(const Buffer& tensor, const Expr& b, const Indices&... indices) const {
    return config_.batched ? tensor(b, indices...) : tensor(indices...);
  }

  // A workspace [rows, H, N]. A single sequence has a batch axis instead, which spares its copies a mask.
  [[nodiscard]] Buffer by_heads(const std::string& name, DType dtype) const {
    return config_.batched ? k_.workspace(name, dtype, {rows_, config_.heads, config_.head_size})
                           : k_.workspace(name, dtype, {1, rows_, config_.heads, config_.head_size});
  }

  template <class... Indices>
  [[nodiscard]] auto of_rows(const Buffer& workspace, const Indices&... indices) const {
    return config_.batched ? workspace(indices...) : workspace(0, indices...);
  }

  // Point t mixes token t with the one before. Point T has only that one, and it is xx.
  void mix_tokens(const std::vector<Buffer>& inputs) const {
    auto [t, b] = k_.grid(length_ + 1, batch_,
                          rounding_each_step({.threads = static_cast<int>(std::max<int64_t>(
                                                  power_of_two_for(channels_ / 16, 1024), 32))}));
    const Buffer before = layer_.layer_norm(of_sequence(layer_.X, b, t - 1, all));
    const Buffer now = layer_.layer_norm(of_sequence(layer_.X, b, t, all));
    when(t == 0, [&] { copy(of_sequence(layer_.Sx, b, all), before); });
    when(t == length_, [&] { copy(before, of_sequence(layer_.Xx, b, all)); });
    const Expr row = if_then_else(t < length_, b * length_ + t, -1);
    for (size_t z = 0; z < inputs.size(); ++z)
      for (const Expr c : parallel(channels_)) inputs[z](row, c) = layer_.mixed(z, c, now(c), before(c));
  }

  // A tile of input weights.
  [[nodiscard]] Buffer multiply(const Buffer& input, const Buffer& weights, const Range& rows,
                                const Range& columns) const {
    const int64_t depth = tiles_.k;
    auto a = alloc_shared(config_.dtype, {rows.size.value(), depth}, "input_tile");
    auto b = alloc_shared(config_.dtype, {depth, columns.size.value()}, "weight_tile");
    auto sums = alloc_fragment(f32, {a.shape()[0], b.shape()[1]}, "sums");
    clear(sums);
    for (const Expr step :
         pipelined(ceildiv(channels_, depth), {.num_stages = config_.schedule.num_stages})) {
      copy(input(rows, block(step, depth)), a);
      copy(weights(block(step, depth), columns), b);
      gemm(a, b, sums);
    }
    return sums;
  }

  // A tile has whole heads.
  [[nodiscard]] Heads project(size_t index, const Buffer& input) const {
    const int64_t size = config_.head_size;
    const int64_t rows = tiles_.m;
    const int64_t heads = std::clamp<int64_t>(tiles_.n / size, 1, config_.heads);
    const std::string name(1, kLetters[index]);
    Heads z = {by_heads(name, config_.dtype),
               config_.dtype == f16
                   ? std::optional(k_.workspace(name + "_units", f32, {config_.heads, rows_}))
                   : std::nullopt};
    auto [m, n] = k_.grid(ceildiv(rows_, rows), ceildiv(config_.heads, heads), config_.schedule.grid);
    const Buffer sums = multiply(input, layer_.projections[index].weights, block(m, rows),
                                 range(n * heads * size, round_up(heads * size, 16)));
    std::vector<Factor> parts;
    for (int64_t h = 0; h < heads; ++h) {
      parts.push_back(rounded(sums(all, block(h, size)), config_.dtype));
      copy(parts.back().values, of_rows(z.values, block(m, rows), n * heads + h, all));
    }
    if (!z.units) return z;
    for (const Expr i : parallel(rows))
      for (int64_t h = 0; h < heads; ++h) (*z.units)(n* heads + h, m * rows + i) = parts[h].unit(i);
    return z;
  }

  // y, but for the unit of r.
  [[nodiscard]] Buffer attend(const std::vector<Heads>& z) const {
    const LinearAttentionConfig linear = {
        .dtype = config_.dtype,
        .key_dim = config_.head_size,
        .gating = config_.version == RwkvVersion::v5_2 ? Gating::channel : Gating::head,
        .bonus = true,
        .arch = config_.arch};
    LinearInputs in = {
        .config = completed("rwkv5_sequence", linear),
        .sequences = batch_,
        .rows = length_,
        .heads = config_.heads,
        .q = z[kReceptance].values,
        .keys = z[kKey].values,
        .v = z[kValue].values,
        .steady_gate = [&](const Expr& head, const Expr& d) { return log(of_key(layer_.Decay, head, d)); },
        .gate_error = "each of 'decay' must be from 0 to 1",
        .bonus = [&](const Expr& head, const Expr& d) { return of_key(layer_.Bonus, head, d); },
        .scale = cast(f32, 1)};
    if (z[kKey].units) {
      in.strength = [&](const LinearInputs&, const Tokens& tokens, const Expr& t, const Expr& head) {
        const Expr row = if_then_else(t < tokens.count, tokens.first_row + t, -1);
        return z[kKey].unit(row, head) * z[kValue].unit(row, head);
      };
    }
    const auto in_tensor = [&](const Buffer& states) -> StateAt {
      return [&](const Expr& b, const auto&... rest) { return of_sequence(states, b, rest...); };
    };
    Buffer y = by_heads("y", f32);
    attend_in_chunks(k_, in, y, in_tensor(layer_.State), in_tensor(layer_.NewState));
    return y;
  }

  void normalize_heads(const std::vector<Heads>& z, const Buffer& Y, const Buffer& result) const {
    constexpr int64_t kTokens = 32;
    const int64_t size = config_.head_size;
    auto [h, m] = k_.grid(config_.heads, ceildiv(rows_, kTokens));
    const Buffer y = filled(kTokens, size, [&](const Expr& i, const Expr& j) {
      return of_rows(Y, m * kTokens + i, h, j) * z[kReceptance].unit(m * kTokens + i, h);
    });
    standardize(y, layer_.eps);
    for (auto [i, j] : parallel(kTokens, size)) {
      const Expr row = m * kTokens + i;
      const Expr c = h * size + j;
      const auto gate =
          layer_.is_gated()
              ? std::optional(cast(f32, of_rows(z[kGate].values, row, h, j)) * z[kGate].unit(row, h))
              : std::nullopt;
      result(row, c) = layer_.gated(y(i, j) * layer_.GnW(c) + layer_.GnB(c), gate);
    }
  }

  // out = x + y wo, with the product rounded first.
  void add_to_input(const Buffer& y) const {
    const auto [rows, columns, depth] = tiles_;
    auto [m, n] = k_.grid(ceildiv(rows_, rows), ceildiv(channels_, columns), config_.schedule.grid);
    // A tile of a batch may have rows of several sequences.
    const auto in_batch = [&](const Buffer& tensor, const Expr& i, const Expr& j) {
      const Expr row = m * rows + i;
      return tensor(row / max(length_, 1), row % max(length_, 1), n * columns + j);
    };
    auto x = alloc_shared(config_.dtype, {rows, columns}, "x_tile");
    if (config_.batched)
      for (auto [i, j] : parallel(rows, columns)) x(i, j) = in_batch(layer_.X, i, j);
    else
      copy(layer_.X(block(m, rows), block(n, columns)), x);
    const Buffer sums = multiply(y, layer_.Wo, block(m, rows), block(n, columns));
    for (auto [i, j] : parallel(rows, columns)) sums(i, j) = x(i, j) + cast(config_.dtype, sums(i, j));
    if (config_.batched)
      for (auto [i, j] : parallel(rows, columns)) in_batch(layer_.Out, i, j) = sums(i, j);
    else
      copy(sums, layer_.Out(block(m, rows), block(n, columns)));
  }

  Kernel& k_;
  const RwkvConfig& config_;
  Expr batch_, length_;
  RwkvLayer layer_;
  Expr rows_ = batch_ * length_;
  int64_t channels_ = config_.heads * config_.head_size;
  GemmTiles tiles_ = gemm_tiles(config_.dtype, config_.tokens, channels_);
};

}  // namespace

Program rwkv5_sequence(const RwkvConfig& config) {
  demand_valid("rwkv5_sequence", config);
  Kernel k("rwkv5_sequence");
  Sequences(k, config).run();
  return k.finish();
}

}  // namespace tl::kernels
