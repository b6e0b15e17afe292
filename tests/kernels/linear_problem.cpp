#include "tests/kernels/linear_problem.h"

#include <cmath>
#include <numeric>

namespace tl::test {

using kernels::Gating;

// One head of one sequence. The gradients are the definition's steps, differentiated one by one in reverse.
struct LinearProblem::Head {
  const kernels::LinearAttentionConfig& config;
  const Values& in;
  Values& out;
  int64_t heads, key_heads, sequence, h;
  int64_t depth = config.key_dim;
  int64_t width = config.value_dim;
  double scale = 1 / std::sqrt(depth);

  using State = std::vector<double>;

  [[nodiscard]] int64_t of_key(int64_t row, int64_t d) const {
    return (row * key_heads + h / (heads / key_heads)) * depth + d;
  }
  [[nodiscard]] int64_t of_value(int64_t row, int64_t j) const { return (row * heads + h) * width + j; }
  [[nodiscard]] int64_t of_gate(int64_t row, int64_t d) const {
    return config.gating == Gating::head    ? h
           : config.gating == Gating::token ? row * heads + h
                                            : (row * heads + h) * depth + d;
  }
  [[nodiscard]] int64_t of_state() const { return (sequence * heads + h) * depth * width; }
  [[nodiscard]] double decay(int64_t row, int64_t d) const {
    return config.gating == Gating::none ? 1 : std::exp(in.at("log_decay")[of_gate(row, d)]);
  }
  [[nodiscard]] double beta(int64_t row) const { return config.beta ? in.at("beta")[row * heads + h] : 1; }

  [[nodiscard]] State load(const std::string& name) const {
    State state(depth * width);
    if (in.contains(name)) std::copy_n(in.at(name).begin() + of_state(), state.size(), state.begin());
    return state;
  }
  void store(const State& state, const std::string& name) const {
    if (out.contains(name)) std::ranges::copy(state, out.at(name).begin() + of_state());
  }

  [[nodiscard]] std::vector<double> errors(int64_t row, const State& old) const {
    const auto first = in.at("v").begin() + of_value(row, 0);
    std::vector<double> result(first, first + width);
    for (int64_t d = 0; config.beta && d < depth; ++d) {
      const double factor = in.at("k")[of_key(row, d)] * decay(row, d);
      for (int64_t j = 0; j < width; ++j) result[j] -= factor * old[d * width + j];
    }
    return result;
  }

  [[nodiscard]] State step(int64_t row, const State& old) const {
    State state = old;
    const std::vector<double> error = errors(row, old);
    double* o = &out.at("o")[of_value(row, 0)];
    for (int64_t d = 0; d < depth; ++d) {
      const double q = scale * in.at("q")[of_key(row, d)];
      const double key = in.at("k")[of_key(row, d)] * beta(row);
      const double kept = decay(row, d);
      const double bonus = config.bonus ? in.at("bonus")[h * depth + d] : 0;
      for (int64_t j = 0; j < width; ++j) {
        state[d * width + j] = kept * old[d * width + j] + key * error[j];
        o[j] += q * (config.bonus ? old[d * width + j] + bonus * key * error[j] : state[d * width + j]);
      }
    }
    return state;
  }

  void step_back(int64_t row, const State& old, const State& state, State& d_state) const {
    const std::vector<double> error = errors(row, old);
    const double* d_o = &in.at("d_o")[of_value(row, 0)];
    std::vector<double> d_written(width);
    for (int64_t d = 0; d < depth; ++d) {
      const double q = scale * in.at("q")[of_key(row, d)];
      const double key = in.at("k")[of_key(row, d)];
      const double bonus = config.bonus ? in.at("bonus")[h * depth + d] : 0;
      std::array<double, 3> sums = {};
      for (int64_t j = 0; j < width; ++j) {
        const int64_t at = d * width + j;
        if (!config.bonus) d_state[at] += q * d_o[j];
        const double d_outer = d_state[at] + bonus * q * d_o[j];
        d_written[j] += key * d_outer;
        sums[0] += d_o[j] * (config.bonus ? old[at] + bonus * key * error[j] : state[at]);
        sums[1] += d_outer * error[j];
        sums[2] += d_o[j] * error[j];
      }
      out.at("d_q")[of_key(row, d)] += scale * sums[0];
      out.at("d_k")[of_key(row, d)] += beta(row) * sums[1];
      if (config.bonus) out.at("d_bonus")[h * depth + d] += q * key * sums[2];
    }
    if (config.beta)
      out.at("d_beta")[row * heads + h] =
          std::inner_product(error.begin(), error.end(), d_written.begin(), 0.0);
    double* d_v = &out.at("d_v")[of_value(row, 0)];
    for (int64_t j = 0; j < width; ++j) d_v[j] = beta(row) * d_written[j];
    for (int64_t d = 0; d < depth; ++d) fade_back(row, d, old, d_state);
  }

