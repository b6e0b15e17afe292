// Kinds of program that tile compilers are known to get wrong. Inputs are small integers, and each answer is
// worked out here in plain C++, so it must be met exactly on every device.
#include <sys/mman.h>
#include <tl/dsl.h>

#include <functional>

#include "tests/dsl/devices.h"

namespace tl::test {
namespace {

using Shape = std::vector<int64_t>;

HostTensor integers(DType dtype, const Shape& shape, uint64_t seed, int64_t magnitude = 3) {
  HostTensor tensor(dtype, shape);
  tensor.fill_random_integers(seed, -magnitude, magnitude);
  return tensor;
}

HostTensor matrix(int64_t rows, int64_t columns, const std::function<double(int64_t, int64_t)>& element) {
  std::vector<double> values;
  for (int64_t i = 0; i < rows; ++i)
    for (int64_t j = 0; j < columns; ++j) values.push_back(element(i, j));
  return {f32, {rows, columns}, values};
}

// a b, over the k for which `counts` holds.
HostTensor product(const TensorView& a, const TensorView& b,
                   const std::function<bool(int64_t)>& counts = {}) {
  const std::vector<double> left = a.values();
  const std::vector<double> right = b.values();
  const int64_t depth = a.shape()[1];
  const int64_t columns = b.shape()[1];
  return matrix(a.shape()[0], columns, [&](int64_t i, int64_t j) {
    double sum = 0;
    for (int64_t k = 0; k < depth; ++k)
      if (!counts || counts(k)) sum += left[i * depth + k] * right[k * columns + j];
    return sum;
  });
}

testing::AssertionResult equal(const TensorView& got, const TensorView& want) { return agrees(got, want, 0); }

struct Matmul {
  int64_t m = 64;
  int64_t n = 64;
  int64_t k = 32;
  int stages = 0;
  std::optional<int64_t> trips;  // or bound at launch
  std::optional<WarpPolicy> policy;
  GridOptions grid;

  [[nodiscard]] Program program() const {
    Kernel kernel("matmul");
    auto [M, N, K] = kernel.dims("M", "N", "K");
    auto A = kernel.input("a", f16, {M, K});
    auto B = kernel.input("b", f16, {K, N});
    auto C = kernel.output("c", f32, {M, N});
    auto [row, column] = kernel.grid(ceildiv(M, m), ceildiv(N, n), grid);
    auto a = alloc_shared(f16, {m, k});
    auto b = alloc_shared(f16, {k, n});
    auto acc = alloc_fragment(f32, {m, n});
    clear(acc);
    for (const Expr step : pipelined(trips ? Expr(*trips) : ceildiv(K, k), {.num_stages = stages})) {
      copy(A(block(row, m), block(step, k)), a);
      copy(B(block(step, k), block(column, n)), b);
      gemm(a, b, acc, {.policy = policy});
    }
    copy(acc, C(block(row, m), block(column, n)));
    return kernel.finish();
  }
};

class HardCase : public OnDevice {
 protected:
  static void expect_product(const CompiledProgram& matmul, int64_t m, int64_t n, int64_t k) {
    const HostTensor a = integers(f16, {m, k}, 1);
    const HostTensor b = integers(f16, {k, n}, 2);
    const HostTensor c(f32, {m, n});
    matmul.run({a, b, c});
    EXPECT_TRUE(equal(c, product(a, b))) << m << " x " << n << " x " << k;
  }

  // Races depend on timing, so these run under several of the simulator's schedules, or several times.
  static void repeat(const Program& program, Arguments arguments, const TensorView& got,
                     const TensorView& want) {
    for (uint64_t seed = 0; seed < (GetParam() == Device::ref ? 1U : 3U); ++seed) {
      got.poison();
      CompiledProgram(program, {.device = GetParam(), .seed = seed}).run(arguments);
      EXPECT_TRUE(equal(got, want));
    }
  }

