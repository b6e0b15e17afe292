// Code that is made for a wider class of tensors must be right for every narrower one.
#include <tl/kernels.h>

#include "compiler/plan/extract.h"
#include "runtime/cpu/launch/cpu_launch.h"
#include "runtime/jit/compile/variant.h"
#include "tests/runtime/support.h"

namespace tlc {
namespace {

TEST(Coverage, WiderCodeIsChosenOnlyWhereItIsRight) {
  const tl::Program program = tl::kernels::gemm({.tiles = {64, 64, 32}});
  const tl::CompiledProgram reference(program, {.device = tl::Device::ref});
  ParsedModule source(program);
  const plan::Signature signature = source.take(plan::extract_signature(source.program()));
  const Specialization aligned("sm_90a", bind(signature, {}, {.sizes = Omissions::Sizes::Unknown}));

  const tl::HostTensor values(tl::f16, {48, 48});
  values.fill_random_integers(1, -2, 2);
  // Each with the narrowest coverage that includes it.
  const std::vector<std::pair<tl::TensorView, tl::Coverage>> factors = {
      {values, tl::Coverage::exact},
      {values.slice(0, 0, 1), tl::Coverage::exact},
      {values.slice(1, 0, 44), tl::Coverage::sizes},
      {values.slice(1, 1, 33), tl::Coverage::sizes},
      {values.transposed(0, 1), tl::Coverage::layouts},
      {values.slice(0, 47, 48, -1), tl::Coverage::layouts},
      {values.slice(1, 0, 0), tl::Coverage::layouts}};
  for (const tl::Coverage coverage : {tl::Coverage::exact, tl::Coverage::sizes, tl::Coverage::layouts}) {
    Variant variant(program, aligned.widened(signature, coverage));
    for (const auto& [a, needs] : factors) {
      const tl::TensorView b = values.slice(0, 0, a.shape()[1]);
      const tl::HostTensor got(tl::f16, {a.shape()[0], 48});
      const tl::HostTensor want(tl::f16, {a.shape()[0], 48});
      Launch launch = bind(signature, {a, b, got});
      ASSERT_EQ(Specialization("sm_90a", launch).fitness(variant.plan()).has_value(), needs <= coverage)
          << a.describe();
      if (needs > coverage) continue;
      cpu::Console console;
      launch_on_sim(variant.lowered().program(), variant.plan(), launch, 0, console);
      reference.run({a, b, want});
      EXPECT_EQ(got.values(), want.values()) << a.describe();
    }
    const Launch huge = bind(signature, {{"M", 1 << 29}}, {.sizes = Omissions::Sizes::Unknown});
    EXPECT_EQ(Specialization("sm_90a", huge).fitness(variant.plan()).has_value(),
              coverage == tl::Coverage::layouts);
  }
}

TEST(Gpu, ABundleOfVersion1ServesEveryLayout) {
  if (!tl::has_gpu()) GTEST_SKIP() << tl::gpu_problem().value_or("");
  const tl::Executable stored = tl::load_bundle("tests/runtime/driver/bundles/version_1.tlcb");
  const tl::HostTensor ones(tl::f16, {300, 300});
  ones.fill(1);
  for (const tl::TensorView& x :
       {tl::TensorView(tl::Memory::host, ones.data(), tl::f16, {300, 128}), ones.slice(1, 1, 128, 2)}) {
    const tl::HostTensor y(tl::f32, {300});
    stored.run({x, y});
    EXPECT_THAT(y.values(), testing::Each(64));
  }
}

}  // namespace
}  // namespace tlc
