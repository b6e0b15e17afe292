// What a program does and does not ask of the driver inside a host application.
#include "tests/runtime/embedding/host.h"

#include <tl/dsl.h>
#include <tl/kernels.h>

#include <deque>

#include "tests/runtime/driver/fake/driver.h"

namespace {

thread_local int64_t heap_allocations = 0;

}  // namespace

// Replaces the library's, in order to count. The delete must match it.
void* operator new(size_t bytes) {
  ++heap_allocations;
  void* memory = std::malloc(bytes);
  return memory != nullptr ? memory : throw std::bad_alloc();
}
void* operator new(size_t bytes, const std::nothrow_t&) noexcept { return std::malloc(bytes); }
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t) noexcept { std::free(memory); }

namespace host {
namespace {

class FakeHost : public GpuHost {};

TEST_F(FakeHost, APreparedLaunchNeitherAllocatesNorWaitsNorLoads) {
  const tl::CompiledProgram program(chain());
  const Stream stream;
  const Job job(1);
  fake::Gpu& gpu = fake::gpu();
  gpu.kernel = nullptr;
  gpu.synchronized_default_stream = 0;
  program.prepare();
  EXPECT_EQ(gpu.synchronized_default_stream, 0);
  const std::array before = {gpu.allocated, gpu.synchronized, gpu.loaded};
  job.launch(program, 0, stream);
  const int64_t on_heap = heap_allocations;
  for (int shift = 0; shift < 100; ++shift) {
    const tl::TensorView x(tl::Memory::gpu, job.x.data(), tl::i32, {kElements});
    program.launch({x, job.y, {"shift", shift}}, stream, job.workspace);
  }
  EXPECT_EQ(heap_allocations, on_heap);
  EXPECT_EQ((std::array{gpu.allocated, gpu.synchronized, gpu.loaded}), before);
}

TEST_F(FakeHost, ALaunchThatNearlyRepeatsIsCheckedAndEncodedAnew) {
  const tl::CompiledProgram program(chain());
  const Job job(1);
  const Job other(2);
  const Stream stream;
  const Stream other_stream;
  const auto again = [&](const std::vector<tl::Argument>& arguments, const tl::Workspace& workspace) {
    for (int time = 0; time < 3; ++time) job.launch(program, 1, stream);
    program.launch(arguments, stream, workspace);
  };
  again(job.arguments(2), job.workspace);
  EXPECT_TRUE(job.has_result(2));
  again({job.x, other.y, {"shift", 1}}, job.workspace);
  EXPECT_EQ(tl::HostTensor(other.y).values(), tl::HostTensor(job.y).values());
  again({job.x, job.y}, job.workspace);
  EXPECT_TRUE(job.has_result(0));
  EXPECT_ERROR("no size or scalar 'shaft'", again({job.x, job.y, {"shaft", 1}}, job.workspace));
  EXPECT_ERROR("is read-only", again({job.x, job.y.as_read_only(), {"shift", 1}}, job.workspace));
  EXPECT_ERROR("and is given 16", again(job.arguments(1), {job.workspace.data, 16}));
  EXPECT_ERROR("overlaps 'x'", again(job.arguments(1), {job.x.data(), job.workspace.bytes}));
  again(job.arguments(1), tl::kPooledWorkspace);
  program.launch(job.arguments(1), stream, tl::kPooledWorkspace);
  EXPECT_ERROR("needs a workspace", program.launch(job.arguments(1), stream));

  const Job bad(-1);
  for (int time = 0; time < 2; ++time) {
    bad.launch(program, 0, time == 0 ? stream : other_stream);
    EXPECT_ERROR("x starts at 0", program.synchronize(time == 0 ? other_stream : stream));
    EXPECT_ERROR("x starts at 0", bad.launch(program, 0, time == 0 ? stream : other_stream));
  }
  tl::use_gpu(1);
  EXPECT_ERROR("is on GPU 0; expected GPU 1", bad.launch(program, 0, nullptr));
}

TEST_F(FakeHost, ARepeatedLaunchMovesOnToBetterCode) {
  const tl::CompiledProgram program(tl::kernels::gemm({.tiles = {64, 64, 32}}), {.compile_on_launch = false});
  const std::array tensors = {tl::GpuTensor(tl::f16, {64, 64}), tl::GpuTensor(tl::f16, {64, 64}),
                              tl::GpuTensor(tl::f16, {64, 64})};
  const std::vector<tl::Argument> aligned(tensors.begin(), tensors.end());
  fake::gpu().kernel = nullptr;
  program.prepare({{"N", 33}, {"K", 33}});
  for (int time = 0; time < 2; ++time) program.launch(aligned);
  EXPECT_EQ(fake::gpu().encoded, 0);
  program.prepare(aligned);
  program.launch(aligned);
  EXPECT_GT(fake::gpu().encoded, 0) << "only the code for aligned rows uses TMA";
}

TEST_F(FakeHost, NewLengthsAndBatchesNeverRecompile) {
  const tl::CompiledProgram attention(tl::kernels::attention());
  fake::gpu().kernel = nullptr;
  for (const int64_t batch : {0, 1, 2, 7}) {
    for (const int64_t queries : {0, 1, 3, 128, 333}) {
      for (const int64_t keys : {1, 17, 512}) {
        const tl::GpuTensor q(tl::f16, {batch, queries, 2, 128});
        const tl::GpuTensor kv(tl::f16, {batch, keys, 2, 128});
        attention.launch({q, kv, kv, tl::GpuTensor(tl::f16, {batch, queries, 2, 128}),
                          tl::GpuTensor(tl::f32, {batch, 2, queries})});
      }
    }
  }
  EXPECT_EQ(fake::gpu().loaded, 1);
}

// The arguments of a launch with these sizes, on tensors that `tensors` keeps.
std::vector<tl::Argument> arguments_at(const tl::CompiledProgram& program, std::vector<tl::Argument> sizes,
                                       std::deque<tl::GpuTensor>& tensors) {
  const tl::Shapes shapes = program.shapes(sizes, 8);
  for (const tl::Signature::TensorEntry& entry : program.signature().tensors)
    sizes.emplace_back(entry.name, tensors.emplace_back(entry.dtype, shapes.tensors.at(entry.name)));
  return sizes;
}

void launch_at(const tl::CompiledProgram& program, std::vector<tl::Argument> sizes) {
  std::deque<tl::GpuTensor> tensors;
  program.launch(arguments_at(program, std::move(sizes), tensors));
}

TEST_F(FakeHost, NorDoesALengthThatAlignsRows) {
  fake::gpu().kernel = nullptr;
  const tl::Program source =
      tl::kernels::attention({.arguments = {.bias = tl::f16, .key_mask = tl::boolean}});
  for (const int64_t first : {128, 7}) {
    const tl::CompiledProgram attention(source);
    launch_at(attention, {{"Sk", first}});
    const int loaded = fake::gpu().loaded;
    for (int64_t length = 1; length <= 33; ++length) {
      const int encoded = fake::gpu().encoded;
      launch_at(attention, {{"Sq", 40 - length}, {"Sk", length}});
      EXPECT_TRUE(attention.is_prepared({{"Sk", length}})) << "each length has the code that suits it best";
      EXPECT_GT(fake::gpu().encoded, encoded);
    }
    EXPECT_EQ(fake::gpu().loaded, loaded);
  }
}

TEST_F(FakeHost, OfSeveralSizesThatAlignRowsTheLengthIsTheOneLeftOpen) {
  fake::gpu().kernel = nullptr;
  const tl::CompiledProgram gemm(tl::kernels::gemm({.transpose_a = true, .tiles = {64, 64, 32}}));
  launch_at(gemm, {{"M", 64}, {"N", 64}});
  EXPECT_EQ(fake::gpu().loaded, 1);
  gemm.prepare({{"N", 64}});
  EXPECT_EQ(fake::gpu().loaded, 4);
  for (int64_t rows = 1; rows <= 17; ++rows) launch_at(gemm, {{"M", rows}, {"N", 128}});
  EXPECT_EQ(fake::gpu().loaded, 4);
}

// Only where TMA can load the factors do blocks share them in clusters.
tl::Program product_of_any_depth() {
  using namespace tl;
  Kernel k("product");
  const Expr K = k.dims(Size{"K", 4096});
  auto A = k.input("a", f16, {4096, K});
  auto B = k.input("b", f16, {4096, K});
  auto C = k.output("c", f16, {4096, 4096});
  auto [m, n] = k.grid(64, 64, {.cluster = 2});
  auto a = alloc_shared(f16, {64, 64});
  auto b = alloc_shared(f16, {64, 64});
  auto sum = alloc_fragment(f32, {64, 64});
  clear(sum);
  for (const Expr step : pipelined(ceildiv(K, 64))) {
    copy(A(block(m, 64), block(step, 64)), a);
    copy(B(block(n, 64), block(step, 64)), b);
    gemm(a, b, sum, {.transpose_b = true});
  }
  copy(sum, C(block(m, 64), block(n, 64)));
  return k.finish();
}

TEST_F(FakeHost, CodeThatCannotRunFailsOnlyTheLengthsThatNeedIt) {
  fake::gpu().resident_clusters = 0;
  const tl::CompiledProgram product(product_of_any_depth());
  product.prepare({{"K", 7}});
  EXPECT_TRUE(product.is_prepared({{"K", 6}}));
  EXPECT_ERROR("does not fit this GPU", product.prepare({{"K", 8}}));
}

TEST_F(FakeHost, ExactCoverageLeavesOtherLengthsForLater) {
  fake::gpu().kernel = nullptr;
  const tl::CompiledProgram gemm(tl::kernels::gemm({.transpose_a = true, .tiles = {64, 64, 32}}));
  gemm.prepare({{"N", 64}}, tl::Coverage::exact);
  launch_at(gemm, {{"M", 64}, {"N", 64}});
  EXPECT_EQ(fake::gpu().loaded, 1);
}

// Each has a vector whose length is one of these sizes, and so is aligned for only some of them.
TEST_F(FakeHost, NorDoThoseOfOtherKernels) {
  namespace kernels = tl::kernels;
  const auto expect_no_new_variant = [](const tl::Program& source, const std::vector<const char*>& sizes) {
    const tl::CompiledProgram program(source);
    program.prepare();
    const int64_t before = fake::gpu().loaded;
    for (const int64_t size : {64, 67, 2, 130}) {
      std::vector<tl::Argument> arguments;
      for (const char* name : sizes) arguments.emplace_back(name, size);
      std::deque<tl::GpuTensor> tensors;
      program.prepare(arguments_at(program, arguments, tensors), tl::Coverage::exact);
    }
    EXPECT_EQ(fake::gpu().loaded, before) << program.signature().name;
  };
  expect_no_new_variant(kernels::attention({.arguments = {.cu_seqlens = true}}), {"bounds", "Tq", "Tk"});
  expect_no_new_variant(kernels::attention_backward(), {"Sq", "Sk"});
  expect_no_new_variant(kernels::pad(), {"bounds", "S", "T"});
}

TEST_F(FakeHost, TheApplicationsContextIsUsedAndKept) {
  tl::use_gpu(1);
  CUcontext own = nullptr;
  cuCtxGetCurrent(&own);
  std::optional<tl::CompiledProgram> program(chain());
  program->prepare_async().get();
  EXPECT_TRUE(program->is_prepared());
  tl::use_gpu(0);
  EXPECT_FALSE(program->is_prepared());
  program->prepare();
  EXPECT_EQ(fake::gpu().modules, 2);
  cuCtxSetCurrent(own);
  program.reset();
  EXPECT_EQ(fake::gpu().modules, 0);
  CUcontext current = nullptr;
  cuCtxGetCurrent(&current);
  EXPECT_EQ(current, own);
  EXPECT_ERROR("cannot find GPU 2", tl::use_gpu(2));
}

TEST_F(FakeHost, FaultsAreExplained) {
  const tl::CompiledProgram program(chain());
  const Job job(1);
  EXPECT_ERROR("has no tensor 'z'", program.prepare_async({{"z", job.x}}));
  fake::gpu().fault = CUDA_ERROR_ILLEGAL_ADDRESS;
  EXPECT_ERROR("some earlier kernel has faulted", program.prepare_async().get());
  fake::gpu().fault = CUDA_SUCCESS;
  job.launch(program, 1, nullptr);
  EXPECT_TRUE(job.has_result(1));
}

TEST_F(FakeHost, ADriverOlderThanNvrtcRefusesOnlyAnEarlierTarget) {
  fake::gpu().is_older_than_nvrtc = true;
  EXPECT_ERROR("is older than NVRTC: choose the GPU's own target",
               tl::CompiledProgram(chain(), {.arch = "sm_80"}).prepare());
  const Job job(1);
  job.launch(tl::CompiledProgram(chain()), 1, nullptr);
  EXPECT_TRUE(job.has_result(1));
}

TEST_F(FakeHost, DroppedProgramsLeaveNothingOnTheGpu) {
  const Job job(1);
  job.launch(tl::CompiledProgram(chain()), 0, nullptr);
  const int allocations = fake::gpu().allocations;
  std::vector<std::future<void>> kept;
  for (int cycle = 0; cycle < 10; ++cycle) {
    const tl::CompiledProgram program(chain());
    kept.emplace_back(program.prepare_async()).wait();
    program.launch(job.arguments(0), nullptr, tl::kPooledWorkspace);
  }
  EXPECT_EQ(fake::gpu().allocations, allocations);
  EXPECT_EQ(fake::gpu().modules, 0);
}

}  // namespace
}  // namespace host
