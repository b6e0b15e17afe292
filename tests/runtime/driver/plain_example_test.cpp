// The example that launches PTX with the Driver API alone must ask of the driver just what tlc does.
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <tl/files.h>
#include <tl/kernels.h>

#include "compiler/plan/plan.h"
#include "tests/runtime/driver/fake/driver.h"
#include "tests/runtime/support.h"

// Its main.
int run_example(int argc, char** argv);

namespace {

namespace plan = tlc::plan;

// All of a launch but its addresses.
std::string describe(const plan::Kernel& kernel, const CUlaunchConfig& config, void** parameters) {
  std::string text =
      fmt::format("{} blocks of {}, {} bytes, clusters of {}", config.gridDimX, config.blockDimX,
                  config.sharedMemBytes, config.numAttrs == 0 ? 1 : config.attrs->value.clusterDim.x);
  for (const plan::Argument& argument : kernel.arguments) {
    const void* parameter = *parameters++;
    if (argument.kind == plan::Argument::Kind::Value)
      text += fmt::format("; {}", *static_cast<const int32_t*>(parameter));
    if (argument.kind != plan::Argument::Kind::TensorMap) continue;
    const fake::EncodedMap map = fake::decode(parameter);
    text +=
        fmt::format("; {} {} {} {} {}", map.extents, map.strides, map.box, int{map.swizzle}, int{map.type});
  }
  return text;
}

TEST(PlainExample, LaunchesAsTlcDoes) {
  fake::reset();
  const tl::CompiledProgram gemm(tl::kernels::gemm({.schedule = {.grid = {.cluster = 2}}}));
  const std::string json = gemm.emit(tl::Form::plan);
  const plan::Kernel kernel = plan::plan_from_json(json).kernels.at(0);
  std::vector<std::string> launches;
  fake::gpu().kernel = [&](const std::string&, const CUlaunchConfig& config, void** parameters) {
    launches.push_back(describe(kernel, config, parameters));
  };
  gemm.launch({tl::GpuTensor(tl::f16, {208, 512}), tl::GpuTensor(tl::f16, {512, 256}),
               tl::GpuTensor(tl::f16, {208, 256})});

  std::string path = fmt::format("{}tlc-example-{}.ptx", testing::TempDir(), getpid());
  tl::save_file(path, gemm.emit(tl::Form::ptx) + "\n// tlc plan: " + json);
  EXPECT_EQ(run_example(2, std::array<char*, 2>{nullptr, path.data()}.data()), 0);
  std::remove(path.c_str());
  ASSERT_EQ(launches.size(), 2);
  EXPECT_EQ(launches[1], launches[0]);
  EXPECT_THAT(launches[0], testing::HasSubstr("clusters of 2"));
}

}  // namespace
