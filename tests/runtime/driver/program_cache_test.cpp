// Which calls share a program, and which GPU a call means.
#include <tl/dsl.h>
#include <tl/kernels.h>
#include <tl/program_cache.h>

#include <future>

#include "tests/runtime/driver/fake/driver.h"
#include "tests/runtime/support.h"

namespace tl {
namespace {

TensorView stand_in(DType dtype, DimList shape) {
  return {Memory::gpu, static_cast<void*>(nullptr), dtype, shape};
}

class TwoGpus : public testing::Test {
 protected:
  void SetUp() override {
    fake::reset();
    fake::gpu().capabilities = {90, 80};
  }
  void TearDown() override { fake::reset(); }

  static CUcontext current() {
    CUcontext context = nullptr;
    cuCtxGetCurrent(&context);
    return context;
  }
};

// Fills y with a number that says what it was built for.
Program marker(Parameters& parameters) {
  const int64_t width = parameters.extent("width", 1, "y", 1);
  const bool is_tall = parameters.read([](const CallInfo& call) { return call.size("M", "y", 0) > 4; });
  Kernel k("marker");
  const Expr M = k.dims("M");
  auto Y = k.output("y", parameters.dtype("dtype", f32, "y"), {M, width});
  const Expr m = k.grid(M);
  fill(Y(m, all), parameters.integer("bonus", 0) + (is_tall ? 100 : 0) + width);
  return k.finish();
}

TEST(ProgramCache, TellsCallsApartByWhatTheProgramReads) {
  ProgramCache cache({.name = "marker", .build = marker});
  const auto mark = [&](DType dtype, int64_t rows, int64_t width, SettingList settings = {}) {
    const HostTensor y(dtype, {rows, width});
    cache.get(settings, {{"y", y}}, Device::ref).run({y});
    return std::pair(y.get({rows - 1, 0}), cache.builds());
  };
  using Mark = std::pair<double, int64_t>;
  EXPECT_EQ(mark(f32, 2, 8), Mark(8, 1));
  EXPECT_EQ(mark(f32, 3, 8), Mark(8, 1));
  EXPECT_EQ(mark(f32, 5, 8), Mark(108, 2));
  EXPECT_EQ(mark(f32, 9, 8), Mark(108, 2));
  EXPECT_EQ(mark(f32, 9, 4), Mark(104, 3));
  EXPECT_EQ(mark(i32, 9, 4), Mark(104, 4));
  EXPECT_EQ(mark(f32, 1, 8, {{"bonus", 10}}), Mark(18, 5));
  EXPECT_EQ(mark(f32, 1, 8, {{"bonus", 20}}), Mark(28, 6));
  EXPECT_EQ(mark(f32, 1, 8), Mark(8, 6));

  const HostTensor y(f32, {2, 8});
  EXPECT_EQ(cache.get({}, {{"y", y}}, Device::sim).device(), Device::sim);
  EXPECT_EQ(&cache.get({{"bonus", 0}}, {{"y", y}}, Device::ref), &cache.get({}, {{"y", y}}, Device::ref));
  EXPECT_ERROR("marker has no parameter 'bogus'", cache.get({{"bogus", 1}}, {{"y", y}}, Device::ref));
  EXPECT_ERROR("needs the name of every argument", cache.get({}, {y}, Device::ref));
}

TEST(ProgramCache, AProgramThatReadsAWholeShapeGetsThatShape) {
  ProgramCache cache({.name = "rows", .build = [](Parameters& parameters) {
                        Kernel k("rows");
                        auto Y = k.output("y", f32, {parameters.input("y")->shape[0]});
                        k.grid(1);
                        clear(Y);
                        return k.finish();
                      }});
  std::vector<std::future<std::string>> extents;
  extents.reserve(8);
  for (int thread = 0; thread < 8; ++thread) {
    extents.push_back(std::async(std::launch::async, [&, thread] {
      return cache.get({}, {{"y", stand_in(f32, {1 + (thread % 4)})}}, Device::ref)
          .signature()
          .tensors[0]
          .extents[0];
    }));
  }
  for (int thread = 0; thread < 8; ++thread)
    EXPECT_EQ(extents[thread].get(), std::to_string(1 + (thread % 4)));
}

std::string attention_for(ProgramCache& cache, int64_t tokens, const char* causal, int gpu) {
  const TensorView x = stand_in(f16, {1, tokens, 8, 64}).on_gpu(gpu);
  return cache.get({{"causal", causal}}, {{"q", x}, {"k", x}, {"v", x}}).emit(Form::tile);
}

std::string attention_built(bool is_short, const char* arch) {
  kernels::AttentionConfig config{.head_dim = 64, .options = {.causal = kernels::Causal::top_left}};
  config.arch = arch;
  config.short_sequences = is_short;
  return kernels::attention(config).tile_ir;
}

TEST_F(TwoGpus, AttentionsTilesFollowEachCallsLengthAndGpu) {
  ProgramCache cache(find_program("attention"));
  ASSERT_NE(attention_built(true, "sm_90a"), attention_built(false, "sm_90a"));
  EXPECT_EQ(attention_for(cache, 1024, "top_left", 0), attention_built(true, "sm_90a"));
  EXPECT_EQ(attention_for(cache, 16384, "top_left", 0), attention_built(false, "sm_90a"));
  EXPECT_EQ(attention_for(cache, 16384, "top_left", 1), attention_built(false, "sm_80"));
  for (int64_t tokens = 1; tokens < 20000; tokens += 97) {
    attention_for(cache, tokens, "top_left", 0);
    attention_for(cache, tokens, "none", 0);
  }
  // Those three, one without a mask, and for a single token one of each with packed heads.
  EXPECT_EQ(cache.builds(), 6);
}

TEST(ProgramCache, ShippedProgramsServeManySizes) {
  const auto builds = [](const char* name, const auto& arguments_for) {
    ProgramCache cache(find_program(name));
    for (int64_t size = 4104; size < 8192; size += 200) cache.get({}, arguments_for(size), Device::ref);
    return cache.builds();
  };
  using List = std::vector<Argument>;
  EXPECT_EQ(builds("layer_norm", [](int64_t rows) { return List{{"x", stand_in(f16, {rows, 512})}}; }), 1);
  EXPECT_EQ(builds("group_norm", [](int64_t batch) { return List{{"x", stand_in(f16, {batch, 64, 100})}}; }),
            1);
  EXPECT_EQ(
      builds("rwkv5_sequence", [](int64_t tokens) { return List{{"x", stand_in(f16, {tokens, 4096})}}; }), 1);
  EXPECT_EQ(builds("gemm", [](int64_t depth) { return List{{"a", stand_in(f16, {64, depth})}}; }), 1);
}

TEST_F(TwoGpus, AnArchitectureIsThatOfTheGpuThatIsNamed) {
  EXPECT_EQ(gpu_architecture(1), "sm_80");
  EXPECT_EQ(current(), nullptr);
  use_gpu(1);
  EXPECT_EQ(gpu_architecture(), "sm_80");
  EXPECT_EQ(gpu_architecture(0), "sm_90a");
  EXPECT_ERROR("cannot find GPU 2", gpu_architecture(2));
}

TEST_F(TwoGpus, SynchronizeWaitsWhereTheLaunchWent) {
  Parameters defaults;
  const CompiledProgram program(marker(defaults));
  // A wait for a default stream fails, and so shows, in a context in which another stream is being captured.
  const auto waits_on = [](int gpu, const auto& synchronize) {
    CUcontext before = current();
    use_gpu(gpu);
    CUstream captured = nullptr;
    cuStreamCreate(&captured, CU_STREAM_DEFAULT);
    cuStreamBeginCapture(captured, CU_STREAM_CAPTURE_MODE_RELAXED);
    cuCtxSetCurrent(before);
    bool waited = false;
    try {
      synchronize();
    } catch (const Error&) {
      waited = true;
    }
    EXPECT_EQ(current(), before);
    cuStreamDestroy(captured);
    return waited;
  };
  use_gpu(1);
  program.launch({GpuTensor(f32, {2, 1})});
  CUstream stream = nullptr;
  cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING);
  use_gpu(0);
  EXPECT_TRUE(waits_on(1, [&] { program.synchronize(); }));
  EXPECT_FALSE(waits_on(0, [&] { program.synchronize(); }));
  EXPECT_NO_THROW(program.synchronize(stream));
  cuCtxSetCurrent(nullptr);
  EXPECT_TRUE(waits_on(1, [&] { program.synchronize(); }));

  use_gpu(0);
  program.launch({GpuTensor(f32, {2, 1})});
  EXPECT_TRUE(waits_on(0, [&] { program.synchronize(); }));
  EXPECT_FALSE(waits_on(1, [&] { program.synchronize(); }));
  EXPECT_TRUE(waits_on(1, [&] { program.synchronize(nullptr, 1); }));
  cuStreamDestroy(stream);
}

}  // namespace
}  // namespace tl
