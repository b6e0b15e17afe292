// Which faults count: those whose value is used, and every subscript that leaves its tile.
#include <tl/dsl.h>

#include "tests/dsl/devices.h"

namespace tl::test {
namespace {

using Numbers = std::vector<double>;

class Faults : public OnDevice {};
TL_ON_EVERY_DEVICE(Faults);

class CpuFaults : public OnDevice {};
INSTANTIATE_TEST_SUITE_P(On, CpuFaults, testing::Values(Device::ref, Device::sim), device_label);

// y = x[a / b], with blocks that overhang the tensors.
Program ragged_division(bool gathers) {
  Kernel k("ragged_division");
  const Expr N = k.dims("N");
  auto A = k.input("a", i32, {N});
  auto B = k.input("b", i32, {N});
  auto Y = k.output("y", i32, {N});
  const Expr g = k.grid(ceildiv(N, 128));
  for (const Expr i : parallel(128)) {
    const Expr quotient = A(g * 128 + i) / B(g * 128 + i);
    Y(g * 128 + i) = gathers ? Expr(A(quotient)) : quotient;
  }
  return k.finish();
}

TEST_P(Faults, ADivisionByZeroThatIsDroppedIsNone) {
  const HostTensor a(i32, {70}, Numbers(70, 6));
  const HostTensor b(i32, {70}, Numbers(70, 2));
  const HostTensor y(i32, {70});
  compile(ragged_division(false)).run({a, b, y});
  EXPECT_EQ(y.values(), Numbers(70, 3));
  compile(ragged_division(true)).run({a, b, y});
  EXPECT_EQ(y.values(), Numbers(70, 6));
}

TEST_P(CpuFaults, ADivisionByZeroThatIsStoredIsReported) {
  const HostTensor a(i32, {3}, {6, 6, 6});
  const HostTensor b(i32, {3}, {1, 0, 1});
  for (const bool gathers : {false, true}) {
    const std::string error =
        error_of([&] { compile(ragged_division(gathers)).run({a, b, HostTensor(i32, {3})}); });
    EXPECT_TRUE(contains(error, "depends on a division by zero"));
    EXPECT_TRUE(contains(error, "note: the division is here"));
  }
}

TEST_P(Faults, AListMayBeWrittenOnlyAsFarAsItIsUsed) {
  Kernel k("short_list");
  auto X = k.input("x", f32, {8});
  auto Rows = k.workspace("rows", i32, {8});
  auto Y = k.output("y", f32, {8});
  k.grid(1);
  Rows(0) = 3;
  k.grid(1);
  for (const Expr i : parallel(8)) Y(i) = if_then_else(i < 1, X(Rows(i)), 0);
  const HostTensor y(f32, {8});
  compile(k.finish()).run({HostTensor(f32, {8}, {10, 11, 12, 13, 14, 15, 16, 17}), y});
  EXPECT_EQ(y.values(), (Numbers{13, 0, 0, 0, 0, 0, 0, 0}));
}

enum class Read : uint8_t { elements, gather, slices };

// The first `used` rows of y are those of x that a list names. Only its first entry is written.
Program listed_rows(Read read) {
  Kernel k("listed_rows");
  const Expr used = k.scalar("used", i32);
  auto X = k.input("x", f32, {k.dims("N"), 32});
  auto Y = k.output("y", f32, {4, 32});
  k.grid(1);
  auto list = alloc_shared(i32, {4});
  auto rows = read == Read::elements ? alloc_fragment(f32, {4, 32}) : alloc_shared(f32, {4, 32});
  list(0) = 1;
  if (read == Read::slices) {
    for (int i = 0; i < 4; ++i) copy(X(list(i), all), rows(i, all));
  } else {
    for (auto [i, j] : parallel(4, 32)) rows(i, j) = X(list(i), j);
  }
  for (auto [i, j] : parallel(4, 32)) Y(i, j) = if_then_else(i < used, rows(i, j), 0);
  return k.finish();
}

TEST_P(Faults, ATensorMayBeReadAtAnUnwrittenIndex) {
  const HostTensor x = HostTensor::random(f32, {2, 32}, 1);
  Numbers want = x.slice(0, 1, 1).values();
  want.resize(size_t{4} * 32);
  for (const Read read : {Read::elements, Read::gather, Read::slices}) {
    const CompiledProgram program = compile(listed_rows(read));
    const HostTensor y(f32, {4, 32});
    program.run({x, y, {"used", 1}});
    EXPECT_EQ(y.values(), want);
    if (on_gpu()) continue;
    EXPECT_TRUE(contains(error_of([&] { program.run({x, y, {"used", 2}}); }), "a value that nothing wrote"));
  }
}

TEST_P(CpuFaults, AWriteAtAnUndefinedIndexIsReported) {
  for (const bool by_slice : {false, true}) {
    Kernel k("scatter");
    const Expr divisor = k.scalar("divisor", i32);
    auto Y = k.output("y", f32, {8, 32});
    k.grid(1);
    if (by_slice) {
      clear(Y(4 / divisor, all));
    } else {
      Y(4 / divisor, 0) = 1;
    }
    EXPECT_TRUE(
        contains(error_of([&] { compile(k.finish()).run({HostTensor(f32, {8, 32}), {"divisor", 0}}); }),
                 "depends on a division by zero"));
  }
}

TEST_P(CpuFaults, ASliceThatLeavesItsTileIsNamed) {
  Kernel k("window");
  const Expr row = k.scalar("row", i32);
  const Expr column = k.scalar("column", i32);
  auto Y = k.inout("y", f32, {16, 64});
  k.grid(1);
  auto tile = alloc_shared(f32, {16, 64}, "tile");
  copy(Y, tile);
  print("row {}", row);
  const int line = __LINE__ + 1;
  fill(tile(range(row, 8), range(column, 32)), 1);
  for (auto [i, j] : parallel(16, 64)) Y(i, j) += tile(i, j);
  std::string printed;
  const CompiledProgram program(
      k.finish(), {.device = GetParam(), .print = [&](std::string_view text) { printed += text; }});

  const HostTensor y(f32, {16, 64}, Numbers(size_t{16} * 64, 2));
  program.run({y, {"row", 8}, {"column", 32}});
  EXPECT_EQ(y.get({7, 63}), 4);
  EXPECT_EQ(y.get({15, 63}), 3);
  EXPECT_EQ(printed, "row 8\n");
  for (const auto& [at_row, at_column] :
       {std::pair(9, 0), std::pair(0, 40), std::pair(-1, 0), std::pair(1 << 20, 0)}) {
    const std::string error = error_of([&] { program.run({y, {"row", at_row}, {"column", at_column}}); });
    EXPECT_TRUE(contains(error, "faults_test.cpp:" + std::to_string(line) + ": error: a slice of"));
    EXPECT_TRUE(contains(error, at_column == 0 ? "dimension 0 of tile" : "dimension 1 of tile"));
  }
}

TEST_P(CpuFaults, AnIndexThatLeavesItsTileIsNamed) {
  Kernel k("lookup");
  auto At = k.input("at", i32, {1});
  auto Y = k.output("y", f32, {1});
  k.grid(1);
  auto table = alloc_shared(f32, {4, 8}, "table");
  fill(table, 1);
  Y(0) = table(0, At(0));
  EXPECT_TRUE(
      contains(error_of([&] { compile(k.finish()).run({HostTensor(i32, {1}, {8}), HostTensor(f32, {1})}); }),
               "index 8 is out of range in dimension 1 of table"));
}

}  // namespace
}  // namespace tl::test
