// Bundles: the stored format, and which of its code a launch gets.
#include "runtime/launcher/dispatch/bundle.h"

#include <fmt/format.h>
#include "tests/runtime/driver/fake/driver.h"
#include "tests/runtime/support.h"

namespace tlc {
namespace {

using testing::_;
using testing::ElementsAre;
using testing::FieldsAre;

// Written by tlc 0.1.0, from version_1.cpp beside it. It is never written again: every release must run it.
constexpr const char* kVersion1 = "tests/runtime/driver/bundles/version_1.tlcb";

tl::Executable load(const std::string& contents) {
  return tl::load_bundle(std::as_bytes(std::span(contents)));
}

// Of a program that takes a vector. The image names the variant.
SharedBinary variant(const std::string& target, plan::Facts facts) {
  const plan::Signature signature{.name = "probe",
                                  .formulas = {{.opcode = plan::Opcode::Size}, {.value = 1}},
                                  .tensors = {{.name = "x", .type = "f32", .extents = {0}}},
                                  .sizes = {{.name = "n"}},
                                  .grids = {{1}}};
  return std::make_shared<Binary>(
      Binary{.plan = {.signature = signature,
                      .target = target,
                      .assumptions = {{.facts = facts, .wanted_alignment = 16}},
                      .kernels = {{.name = "probe", .points = 1, .blocks = 1, .threads = 32}}},
             .cubin = ".entry probe " + target + " " + std::to_string(facts.alignment)});
}

std::string bundle_of(const std::vector<SharedBinary>& variants) {
  return write_bundle(variants[0]->plan.signature, variants);
}

class Bundles : public testing::Test {
 protected:
  void SetUp() override { fake::reset(); }

