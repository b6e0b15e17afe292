// What the runtime asks of the CUDA driver, seen from a stand-in for it.
#include "runtime/launcher/dispatch/workspace.h"
#include "runtime/launcher/gpu/loaded_plan.h"
#include "runtime/launcher/gpu/staging.h"
#include "tests/runtime/driver/fake/driver.h"
#include "tests/runtime/lowered_program.h"
#include "tests/runtime/support.h"

namespace tlc::gpu {
namespace {

using testing::ElementsAre;

// The parameters of the example's kernel.
enum Parameter : uint8_t { kM, kAlpha, kFlag, kStride, kMap, kWorkspace, kCounter, kStatus };

template <typename Type>
Type read(void** parameters, Parameter which) {
  Type value;
  std::memcpy(static_cast<void*>(&value), parameters[which], sizeof(Type));
  return value;
}

class FakeDriver : public testing::Test {
 protected:
  void SetUp() override { fake::reset(); }

  void launch(LoadedPlan& loaded, const tl::TensorView& x, CUstream stream = nullptr) const {
    Launch arguments = bind(plan.signature, {x});
    const auto workspaces = allocate_workspaces(arguments, 0, stream);
    Commands commands = loaded.commands(arguments);
    loaded.enqueue(commands, stream);
  }

  fake::Gpu& state = fake::gpu();
  const plan::Plan plan = example_plan();
  const SharedBinary binary = std::make_shared<Binary>(Binary{.plan = plan, .cubin = ".entry example"});
};

TEST_F(FakeDriver, GetsTheGridAndEveryKindOfArgument) {
  LoadedPlan loaded(Context::current(), binary);
  const tl::GpuTensor storage(tl::f16, {256, 72});
  const tl::TensorView x(tl::Memory::gpu, storage.data(), tl::f16, {1, 256, 64}, {3, 72, 1});
  const int allocations = state.allocations;
  int launches = 0;
  state.kernel = [&](const std::string&, const CUlaunchConfig& config, void** parameters) {
    ++launches;
    EXPECT_THAT((std::array{config.gridDimX, config.blockDimX, config.sharedMemBytes, config.numAttrs,
                            config.attrs[0].value.clusterDim.x}),
                ElementsAre(2, 384, 100000, 1, 2));
    EXPECT_EQ(read<int32_t>(parameters, kM), 256);
    EXPECT_EQ(read<float>(parameters, kAlpha), 0.5);
    EXPECT_EQ(read<uint8_t>(parameters, kFlag), 1);
    EXPECT_EQ(read<int64_t>(parameters, kStride), 72);
    const fake::EncodedMap map = fake::decode(parameters[kMap]);
    EXPECT_EQ(map.address, x.data());
    EXPECT_THAT(map.extents, ElementsAre(64, 256, 1));
    EXPECT_THAT(map.strides, ElementsAre(144, 16));
    EXPECT_THAT(map.box, ElementsAre(64, 128, 1));
    EXPECT_EQ(map.swizzle, CU_TENSOR_MAP_SWIZZLE_128B);
    read<float*>(parameters, kWorkspace)[255] = 1;
    EXPECT_EQ(state.allocations, allocations + 1);
  };
  launch(loaded, x);
  launch(loaded, x.slice(1, 0, 0));
  EXPECT_EQ(launches, 1);
  EXPECT_EQ(state.allocations, allocations);
}

TEST_F(FakeDriver, EncodesATensorMapOnlyWhenItsTensorChanges) {
  LoadedPlan loaded(Context::current(), binary);
  const tl::GpuTensor x(tl::f16, {4, 512, 64});
  std::vector<uint64_t> used;
  state.kernel = [&](const std::string&, const CUlaunchConfig&, void** parameters) {
    used.push_back(fake::decode(parameters[kMap]).number);
  };
  for (const tl::TensorView& view :
       {x.slice(0, 0, 2), x.slice(0, 0, 2), x.slice(0, 1, 2), x.slice(0, 1, 2, 2), x.slice(0, 1, 1)})
    launch(loaded, view);
  EXPECT_THAT(used, ElementsAre(0, 0, 1, 2, 3));
}

TEST_F(FakeDriver, StreamsAndCapturedLaunchesNeverShareACounter) {
  LoadedPlan loaded(Context::current(), binary);
  const tl::GpuTensor x(tl::f16, {1, 256, 64});
  std::set<uint32_t*> counters;
  state.kernel = [&](const std::string&, const CUlaunchConfig&, void** parameters) {
    counters.insert(read<uint32_t*>(parameters, kCounter));
    ASSERT_EQ(*read<uint32_t*>(parameters, kCounter), 0);
  };
  std::vector<CUstream> streams(5000);
  for (CUstream& stream : streams) ASSERT_EQ(cuStreamCreate(&stream, CU_STREAM_DEFAULT), CUDA_SUCCESS);
  state.is_busy = true;
  for (CUstream stream : streams) launch(loaded, x, stream);
  EXPECT_EQ(counters.size(), 5000);
  state.is_busy = false;
  for (CUstream& stream : streams) {
    cuStreamDestroy(stream);
    ASSERT_EQ(cuStreamCreate(&stream, CU_STREAM_DEFAULT), CUDA_SUCCESS);
    launch(loaded, x, stream);
  }
  EXPECT_EQ(counters.size(), 5000);

  // More than the first pool holds, so that another is made in the middle of the capture.
  state.synchronized_default_stream = 0;
  for (int graphs = 0; graphs < 10; ++graphs) {
    ASSERT_EQ(cuStreamBeginCapture(streams[0], CU_STREAM_CAPTURE_MODE_GLOBAL), CUDA_SUCCESS);
    for (int pass = 0; pass < 10'000; ++pass) launch(loaded, x, streams[0]);
    CUgraph graph = nullptr;
    ASSERT_EQ(cuStreamEndCapture(streams[0], &graph), CUDA_SUCCESS);
    cuGraphDestroy(graph);
    EXPECT_THAT(counters.size(), testing::AllOf(testing::Ge(15'000), testing::Le(16'384)));
  }
  EXPECT_EQ(state.synchronized_default_stream, 0);
  for (CUstream stream : streams) cuStreamDestroy(stream);
}

TEST_F(FakeDriver, AFailedCheckIsReportedOnce) {
  LoadedPlan loaded(Context::current(), binary);
  const auto raise = [] { Context::current().raise_failed_check("other", nullptr); };
  EXPECT_NO_THROW(raise());
  state.kernel = [](const std::string&, const CUlaunchConfig&, void** parameters) {
    *read<uint32_t*>(parameters, kStatus) = 1;
  };
  launch(loaded, tl::GpuTensor(tl::f16, {1, 256, 64}));
  EXPECT_ERROR("user.cpp:9: error: check failed", raise());
  EXPECT_NO_THROW(raise());
}

TEST_F(FakeDriver, WhatCouldNotRunIsRefused) {
  state.resident_clusters = 0;
  EXPECT_ERROR("user.cpp:5: error: kernel 'example' does not fit", LoadedPlan(Context::current(), binary));
  state.registers = 128;
  EXPECT_ERROR("must start with 168 a thread, but has 128", LoadedPlan(Context::current(), binary));
  EXPECT_EQ(state.modules, 0);
  const Launch huge = bind(plan.signature, {{"M", int64_t{1} << 40}}, {.sizes = Omissions::Sizes::Examples});
  EXPECT_ERROR("has 8589934592 points", evaluate_plan(plan, huge, 132));
  fake::reset();
  state.capabilities = {70};
  EXPECT_THAT(tl::gpu_problem(), testing::Optional(testing::HasSubstr("the GPU (Fake) is sm_70")));
}

TEST_F(FakeDriver, StagingKeepsInterleavedOutputsAndTheirAlignment) {
  const tl::HostTensor host(tl::i32, {4}, {0, 1, 2, 3});
  const StagedTensor even(host.slice(0, 0, 2, 2), true);
  const StagedTensor odd(host.slice(0, 3, 2, -2), true);
  EXPECT_THAT(tl::HostTensor(odd.view()).values(), ElementsAre(3, 1));
  EXPECT_EQ(device_pointer(odd.view().data()) % 256, 12);
  *static_cast<int32_t*>(even.view().data()) = 10;
  *static_cast<int32_t*>(odd.view().data()) = 13;
  even.copy_back();
  odd.copy_back();
  EXPECT_THAT(host.values(), ElementsAre(10, 1, 2, 13));
}

TEST_F(FakeDriver, AProgramLoadsEachVariantOnceAndFreesIt) {
  const tl::Program fill{.tile_ir = R"(tl.program "fill" version 1 {
    %n = tl.size "n"
    %y = tl.tensor output "y" [%n] : !tl.buffer<?xi32, global>
    tl.kernel grid [%n] { ^bb0(%i: i64):
      %value = arith.trunci %i : i64 to i32
      tl.store %value, %y[%i] : !tl.buffer<?xi32, global>
    }
  })"};
  {
    const tl::CompiledProgram program(fill);
    const tl::GpuTensor y(tl::i32, {64});
    for (const int64_t count : {16, 32, 64}) program.launch({y.slice(0, 0, count)});
    EXPECT_EQ(state.modules, 1);
    program.run({tl::HostTensor(tl::i32, {64}).slice(0, 0, 8, 2)});
    EXPECT_EQ(state.modules, 2);
    EXPECT_EQ(tl::time_on_gpu([&] { program.launch({y}); }).median_ms, 1);
    EXPECT_ERROR("'y' is in host memory", program.launch({tl::HostTensor(tl::i32, {4})}));
    EXPECT_ERROR("'y' is on GPU 1; expected GPU 0", program.launch({y.on_gpu(1)}));
  }
  EXPECT_EQ(state.modules, 0);
  EXPECT_EQ(state.allocations, 0);
}

}  // namespace
}  // namespace tlc::gpu
