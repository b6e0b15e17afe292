// The three forms of retention with decay against the sum over all earlier tokens in float64.
#include <cmath>
#include <numeric>

#include "tests/kernels/calls.h"
#include "tests/kernels/threads.h"

namespace tl::test {
namespace {

using kernels::DecayOptions;
using Form = void (*)(const TensorView&, const TensorView&, const TensorView&, const TensorView&,
                      const DecayOptions&, const kernels::Where&);
constexpr Form kParallel = kernels::retention_parallel;
constexpr Form kChunkwise = kernels::retention_chunkwise;
constexpr Form kRecurrent = kernels::retention_recurrent;

struct Result {
  HostTensor o;
  HostTensor state;
};

struct Problem {
  Problem(DType dtype, int64_t batch, int64_t length, int64_t heads, int64_t key_dim, int64_t value_dim)
      : q(HostTensor::random(dtype, {batch, length, heads, key_dim}, 1)),
        k(HostTensor::random(dtype, {batch, length, heads, key_dim}, 2)),
        v(HostTensor::random(dtype, {batch, length, heads, value_dim}, 3)),
        state_shape({batch, heads, key_dim, value_dim}) {}

  // Every `step`-th row of o.
  [[nodiscard]] Result solve(int64_t step = 1) const {
    const int64_t length = q.shape()[1];
    const int64_t heads = state_shape[1];
    Result result = {{f32, {state_shape[0], ceildiv(length, step), heads, state_shape[3]}},
                     {f32, state_shape}};
    on_all_cores(state_shape[0] * heads,
                 [&](int64_t index) { solve_head(index / heads, index % heads, step, result); });
    return result;
  }

  void solve_head(int64_t b, int64_t h, int64_t step, const Result& result) const {
    const int64_t length = q.shape()[1];
    const int64_t D = state_shape[2];
    const int64_t Dv = state_shape[3];
    const auto head = [&](const TensorView& tensor, int dim = 2) {
      return tensor.slice(0, b, 1).slice(dim, h, 1);
    };
    const std::vector<double> queries = head(q).values();
    const std::vector<double> keys = head(k).values();
    const std::vector<double> values = head(v).values();
    std::vector<double> past = state ? head(*state, 1).values() : std::vector<double>(D * Dv);
    const double g = log_decay ? std::exp(log_decay->get({h})) : 1 - std::exp2(-5 - h);
    const double c = scale.value_or(1 / std::sqrt(D));
    std::vector<double> powers = {1};
    while (std::ssize(powers) <= length) powers.push_back(powers.back() * g);

    for (int64_t i = 0; i < length; i += step) {
      std::vector<double> row(Dv);
      const auto add = [&](double weight, const double* source) {
        for (int64_t e = 0; e < Dv; ++e) row[e] += weight * source[e];
      };
      double sum = 0;
      for (int64_t j = 0; j <= i; ++j) {
        const double score =
            c * powers[i - j] * std::inner_product(&keys[j * D], &keys[j * D] + D, &queries[i * D], 0.0);
        sum += std::abs(score);
        add(score, &values[j * Dv]);
      }
      for (int64_t d = 0; d < D; ++d) add(c * powers[i + 1] * queries[(i * D) + d], &past[d * Dv]);
      if (normalize)
        for (double& element : row) element /= std::max(sum, 1.0);
      head(result.o).slice(1, i / step, 1).assign(row);
    }
    for (double& element : past) element *= powers[length];
    for (int64_t j = 0; j < length; ++j)
      for (int64_t d = 0; d < D; ++d)
        for (int64_t e = 0; e < Dv; ++e)
          past[(d * Dv) + e] += powers[length - 1 - j] * keys[(j * D) + d] * values[(j * Dv) + e];
    head(result.state, 1).assign(past);
  }

  HostTensor q, k, v;
  std::vector<int64_t> state_shape;
  std::optional<double> scale;
  std::optional<HostTensor> log_decay, state;
  bool normalize = false;
  bool state_out = true;
};

class RetentionWithDecay : public Calling {
 protected:
  Result run(Form form, const Problem& p) {
    Result got = {p.v, {f32, p.state_shape}};
    DecayOptions options = {.scale = p.scale, .normalize = p.normalize};
    if (p.log_decay) options.log_decay = in(*p.log_decay);
    if (p.state) options.state = in(*p.state);
    if (form != kParallel && p.state_out) options.new_state = out(got.state);
    form(in(p.q), in(p.k), in(p.v), out(got.o), options, here());
    fetch();
    return got;
  }

