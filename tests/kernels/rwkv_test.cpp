// RWKV-5's time mixing against its steps in float64, rounded where the model rounds.
#include <cmath>

#include "tests/kernels/calls.h"

namespace tl::test {
namespace {

using kernels::RwkvVersion;
using Numbers = std::vector<double>;

// Over each run of `width` numbers.
Numbers normalized(Numbers x, int64_t width, double eps, const Numbers& gamma, const Numbers& beta) {
  for (int64_t first = 0; first < std::ssize(x); first += width) {
    double mean = 0;
    double variance = 0;
    for (int64_t c = first; c < first + width; ++c) mean += x[c] / width;
    for (int64_t c = first; c < first + width; ++c) variance += (x[c] - mean) * (x[c] - mean) / width;
    for (int64_t c = first; c < first + width; ++c)
      x[c] = ((x[c] - mean) / std::sqrt(variance + eps) * gamma[c]) + beta[c];
  }
  return x;
}

Numbers times(const Numbers& x, const Numbers& matrix) {
  Numbers product(x.size());
  for (size_t i = 0; i < x.size(); ++i)
    for (size_t j = 0; j < x.size(); ++j) product[j] += x[i] * matrix[(i * x.size()) + j];
  return product;
}

struct Result {
  HostTensor out, xx, state;
};

struct Layer {
  Layer(DType dtype, int64_t heads, int64_t size, RwkvVersion version)
      : dtype(dtype), H(heads), N(size), version(version) {
    const auto add = [&](const char* name, DType type, const std::vector<int64_t>& shape, double deviation,
                         double mean) {
      const HostTensor& tensor = tensors[name] = HostTensor::random(type, shape, tensors.size() + 1);
      transform(tensor, deviation, mean);
    };
    for (const char* name : {"sx", "ln_w", "ln_b"}) add(name, dtype, {C}, 1, 0);
    for (const char* name : {"gn_w", "gn_b"}) add(name, f32, {C}, 1, 0);
    for (const char* name : {"mix_k", "mix_v", "mix_r", "mix_g"}) add(name, dtype, {C}, 0.2, 0.5);
    for (const char* name : {"wk", "wv", "wr", "wg", "wo"}) add(name, dtype, {C, C}, 1 / std::sqrt(C), 0);
    add("state", f32, {H, N, N}, 1, 0);
    const std::vector<int64_t> shape = version == RwkvVersion::v5_2 ? std::vector{H, N} : std::vector{H};
    add("bonus", f32, shape, 1, 0);
    add("decay", f32, shape, 1, -1);
    Numbers decay = tensors["decay"].values();
    for (double& raw : decay) raw = std::exp(-std::exp(raw));
    decay.back() = decay.size() > 1 ? 0 : decay.back();
    tensors["decay"].assign(decay);
  }

  [[nodiscard]] Result solve(const TensorView& x) const {
    std::map<std::string, Numbers> w;
    for (const auto& [name, tensor] : tensors) w[name] = tensor.values();
    const HostTensor cell(dtype, {C});
    const auto rounded = [&](const auto& element) {
      Numbers values;
      for (int64_t c = 0; c < C; ++c) values.push_back(element(c));
      cell.assign(values);
      return cell.values();
    };
    Numbers& sx = w["sx"];
    Numbers& state = w["state"];
    const Numbers tokens = x.values();
    Numbers outs;
    for (auto token = tokens.begin(); token != tokens.end(); token += C) {
      const Numbers exact = normalized({token, token + C}, C, 1e-5, w["ln_w"], w["ln_b"]);
      const Numbers xx = rounded([&](int64_t c) { return exact[c]; });
      const auto project = [&](const std::string& letter) {
        const Numbers& mix = w["mix_" + letter];
        const Numbers rest = rounded([&](int64_t c) { return 1 - mix[c]; });
        const Numbers now = rounded([&](int64_t c) { return xx[c] * mix[c]; });
        const Numbers before = rounded([&](int64_t c) { return sx[c] * rest[c]; });
        return times(rounded([&](int64_t c) { return now[c] + before[c]; }), w["w" + letter]);
      };
      const std::array z = {project("k"), project("v"), project("r"), project("g")};
      const auto& [k, v, r, g] = z;
      Numbers y(C);
      for (int64_t key = 0; key < C; ++key) {
        const int64_t own = version == RwkvVersion::v5_2 ? key : key / N;
        const double bonus = w["bonus"][own];
        const double decay = w["decay"][own];
        for (int64_t j = 0; j < N; ++j) {
          const int64_t value = (key / N * N) + j;
          double& memory = state[(key * N) + j];
          y[value] += r[key] * ((bonus * k[key] * v[value]) + memory);
          memory = (k[key] * v[value]) + (decay * memory);
        }
      }
      y = normalized(y, N, eps.value_or(64e-5), w["gn_w"], w["gn_b"]);
      y = rounded([&](int64_t c) { return y[c]; });
      if (version != RwkvVersion::v5)
        y = rounded([&](int64_t c) { return y[c] * g[c] / (1 + std::exp(-g[c])); });
      y = times(y, w["wo"]);
      y = rounded([&](int64_t c) { return y[c]; });
      for (int64_t c = 0; c < C; ++c) outs.push_back(token[c] + y[c]);
      sx = xx;
    }
    return {{f32, {x.shape().begin(), x.shape().end()}, outs}, {f32, {C}, sx}, {f32, {H, N, N}, state}};
  }

