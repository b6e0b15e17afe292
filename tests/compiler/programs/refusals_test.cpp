// What the passes refuse reaches a C++ user as an Error, with the line and the numbers.
#include <tl/dsl.h>

#include "tests/dsl/devices.h"

namespace tl::test {
namespace {

class Refusal : public testing::Test {
 protected:
  // The fault is so many lines above the call.
  void expect_error(Extent lines_above, const std::string& message) {
    const std::string error =
        error_of([&] { (void)CompiledProgram(k.finish(), {.device = Device::sim}).emit(Form::cuda); });
    const int64_t line = lines_above.where.line() - lines_above.value;
    EXPECT_TRUE(contains(error, "refusals_test.cpp:" + std::to_string(line) + ": error: " + message));
  }

  Kernel k{"refused"};
  Expr n = k.dims("N");
  Buffer x = k.input("x", f16, {n, 256});
  Buffer y = k.output("y", f32, {n, 256});
  Expr m = k.grid(n, {.threads = 128});
};

TEST_F(Refusal, AScheduleThatReadsBeforeItWrites) {
  auto row = alloc_fragment(f32, {256}, "row");
  for (const Expr step : pipelined(n, {.order = {1, 0}, .stage = {0, 0}})) {
    copy(x(step, all), row);
    copy(row, y(step, all));
  }
  expect_error(2,
               "illegal schedule: this statement (stage 0, order 0) reads 'row' before an earlier statement "
               "(stage 0, order 1) writes it");
}

TEST_F(Refusal, AScheduleOfTheWrongLength) {
  for (const Expr step : pipelined(n, {.order = {0, 1}, .stage = {0, 0}})) copy(x(step, all), y(step, all));
  expect_error(1, "order and stage have 2 entries, but the loop has 1 statements");
}

TEST_F(Refusal, TooMuchSharedMemory) {
  auto tile = alloc_shared(f16, {128, 256}, "tile");
  for (const Expr step : pipelined(n, {.num_stages = 4})) {
    copy(x(block(step, 128), all), tile);
    copy(tile, y(block(step, 128), all));
  }
  expect_error(5, "shared memory needs 256.1 KiB, sm_90a has 227 (tile: 4 x 64 KiB); lower num_stages");
}

TEST_F(Refusal, TooManyRegisters) {
  auto held = alloc_fragment(f32, {256, 256}, "held");
  copy(x(block(m, 256), all), held);
  copy(held, y(block(m, 256), all));
  expect_error(2, "this needs 512 registers a thread (held: 512), and 128 threads have 255 each");
}

TEST_F(Refusal, TooManyRegistersInOneStatement) {
  auto held = alloc_fragment(f32, {1024, 1024}, "held");
  for (auto [i, j] : parallel(1024, 1024)) {
    held(i, j) = x(i, j);
    y(i, j) = held(i, j);
  }
  expect_error(3, "this needs 8192 registers a thread (held: 8192)");
}

TEST(RefusalOfText, ATargetIsTheCompilersToSet) {
  const Program program{.tile_ir = R"(tl.program "p" version 1 attributes {target = "sm_90a"} { ^bb0: })"};
  EXPECT_TRUE(contains(error_of([&] { (void)CompiledProgram(program, {.device = Device::ref}); }),
                       "'target' of tl.program is for the compiler"));
}

TEST(RefusalOfText, AChainTooLongToRecurseAlong) {
  std::string text = R"(tl.program "p" version 1 { %v0 = tl.size "N")";
  for (int at = 0; at < 10'000; ++at)
    text += "\n%v" + std::to_string(at + 1) + " = arith.muli %v0, %v" + std::to_string(at) + " : i64";
  EXPECT_TRUE(
      contains(error_of([&] { (void)CompiledProgram({.tile_ir = text + "}"}, {.device = Device::ref}); }),
               "a chain of more than 10000 operations"));
}

}  // namespace
}  // namespace tl::test
