// Compiled programs: their arguments, their variants and their devices.
#include <fmt/format.h>
#include <tl/dsl.h>

#include <future>

#include "tests/runtime/support.h"

namespace tl {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

// y = alpha * x + shift, by way of a workspace, on an even number of rows.
Program affine() {
  Kernel k("affine");
  auto [M, N] = k.dims(Size{"M", 1000}, "N");
  const Expr alpha = k.scalar("alpha", f32, 2.0);
  const Expr shift = k.scalar("shift", u8, 0);
  auto x = k.input("x", f16, {M, N});
  auto scaled = k.workspace("scaled", f32, {M, N});
  auto y = k.output("y", f32, {M, N});
  k.require(M % 2 == 0, "M is even");
  const Expr first = k.grid(M);
  for (const Expr tile : serial(ceildiv(N, 64)))
    for (const Expr j : parallel(64))
      scaled(first, (tile * 64) + j) = cast(f32, x(first, (tile * 64) + j)) * alpha;
  const Expr second = k.grid(M);
  for (const Expr tile : serial(ceildiv(N, 64)))
    for (const Expr j : parallel(64))
      y(second, (tile * 64) + j) = scaled(second, (tile * 64) + j) + cast(f32, shift);
  return k.finish();
}

Program guarded() {
  Kernel k("guarded");
  auto x = k.input("x", i32, {1});
  k.grid(1);
  check(x(0) > 0, "x is positive");
  return k.finish();
}

// Point (m, h) does m + 1 products.
Program triangle(bool limited) {
  Kernel k("triangle");
  auto [M, H] = k.dims("M", "H");
  auto limit = k.input("limit", i64, {1});
  auto [m, h] = k.grid(M, H);
  auto a = alloc_shared(f16, {64, 64});
  auto acc = alloc_fragment(f32, {64, 64});
  clear(a);
  clear(acc);
  for ([[maybe_unused]] const Expr step : serial(limited ? min(m + 1, limit(0)) : m + 1)) gemm(a, a, acc);
  when_rare(limit(0) < 0, [&] { gemm(a, a, acc); });
  return k.finish();
}

Program tile_ir(const std::string& body) {
  return {.tile_ir = "tl.program \"p\" version 1 {\n" + body + "\n}", .origin = "p.mlir"};
}

class OnDevice : public testing::TestWithParam<Device> {
 protected:
  void SetUp() override {
    if (GetParam() == Device::gpu && !has_gpu()) GTEST_SKIP() << gpu_problem().value_or("");
  }

