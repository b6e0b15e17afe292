// The cost model's times follow the work, and name what bounds it.
#include <tl/kernels.h>

#include "tests/runtime/support.h"

namespace tl {
namespace {

ExpectedTime expected(const Program& program, Arguments arguments = {}) {
  return CompiledProgram(program, {.device = Device::sim}).expected_times(arguments).front();
}

TEST(ExpectedTimes, ALargeProductRunsNearThePeak) {
  const ExpectedTime time = expected(kernels::gemm(), {{"M", 8192}, {"N", 8192}, {"K", 8192}});
  const double tflops = 2.0 * 8192 * 8192 * 8192 / time.ms / 1e9;
  EXPECT_EQ(time.bound, "tensor cores");
  EXPECT_GT(tflops, 600);
  EXPECT_LT(tflops, 990);
  EXPECT_FALSE(time.is_guess);
}

TEST(ExpectedTimes, ANormIsBoundByMemoryUnlessItIsTiny) {
  EXPECT_EQ(expected(kernels::layer_norm()).bound, "memory");
  EXPECT_EQ(expected(kernels::layer_norm({.shape = {2, 256}})).bound, "launch");
}

TEST(ExpectedTimes, ACausalMaskSavesNearlyHalf) {
  const auto ms = [](kernels::Causal causal) {
    return expected(kernels::attention({.options = {.causal = causal}}), {{"Sq", 16384}, {"Sk", 16384}}).ms;
  };
  EXPECT_NEAR(ms(kernels::Causal::top_left) / ms(kernels::Causal::none), 0.52, 0.05);
}

TEST(ExpectedTimes, LengthsInTensorsMakeAGuess) {
  EXPECT_TRUE(expected(kernels::attention({.arguments = {.key_lengths = true}})).is_guess);
}

TEST(ExpectedTimes, EachLaunchHasOne) {
  EXPECT_EQ(
      CompiledProgram(kernels::gemm({.schedule = {.grid = {.workspace_splits = 4}}})).expected_times().size(),
      3);
  EXPECT_EQ(expected(kernels::gemm(), {{"M", 0}}).ms, 0);
}

}  // namespace
}  // namespace tl
