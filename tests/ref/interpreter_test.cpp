// What `ref` computes and what it reports, on small programs in tile IR.
#include "runtime/cpu/ref/interpreter.h"

#include "tests/ref/host_tensor.h"

namespace tlc {
namespace {

// A kernel of `points` points over the input x and the output y, both f32[4, 6], with x[i, j] = 6 i + j.
// The body starts on line 100.
class Ref : public testing::Test {
 protected:
  std::string run(const std::string& body, int points = 1) {
    std::string text = R"(
      !X = !tl.buffer<4x6xf32, global>
      !T = !tl.buffer<4x6xf32, fragment>
      !V = !tl.buffer<f32, variable>
      tl.program "test" version 1 {
        %x = tl.tensor input "x" [] : !X
        %y = tl.tensor output "y" [] : !X
        %one = arith.constant 1.0 : f32
        %minus1 = arith.constant -1 : i64
    )";
    for (int value = 0; value < 7; ++value) text += fmt::format("%c{0} = arith.constant {0} : i64\n", value);
    text += fmt::format("tl.kernel grid [%c{}] {{ ^body(%p: i64): %t = tl.alloc \"t\" : !T", points);
    text.append(99 - std::ranges::count(text, '\n'), '\n');
    auto module = parse_module(text + body + "}}");
    std::iota(x.begin(), x.end(), 0.0F);
    const Bindings bindings = {
        .tensors = {{"x", host_tensor("x", x, {4, 6}, false)}, {"y", host_tensor("y", y, {4, 6}, true)}}};
    cpu::Console console(&printed);
    return error_of([&] { ref::run(*module->getOps<tile::ProgramOp>().begin(), bindings, console); });
  }

  std::vector<float> x = std::vector<float>(24);
  std::vector<float> y = std::vector<float>(24, -1);
  std::string printed;
};

TEST_F(Ref, ReadsZeroAndDropsWritesOutsideATensor) {
  ASSERT_EQ(run(R"(%from = tl.slice %x[%minus1, %c2] [4, 6] : !X to !X
                   %to = tl.slice %y[%c0, %c1] [4, 6] : !X to !X
                   tl.copy %from, %t : !X, !T
                   tl.copy %t, %to : !T, !X)"),
            "");
  EXPECT_EQ(y, (std::vector<float>{-1, 0, 0, 0,  0,  0, -1, 2,  3,  4,  5,  0,
                                   -1, 8, 9, 10, 11, 0, -1, 14, 15, 16, 17, 0}));
}

TEST_F(Ref, GivesEachIterationItsOwnVariablesAndTripCount) {
  ASSERT_EQ(run(R"(tl.parallel [4, 6] { ^body(%i: i64, %j: i64):
                     %sum = tl.alloc "sum" : !V
                     tl.store %one, %sum[] : !V
                     scf.for %k = %c0 to %j step %c1 : i64 {
                       %a = tl.load %sum[] : !V
                       %b = tl.load %x[%i, %k] : !X
                       %c = arith.addf %a, %b : f32
                       tl.store %c, %sum[] : !V
                     }
                     %total = tl.load %sum[] : !V
                     tl.store %total, %y[%i, %j] : !X
                   })"),
            "");
  for (int index = 0; index < 24; ++index)
    EXPECT_EQ(y[index], std::accumulate(&x[index - (index % 6)], &x[index], 1.0F));
}

TEST_F(Ref, MultipliesWithConversionAndTransposition) {
  ASSERT_EQ(run(R"(%a = tl.alloc "a" : !tl.buffer<4x6xf16, shared>
                   %c = tl.alloc "c" : !tl.buffer<4x4xf32, fragment>
                   tl.copy %x, %a : !X, !tl.buffer<4x6xf16, shared>
                   tl.fill %one, %c : !tl.buffer<4x4xf32, fragment>
                   tl.gemm %a, %a, %c {transpose_b} : !tl.buffer<4x6xf16, shared>, !tl.buffer<4x6xf16, shared>,
                                                      !tl.buffer<4x4xf32, fragment>
                   %to = tl.slice %y[%c0, %c0] [4, 4] : !X to !tl.buffer<4x4xf32, global>
                   tl.copy %c, %to : !tl.buffer<4x4xf32, fragment>, !tl.buffer<4x4xf32, global>)"),
            "");
  for (size_t i = 0; i < 4; ++i)
    for (size_t j = 0; j < 4; ++j)
      EXPECT_EQ(y[(6 * i) + j], std::inner_product(&x[6 * i], &x[6 * i] + 6, &x[6 * j], 1.0F));
}

TEST_F(Ref, ReducesIntoTheOldDestination) {
  ASSERT_EQ(run(R"(%r = tl.alloc "r" : !tl.buffer<6xf32, fragment>
                   tl.copy %x, %t : !X, !T
                   tl.reduce max %t, %r axis 0 : !T, !tl.buffer<6xf32, fragment>
                   tl.reduce sum %t, %r axis 0 {accumulate} : !T, !tl.buffer<6xf32, fragment>
                   %to = tl.slice %y[%c1, %c0] [0, 6] : !X to !tl.buffer<6xf32, global>
                   tl.copy %r, %to : !tl.buffer<6xf32, fragment>, !tl.buffer<6xf32, global>)"),
            "");
  for (int j = 0; j < 6; ++j) EXPECT_EQ(y[6 + j], 18 + j + 36 + (4 * j));
}

TEST_F(Ref, PrintsOnceAPoint) {
  ASSERT_EQ(run(R"(%v = tl.load %x[%p, %c1] : !X
                   tl.print ["", ": ", " "], %p, %v : i64, f32)",
                3),
            "");
  EXPECT_EQ(printed, "0: 1 1: 7 2: 13 ");
}