  template <class Place>
  [[nodiscard]] kernels::RwkvWeights weights(const Place& place) const {
    const auto of = [&](const char* name) -> TensorView { return place(tensors.at(name)); };
    kernels::RwkvWeights result = {of("ln_w"),  of("ln_b"),  of("gn_w"), of("gn_b"), of("mix_k"),
                                   of("mix_v"), of("mix_r"), of("wk"),   of("wv"),   of("wr"),
                                   of("wo"),    of("decay"), of("bonus")};
    if (version != RwkvVersion::v5) std::tie(result.mix_g, result.wg) = std::pair(of("mix_g"), of("wg"));
    return result;
  }

  DType dtype;
  int64_t H, N, C = H * N;
  RwkvVersion version;
  std::optional<double> eps;
  std::map<std::string, HostTensor> tensors;
};

class Rwkv : public Calling {
 protected:
  // One step for an x of rank 1, and otherwise a sequence.
  Result run(const Layer& layer, const TensorView& x) {
    Result got = {HostTensor(x), layer.tensors.at("sx"), layer.tensors.at("state")};
    const kernels::RwkvWeights weights = layer.weights([&](const TensorView& tensor) { return in(tensor); });
    const TensorView sx = in(layer.tensors.at("sx"));
    const TensorView state = in(layer.tensors.at("state"));
    kernels::RwkvOptions options;
    if (layer.eps) options.eps = *layer.eps;
    if (x.rank() == 1)
      kernels::rwkv5_step(in(x), sx, state, weights, out(got.out), out(got.xx), out(got.state), options,
                          here());
    else
      kernels::rwkv5_sequence(in(x), sx, state, weights, out(got.out), out(got.xx), out(got.state), options,
                              here());
    fetch();
    return got;
  }

  // Now and then xx rounds the other way, so even a step's f32 state is good only to a part of the type's
  // tolerance. A sequence also rounds k and v for the tensor cores.
  static void expect_same(const Result& got, const Result& want) {
    EXPECT_TRUE(agrees(got.out, want.out)) << got.out.describe();
    EXPECT_TRUE(agrees(got.xx, want.xx)) << got.out.describe();
    const double tolerance = default_tolerance(got.out.dtype());
    EXPECT_TRUE(agrees(got.state, want.state, got.out.rank() == 1 ? tolerance / 4 : tolerance))
        << got.out.describe();
    EXPECT_LT(compare(got.state, want.state).relative_error, tolerance / 8) << got.out.describe();
  }