  // Enough for a persistent block to take several.
  static int64_t many_points() { return on_gpu() ? 700 : 14; }
};
TL_ON_EVERY_DEVICE(HardCase);

TEST_P(HardCase, PipeliningKeepsADependenceBetweenIterations) {
  Kernel k("carried_row");
  auto First = k.input("first", f32, {128});
  auto Rows = k.input("rows", f32, {8, 128});
  auto Sum = k.output("sum", f32, {1, 128});
  k.grid(1);
  auto row = alloc_shared(f32, {128});
  auto acc = alloc_fragment(f32, {128});
  clear(acc);
  copy(First, row);
  for (const Expr step : pipelined(8, {.num_stages = 2})) {
    for (const Expr j : parallel(128)) acc(j) += row(j);
    copy(Rows(step, all), row);
  }
  copy(acc, Sum(0, all));

  const HostTensor first = integers(f32, {128}, 1, 1000);
  const HostTensor rows = integers(f32, {8, 128}, 2, 1000);
  const HostTensor sum(f32, {1, 128});
  repeat(k.finish(), {first, rows, sum}, sum, matrix(1, 128, [&](int64_t, int64_t j) {
           double total = first.get({j});
           for (int64_t step = 0; step <= 6; ++step) total += rows.get({step, j});
           return total;
         }));
}

TEST_P(HardCase, ShortLoops) {
  for (const bool specialized : {true, false}) {
    Matmul matmul = {.stages = 3, .grid = {.warp_specialize = specialized}};
    const CompiledProgram at_launch = compile(matmul.program());
    for (const int64_t trips : {0, 1, 2, 3, 4}) {
      matmul.trips = trips;
      expect_product(at_launch, 128, 64, trips * matmul.k);
      expect_product(compile(matmul.program()), 128, 64, trips * matmul.k);
    }
  }
}

TEST_P(HardCase, BarrierPhasesCarryOverBetweenTheTilesOfAPersistentBlock) {
  for (const Persistence persistence : {Persistence::round_robin, Persistence::queue}) {
    const Matmul matmul = {
        .n = 16, .k = 16, .stages = 3, .grid = {.blocks_per_sm = 1, .persistence = persistence}};
    expect_product(compile(matmul.program()), many_points() * 64, 16, 5 * matmul.k);
  }
}

TEST_P(HardCase, OneLoopMixesTmaWithLoadsThatItCannotServe) {
  Kernel k("mixed_loads");
  auto X = k.input("x", f16, {64, 6 * 64});
  auto Scale = k.input("scale", f32, {6, 250});
  auto Y = k.output("y", f32, {64, 64});
  k.grid(1);
  auto x = alloc_shared(f16, {64, 64});
  auto scale = alloc_shared(f32, {250});
  auto acc = alloc_fragment(f32, {64, 64});
  clear(acc);
  for (const Expr step : pipelined(6, {.num_stages = 3})) {
    copy(X(all, block(step, 64)), x);
    copy(Scale(step, all), scale);
    for (auto [i, j] : parallel(64, 64)) acc(i, j) += x(i, j) * scale(j + 186);
  }
  copy(acc, Y);

  const HostTensor xs = integers(f16, {64, 6 * 64}, 1);
  const HostTensor scales = integers(f32, {6, 250}, 2, 100);
  const HostTensor y(f32, {64, 64});
  repeat(k.finish(), {xs, scales, y}, y, matrix(64, 64, [&](int64_t i, int64_t j) {
           double total = 0;
           for (int64_t step = 0; step < 6; ++step)
             total += xs.get({i, step * 64 + j}) * scales.get({step, j + 186});
           return total;
         }));
}

TEST_P(HardCase, AFlagInATensorSkipsALoadAndAProduct) {
  Kernel k("flagged");
  auto Flags = k.input("flags", i32, {9});
  auto A = k.input("a", f16, {64, 9 * 32});
  auto B = k.input("b", f16, {9 * 32, 64});
  auto C = k.output("c", f32, {64, 64});
  k.grid(1);
  auto a = alloc_shared(f16, {64, 32});
  auto b = alloc_shared(f16, {32, 64});
  auto acc = alloc_fragment(f32, {64, 64});
  clear(acc);
  for (const Expr step : pipelined(9, {.num_stages = 3})) {
    when(Flags(step) != 0, [&] {
      copy(A(all, block(step, 32)), a);
      copy(B(block(step, 32), all), b);
      gemm(a, b, acc);
    });
  }
  copy(acc, C);
  const Program program = k.finish();

  const HostTensor left = integers(f16, {64, 9 * 32}, 1);
  const HostTensor right = integers(f16, {9 * 32, 64}, 2);
  const HostTensor c(f32, {64, 64});
  for (const std::vector<double>& flags :
       {std::vector<double>{0, 1, 1, 0, 0, 1, 1, 1, 0}, std::vector<double>(9, 0)}) {
    repeat(program, {HostTensor(i32, {9}, flags), left, right, c}, c,
           product(left, right, [&](int64_t depth) { return flags[depth / 32] != 0; }));
  }
}

TEST_P(HardCase, TooFewRegistersForTwoBlocksIsAnError) {
  const Matmul matmul = {.m = 128, .n = 256, .stages = 2, .grid = {.threads = 256, .blocks_per_sm = 2}};
  const std::string error = error_of([&] { expect_product(compile(matmul.program()), 128, 256, 64); });
  if (GetParam() == Device::ref) {  // which has no registers
    EXPECT_EQ(error, "no error");
    return;
  }
  EXPECT_TRUE(contains(error, "hard_cases_test.cpp:"));
  EXPECT_TRUE(contains(error, "registers"));
  EXPECT_TRUE(contains(error, "blocks_per_sm"));
}

// c = a b, where one step of b is filled by `load` and used by two warpgroups before the next replaces it.
Program refilled(const std::function<void(const Buffer&, const Buffer&)>& load, const GridOptions& options) {
  Kernel k("refilled");
  auto A = k.input("a", f16, {128, 4 * 32});
  auto B = k.input("b", f16, {4 * 32, 64});
  auto C = k.output("c", f32, {128, 64});
  k.grid(1, options);
  auto a = alloc_shared(f16, {128, 4 * 32});
  auto b = alloc_shared(f16, {32, 64});
  auto acc = alloc_fragment(f32, {128, 64});
  clear(acc);
  copy(A, a);
  for (const Expr step : pipelined(4, {.num_stages = 1})) {
    load(B(block(step, 32), all), b);
    gemm(a(all, block(step, 32)), b, acc, {.policy = WarpPolicy::full_row});
  }
  copy(acc, C);
  return k.finish();
}

TEST_P(HardCase, TwoWarpgroupsBothSeeATileBeforeItIsRefilled) {
  const HostTensor a = integers(f16, {128, 128}, 1);
  const HostTensor b = integers(f16, {128, 64}, 2);
  const HostTensor c(f32, {128, 64});
  const auto load = [](const Buffer& from, const Buffer& to) { copy(from, to); };
  for (const bool specialized : {true, false})
    repeat(refilled(load, {.threads = 256, .warp_specialize = specialized}), {a, b, c}, c, product(a, b));
}

TEST_P(HardCase, WgmmaSeesWhatThreadsHaveJustStored) {
  const HostTensor a = integers(f16, {128, 128}, 1);
  const HostTensor b = integers(f16, {128, 64}, 2);
  const HostTensor c(f32, {128, 64});
  const auto load = [](const Buffer& from, const Buffer& to) {
    for (auto [i, j] : parallel(32, 64)) to(i, j) = abs(from(i, j));
  };
  const HostTensor magnitudes =
      matrix(128, 64, [&](int64_t i, int64_t j) { return std::abs(b.get({i, j})); });
  repeat(refilled(load, {.threads = 256}), {a, b, c}, c, product(a, magnitudes));
}

TEST_P(HardCase, ATmaStoreSeesWhatThreadsHaveJustStored) {
  Kernel k("stored");
  auto Y = k.output("y", f16, {4 * 64, 64});
  k.grid(1);
  auto tile = alloc_shared(f16, {64, 64});
  for (const Expr step : serial(4)) {
    for (auto [i, j] : parallel(64, 64)) tile(i, j) = cast(f16, (step * 64 + i) * 3 - j);
    copy(tile, Y(block(step, 64), all));
  }
  const HostTensor y(f16, {4 * 64, 64});
  repeat(k.finish(), {y}, y,
         matrix(4 * 64, 64, [](int64_t i, int64_t j) { return static_cast<double>(i * 3 - j); }));
}

TEST_P(HardCase, ASlotIsNotReleasedBeforeLdmatrixHasReadIt) {
  constexpr int64_t kSteps = 12;
  for (const bool wgmma : {true, false}) {
    Kernel k("early_release");
    auto A = k.input("a", f16, {64, kSteps * 64});
    auto B = k.input("b", f16, {kSteps * 64, 16});
    auto C = k.output("c", f32, {64, 16});
    k.grid(1, {.wgmma = wgmma});
    auto a = alloc_shared(f16, {64, 64});
    auto b = alloc_shared(f16, {64, 16});
    auto held = alloc_fragment(f16, {64, 64});
    auto acc = alloc_fragment(f32, {64, 16});
    clear(acc);
    for (const Expr step : pipelined(kSteps, {.num_stages = 1})) {
      copy(A(all, block(step, 64)), a);
      copy(a, held);
      copy(B(block(step, 64), all), b);
      gemm(held, b, acc);
    }
    copy(acc, C);

    const HostTensor left = integers(f16, {64, kSteps * 64}, 1);
    const HostTensor right = integers(f16, {kSteps * 64, 16}, 2);
    const HostTensor c(f32, {64, 16});
    repeat(k.finish(), {left, right, c}, c, product(left, right));
  }
}

TEST_P(HardCase, WarpsShareOutAnyProduct) {
  std::vector<Matmul> cases = {{.m = 256, .grid = {.threads = 256}},
                               {.m = 16, .n = 104, .grid = {.threads = 384}}};
  for (const int64_t n : {24, 40, 56, 72}) {
    cases.push_back({.m = 128, .n = n, .grid = {.threads = 256}});
    cases.push_back({.n = n, .policy = WarpPolicy::full_column, .grid = {.threads = 256}});
  }
  for (const Matmul& matmul : cases) expect_product(compile(matmul.program()), matmul.m, 2 * matmul.n, 64);
}

TEST_P(HardCase, AnAccumulatorInAnotherLayoutIsConvertedWithARemark) {
  Kernel k("chained");
  auto Q = k.input("q", f16, {64, 32});
  auto K = k.input("k", f16, {32, 128});
  auto V = k.input("v", f16, {128, 64});
  auto O = k.output("o", f32, {64, 64});
  k.grid(1, {.threads = 256});
  auto q = alloc_shared(f16, {64, 32});
  auto keys = alloc_shared(f16, {32, 128});
  auto v = alloc_shared(f16, {128, 64});
  auto scores = alloc_fragment(f32, {64, 128});
  auto rounded = alloc_fragment(f16, {64, 128});
  auto acc = alloc_fragment(f32, {64, 64});
  copy(Q, q);
  copy(K, keys);
  copy(V, v);
  gemm(q, keys, scores, {.policy = WarpPolicy::full_column, .clear = true});
  copy(scores, rounded);
  gemm(rounded, v, acc, {.policy = WarpPolicy::full_column, .clear = true});
  copy(acc, O);

  const CompiledProgram chained = compile(k.finish());
  const HostTensor a = integers(f16, {64, 32}, 1);
  const HostTensor b = integers(f16, {32, 128}, 2);
  const HostTensor c = integers(f16, {128, 64}, 3);
  const HostTensor o(f32, {64, 64});
  chained.run({a, b, c, o});
  EXPECT_TRUE(equal(o, product(product(a, b), c)));
  if (GetParam() == Device::ref) return;
  std::string remarks;
  for (const Diagnostic& diagnostic : chained.diagnostics()) remarks += diagnostic.text;
  EXPECT_TRUE(contains(remarks, "remark"));
  EXPECT_TRUE(contains(remarks, "shared memory"));
}

TEST_P(HardCase, AReductionOfASharedTileThatOutgrowsTheRegisters) {
  constexpr int64_t kRows = 51;
  constexpr int64_t kColumns = 247;
  Kernel k("column_sums");
  auto X = k.input("x", f32, {kRows, kColumns});
  auto Y = k.output("y", f32, {1, kColumns});
  k.grid(1, {.threads = 32});
  auto tile = alloc_shared(f32, {kRows, kColumns});
  auto sums = alloc_fragment(f32, {1, kColumns});
  copy(X, tile);
  reduce_abssum(tile, sums, 0);
  copy(sums, Y);

  const HostTensor x = integers(f32, {kRows, kColumns}, 1);
  const HostTensor y(f32, {1, kColumns});
  compile(k.finish()).run({x, y});
  const std::vector<double> values = x.values();
  EXPECT_TRUE(equal(y, matrix(1, kColumns, [&](int64_t, int64_t j) {
                      double sum = 0;
                      for (int64_t i = 0; i < kRows; ++i) sum += std::abs(values[i * kColumns + j]);
                      return sum;
                    })));
}

TEST_P(HardCase, ElementwiseWorkOnASizeThatTheThreadsDoNotDivide) {
  Kernel k("odd_row");
  auto X = k.input("x", f32, {1, 229});
  auto Y = k.output("y", f32, {1, 229});
  k.grid(1, {.threads = 128});
  auto row = alloc_fragment(f32, {1, 229});
  copy(X, row);
  for (auto [i, j] : parallel(1, 229)) row(i, j) = row(i, j) * 2 + j;
  copy(row, Y);

  const HostTensor x = integers(f32, {1, 229}, 1, 1000);
  const HostTensor y(f32, {1, 229});
  compile(k.finish()).run({x, y});
  EXPECT_TRUE(equal(
      y, matrix(1, 229, [&](int64_t, int64_t j) { return x.get({0, j}) * 2 + static_cast<double>(j); })));
}

TEST_P(HardCase, OddReductions) {
  Kernel k("odd_reductions");
  auto X = k.input("x", f32, {32, 3});
  auto Total = k.output("total", f32, {1});
  auto Columns = k.output("columns", f32, {1, 3});
  k.grid(1);
  auto counted = alloc_fragment(f32, {48});
  auto total = alloc_fragment(f32, {1});
  for (const Expr i : parallel(48)) counted(i) = cast(f32, i + 1);
  reduce_sum(counted, total, 0);
  copy(total, Total);
  auto tile = alloc_fragment(f32, {32, 3});
  auto columns = alloc_fragment(f32, {3});
  copy(X, tile);
  reduce_sum(tile, columns, 0);
  copy(columns, Columns(0, all));

  const HostTensor x = integers(f32, {32, 3}, 1, 1000);
  const HostTensor sum(f32, {1});
  const HostTensor sums(f32, {1, 3});
  compile(k.finish()).run({x, sum, sums});
  EXPECT_EQ(sum.get({0}), 1176);
  EXPECT_TRUE(equal(sums, product(matrix(1, 32, [](int64_t, int64_t) { return 1.0; }), x)));
}

TEST_P(HardCase, ACopyOf63FloatsWritesNoMore) {
  Kernel k("tail");
  auto Y = k.output("y", f32, {1, 128});
  k.grid(1);
  auto row = alloc_shared(f32, {63});
  for (const Expr i : parallel(63)) row(i) = cast(f32, i);
  copy(row, Y(0, range(0, 63)));

  const HostTensor y(f32, {1, 128});
  y.fill(-1);
  compile(k.finish()).run({y});
  EXPECT_TRUE(
      equal(y, matrix(1, 128, [](int64_t, int64_t j) { return j < 63 ? static_cast<double>(j) : -1.0; })));
}

// Copies 8 x 64 elements, through a shared tile or element by element, between rows of any two tensors.
Program move_rows(bool through_shared) {
  Kernel k("move_rows");
  auto [From, To] = k.dims("From", "To");
  const Expr from = k.scalar("from", i64);
  const Expr to = k.scalar("to", i64);
  auto X = k.input("x", u8, {From, 64});
  auto Y = k.output("y", u8, {To, 64});
  k.grid(1);
  if (through_shared) {
    auto tile = alloc_shared(u8, {8, 64});
    for ([[maybe_unused]] const Expr once : pipelined(1)) {
      copy(X(range(from, 8), all), tile);
      copy(tile, Y(range(to, 8), all));
    }
  } else {
    for (auto [i, j] : parallel(8, 64)) Y(to + i, j) = X(from + i, j);
  }
  return k.finish();
}

TEST_P(HardCase, ElementsPast2To31) {
  // Only the pages that are touched exist on the host.
  constexpr int64_t kRows = (int64_t{1} << 25) + 64;
  constexpr size_t kBytes = kRows * 64;
  const std::shared_ptr<void> mapping(
      mmap(nullptr, kBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0),
      [](void* memory) { munmap(memory, kBytes); });
  ASSERT_NE(mapping.get(), MAP_FAILED);
  const GpuTensor on_device = on_gpu() ? GpuTensor(u8, {kRows, 64}) : GpuTensor();
  const TensorView large =
      on_gpu() ? TensorView(on_device) : TensorView(Memory::host, mapping.get(), u8, {kRows, 64});

  for (const bool through_shared : {true, false}) {
    const int64_t row = kRows - (through_shared ? 8 : 30);
    const HostTensor sent = HostTensor::random(u8, {8, 64}, row);
    const HostTensor received(u8, {8, 64});
    const CompiledProgram move = compile(move_rows(through_shared));
    move.run({sent, large, {"from", 0}, {"to", row}});
    EXPECT_TRUE(equal(HostTensor(large.slice(0, row, 8)), sent));
    move.run({large, received, {"from", row}, {"to", 0}});
    EXPECT_TRUE(equal(received, sent));
  }

  // The same memory as one row, so that the index itself needs more than 31 bits.
  Kernel k("far_element");
  const Expr N = k.dims("N");
  auto X = k.inout("x", u8, {N});
  k.grid(1);
  X(N - 1) = X(N - 2) + 100;
  const TensorView flat(large.memory(), large.data(), u8, {kRows * 64});
  compile(k.finish()).run({flat});
  const HostTensor last(flat.slice(0, kRows * 64 - 2, 2));
  EXPECT_EQ(last.get({1}), last.get({0}) + 100);
}

}  // namespace
}  // namespace tl::test