  void expect_right(const Problem& p, const std::vector<Form>& forms = {kParallel, kChunkwise, kRecurrent}) {
    const int64_t length = p.q.shape()[1];
    const int64_t step = length > 1000 ? 251 : 1;
    const Result want = p.solve(step);
    for (const Form form : forms) {
      SCOPED_TRACE((form == kParallel    ? "parallel "
                    : form == kChunkwise ? "chunkwise "
                                         : "recurrent ") +
                   p.q.describe());
      const Result got = run(form, p);
      const TensorView o = got.o.slice(1, 0, ceildiv(length, step), step);
      EXPECT_TRUE(agrees(o, want.o));
      EXPECT_LT(compare(o, want.o).relative_error, 0.005);
      if (form != kParallel && p.state_out)
        EXPECT_TRUE(agrees(got.state, want.state, default_tolerance(form == kRecurrent ? f32 : p.q.dtype())));
    }
  }
};
TL_ON_EVERY_DEVICE(RetentionWithDecay);

TEST_P(RetentionWithDecay, FullSize) {
  for (const DType dtype : {f16, bf16})
    expect_right(on_gpu() ? Problem(dtype, 4, 8192, 16, 128, 128)
                          : Problem(dtype, 1, dtype == f16 ? 330 : 70, 1, 128, 128));
}

TEST_P(RetentionWithDecay, Dimensions) {
  expect_right({f16, 1, 70, 1, 256, 448}, {kParallel, kChunkwise});
  expect_right({f16, 1, 70, 1, 512, 8}, {kParallel, kChunkwise});
  expect_right({f16, 1, 3, 2, 1, 1});
  expect_right({bf16, 1, 70, 1, 600, 500}, {kParallel});
  expect_right({bf16, 1, 5, 1, 600, 50}, {kRecurrent});
  expect_right({f32, 2, 20, 2, 24, 40}, {kRecurrent});
}

TEST_P(RetentionWithDecay, Combinations) {
  for (uint64_t seed = 0; seed < seeded_count(18); ++seed) {
    SCOPED_TRACE(seed);
    Draw draw(seed);
    const Form form = std::array{kParallel, kChunkwise, kRecurrent}[seed % 3];
    const int64_t heads = draw.between(1, 3);
    Problem p{draw.among({f16, bf16}),
              draw.between(1, 2),
              draw.among({1, 17, 64, 65, 128, 150}),
              heads,
              draw.among({4, 16, 37, 64, 80}),
              draw.among({4, 24, 64, 100})};
    if (draw.flag()) p.scale = draw.among({1.0, -0.3, 0.01});
    if (draw.flag()) {
      p.log_decay.emplace(f32, std::vector{heads});
      for (int64_t h = 0; h < heads; ++h) p.log_decay->set({h}, draw.among({0.0, -0.01, -0.7, -20.0}));
    }
    p.normalize = form == kParallel && draw.flag();
    if (form != kParallel && draw.flag()) p.state = HostTensor::random(f32, p.state_shape, 4);
    p.state_out = draw.flag();
    expect_right(p, {form});
  }
}

TEST_P(RetentionWithDecay, NormalisedSumsBelowOneAndBeyondF16) {
  for (const double factor : {0.001, 1.0, 4000.0}) {
    Problem p(f16, 1, 200, 1, 64, 64);
    p.normalize = true;
    p.scale = 1;
    transform(p.q, factor, 0);
    expect_right(p, {kParallel});
  }
}

TEST_P(RetentionWithDecay, ScoresBelowF16) {
  Problem p(f16, 1, 150, 1, 16, 16);
  p.scale = 1e-8;
  transform(p.v, 10000, 0);
  expect_right(p);
}

TEST_P(RetentionWithDecay, ForgetsALargeState) {
  Problem p(f16, 1, 3, 2, 16, 16);
  p.log_decay = HostTensor(f32, {2}, {-infinity, -18});
  p.state = HostTensor::random(f32, p.state_shape, 4);
  transform(*p.state, 1e8, 0);
  expect_right(p, {kChunkwise, kRecurrent});
}

TEST_P(RetentionWithDecay, NoDecayAndNoMemory) {
  Problem p(f16, 1, 130, 2, 16, 16);
  p.log_decay = HostTensor(f32, {2}, {0, -infinity});
  expect_right(p);
}

TEST_P(RetentionWithDecay, ScoresAndStatesBeyondF16) {
  Problem p(f16, 1, 150, 1, 16, 16);
  p.scale = 1;
  transform(p.k, 5000, 0);
  transform(p.q, 30, 0);
  transform(p.v, 0.001, 0);
  expect_right(p);
  transform(p.q, 1e-5, 0);
  transform(p.v, 1e5, 0);
  expect_right(p);
}

// From head 20 on, g is 1 in f32. With k = 0, a state of ones must still shrink.
TEST_P(RetentionWithDecay, ADecayNearOneStillCounts) {
  Problem p(f16, 1, 1024, 22, 1, 1);
  p.k.fill(0);
  p.state.emplace(f32, p.state_shape).fill(1);
  const HostTensor want = p.solve(1024).state;
  EXPECT_TRUE(close(run(kChunkwise, p).state, want, 2e-6, 0));
}

TEST_P(RetentionWithDecay, AStateCarriesOnInEitherForm) {
  const Problem whole(f16, 1, 100, 2, 16, 16);
  const Result want = whole.solve();
  std::optional<HostTensor> state;
  int64_t start = 0;
  for (const auto& [form, length] :
       {std::pair(kChunkwise, 70), {kRecurrent, 0}, {kRecurrent, 1}, {kChunkwise, 0}, {kChunkwise, 29}}) {
    Problem piece = whole;
    for (HostTensor* tensor : {&piece.q, &piece.k, &piece.v})
      *tensor = HostTensor(tensor->slice(1, start, length));
    piece.state = state;
    const Result got = run(form, piece);
    EXPECT_TRUE(agrees(got.o, want.o.slice(1, start, length))) << start;
    state = got.state;
    start += length;
  }
  EXPECT_TRUE(agrees(*state, want.state, default_tolerance(f16)));
}

TEST_P(RetentionWithDecay, MoreHeadsThanAGridAxisHolds) {
  if (!on_gpu()) GTEST_SKIP() << "too large for the CPU";
  expect_right({f16, 1, 2, 70'000, 8, 8});
}

TEST(RetentionWithDecayErrors, NameTheArgument) {
  const Problem p(f16, 1, 5, 2, 8, 16);
  const HostTensor o(p.v);
  const HostTensor state(f32, p.state_shape);
  const auto error = [&](Form form, const TensorView& q, const TensorView& k, const DecayOptions& options) {
    return error_of([&] { form(q, k, p.v, o, options, kOnRef); });
  };
  EXPECT_TRUE(contains(error(kChunkwise, p.q, p.k, {.normalize = true}), "normalize"));
  EXPECT_TRUE(contains(error(kRecurrent, p.q, p.k, {.normalize = true}), "normalize"));
  EXPECT_TRUE(contains(error(kParallel, p.q, p.k, {.state = state}), "no state"));
  EXPECT_TRUE(contains(error(kParallel, HostTensor(f16, {5, 8}), p.k, {}), "'q'"));
  EXPECT_TRUE(contains(error(kChunkwise, p.q, p.v, {}), "'k'"));
  EXPECT_TRUE(contains(error(kChunkwise, p.q, p.k, {.log_decay = HostTensor(f32, {3})}), "'log_decay'"));
  EXPECT_TRUE(contains(error(kRecurrent, p.q, p.k, {.state = state.transposed(2, 3)}), "'state'"));
  EXPECT_TRUE(contains(error(kRecurrent, p.q, p.k, {.state = state, .new_state = state}), "'new_state'"));
  EXPECT_TRUE(contains(error_of([] { kernels::retention_chunkwise({.key_dim = 513}); }), "key_dim"));
  EXPECT_TRUE(contains(error_of([] { kernels::retention_recurrent({.key_dim = 2049}); }), "key_dim"));
  EXPECT_TRUE(contains(error_of([] { kernels::retention_chunkwise({.dtype = f32}); }), "dtype"));
  EXPECT_TRUE(contains(error_of([] { kernels::retention_parallel({.block_tokens = -1}); }), "block_tokens"));
}

}  // namespace
}  // namespace tl::test
