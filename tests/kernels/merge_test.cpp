// The three merges against their formula in float64.
#include <cmath>
#include <numbers>

#include "tests/kernels/calls.h"

namespace tl::test {
namespace {

using kernels::LogBase;

struct State {
  HostTensor v;
  HostTensor s;
};

State random_state(DType dtype, std::vector<int64_t> rows, int64_t dim, uint64_t seed) {
  HostTensor s = HostTensor::random(f32, rows, seed + 1);
  rows.push_back(dim);
  return {HostTensor::random(dtype, rows, seed), std::move(s)};
}

// About a third of the states become empty, by either infinity, and their v becomes NaN.
void empty_some(const State& state, Draw& draw) {
  std::vector<double> s = state.s.values();
  std::vector<double> v = state.v.values();
  const int64_t dim = state.v.shape().back();
  for (int64_t row = 0; row < std::ssize(s); ++row) {
    s[row] *= draw.among({1, 1, 30});
    if (draw.between(0, 2) != 0) continue;
    s[row] = draw.flag() ? infinity : -infinity;
    std::fill_n(v.begin() + (row * dim), dim, NAN);
  }
  state.s.assign(s);
  state.v.assign(v);
}

// Each state's v and s hold `tokens` x `heads` rows.
State merged(const std::vector<std::pair<TensorView, TensorView>>& states, LogBase log_base, int64_t tokens,
             int64_t heads, int64_t dim) {
  const double base = log_base == LogBase::two ? 2 : std::numbers::e;
  std::vector<double> top(tokens * heads, -infinity);
  for (const auto& state : states) {
    const std::vector<double> logs = state.second.values();
    for (size_t row = 0; row < top.size(); ++row)
      if (!std::isinf(logs[row])) top[row] = std::max(top[row], logs[row]);
  }
  std::vector<double> v(top.size() * dim);
  std::vector<double> sums(top.size());
  for (const auto& state : states) {
    const std::vector<double> values = state.first.values();
    const std::vector<double> logs = state.second.values();
    for (size_t row = 0; row < top.size(); ++row) {
      if (std::isinf(logs[row])) continue;
      const double weight = std::pow(base, logs[row] - top[row]);
      sums[row] += weight;
      for (size_t at = row * dim; at < (row + 1) * dim; ++at) v[at] += weight * values[at];
    }
  }
  for (size_t at = 0; at < v.size(); ++at)
    if (sums[at / dim] > 0) v[at] /= sums[at / dim];
  for (size_t row = 0; row < top.size(); ++row) top[row] += std::log(sums[row]) / std::log(base);
  return {{f32, {tokens, heads, dim}, v}, {f32, {tokens, heads}, top}};
}

State merged(const State& a, const State& b, LogBase base) {
  return merged({{a.v, a.s}, {b.v, b.s}}, base, a.v.shape()[0], a.v.shape()[1], a.v.shape()[2]);
}

State merged(const State& parts, LogBase base) {
  const auto shape = parts.v.shape();
  std::vector<std::pair<TensorView, TensorView>> states;
  for (int64_t n = 0; n < shape[1]; ++n) states.emplace_back(parts.v.slice(1, n, 1), parts.s.slice(1, n, 1));
  return merged(states, base, shape[0], shape[2], shape[3]);
}

class Merge : public Calling {
 protected:
  static void expect_same(const State& got, const State& want, bool with_s = true) {
    EXPECT_TRUE(agrees(got.v, want.v)) << got.v.describe();
    if (with_s) EXPECT_TRUE(agrees(got.s, want.s, 1e-5)) << got.v.describe();
  }

  State merge_two(LogBase base, const State& a, const State& b, bool with_s = true) {
    State got = a;
    kernels::merge_state(in(a.v), in(a.s), in(b.v), in(b.s), out(got.v),
                         with_s ? std::optional(out(got.s)) : std::nullopt, base, here());
    fetch();
    return got;
  }

  State merge_in_place(LogBase base, const State& a, const State& b,
                       const std::optional<TensorView>& mask = {}) {
    State got = a;
    kernels::merge_state_in_place(inout(got.v), inout(got.s), in(b.v), in(b.s),
                                  mask ? std::optional(in(*mask)) : std::nullopt, base, here());
    fetch();
    return got;
  }

