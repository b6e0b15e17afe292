// gemm against a product in float64.
#include <tl/kernels.h>

#include "tests/kernels/calls.h"
#include "tests/kernels/threads.h"

namespace tl::test {
namespace {

// Every `step`-th row of a b.
HostTensor product(const TensorView& a, const TensorView& b, int64_t step) {
  const int64_t rows = ceildiv(a.shape()[0], step);
  const int64_t depth = a.shape()[1];
  const int64_t columns = b.shape()[1];
  const std::vector<double> left = a.slice(0, 0, rows, step).values();
  const std::vector<double> right = b.values();
  std::vector<double> sums(rows * columns);
  on_all_cores(rows, [&](int64_t i) {
    for (int64_t n = 0; n < depth; ++n)
      for (int64_t j = 0; j < columns; ++j)
        sums[(i * columns) + j] += left[(i * depth) + n] * right[(n * columns) + j];
  });
  return {f32, {rows, columns}, sums};
}

class Gemm : public Calling {
 protected:
  static void expect_right(const kernels::GemmConfig& config,
                           const std::vector<std::array<int64_t, 3>>& shapes) {
    const CompiledProgram gemm = compile(kernels::gemm(config));
    for (const auto [m, n, k] : shapes) {
      const auto a =
          HostTensor::random(config.dtype, config.transpose_a ? std::vector{k, m} : std::vector{m, k}, 1);
      const auto b =
          HostTensor::random(config.dtype, config.transpose_b ? std::vector{n, k} : std::vector{k, n}, 2);
      const HostTensor c(config.dtype, {m, n});
      gemm.run({a, b, c});
      const int64_t step = m > 1000 ? 61 : 1;
      const HostTensor want = product(a.transposed(0, config.transpose_a ? 1 : 0),
                                      b.transposed(0, config.transpose_b ? 1 : 0), step);
      EXPECT_TRUE(agrees(c.slice(0, 0, ceildiv(m, step), step), want))
          << dtype_name(config.dtype) << ' ' << m << " x " << n << " x " << k << ", transposes "
          << config.transpose_a << config.transpose_b;
    }
  }
};
TL_ON_EVERY_DEVICE(Gemm);

TEST_P(Gemm, Transposes) {
  for (const bool transpose_a : {false, true})
    for (const bool transpose_b : {false, true})
      expect_right({.transpose_a = transpose_a, .transpose_b = transpose_b}, {{136, 264, 200}});
}

TEST_P(Gemm, Types) {
  expect_right({.dtype = bf16}, {{136, 264, 72}});
  expect_right({.dtype = f32}, {{70, 68, 36}, {3, 5, 7}});
  expect_right({.dtype = f32, .transpose_a = true, .transpose_b = true}, {{68, 70, 36}});
}

TEST_P(Gemm, OddAndEmptyShapes) { expect_right({}, {{1, 1, 1}, {129, 257, 65}, {8, 8, 0}, {0, 8, 8}}); }

TEST_P(Gemm, OtherTiles) {
  expect_right({.tiles = {64, 48, 32}, .schedule = {.num_stages = 2}}, {{72, 104, 168}});
}

TEST_P(Gemm, ManyTiles) {
  expect_right({},
               {on_gpu() ? std::array<int64_t, 3>{4096, 4096, 4096} : std::array<int64_t, 3>{640, 512, 128}});
}

TEST_P(Gemm, FewRows) {
  for (const int64_t m : {1, 24, 64}) expect_right({.m = m}, {{m, 264, 200}, {70, 40, 8}});
}

TEST_P(Gemm, SplitsALongDepthByItself) {
  const kernels::GemmConfig config{.m = 128, .n = 128};
  expect_right(config, {{128, 128, 1032}, {130, 72, 8}, {8, 8, 0}});
  if (GetParam() == Device::ref) return;
  EXPECT_EQ(compile(kernels::gemm(config)).kernels().front().cluster, 8);
}

TEST_P(Gemm, SplitsIntoUnevenAndEmptyParts) {
  for (const int parts : {3, 8}) {
    expect_right({.tiles = {64, 64, 32}, .schedule = {.grid = {.split_k = parts}}},
                 {{72, 136, 328}, {64, 64, 40}, {8, 8, 0}});
  }
}

TEST_P(Gemm, SplitsOverTwoLaunches) {
  for (const int splits : {3, 16}) {
    expect_right({.tiles = {64, 64, 64}, .schedule = {.grid = {.workspace_splits = splits}}},
                 {{72, 131, 1032}, {64, 64, 40}, {8, 8, 0}});
  }
  EXPECT_TRUE(
      contains(error_of([] { compile(kernels::gemm({.schedule = {.grid = {.workspace_splits = 257}}})); }),
               "workspace_splits is 257; it must be from 1 to 256"));
}

// wgmma's rows come in 64s, so these compute the transpose.
TEST_P(Gemm, TilesOfAnyHeight) {
  for (uint64_t seed = 0; seed < seeded_count(6); ++seed) {
    Draw draw(seed);
    const kernels::GemmConfig config{.dtype = draw.among({f16, bf16}),
                                     .transpose_a = draw.flag(),
                                     .transpose_b = draw.flag(),
                                     .tiles = {draw.among({16, 48, 80, 144, 208}), draw.among({64, 128}), 64},
                                     .schedule = {.grid = {.split_k = draw.among({1, 2, 3})}}};
    expect_right(config, {{config.tiles.m + 24, 136, 200}, {3, 5, 7}});
  }
}

// The plans of real layers, on as much of each as the CPU devices get through.
TEST_P(Gemm, PlannedTiles) {
  for (const auto [m, n, k] : {std::array<int64_t, 3>{200, 3584, 18944},
                               {1500, 3072, 8192},
                               {256, 256, 262144},
                               {22, 3584, 3584},
                               {2438, 8192, 3072}}) {
    const ProductPlan plan = plan_product({bf16, m, n, k, false, true, "sm_90a"});
    expect_right({.dtype = bf16,
                  .transpose_b = true,
                  .m = m,
                  .n = n,
                  .k = k,
                  .tiles = {plan.block_m, plan.block_n, plan.block_k},
                  .schedule = {.grid = {.cluster = static_cast<int>(plan.cluster),
                                        .split_k = static_cast<int>(plan.split_k),
                                        .workspace_splits = static_cast<int>(plan.workspace_splits)}}},
                 {{plan.block_m + 3, plan.block_n + 8, 392}});
  }
}

TEST_P(Gemm, PadsRaggedRows) {
  for (const bool transpose_a : {false, true}) {
    for (const bool transpose_b : {false, true}) {
      const kernels::GemmConfig config{
          .transpose_a = transpose_a, .transpose_b = transpose_b, .m = 257, .n = 259, .k = 261};
      EXPECT_EQ(compile(kernels::gemm(config)).signature().tensors.size(), 5) << "a, b, c and two workspaces";
      expect_right(config, {{257, 259, 261}, {9, 3, 1}, {9, 3, 0}});
    }
  }
}

TEST_P(Gemm, InOneCall) {
  for (uint64_t seed = 0; seed < seeded_count(10); ++seed) {
    Draw draw(seed);
    const DType dtype = draw.among({f16, bf16, f32});
    const kernels::Transposes transpose = {draw.flag(), draw.flag()};
    const auto [m, n, k] =
        std::array{draw.among({1, 40, 136, 257}), draw.among({8, 100, 259}), draw.among({0, 72, 261})};
    const auto a = HostTensor::random(dtype, {transpose.a ? k : m, transpose.a ? m : k}, 1);
    const auto b = HostTensor::random(dtype, {transpose.b ? n : k, transpose.b ? k : n}, 2);
    const HostTensor c(dtype, {m, n});
    kernels::gemm(in(a), in(b), out(c), transpose, here());
    fetch();
    EXPECT_TRUE(
        agrees(c, product(a.transposed(0, transpose.a ? 1 : 0), b.transposed(0, transpose.b ? 1 : 0), 1)))
        << seed;
  }
}

TEST(GemmErrors, NameTheArgument) {
  const HostTensor a(f16, {4, 8});
  const HostTensor c(f16, {4, 4});
  EXPECT_TRUE(contains(error_of([&] { kernels::gemm(HostTensor(f16, {8}), a, c, {}, kOnRef); }), "'a'"));
  EXPECT_TRUE(contains(error_of([&] { kernels::gemm(a, a, c, {}, kOnRef); }), "'b'"));
}

TEST(GemmTiles, FollowTheRows) {
  EXPECT_EQ(kernels::gemm_tiles(f16, 1, 4096).m, 16);
  EXPECT_EQ(kernels::gemm_tiles(f16, 24, 4096).m, 32);
  EXPECT_EQ(kernels::gemm_tiles(f16, 4096, 4096).m, 128);
}

TEST(GemmTiles, AvoidASplitThatWouldNotPay) {
  EXPECT_EQ(kernels::gemm_tiles(f16, 128, 12288).n, 96);
  EXPECT_EQ(kernels::gemm_tiles(f16, 128, 11008).n, 96);
  EXPECT_EQ(kernels::gemm_tiles(f16, 384, 4096).n, 96);
  EXPECT_EQ(kernels::gemm_tiles(f16, 512, 4096).n, 128);
}

TEST(ProductPlans, FillMostOfTheGpu) {
  for (const auto [m, n, k] :
       {std::array<int64_t, 3>{200, 3584, 18944}, {1500, 3072, 8192}, {256, 256, 262144}}) {
    const ProductPlan plan = plan_product({bf16, m, n, k, false, true, "sm_90a"});
    const int64_t blocks =
        ceildiv(m, plan.block_m) * ceildiv(n, plan.block_n) * plan.workspace_splits * plan.split_k;
    EXPECT_GT(4 * blocks, 3 * plan.waves * multiprocessors("sm_90a")) << m << " x " << n << " x " << k;
  }
}

TEST(ProductPlans, ExistForEveryShape) {
  for (const char* arch : {"", "sm_90a", "sm_86"})
    for (const int64_t m : {int64_t{0}, int64_t{1}, int64_t{77}, int64_t{1} << 40})
      for (const int64_t n : {int64_t{0}, int64_t{3}, int64_t{1} << 40})
        for (const bool transposed : {false, true}) {
          const ProductPlan plan = plan_product({f16, m, n, n, transposed, transposed, arch});
          EXPECT_GT(std::min({plan.block_m, plan.block_n, plan.block_k, plan.workspace_splits, plan.waves}),
                    0)
              << m << " x " << n << " on " << arch;
        }
}

TEST(GemmConfig, IsChecked) {
  EXPECT_TRUE(contains(error_of([] { kernels::gemm({.dtype = i32}); }), "must be f16, bf16 or f32"));
  EXPECT_TRUE(
      contains(error_of([] { kernels::gemm({.tiles = {64, 64, 0}}); }), "block_k must be positive, not 0"));
}

}  // namespace
}  // namespace tl::test