  // The target and the alignment of the code that a fresh load of the bundle picks.
  static std::string chosen(const std::string& bundle, const tl::TensorView& x) {
    load(bundle).launch({x});
    return fake::gpu().last_image.substr(13);
  }
};

TEST_F(Bundles, EachGpuGetsTheNewestCodeThatRunsOnIt) {
  const std::string bundle = bundle_of({variant("sm_80", {0, 16}), variant("sm_90a", {0, 16}),
                                        variant("sm_86", {0, 16}), variant("sm_100a", {0, 16})});
  fake::gpu().capabilities = {80, 86, 89, 90, 103};
  std::vector<std::string> picks;
  for (int ordinal = 0; ordinal < 4; ++ordinal) {
    tl::use_gpu(ordinal);
    picks.push_back(chosen(bundle, tl::GpuTensor(tl::f32, {8})));
  }
  EXPECT_THAT(picks, ElementsAre("sm_80 16", "sm_86 16", "sm_86 16", "sm_90a 16"));
  tl::use_gpu(4);
  EXPECT_ERROR("the GPU (Fake) is sm_103, and the bundle has code for sm_80, sm_90a, sm_86, sm_100a",
               load(bundle).prepare());
}

TEST_F(Bundles, ALaunchGetsTheMostSpecialisedCodeThatIsRight) {
  const std::string bundle =
      bundle_of({variant("sm_90a", {-1, 1}), variant("sm_90a", {0, 16}), variant("sm_90a", {0, 4})});
  const tl::GpuTensor x(tl::f32, {8});
  EXPECT_EQ(chosen(bundle, x), "sm_90a 16");
  EXPECT_EQ(chosen(bundle, x.slice(0, 0, 6)), "sm_90a 4");
  EXPECT_EQ(chosen(bundle, x.slice(0, 0, 4, 2)), "sm_90a 1");
  const tl::Executable prepared = load(bundle);
  prepared.prepare();
  EXPECT_EQ(fake::gpu().modules, 3);

  const std::string narrow = bundle_of({variant("sm_90a", {0, 16})});
  EXPECT_ERROR("no code for these tensors ('x' is f32[6] with strides [1], aligned to 8 bytes)",
               chosen(narrow, x.slice(0, 0, 6)));
  EXPECT_ERROR("wider --cover", load(narrow).prepare({}, tl::Coverage::sizes));
}

TEST_F(Bundles, WhatIsWrongWithAFileIsNamed) {
  const SharedBinary good = variant("sm_90a", {0, 16});
  const std::string bundle = bundle_of({good});
  const auto changed = [&](size_t position) {
    std::string copy = bundle;
    ++copy[position];
    return copy;
  };
  EXPECT_ERROR("cannot load the bundle: it is not a tlc bundle", load(""));
  EXPECT_ERROR("it has version 2, and this tlc reads up to 1", load(changed(8)));
  EXPECT_ERROR("its checksum does not match", load(changed(bundle.size() - 1)));
  EXPECT_ERROR("it is truncated", load(bundle.substr(0, 100)));
  EXPECT_ERROR("it has 1 sections", load(write_bundle(good->plan.signature, {})));
  EXPECT_ERROR("do not take the same arguments", load(write_bundle({}, std::array{good})));
  EXPECT_ERROR("cannot read missing.tlcb", tl::load_bundle("missing.tlcb"));
  EXPECT_ERROR(
      "the limit for a bundle is 1 GiB",
      tl::load_bundle(std::span(reinterpret_cast<const std::byte*>(bundle.data()), tl::kMaxBundleBytes + 1)));
}

TEST_F(Bundles, Version1StillLaunchesAsItDid) {
  const tl::Executable stored = tl::load_bundle(kVersion1);
  const tl::GpuTensor x(tl::f16, {300, 128});
  const tl::GpuTensor y(tl::f32, {300});
  const tl::GpuTensor memory(tl::f32, {300, 64});
  const tl::Workspace workspace{memory.data(), stored.workspace_bytes({x})};
  EXPECT_EQ(workspace.bytes, 76800);
  EXPECT_ERROR("requires: rows is even", stored.launch({x.slice(0, 0, 3), y.slice(0, 0, 3)}));

  std::vector<std::string> launched;
  fake::gpu().kernel = [&](const std::string& name, const CUlaunchConfig& config, void** parameters) {
    launched.push_back(
        fmt::format("{} {}x{} {}", name, config.gridDimX, config.blockDimX, config.sharedMemBytes));
    const auto integer = [&](int position) { return *static_cast<int64_t*>(parameters[position]); };
    const auto pointer = [&](int position) { return *static_cast<uint32_t**>(parameters[position]); };
    if (name == "tl_stored") {
      EXPECT_EQ(integer(0), 5);
      EXPECT_THAT(fake::decode(parameters[1]),
                  FieldsAre(_, memory.data(), ElementsAre(64, 300), ElementsAre(256), ElementsAre(32, 16),
                            CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_DATA_TYPE_UINT32));
      EXPECT_THAT(fake::decode(parameters[2]),
                  FieldsAre(_, x.data(), ElementsAre(128, 300), ElementsAre(256), ElementsAre(64, 64),
                            CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_DATA_TYPE_UINT16));
      EXPECT_EQ(*pointer(3), 0);
    } else {
      EXPECT_THAT((std::array{integer(0), integer(1)}), ElementsAre(300, 64));
      EXPECT_THAT((std::array<void*, 2>{pointer(2), pointer(5)}), ElementsAre(memory.data(), y.data()));
      EXPECT_EQ(*static_cast<float*>(parameters[4]), 0.5);
      *pointer(3) = 1;
    }
  };
  stored.launch({x, y}, nullptr, workspace);
  EXPECT_THAT(launched, ElementsAre("tl_stored 5x160 82088", "tl_stored_1 300x128 0"));
  EXPECT_ERROR("version_1.cpp:26: error: check failed: x has no NaN", stored.synchronize());

  fake::gpu().kernel = nullptr;
  stored.launch({tl::GpuTensor(tl::f16, {128, 300}).transposed(0, 1), y}, nullptr, workspace);
  EXPECT_EQ(fake::gpu().modules, 2);
}

}  // namespace
}  // namespace tlc