  State merge_many(LogBase base, const State& parts, DType dtype, bool with_s = true) {
    const auto shape = parts.v.shape();
    State got = random_state(dtype, {shape[0], shape[2]}, shape[3], 0);
    kernels::merge_states(in(parts.v), in(parts.s), out(got.v),
                          with_s ? std::optional(out(got.s)) : std::nullopt, base, here());
    fetch();
    return got;
  }

  void expect_two(LogBase base, const State& a, const State& b) {
    const State want = merged(a, b, base);
    expect_same(merge_two(base, a, b), want);
    expect_same(merge_in_place(base, a, b), want);
  }
  void expect_two(LogBase base, DType dtype, int64_t tokens, int64_t heads, int64_t dim) {
    expect_two(base, random_state(dtype, {tokens, heads}, dim, 1),
               random_state(dtype, {tokens, heads}, dim, 3));
  }

  void expect_many(LogBase base, const State& parts, DType dtype, bool with_s = true) {
    expect_same(merge_many(base, parts, dtype, with_s), merged(parts, base), with_s);
  }
};
TL_ON_EVERY_DEVICE(Merge);

TEST_P(Merge, ReferenceCase) {
  const int64_t tokens = on_gpu() ? 2048 : 9;
  const State a = random_state(f16, {tokens, 32}, 128, 1);
  const State b = random_state(f16, {tokens, 32}, 128, 3);
  const State got = merge_two(LogBase::two, a, b);
  const State want = merged(a, b, LogBase::two);
  expect_same(got, want);
  EXPECT_TRUE(close(got.v, want.v, 1e-2, 1e-5));
  EXPECT_TRUE(close(got.s, want.s, 1e-2, 1e-5));
}

TEST_P(Merge, Shapes) {
  expect_two(LogBase::e, f16, 1, 1, 1);
  expect_two(LogBase::e, f16, 0, 4, 128);
  expect_two(LogBase::two, f16, 50, 3, 37);
  expect_two(LogBase::two, f16, 2, 128, 128);
  expect_two(LogBase::e, f16, 2, 2, 5000);
  expect_two(LogBase::e, f16, 1, 70'000, 2);
}

TEST_P(Merge, EmptyAndDistantStates) {
  const State a = random_state(f16, {8, 1}, 128, 1);
  const State b = random_state(f16, {8, 1}, 128, 3);
  a.s.assign({-infinity, infinity, infinity, -infinity, 1, 2, -5e4, 300});
  b.s.assign({-infinity, -infinity, 0.5, -3, -infinity, infinity, -5e4, -300});
  for (const State* state : {&a, &b})
    for (int64_t token = 0; token < 8; ++token)
      if (std::isinf(state->s.get({token, 0}))) state->v.slice(0, token, 1).poison();
  expect_two(LogBase::e, a, b);
  expect_two(LogBase::two, a, b);
}

TEST_P(Merge, TwoStatesInCombinations) {
  for (uint64_t seed = 0; seed < seeded_count(8); ++seed) {
    SCOPED_TRACE(seed);
    Draw draw(seed);
    const LogBase base = draw.among({LogBase::two, LogBase::e});
    const DType dtype = draw.among({f16, bf16, f32});
    const std::vector<int64_t> rows = {draw.between(1, 12), draw.between(1, 11)};
    const int64_t dim = draw.among({4, 24, 64, 96, 256});
    const State a = random_state(dtype, rows, dim, 1);
    const State b = random_state(dtype, rows, dim, 3);
    empty_some(b, draw);
    const State want = merged(a, b, base);
    const bool with_s = draw.flag();
    expect_same(merge_two(base, a, b, with_s), want, with_s);

    const HostTensor mask = HostTensor::random(boolean, {rows[0]}, seed);
    const State got = merge_in_place(base, a, b, mask);
    for (int64_t token = 0; token < rows[0]; ++token) {
      const auto of = [&](const State& state) {
        return State{HostTensor(state.v.slice(0, token, 1)), HostTensor(state.s.slice(0, token, 1))};
      };
      if (mask.get({token}) != 0) {
        expect_same(of(got), of(want));
      } else {
        EXPECT_EQ(of(got).v.values(), of(a).v.values());
        EXPECT_EQ(of(got).s.values(), of(a).s.values());
      }
    }
  }
}

TEST_P(Merge, ManyStatesInCombinations) {
  for (uint64_t seed = 0; seed < seeded_count(12); ++seed) {
    SCOPED_TRACE(seed);
    Draw draw(seed);
    const DType dtype = draw.among({f16, bf16, f32});
    const std::vector<int64_t> rows = {draw.between(1, 5), draw.among({2, 3, 7, 16, 45}), draw.between(1, 9)};
    const State parts = random_state(dtype, rows, draw.among({1, 20, 64, 128, 192}), seed);
    empty_some(parts, draw);
    const LogBase base = draw.among({LogBase::two, LogBase::e});
    const DType out_dtype = draw.among({dtype, f16, f32});
    expect_many(base, parts, out_dtype, draw.flag());

    // So few rows get all of their states in one step, unless the tile says otherwise.
    const int64_t dim = parts.v.shape()[3];
    const kernels::MergeTile tile = {draw.among({1, 2}), draw.among({1, 2, 4}), draw.among({1, 4}), 64};
    const State got = {{dtype, {rows[0], rows[2], dim}}, {f32, {rows[0], rows[2]}}};
    compile(kernels::merge_states(base, {.dtype = dtype, .head_dim = dim, .tile = tile}))
        .run({parts.v, parts.s, got.v, got.s});
    expect_same(got, merged(parts, base));
  }
}

TEST_P(Merge, ManyStatesOfLargeShapes) {
  expect_many(LogBase::e, random_state(f16, {on_gpu() ? 2048 : 35, 5, 128}, 128, 1), f16);
  expect_many(LogBase::two, random_state(f16, {1, 2, 70'000}, 2, 1), f16);
  expect_many(LogBase::e, random_state(bf16, {2, 3, 2}, 5000, 1), bf16);
}

TEST_P(Merge, NoStateIsEmptyAndOneIsCopied) {
  const State none = merge_many(LogBase::e, random_state(f16, {2, 0, 3}, 64, 1), f16);
  EXPECT_EQ(none.v.values(), std::vector<double>(384, 0));
  EXPECT_EQ(none.s.values(), std::vector<double>(6, -infinity));
  const State one = random_state(f16, {2, 1, 3}, 64, 1);
  const State copied = merge_many(LogBase::two, one, f16);
  EXPECT_EQ(copied.v.values(), one.v.values());
  EXPECT_EQ(copied.s.values(), one.s.values());
}

TEST(MergeErrors, NameTheArgument) {
  for (const char* name : {"merge_state", "merge_state_in_place", "merge_states"})
    EXPECT_TRUE(contains(error_of([&] { shipped(name); }), "parameter base has no default"));
  const State a = random_state(f16, {3, 2}, 8, 1);
  const State b = random_state(f16, {4, 2}, 8, 1);
  const State c = random_state(f16, {3, 2}, 8, 1);
  const State parts = random_state(f16, {3, 5, 2}, 8, 1);
  const LogBase e = LogBase::e;
  EXPECT_TRUE(
      contains(error_of([&] { kernels::merge_state(a.s, a.s, a.v, a.s, c.v, c.s, e, kOnRef); }), "'v_a'"));
  EXPECT_TRUE(
      contains(error_of([&] { kernels::merge_state(a.v, a.s, a.v, b.s, c.v, c.s, e, kOnRef); }), "'s_b'"));
  EXPECT_TRUE(contains(error_of([&] { kernels::merge_state_in_place(c.v, c.s, a.v, a.s, a.s, e, kOnRef); }),
                       "'mask'"));
  EXPECT_TRUE(contains(error_of([&] { kernels::merge_states(a.v, a.s, c.v, c.s, e, kOnRef); }), "'v_parts'"));
  EXPECT_TRUE(
      contains(error_of([&] { kernels::merge_states(parts.v, parts.s, b.v, c.s, e, kOnRef); }), "'v'"));
  EXPECT_TRUE(contains(error_of([&] { kernels::merge_states(e, {.out_dtype = i32}); }), "out_dtype"));
  EXPECT_TRUE(contains(error_of([&] { kernels::merge_states(e, {.head_dim = 0}); }), "head_dim"));
}

}  // namespace
}  // namespace tl::test
