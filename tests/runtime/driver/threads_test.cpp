// What threads that share a program ask of the CUDA driver.
#include <tl/dsl.h>
#include <tl/kernels.h>

#include <atomic>

#include "compiler/plan/plan.h"
#include "tests/runtime/driver/fake/driver.h"
#include "tests/runtime/support.h"

namespace {

TEST(FakeDriverThreads, EachLaunchGetsTheTensorMapsOfItsOwnTensors) {
  fake::reset();
  const tl::CompiledProgram gemm(tl::kernels::gemm());
  const tlc::plan::Kernel kernel = tlc::plan::plan_from_json(gemm.emit(tl::Form::plan)).kernels.at(0);
  static thread_local std::array<void*, 3> addresses;
  std::atomic<int> maps = 0;
  fake::gpu().kernel = [&](const std::string&, const CUlaunchConfig&, void** parameters) {
    for (const tlc::plan::Argument& argument : kernel.arguments) {
      void* parameter = *parameters++;
      if (argument.kind != tlc::plan::Argument::Kind::TensorMap) continue;
      ASSERT_EQ(fake::decode(parameter).address, addresses.at(argument.index));
      maps.fetch_add(1, std::memory_order_relaxed);
    }
  };
  std::array<std::future<void>, 4> threads;
  for (std::future<void>& thread : threads) {
    thread = std::async(std::launch::async, [&] {
      const std::array tensors = {tl::GpuTensor(tl::f16, {64, 64}), tl::GpuTensor(tl::f16, {64, 64}),
                                  tl::GpuTensor(tl::f16, {64, 64})};
      addresses = {tensors[0].data(), tensors[1].data(), tensors[2].data()};
      for (int round = 0; round < 2000; ++round) gemm.launch({tensors[0], tensors[1], tensors[2]});
    });
  }
  for (std::future<void>& thread : threads) thread.get();
  EXPECT_GE(maps, 4 * 2000 * 2);
}

TEST(FakeDriverThreads, ThreadsThatStartWithDifferentLengthsShareTheirCode) {
  fake::reset();
  fake::gpu().kernel = nullptr;
  tl::Kernel k("copy");
  const tl::Expr n = k.dims("n");
  const tl::Buffer x = k.input("x", tl::f16, {n});
  const tl::Buffer y = k.output("y", tl::f16, {n});
  const tl::Range part = tl::block(k.grid(tl::ceildiv(n, 1024)), 1024);
  tl::copy(x(part), y(part));
  const tl::CompiledProgram copy(k.finish(), {.cache = {.enabled = false}});
  std::vector<std::future<void>> threads;
  for (int64_t length = 1; length <= 8; ++length) {
    threads.push_back(std::async(std::launch::async, [&, length] {
      copy.launch({tl::GpuTensor(tl::f16, {length}), tl::GpuTensor(tl::f16, {length})});
    }));
  }
  for (std::future<void>& thread : threads) thread.get();
  EXPECT_EQ(copy.code_sources().compiler, 4);
}

}  // namespace