  void expect_right(const Layer& layer, std::vector<int64_t> tokens = {}) {
    tokens.push_back(layer.C);
    const HostTensor x = HostTensor::random(layer.dtype, tokens, 99);
    transform(x, 1, 0.5);
    expect_same(run(layer, x), layer.solve(x));
  }
};
TL_ON_EVERY_DEVICE(Rwkv);

TEST_P(Rwkv, FullSize) {
  for (const RwkvVersion version : {RwkvVersion::v5, RwkvVersion::v5_2}) {
    const Layer layer(f16, on_gpu() ? 64 : 8, 64, version);
    expect_right(layer);
    expect_right(layer, {on_gpu() ? 70 : 3});
  }
}

// In the first two, three or four blocks share each head.
TEST_P(Rwkv, StepOfOtherShapes) {
  expect_right({f16, on_gpu() ? 40 : 12, 64, RwkvVersion::v5_1});
  expect_right({bf16, on_gpu() ? 32 : 16, 64, RwkvVersion::v5});
  expect_right({f16, 1, 128, RwkvVersion::v5_2});
}

TEST_P(Rwkv, TheTilesForManyTokensServeFew) {
  const Layer layer(f16, 4, 64, RwkvVersion::v5);
  const HostTensor x = HostTensor::random(f16, {19, 256}, 99);
  const Result got = {x, {f16, {256}}, {f32, {4, 64, 64}}};
  std::vector<Argument> arguments = {{"x", x}, {"out", got.out}, {"xx", got.xx}, {"new_state", got.state}};
  for (const auto& [name, tensor] : layer.tensors)
    if (!name.ends_with('g')) arguments.emplace_back(name, tensor);
  compile(kernels::rwkv5_sequence({.heads = 4, .tokens = 65536})).run(arguments);
  expect_same(got, layer.solve(x));
}

TEST_P(Rwkv, Combinations) {
  for (uint64_t seed = 0; seed < seeded_count(9); ++seed) {
    SCOPED_TRACE(seed);
    Draw draw(seed);
    Layer layer{draw.among({f16, bf16}), draw.between(1, 3), draw.among({5, 16, 20, 32, 64, 128}),
                std::array{RwkvVersion::v5, RwkvVersion::v5_1, RwkvVersion::v5_2}[seed % 3]};
    if (draw.flag()) layer.eps = draw.among({1e-5, 30.0});
    if (draw.flag())
      for (const char* name : {"sx", "state"}) layer.tensors[name].fill(0);
    expect_right(layer);
    expect_right(layer, {draw.among({1, 16, 17, 70})});
  }
}

TEST_P(Rwkv, ASequenceEqualsItsSteps) {
  Layer layer(f16, 2, 64, RwkvVersion::v5_2);
  const HostTensor x = HostTensor::random(f16, {5, 128}, 99);
  const Result whole = run(layer, x);
  std::vector<double> outs;
  for (int64_t t = 0; t < 5; ++t) {
    const Result step = run(layer, HostTensor(f16, {128}, x.slice(0, t, 1).values()));
    for (const double value : step.out.values()) outs.push_back(value);
    layer.tensors["sx"] = step.xx;
    layer.tensors["state"] = step.state;
  }
  expect_same(whole, {{f32, {5, 128}, outs}, layer.tensors["sx"], layer.tensors["state"]});
}

TEST_P(Rwkv, ABatchEqualsItsSequences) {
  for (const auto& [dtype, size, version, length] : {std::tuple(f16, 64, RwkvVersion::v5_2, 70),
                                                     {bf16, 20, RwkvVersion::v5, 3},
                                                     {f16, 16, RwkvVersion::v5_1, 0}}) {
    Layer layer(dtype, 2, size, version);
    const HostTensor x = HostTensor::random(dtype, {3, length, layer.C}, 99);
    const HostTensor sx = layer.tensors["sx"] = HostTensor::random(dtype, {3, layer.C}, 98);
    const HostTensor state = layer.tensors["state"] = HostTensor::random(f32, {3, 2, size, size}, 97);
    const Result got = run(layer, x);
    for (int64_t b = 0; b < 3; ++b) {
      const auto own = [&](const HostTensor& tensor) {
        return HostTensor(tensor.dtype(), {tensor.shape().begin() + 1, tensor.shape().end()},
                          tensor.slice(0, b, 1).values());
      };
      layer.tensors["sx"] = own(sx);
      layer.tensors["state"] = own(state);
      expect_same({own(got.out), own(got.xx), own(got.state)}, layer.solve(own(x)));
    }
  }
}

TEST_P(Rwkv, ALongSequenceIsSplitAmongBlocks) { expect_right({f16, 2, 32, RwkvVersion::v5_2}, {2100}); }

TEST_P(Rwkv, ADecayOutsideItsRangeIsAnError) {
  for (const auto& [version, decay] : {std::pair(RwkvVersion::v5, -0.5), {RwkvVersion::v5_2, 1.5}}) {
    Layer layer(f16, 2, 16, version);
    layer.tensors["decay"].fill(decay);
    EXPECT_TRUE(contains(error_of([&] { run(layer, HostTensor::random(f16, {3, 32}, 99)); }), "'decay'"));
  }
}

TEST_P(Rwkv, NoTokenChangesNothing) {
  const Layer layer(f16, 2, 64, RwkvVersion::v5_2);
  const Result got = run(layer, HostTensor(f16, {0, 128}));
  EXPECT_EQ(got.xx.values(), layer.tensors.at("sx").values());
  EXPECT_EQ(got.state.values(), layer.tensors.at("state").values());
}

// Such an eps shows only if y is small.
TEST_P(Rwkv, TheDefaultEpsIsThatOfTrainedModels) {
  Layer layer(f16, 2, 64, RwkvVersion::v5);
  transform(layer.tensors["wr"], 0.002, 0);
  expect_right(layer);
}

TEST_P(Rwkv, KeysAndValuesBeyondF16) {
  Layer layer(f16, 2, 64, RwkvVersion::v5);
  for (const char* name : {"wk", "wv"}) transform(layer.tensors[name], 1e5, 0);
  expect_right(layer);
  expect_right(layer, {5});
}

TEST(RwkvProgram, HasTheFixedNamesAndTwoLaunches) {
  const CompiledProgram program(shipped("rwkv5_step"), {.device = Device::sim});
  std::string names;
  for (const auto& tensor : program.signature().tensors)
    if (tensor.use != Use::workspace) names += tensor.name + " ";
  EXPECT_EQ(names,
            "x sx state ln_w ln_b gn_w gn_b mix_k mix_v mix_r wk wv wr wo decay bonus out xx new_state ");
  EXPECT_EQ(program.signature().scalars.at(0).name, "eps");
  EXPECT_EQ(program.kernels().size(), 2);
}

TEST(RwkvErrors, NameTheArgument) {
  const Layer layer(f16, 2, 16, RwkvVersion::v5_2);
  const HostTensor& x = layer.tensors.at("sx");
  const Result got = {x, x, layer.tensors.at("state")};
  const kernels::RwkvWeights right = layer.weights(std::identity());
  const auto error = [&](const auto& spoil, const char* state = "state", double eps = 1e-5) {
    kernels::RwkvWeights weights = right;
    spoil(weights);
    return error_of([&] {
      kernels::rwkv5_step(x, x, layer.tensors.at(state), weights, got.out, got.xx, got.state, {eps}, kOnRef);
    });
  };
  EXPECT_TRUE(contains(error([](auto& w) { w.wg.reset(); }), "'wg'"));
  EXPECT_TRUE(contains(error([](auto& w) { w.wv = w.wv.slice(0, 0, 16); }), "'wv'"));
  EXPECT_TRUE(contains(error([](auto& w) { w.gn_w = w.ln_w; }), "'gn_w'"));
  EXPECT_TRUE(contains(error([](auto& w) { w.bonus = w.gn_w; }), "'bonus'"));
  EXPECT_TRUE(contains(error([](auto&) {}, "gn_w"), "'state'"));
  EXPECT_TRUE(contains(error([](auto&) {}, "state", -1), "eps"));
  EXPECT_TRUE(contains(error_of([&] {
                         kernels::rwkv5_sequence(x, x, got.state, right, got.out, got.xx, got.state, {},
                                                 kOnRef);
                       }),
                       "'x'"));
  EXPECT_TRUE(contains(error_of([] { kernels::rwkv5_step({.head_size = 256}); }), "head_size"));
  EXPECT_TRUE(contains(error_of([] { kernels::rwkv5_step({.heads = 257}); }), "257 heads"));
}

}  // namespace
}  // namespace tl::test