TEST_F(Ref, ReportsIndicesOutOfRange) {
  EXPECT_TRUE(mentions(run(R"(%i = arith.addi %p, %c4 : i64
                              tl.store %one, %t[%i, %c0] : !T)"),
                       {"test:101: error: index 4 is out of range in dimension 0 of t"}));
  EXPECT_TRUE(mentions(run(R"(%i = arith.addi %p, %c3 : i64
                              %s = tl.slice %t[%c0, %i] [4, 4] : !T to !tl.buffer<4x4xf32, fragment>)"),
                       {"test:101: error: a slice of 4 from index 3", "extent is 6"}));
}

TEST_F(Ref, ReportsWhatNothingWroteWhereItMatters) {
  const std::string read = "%v = tl.load %t[%c0, %c0] : !T\n %b = arith.cmpf olt, %v, %one : f32\n";
  EXPECT_TRUE(mentions(run(read + "tl.store %v, %y[%c1, %c2] : !X"),
                       {"test:102: error: what is stored in y[1, 2]", "nothing wrote", "test:100: note"}));
  EXPECT_TRUE(mentions(run(read + "scf.if %b {}"), {"a branch depends"}));
  EXPECT_TRUE(mentions(run(read + "tl.check %b, \"\""), {"a check depends"}));
  EXPECT_TRUE(mentions(run(read + "tl.print [\"\", \"\"], %v : f32"), {"a print depends"}));
  EXPECT_TRUE(mentions(run(read + "%i = arith.extui %b : i1 to i64\n %w = tl.load %t[%i, %i] : !T"),
                       {"an index depends"}));
  EXPECT_TRUE(mentions(run("tl.copy %y, %t : !X, !T\n tl.copy %t, %y : !T, !X"), {"nothing wrote"}));
  EXPECT_EQ(run(read + R"(%first = arith.cmpi eq, %p, %c0 : i64
                          %w = arith.select %first, %one, %v : f32
                          tl.store %w, %y[%c0, %c0] : !X
                          tl.store %v, %y[%c4, %c0] : !X)"),
            "");
}

TEST_F(Ref, ReportsConflictingIterations) {
  const std::string loop = "tl.copy %x, %t : !X, !T tl.parallel [6] { ^body(%j: i64):\n";
  EXPECT_TRUE(mentions(run(loop + "tl.store %one, %t[%c1, %c2] : !T }"), {"parallel loop writes t[1, 2]"}));
  EXPECT_TRUE(mentions(run(loop + "%v = tl.load %t[%c0, %c0] : !T\n tl.store %v, %t[%c0, %j] : !T }"),
                       {"test:102: error", "t[0, 0]", "test:101: note: the other reads"}));
  EXPECT_EQ(run(loop + "%v = tl.load %t[%c0, %c0] : !T\n tl.store %v, %t[%c1, %j] : !T }"), "");
}

TEST_F(Ref, ReportsConflictingGridPoints) {
  EXPECT_TRUE(mentions(run("tl.copy %x, %y : !X, !X", 2), {"grid point writes y[0, 0]"}));
  EXPECT_TRUE(mentions(run("%v = tl.load %y[%c1, %c0] : !X\n tl.store %one, %y[%p, %c0] : !X", 2),
                       {"test:101: error", "y[1, 0]", "test:100: note"}));
}

TEST_F(Ref, ReportsFailedChecksAndDivisionByZero) {
  EXPECT_EQ(run("%b = arith.cmpi eq, %p, %c0 : i64\n tl.check %b, \"only one\"", 2),
            "test:101: error: check failed: only one");
  const std::string divide = "%q = arith.divsi %c1, %p : i64\n";
  EXPECT_EQ(run(divide), "");
  EXPECT_EQ(run(divide + "tl.print [\"\", \"\"], %q : i64"),
            "test:101: error: a print depends on a division by zero\ntest:100: note: the division is here");
}

}  // namespace
}  // namespace tlc
