// merge_state against its formula in float64.
#include <tl/kernels.h>

#include <algorithm>
#include <cmath>
#include <numbers>

#include "tests/dsl/devices.h"

namespace tl::test {
namespace {

using kernels::LogBase;

struct State {
  HostTensor v;
  HostTensor s;
};

State random_state(DType dtype, int64_t tokens, int64_t heads, int64_t dim, uint64_t seed) {
  return {HostTensor::random(dtype, {tokens, heads, dim}, seed),
          HostTensor::random(f32, {tokens, heads}, seed + 1)};
}

State merged(const State& a, const State& b, double base) {
  const int64_t dim = a.v.shape()[2];
  const std::array values = {a.v.values(), b.v.values()};
  const std::array logs = {a.s.values(), b.s.values()};
  std::vector<double> v(a.v.elements());
  std::vector<double> s(a.s.elements(), -infinity);
  for (size_t row = 0; row < s.size(); ++row) {
    std::vector<int> sides;
    for (const int side : {0, 1})
      if (!std::isinf(logs[side][row])) sides.push_back(side);
    if (sides.empty()) continue;
    const double top = std::max(logs[sides.front()][row], logs[sides.back()][row]);
    double sum = 0;
    for (const int side : sides) sum += std::pow(base, logs[side][row] - top);
    s[row] = top + (std::log(sum) / std::log(base));
    for (const int side : sides) {
      const double weight = std::pow(base, logs[side][row] - top) / sum;
      for (size_t at = row * dim; at < (row + 1) * dim; ++at) v[at] += weight * values[side][at];
    }
  }
  const int64_t tokens = a.s.shape()[0];
  const int64_t heads = a.s.shape()[1];
  return {{f32, {tokens, heads, dim}, v}, {f32, {tokens, heads}, s}};
}

class MergeState : public OnDevice {
 protected:
  static void expect_right(LogBase base, const State& a, const State& b) {
    // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): its elements are overwritten.
    const State got = a;
    got.v.poison();
    got.s.poison();
    compile(kernels::merge_state(base, {.dtype = a.v.dtype(), .head_dim = a.v.shape()[2]}))
        .run({a.v, a.s, b.v, b.s, got.v, got.s});
    const State want = merged(a, b, base == LogBase::two ? 2 : std::numbers::e);
    EXPECT_TRUE(agrees(got.v, want.v)) << a.v.describe();
    EXPECT_TRUE(agrees(got.s, want.s, 1e-5)) << a.v.describe();
  }
  static void expect_right(LogBase base, DType dtype, int64_t tokens, int64_t heads, int64_t dim) {
    expect_right(base, random_state(dtype, tokens, heads, dim, 1),
                 random_state(dtype, tokens, heads, dim, 3));
  }
};
TL_ON_EVERY_DEVICE(MergeState);

TEST_P(MergeState, BasesAndTypes) {
  expect_right(LogBase::two, f16, on_gpu() ? 2048 : 9, 32, 128);
  expect_right(LogBase::e, bf16, 7, 5, 64);
  expect_right(LogBase::e, f32, 7, 5, 96);
}

TEST_P(MergeState, Shapes) {
  expect_right(LogBase::e, f16, 1, 1, 1);
  expect_right(LogBase::e, f16, 0, 4, 128);
  expect_right(LogBase::two, f16, 50, 3, 37);
  expect_right(LogBase::two, f16, 2, 128, 128);
  expect_right(LogBase::e, f16, 2, 2, 5000);
  expect_right(LogBase::e, f16, 1, 70'000, 2);
}

TEST_P(MergeState, EmptyAndDistantStates) {
  const State a = random_state(f16, 8, 1, 128, 1);
  const State b = random_state(f16, 8, 1, 128, 3);
  a.s.assign({-infinity, infinity, infinity, -infinity, 1, 2, -5e4, 300});
  b.s.assign({-infinity, -infinity, 0.5, -3, -infinity, infinity, -5e4, -300});
  for (const State* state : {&a, &b})
    for (int64_t token = 0; token < 8; ++token)
      if (std::isinf(state->s.get({token, 0}))) state->v.slice(0, token, 1).poison();
  expect_right(LogBase::e, a, b);
  expect_right(LogBase::two, a, b);
}

TEST(MergeStateParameters, DemandABase) {
  const std::vector<ProgramEntry> programs = registered_programs();
  const auto entry = std::ranges::find(programs, "merge_state", &ProgramEntry::name);
  ASSERT_NE(entry, programs.end());
  Parameters parameters;
  EXPECT_TRUE(contains(error_of([&] { entry->build(parameters); }), "parameter base has no default"));
}

}  // namespace
}  // namespace tl::test