  static void expect_affine(const CompiledProgram& program, const TensorView& x, const TensorView& y) {
    x.fill_random(3);
    y.poison();
    program.run({x, y, {"alpha", 4}, {"shift", 200}});
    std::vector<double> expected = x.values();
    for (double& value : expected) value = static_cast<float>((4 * value) + 200);
    EXPECT_EQ(y.values(), expected);
  }
};

INSTANTIATE_TEST_SUITE_P(Cpu, OnDevice, testing::Values(Device::ref, Device::sim));
INSTANTIATE_TEST_SUITE_P(Gpu, OnDevice, testing::Values(Device::gpu));

TEST_P(OnDevice, RunsOnAnyStrides) {
  const CompiledProgram program(affine(), {.device = GetParam()});
  const HostTensor x(f16, {80, 80});
  const HostTensor y(f32, {80, 80});
  expect_affine(program, x, y);
  expect_affine(program, x.transposed(0, 1), y);
  expect_affine(program, x.slice(1, 1, 33), y.slice(1, 3, 33, 2));
  expect_affine(program, x.slice(0, 79, 80, -1), y.transposed(0, 1));
  expect_affine(program, x.slice(0, 0, 0), y.slice(0, 0, 0));
  expect_affine(program, x.slice(1, 0, 0), y.slice(1, 0, 0));
}

TEST_P(OnDevice, ServesManyThreads) {
  const CompiledProgram program(affine(), {.device = GetParam()});
  std::vector<std::future<void>> threads;
  for (const int64_t columns : {16, 17, 32, 33}) {
    threads.push_back(std::async(std::launch::async, [&, columns] {
      expect_affine(program, HostTensor(f16, {4, columns}), HostTensor(f32, {4, columns}));
    }));
  }
  for (std::future<void>& thread : threads) thread.get();
}

TEST_P(OnDevice, ReportsAFailedCheckOnce) {
  const CompiledProgram program(guarded(), {.device = GetParam()});
  EXPECT_ERROR("x is positive", program.run({HostTensor(i32, {1}, {0})}));
  EXPECT_NO_THROW(program.run({HostTensor(i32, {1}, {1})}));
}

TEST(Gpu, TensorsStayThereAndLaunchesAreTimed) {
  if (!has_gpu()) GTEST_SKIP() << gpu_problem().value_or("");
  const CompiledProgram program(affine());
  const GpuTensor x(HostTensor(f16, {2, 2}, {1, 2, 3, 4}));
  const GpuTensor y(f32, {2, 2});
  EXPECT_GT(time_on_gpu([&] { program.launch({x, y}, nullptr, kPooledWorkspace); }).median_ms, 0);
  EXPECT_THAT(HostTensor(y.transposed(0, 1)).values(), ElementsAre(2, 6, 4, 8));
}

TEST(Launch, NamesTheWrongArgumentAndWhatWasExpected) {
  const CompiledProgram program(affine(), {.device = Device::ref});
  const HostTensor x(f16, {4, 8});
  const HostTensor y(f32, {4, 8});
  const auto at = [&](int offset) { return static_cast<void*>(static_cast<char*>(y.data()) + offset); };
  EXPECT_ERROR("tensor 'x' is f32[4, 8]; expected f16[M, N]", program.run({y, y}));
  EXPECT_ERROR("tensor 'x' is f16[4]; expected f16[M, N]", program.run({HostTensor(f16, {4}), y}));
  EXPECT_ERROR("'y' is f32[4, 7]; expected f32[M, N], with 8 in dimension 1, as in dimension 1 of 'x'",
               program.run({x, y.slice(1, 0, 7)}));
  EXPECT_ERROR("with 6 in dimension 0 (M = 6, N = 8", program.run({x, y, {"M", 6}}));
  EXPECT_ERROR("tensor 'y' is missing; expected f32[M, N]", program.run({x}));
  EXPECT_ERROR("too many tensors", program.run({x, y, y}));
  EXPECT_ERROR("no tensor 'z' (tensors: x, scaled, y; sizes: M, N; scalars: alpha, shift)",
               program.run({{"z", x}}));
  EXPECT_ERROR("'x' is given twice", program.run({{"x", x}, {"x", x}}));
  EXPECT_ERROR("'shift' is 256, which is not a value of type u8", program.run({x, y, {"shift", 256}}));
  EXPECT_ERROR("'shift' is -1", program.run({x, y, {"shift", -1}}));
  EXPECT_ERROR("'shift' is 0.5", program.run({x, y, {"shift", 0.5}}));
  EXPECT_ERROR("'alpha' is 1e+300", program.run({x, y, {"alpha", 1e300}}));
  EXPECT_ERROR("size 'M' is -2", program.run({x, y, {"M", -2}}));
  EXPECT_ERROR("error: affine requires: M is even (M = 3", program.run({x.slice(0, 0, 3), y.slice(0, 0, 3)}));
  EXPECT_ERROR("program_test.cpp:", program.run({x.slice(0, 0, 3), y.slice(0, 0, 3)}));
  EXPECT_ERROR("'y' is read-only", program.run({x, y.as_read_only()}));
  EXPECT_ERROR("'y', whose elements overlap",
               program.run({x, TensorView(Memory::host, at(0), f32, {4, 8}, {0, 1})}));
  EXPECT_ERROR("'y', which overlaps 'x'", program.run({TensorView(Memory::host, at(64), f16, {4, 8}), y}));
  EXPECT_ERROR("f16 needs a multiple of 2", program.run({TensorView(Memory::host, at(1), f16, {4, 8}), y}));
  EXPECT_ERROR("'x' is in GPU memory", program.run({TensorView(Memory::gpu, x.data(), f16, {4, 8}), y}));
  EXPECT_ERROR("must be dense", program.run({x, y, {"scaled", HostTensor(f32, {8, 4}).transposed(0, 1)}}));
}

TEST(Launch, UsesDefaultsAndTheCallersWorkspace) {
  const CompiledProgram program(affine(), {.device = Device::ref});
  const HostTensor scaled(f32, {2, 1});
  program.run({{"y", HostTensor(f32, {2, 1})}, HostTensor(f16, {2, 1}, {1, 2}), {"scaled", scaled}});
  EXPECT_THAT(scaled.values(), ElementsAre(2, 4));
}

TEST(Program, DescribesItselfWithoutADevice) {
  const CompiledProgram program(affine());
  EXPECT_EQ(program.signature().scalars[0].fallback, "2");
  EXPECT_THAT(program.shapes().tensors["y"], ElementsAre(1000, 64));
  EXPECT_THAT(program.shapes({{"N", 500}}, 10).tensors["y"], ElementsAre(10, 500));
  EXPECT_ERROR("no architecture 'sm_10'", CompiledProgram(affine(), {.arch = "sm_10"}));
  EXPECT_EQ(CompiledProgram(triangle(false)).flops({{"M", 100}, {"H", 3}}), 3.0 * 5050 * 2 * 64 * 64 * 64);
  EXPECT_EQ(CompiledProgram(triangle(true)).flops(), std::nullopt);
}

TEST(Program, IsSpecialisedOnLayoutAndWidth) {
  const CompiledProgram program(affine());
  const HostTensor x(f16, {16, 16});
  EXPECT_EQ(program.emit(Form::thread), program.emit(Form::thread, {x}));
  EXPECT_NE(program.emit(Form::thread), program.emit(Form::thread, {x.transposed(0, 1)}));
  EXPECT_THAT(program.emit(Form::thread, {{"M", 1 << 29}}), HasSubstr("wide"));
  EXPECT_THAT(program.emit(Form::ptx), HasSubstr(".entry"));
  ASSERT_EQ(program.kernels().size(), 2);
  EXPECT_GT(program.kernels()[1].registers, 0);
}

TEST(TileIr, ExtentsAreCheckedArithmetic) {
  const CompiledProgram program(tile_ir(R"(%a = tl.size "a"
    %b = tl.size "b"
    %square = arith.muli %a, %a : i64
    %ratio = arith.divsi %square, %b : i64
    %extent = arith.subi %ratio, %b : i64
    %x = tl.tensor input "x" [%extent] : !tl.buffer<?xf32, global>
    tl.kernel grid [%a] { ^bb0(%i: i64): })"),
                                {.device = Device::ref});
  EXPECT_THAT(program.shapes({{"a", 6}, {"b", 2}}).tensors["x"], ElementsAre(16));
  EXPECT_ERROR("extent (((a * a) / b) - b) of tensor 'x' divides by zero", program.shapes({{"b", 0}}));
  EXPECT_ERROR("overflows", program.shapes({{"a", int64_t{1} << 40}}));
  EXPECT_ERROR("is -5 (a = 1, b = 5)", program.shapes({{"a", 1}, {"b", 5}}));
  EXPECT_ERROR("size 'a' as an extent", program.run({HostTensor(f32, {1})}));
}

TEST(TileIr, RefusesWhatNoProgramContains) {
  const auto in_kernel = [](const std::string& body) {
    return CompiledProgram(
        tile_ir("%n = tl.size \"n\"\ntl.kernel grid [%n] { ^bb0(%i: i64):\n" + body + "}"));
  };
  EXPECT_ERROR("p.mlir:4: error: ", in_kernel("%x = arith.addi %i, %nothing : i64"));
  EXPECT_ERROR("p.mlir:4: error: a program may not use tl.barrier", in_kernel("tl.barrier"));
  EXPECT_ERROR("may not use thread.elect", in_kernel("%x = thread.elect"));
  EXPECT_ERROR("values of type 'f64'", in_kernel("%x = arith.constant 1.0 : f64"));
  EXPECT_ERROR("'offset' of tl.alloc is for the compiler",
               in_kernel(R"(%x = tl.alloc "x" {offset = 0} : !tl.buffer<4xf32, shared>)"));
  EXPECT_ERROR("has no attribute \"fast\"", in_kernel("%x = arith.addi %i, %i {fast} : i64"));
  EXPECT_ERROR("exactly one tl.program", CompiledProgram(Program{}));
}

TEST(TileIr, RefusesTextPastItsLimits) {
  const auto parse = [](const std::string& text) {
    return CompiledProgram({.tile_ir = text, .origin = "p.mlir"});
  };
  EXPECT_ERROR("the limit is 8 MiB", parse(std::string(kMaxTileIrBytes + 1, ' ')));
  EXPECT_ERROR("p.mlir:2: error: the text nests deeper", parse("\n#a = " + std::string(100000, '[')));
  EXPECT_ERROR("bytecode", parse("ML\xefR"));
  EXPECT_ERROR("no 'affine_map'", parse("#a = affine_map<(d) -> (" + std::string(100000, '-') + "d)>"));
  EXPECT_ERROR("digits", parse("#a = " + std::string(100000, '7')));
  std::string chain = "#a0 = [1]\n";
  std::string doubling = chain;
  for (int level = 1; level < 100; ++level) {
    const std::string last = "#a" + std::to_string(level - 1);
    chain += fmt::format("#a{} = [{}]\n", level, last);
    doubling += fmt::format("#a{} = [{}, {}]\n", level, last, last);
  }
  EXPECT_ERROR("nests deeper", parse(chain));
  EXPECT_ERROR("an alias expands", parse(doubling));
}

}  // namespace
}  // namespace tl
