// Legal programs at the ends of the ranges of numbers, loops and thread counts.
#include <algorithm>

#include "tests/compiler/programs/against_ref.h"

namespace tl::test {
namespace {

constexpr int64_t kLeast = INT64_MIN;
constexpr int64_t kMost = INT64_MAX;

class Extremes : public AgainstRef {};
TL_ON_SIM_AND_GPU(Extremes);

std::vector<std::vector<Argument>> pairs_of(const std::vector<std::pair<int64_t, int64_t>>& values) {
  std::vector<std::vector<Argument>> launches;
  launches.reserve(values.size());
  for (const auto& [a, b] : values) launches.push_back({{"a", a}, {"b", b}});
  return launches;
}

TEST_P(Extremes, MasksWithBoundsThatWrap) {
  Kernel k("masks");
  const Expr a = k.scalar("a", i64);
  const Expr b = k.scalar("b", i64);
  auto X = k.input("x", f32, {16, 16});
  auto Y = k.output("y", f32, {4, 16, 16});
  k.grid(1);
  for (auto [i, j] : parallel(16, 16)) Y(0, i, j) = if_then_else(a + j < b, X(i, j), 0);
  for (auto [i, j] : parallel(16, 16)) Y(1, i, j) = if_then_else(a + i - j >= b, X(i, j), 0);
  for (auto [i, j] : parallel(16, 16)) Y(2, i, j) = if_then_else(a - j > kMost - 1, X(i, j), 0);
  for (auto [i, j] : parallel(16, 16)) Y(3, i, j) = if_then_else((a * 128) + j <= b, X(i, j), 0);
  expect_as_ref(k.finish(), pairs_of({{0, 8},
                                      {0, 99},
                                      {0, kLeast},
                                      {-20, kMost},
                                      {kMost - 7, 0},
                                      {kLeast + 7, 0},
                                      {kMost, kLeast},
                                      {kLeast, kMost},
                                      {int64_t{1} << 55, -(int64_t{1} << 62) - 9}}));
}

TEST_P(Extremes, LoopBounds) {
  Kernel k("bounds");
  const Expr a = k.scalar("a", i64);
  const Expr b = k.scalar("b", i64);
  auto X = k.input("x", f32, {8, 64});
  auto Y = k.output("y", f32, {64});
  auto Count = k.output("count", i64, {33});
  k.grid(1, {.warp_specialize = false});
  auto tile = alloc_shared(f32, {64});
  auto sum = alloc_fragment(f32, {64});
  clear(sum);
  for (const Expr step : pipelined(a, b, {.num_stages = 3})) {
    copy(X(step % 8, all), tile);
    for (const Expr j : parallel(64)) sum(j) += tile(j);
  }
  copy(sum, Y(all));
  const auto count = [&] {
    Var total(i64, 0);
    for (const Expr step : serial(a, b, 3)) total += (step % 5) + 1;
    return Expr(total);
  };
  Count(32) = count();
  for (const Expr j : parallel(32)) Count(j) = count();
  expect_as_ref(k.finish(), pairs_of({{-7, -2},
                                      {3, 3},
                                      {4, -4},
                                      {kLeast, kLeast + 4},
                                      {INT32_MAX - 2, int64_t{INT32_MAX} + 3},
                                      {5, kLeast},
                                      {kMost, -5},
                                      {kMost - 4, kMost}}));
}

TEST_P(Extremes, SplitProductBounds) {
  for (const int parts : {1, 3}) {
    Kernel k("split");
    const Expr a = k.scalar("a", i64);
    const Expr b = k.scalar("b", i64);
    auto X = k.input("x", f16, {8, 64, 16});
    auto Y = k.inout("y", f32, {64, 64});
    k.grid(1, {.split_k = parts});
    auto tile = alloc_shared(f16, {64, 16});
    auto acc = alloc_fragment(f32, {64, 64});
    copy(Y(all, all), acc);
    for (const Expr step : pipelined(a, b)) {
      copy(X(step % 8, all, all), tile);
      gemm(tile, tile, acc, {.transpose_b = true});
    }
    copy(acc, Y(all, all));
    expect_as_ref(k.finish(), pairs_of({{-7, -2},
                                        {0, 0},
                                        {0, 1},
                                        {4, -4},
                                        {kLeast, kLeast + 4},
                                        {5, kLeast},
                                        {kMost, -5},
                                        {kMost - 4, kMost}}));
  }
}

TEST_P(Extremes, IndexArithmetic) {
  Kernel k("indices");
  const Expr a = k.scalar("a", i64);
  const Expr b = k.scalar("b", i64);
  auto X = k.input("x", f16, {64});
  auto Y = k.output("y", i64, {8, 64});
  auto Z = k.output("z", f16, {2, 64});
  k.grid(1);
  for (const Expr j : parallel(64)) {
    const Expr word = cast(i32, a + j);
    const Expr byte = cast(u8, a - j);
    Y(0, j) = (cast(i64, word) - 32) / (j + 1);
    Y(1, j) = ceildiv(cast(i64, word), -j - 1);
    Y(2, j) = cast(i64, cast(u32, word)) % (j + 1);
    Y(3, j) = (byte * byte) + cast(i64, cast(i8, byte));
    Y(4, j) = (j - 32) % (cast(i64, byte) + 1);
    Y(5, j) = (j << b) + ((j - 32) >> b);
    Y(6, j) = (cast(u64, j - 32) / 3) > cast(u64, b);
    Y(7, j) = (cast(i64, word) * j) ^ (j - 9);
    Z(0, j) = X((a * 8) + j);
    Z(1, j) = X(cast(i64, cast(u8, b * 8)) + j - 200);
  }
  expect_as_ref(
      k.finish(),
      pairs_of(
          {{0, 0}, {-3, 29}, {INT32_MAX - 9, 63}, {INT32_MIN, -1}, {int64_t{1} << 29, 33}, {kLeast, kMost}}));
}

TEST_P(Extremes, AReductionRoundsToItsDestinationFirst) {
  Kernel k("reduce");
  auto X = k.input("x", f32, {2});
  auto Y = k.output("y", f16, {1});
  k.grid(1);
  auto x = alloc_fragment(f32, {2});
  auto y = alloc_fragment(f16, {1});
  copy(X(all), x);
  reduce_sum(x, y, 0);
  copy(y, Y(all));
  const HostTensor sum(f16, {1});
  compile(k.finish()).run({HostTensor(f32, {2}, {4097, -4096}), sum});
  EXPECT_EQ(sum.get({0}), 0);
}

TEST_P(Extremes, AKernelWithoutEffects) {
  Kernel k("idle");
  auto Y = k.inout("y", f32, {4});
  k.grid(2);
  k.grid(1);
  Y(0) += 1;
  expect_as_ref(k.finish());
}

TEST_P(Extremes, AMillionIterations) {
  Kernel k("million");
  auto X = k.input("x", f32, {3, 1024});
  auto Y = k.output("y", f32, {1024, 3});
  k.grid(1, {.threads = 32});
  for (auto [i, j] : parallel(1024, 1024)) Y(i, j) = X(j, i);
  expect_as_ref(k.finish());
}

TEST_P(Extremes, AMaskThatReusesItsParts) {
  Kernel k("shared_parts");
  const Expr a = k.scalar("a", i64, 9);
  auto X = k.input("x", f32, {16, 16});
  auto Y = k.output("y", f32, {16, 16});
  k.grid(1);
  for (auto [i, j] : parallel(16, 16)) {
    std::vector<std::pair<Expr, Expr>> parts = {{i < a, j < a}};
    while (parts.size() < 50) {
      const auto [first, second] = parts.back();
      parts.emplace_back(first && second, first || second);
    }
    Y(i, j) = if_then_else(parts.back().first, X(i, j), 0);
  }
  expect_as_ref(k.finish());
}

// A thread holds two elements in one register, and the loop takes only one of them.
TEST_P(Extremes, HalfOfAPackedRegister) {
  Kernel k("half");
  auto X = k.input("x", bf16, {4, 64});
  auto Y = k.output("y", bf16, {4, 32});
  k.grid(1, {.threads = 128});
  auto x = alloc_fragment(bf16, {4, 64});
  annotate_layout(x, make_fragment_layout({{2, 1, 32}}, {{32, 1, 1}}, {{4, 0, 1}}));
  copy(X, x);
  for (auto [i, j] : parallel(4, 32)) x(i, j + 32) = x(i, j + 32) + x(i, j);
  copy(x(all, range(32, 32)), Y);
  expect_as_ref(k.finish());
}

TEST_P(Extremes, ASliceTooLargeToHoldIsCopiedOntoItself) {
  Kernel k("onto_itself");
  auto X = k.inout("x", f32, {512, 200});
  const Expr m = k.grid(2);
  copy(X(block(m, 256), range(0, 256)), X(block(m, 256), range(0, 256)));
  expect_as_ref(k.finish());
}

TEST_P(Extremes, AScheduledBranchThatIsEmpty) {
  Kernel k("empty_branch");
  auto Y = k.output("y", f32, {15, 15});
  k.grid(1);
  auto x = alloc_fragment(f32, {15, 15});
  for (const Expr step : pipelined(3, {.order = {1, 0}, .stage = {1, 2}})) {
    fill(x, step);
    when(x(0, 14) < 1, [] {});
  }
  copy(x, Y);
  expect_as_ref(k.finish());
}

TEST_P(Extremes, AScheduledLoadThatOnlyAnEmptyBranchReads) {
  for (const PipelineOptions& schedule : {PipelineOptions{.order = {-1, 0, 1}, .stage = {-1, 0, 0}},
                                          PipelineOptions{.order = {0, 1, 2}, .stage = {0, 1, 1}}}) {
    Kernel k("unread_load");
    auto X = k.input("x", f32, {3, 16, 16});
    auto Y = k.output("y", f32, {3});
    k.grid(1);
    auto x = alloc_shared(f32, {16, 16});
    for (const Expr step : pipelined(3, schedule)) {
      copy(X(step, all, all), x);
      when(x(0, 14) < 1, [] {});
      Y(step) = step;
    }
    expect_as_ref(k.finish());
  }
}

TEST_P(Extremes, ThreadCounts) {
  for (const int threads : {32, 96, 160, 384, 896, 1024}) {
    SCOPED_TRACE(threads);
    Kernel k("threads");
    auto X = k.input("x", f16, {3, 64, 32});
    auto Y = k.output("y", f32, {64});
    k.grid(1, {.threads = threads, .ping_pong = true});
    auto tile = alloc_shared(f16, {64, 32});
    auto acc = alloc_fragment(f32, {64, 64});
    auto sum = alloc_fragment(f32, {64});
    clear(sum);
    for (const Expr step : pipelined(3)) {
      copy(X(step, all, all), tile);
      gemm(tile, tile, acc, {.transpose_b = true, .clear = true});
      reduce_abssum(acc, sum, 1, {.clear = false});
    }
    copy(sum, Y(all));
    expect_as_ref(k.finish());
  }
}

TEST_P(Extremes, BranchesAndLoopsThatDifferWithinAVector) {
  Kernel k("control");
  auto X = k.input("x", i32, {24, 40});
  auto Y = k.inout("y", i32, {24, 40});
  k.grid(1, {.vote = true});
  auto held = alloc_fragment(i16, {24, 40});
  copy(X(all, all), held);
  for (auto [i, j] : parallel(24, 40)) {
    Var total(i32, 0);
    for (const Expr step : serial(-X(i, j), j % 3)) {
      when((step + i) % 2 == 0, [&] { total += X(i, j + step); },
           [&] { when(total > 0, [&] { held(i, j) += 1; }, [&] { Y(i, j) += total; }); });
    }
    when(j < 37, [&] { Y(i, j) += total + held(i, j); });
  }
  expect_as_ref(k.finish());
}

// With a lane for each column, every thread would hold all of each vector.
TEST_P(Extremes, ManyRowVectorsOfATallTileOnOneWarp) {
  Kernel k("tall");
  auto X = k.input("x", f32, {47, 27});
  auto Y = k.output("y", f32, {6, 47});
  k.grid(1, {.threads = 32});
  auto tile = alloc_fragment(f32, {47, 27});
  std::vector<Buffer> peaks;
  copy(X, tile);
  for (int row = 0; row < 6; ++row) {
    reduce_absmax(tile, peaks.emplace_back(alloc_fragment(f32, {47})), 1);
    for (auto [i, j] : parallel(47, 27)) tile(i, j) += 1;
  }
  for (int row = 0; row < 6; ++row) copy(peaks[row], Y(row, all));
  expect_as_ref(k.finish());
}

// The factor reaches its registers through shared memory, by stmatrix, in a loop that also loads a tensor.
TEST_P(Extremes, AFactorReadBackFromATensor) {
  Kernel k("read_back");
  auto X = k.inout("x", f16, {120, 24});
  auto Y = k.output("y", f32, {16, 16});
  const Expr point = k.grid(1);
  auto a = alloc_fragment(f16, {16, 16});
  auto b = alloc_shared(f16, {16, 16});
  auto c = alloc_fragment(f32, {16, 16});
  for (auto [i, j] : parallel(16, 16)) {
    X(point * 64 + i, j) = i - j;
    a(i, j) = X(point * 64 + i, j);
  }
  fill(b, 1);
  gemm(a, b, c, {.clear = true});
  copy(c, Y);
  expect_as_ref(k.finish());
}

// A thread's 30 rows come in pairs, which straddle the multiples of most of these divisors.
TEST_P(Extremes, QuotientsOfIndicesWithinAWord) {
  for (const int64_t divisor : {2, 3, 5, 6, 15}) {
    Kernel k("quotients");
    auto X = k.input("x", f32, {30});
    auto Y = k.output("y", bf16, {30, 32});
    k.grid(1, {.threads = 32});
    auto tile = alloc_fragment(bf16, {30, 32});
    annotate_layout(tile, make_fragment_layout({{30, 0, 1}}, {{32, 1, 1}}, {}));
    for (auto [i, j] : parallel(30, 32)) tile(i, j) = X(i / divisor) + i % divisor;
    copy(tile, Y);
    expect_as_ref(k.finish());
  }
}

// The fragment's trip through shared memory leaves no room for the ring that would load it ahead.
TEST_P(Extremes, StagingGivesWayToWhatAProgramNeeds) {
  Kernel k("crowded");
  const Expr N = k.dims(Size{"N", 256});
  auto X = k.input("x", f32, {128, N});
  auto Y = k.output("y", f32, {128, N});
  k.grid(1);
  auto x = alloc_fragment(f32, {128, 128});
  for (const Expr step : pipelined(ceildiv(N, 128), {.num_stages = 3})) {
    copy(X(all, block(step, 128)), x);
    for (auto [i, j] : parallel(128, 128)) Y(i, step * 128 + j) = x(i, j) + x(i, j ^ 1);
  }
  expect_as_ref(k.finish());
}

// Past the tensor's end, each of these indices would be undefined.
TEST_P(Extremes, ABoundsCheckThatAlsoGuardsAnIndexStays) {
  Kernel k("guarded");
  const Expr N = k.dims(Size{"N", 40});
  auto X = k.input("x", f32, {N});
  auto Y = k.output("y", f32, {2, N});
  k.grid(1);
  auto places = alloc_shared(i32, {64});
  for (const Expr j : parallel(64)) when(j < N, [&] { places(j) = N - 1 - j; });
  for (const Expr j : parallel(64)) {
    when(j < N, [&] { Y(0, j) = X(places(j)); });
    when(j < N, [&] { Y(1, j) = X(1000 / (N - j) % N); });
  }
  expect_as_ref(k.finish());
}

// The dividends lie around multiples of the divisor, from the least to the greatest that 31 bits hold.
TEST_P(Extremes, DivisionByAReciprocalIsExact) {
  Kernel k("reciprocal");
  const Expr D = k.dims("D");
  auto Y = k.output("y", i32, {2, 64, 3});
  k.grid(1);
  for (auto [i, j] : parallel(64, 3)) {
    const Expr multiple = if_then_else(i < 32, i, INT32_MAX / D - (i - 33)) * D;
    const Expr dividend = clamp(multiple + j - 1, 0, INT32_MAX);
    Y(0, i, j) = dividend / D;
    Y(1, i, j) = dividend % D;
  }
  const Program program = k.finish();
  EXPECT_TRUE(contains(compile(program).emit(Form::cuda), "i64 reciprocal"));
  std::vector<std::vector<Argument>> launches;
  for (const int64_t divisor : {1, 2, 3, 7, 641, 65537, 6700417, (1 << 28) - 1, 1 << 28})
    launches.push_back({{"D", divisor}});
  expect_as_ref(program, launches);
}

TEST_P(Extremes, EachPointPrintsOnceUnderAnySchedule) {
  if (on_gpu()) GTEST_SKIP() << "a GPU prints to standard output";
  for (const GridOptions& options :
       {GridOptions{.cluster = 2}, GridOptions{.split_k = 2}, GridOptions{.threads = 384},
        GridOptions{.persistence = Persistence::queue}}) {
    Kernel k("prints");
    auto X = k.input("x", f16, {4, 64, 16});
    const Expr m = k.grid(3, options);
    auto tile = alloc_shared(f16, {64, 16});
    auto acc = alloc_fragment(f32, {64, 64});
    auto top = alloc_fragment(f32, {64});
    clear(acc);
    for (const Expr step : pipelined(4)) {
      copy(X(step, all, all), tile);
      gemm(tile, tile, acc, {.transpose_b = true});
    }
    reduce_max(acc, top, 1);
    for (const Expr i : parallel(64)) {
      top(i) += 1;
      print("{} {} {}", m, i, top(i));
    }
    print("{}", m);
    int64_t lines = 0;
    const auto count = [&](std::string_view text) { lines += std::ranges::count(text, '\n'); };
    CompiledProgram(k.finish(), {.device = GetParam(), .print = count})
        .run({HostTensor::random(f16, {4, 64, 16}, 1)});
    EXPECT_EQ(lines, 3 * 65);
  }
}

}  // namespace
}  // namespace tl::test