  void fade_back(int64_t row, int64_t d, const State& old, State& d_state) const {
    const double* d_o = &in.at("d_o")[of_value(row, 0)];
    const double* d_v = &out.at("d_v")[of_value(row, 0)];
    const double q = config.bonus ? scale * in.at("q")[of_key(row, d)] : 0;
    const double key = config.beta ? in.at("k")[of_key(row, d)] : 0;
    const double kept = decay(row, d);
    double d_key = 0;
    double d_gate = 0;
    for (int64_t j = 0; j < width; ++j) {
      const int64_t at = d * width + j;
      const double d_faded = d_state[at] - key * d_v[j];
      d_key -= d_v[j] * kept * old[at];
      d_gate += d_faded * kept * old[at];
      d_state[at] = kept * d_faded + q * d_o[j];
    }
    if (config.beta) out.at("d_k")[of_key(row, d)] += d_key;
    if (config.gating != Gating::none) out.at("d_log_decay")[of_gate(row, d)] += d_gate;
  }

  void run(int64_t first_row, int64_t length) const {
    std::vector<State> states = {load("state")};
    for (int64_t t = 0; t < length; ++t) states.push_back(step(first_row + t, states.back()));
    store(states.back(), "new_state");
    State d_state = load("d_new_state");
    for (int64_t t = length - 1; t >= 0; --t) step_back(first_row + t, states[t], states[t + 1], d_state);
    store(d_state, "d_state");
  }
};

LinearProblem::LinearProblem(const kernels::LinearAttentionConfig& config, LinearShape shape, uint64_t seed,
                             Slope slope, double key_spread)
    : config_(config), shape_(std::move(shape)) {
  const auto& [lengths, heads, key_heads, spare_rows] = shape_;
  const int64_t sequences = std::ssize(lengths);
  std::vector<double> bounds = {0};
  for (const int64_t length : lengths) bounds.push_back(bounds.back() + static_cast<double>(length));
  const auto tokens = static_cast<int64_t>(bounds.back());
  const auto for_each_token = [&](std::vector<int64_t> extents) {
    extents.insert(extents.begin(), config.cu_seqlens ? tokens + spare_rows : lengths.at(0));
    if (!config.cu_seqlens) extents.insert(extents.begin(), sequences);
    return extents;
  };
  const auto random = [&](const std::string& name, DType dtype,
                          const std::vector<int64_t>& extents) -> const HostTensor& {
    return tensors_[name] = HostTensor::random(dtype, extents, 100 * seed + tensors_.size());
  };
  const auto input = [&](const std::string& name, DType dtype,
                         const std::vector<int64_t>& extents) -> const HostTensor& {
    tensors_["d_" + name] = HostTensor(dtype, extents);
    return random(name, dtype, extents);
  };
  input("q", config.dtype, for_each_token({key_heads, config.key_dim}));
  std::vector<double> keys = input("k", config.dtype, for_each_token({key_heads, config.key_dim})).values();
  for (auto key = keys.begin(); config.beta && key != keys.end(); key += config.key_dim) {
    const std::span vector(key, config.key_dim);
    for (size_t d = 0; d < vector.size(); ++d) vector[d] = std::cos(d) + key_spread * vector[d];
    const double norm = std::sqrt(std::inner_product(vector.begin(), vector.end(), vector.begin(), 0.0));
    for (double& element : vector) element /= norm;
  }
  tensors_.at("k").assign(keys);
  const HostTensor& v = input("v", config.dtype, for_each_token({heads, config.value_dim}));
  tensors_["o"] = HostTensor(config.dtype, for_each_token({heads, config.value_dim}));
  random("d_o", config.dtype, for_each_token({heads, config.value_dim}));
  std::vector<double> values = v.values();
  std::fill(values.begin() + tokens * heads * config.value_dim, values.end(), NAN);
  v.assign(values);

  if (config.gating != Gating::none) {
    add_gates(config.gating == Gating::head    ? std::vector{heads}
              : config.gating == Gating::token ? for_each_token({heads})
                                               : for_each_token({heads, config.key_dim}),
              seed, slope);
  }
  if (config.beta) {
    std::vector<double> betas = input("beta", f32, for_each_token({heads})).values();
    for (double& beta : betas) beta = std::clamp(0.5 + beta / 3, 0.0, 1.0);
    tensors_.at("beta").assign(betas);
  }
  if (config.bonus) input("bonus", f32, {heads, config.key_dim});
  if (config.cu_seqlens) tensors_["cu_seqlens"] = HostTensor(config.index_dtype, {sequences + 1}, bounds);
  const std::vector<int64_t> state = {sequences, heads, config.key_dim, config.value_dim};
  if (config.state_in) input("state", f32, state);
  if (!config.state_out) return;
  tensors_["new_state"] = HostTensor(f32, state);
  random("d_new_state", f32, state);
}

void LinearProblem::add_gates(const std::vector<int64_t>& shape, uint64_t seed, Slope slope) {
  std::vector<double> gates = HostTensor::random(f32, shape, seed).values();
  Draw draw(seed);
  for (double& gate : gates) {
    const double mixed =
        draw.among({0.0, 0.0, 0.01, 0.01, 0.1, 0.1, 1.0, draw.among({0.01, 30.0, 1e4, HUGE_VAL})});
    gate = -(0.1 + std::abs(gate)) * (slope == Slope::gentle ? 0.01 : slope == Slope::steep ? 4 : mixed);
  }
  tensors_["log_decay"] = HostTensor(f32, shape, gates);
  tensors_["d_log_decay"] = HostTensor(f32, shape);
}

std::optional<TensorView> LinearProblem::find(const std::string& name) const {
  return tensors_.contains(name) ? std::optional<TensorView>(tensors_.at(name)) : std::nullopt;
}

std::vector<Argument> LinearProblem::arguments(const CompiledProgram& program) const {
  std::vector<Argument> result;
  for (const auto& [name, tensor] : tensors_)
    if (std::ranges::count(program.signature().tensors, name, &Signature::TensorEntry::name) > 0)
      result.emplace_back(name, tensor);
  return result;
}

LinearProblem::Values LinearProblem::reference() const {
  Values in;
  Values out;
  for (const auto& [name, tensor] : tensors_) {
    const bool is_result = name == "o" || name == "new_state" ||
                           (name.starts_with("d_") && name != "d_o" && name != "d_new_state");
    (is_result ? out : in)[name] = is_result ? std::vector<double>(tensor.values().size()) : tensor.values();
  }
  int64_t first_row = 0;
  for (int64_t b = 0; b < std::ssize(shape_.lengths); first_row += shape_.lengths[b++])
    for (int64_t h = 0; h < shape_.heads; ++h)
      Head{config_, in, out, shape_.heads, shape_.key_heads, b, h}.run(first_row, shape_.lengths[b]);
  return out;
}

double LinearProblem::error(const std::string& name) const {
  if (wanted_.empty()) wanted_ = reference();
  const std::vector<double> got = tensors_.at(name).values();
  double errors = 0;
  double squares = 0;
  for (size_t at = 0; at < got.size(); ++at) {
    errors += std::pow(got[at] - wanted_.at(name)[at], 2);
    squares += std::pow(wanted_.at(name)[at], 2);
  }
  return errors == 0 ? 0 : std::sqrt(errors / std::max(squares, 1e-6));
}

}  // namespace tl::test
