// Loads of 16-bit rows that are no multiples of 16 bytes, which the producer runs without TMA.
#include <tl/kernels.h>

#include "tests/compiler/programs/against_ref.h"

namespace tl::test {
namespace {

class Misaligned : public AgainstRef {};
TL_ON_SIM_AND_GPU(Misaligned);

// y gets each tile of x, whose lines start `lead` elements before a multiple of the tile's width.
Program through_tiles(int64_t lines, int64_t width, int64_t lead) {
  Kernel k("through_tiles");
  auto [rows, columns] = k.dims("rows", "columns");
  auto x = k.input("x", f16, {rows, columns});
  auto y = k.output("y", f16, {ceildiv(rows, lines) * lines, (columns / width + 2) * width});
  const Range some = block(k.grid(ceildiv(rows, lines)), lines);
  auto tile = alloc_shared(f16, {lines, width});
  for (const Expr step : pipelined(columns / width + 2, {.num_stages = 2})) {
    copy(x(some, range(step * width - lead, width)), tile);
    for (auto [i, j] : parallel(lines, width)) y(some.offset + i, step * width + j) = tile(i, j);
  }
  return k.finish();
}

bool splices(const CompiledProgram& program, Arguments arguments) {
  return program.emit(Form::thread, arguments).find("thread.misalignment") != std::string::npos;
}

TEST_P(Misaligned, SplicedRowsHaveEveryElementAndZerosBeyond) {
  constexpr int64_t kRows = 139;
  for (const auto [lines, width, lead] : {std::array<int64_t, 3>{64, 64, 0},
                                          {128, 192, 8},
                                          {137, 24, -3},
                                          {64, 64, 3},
                                          {5, 8, 16},
                                          {3, 2048, 0}}) {
    const CompiledProgram program = compile(through_tiles(lines, width, lead));
    // The end cuts a run at each place. What lies around the rows is not zero.
    for (int64_t columns = 1; columns <= 81; columns += 9) {
      for (const auto [first, stride] : {std::pair{0, 85}, {1, 85}, {1, 84}}) {
        const HostTensor whole = HostTensor::random(f16, {kRows, stride}, columns);
        const TensorView x = whole.slice(1, first, columns);
        const HostTensor y(f16, program.shapes({x}).tensors.at("y"));
        const HostTensor want(f16, {y.shape()[0], y.shape()[1]});
        for (int64_t row = 0; row < y.shape()[0]; ++row) {
          for (int64_t column = 0; column < y.shape()[1]; ++column) {
            const bool inside = row < kRows && column >= lead && column - lead < columns;
            want.set({row, column}, inside ? x.get({row, column - lead}) : 0);
          }
        }
        ASSERT_TRUE(splices(program, {x}));
        program.run({x, y});
        ASSERT_TRUE(agrees(y, want, 0)) << lines << " x " << width << ", " << columns << " columns";
      }
    }
  }
}

TEST(MisalignedCode, ARunThatMayEnterTheTensorIsNotSpliced) {
  EXPECT_FALSE(splices(CompiledProgram(through_tiles(64, 24, 3)), {{"columns", 65}}));
}

TEST_P(Misaligned, SplicedFactors) {
  for (const bool transposed : {false, true}) {
    const Program gemm = kernels::gemm(
        {.transpose_a = transposed, .transpose_b = transposed, .tiles = {128, 128, 64}, .pad = false});
    const std::vector<Argument> sizes = {{"M", 131}, {"N", 139}, {"K", 325}};
    EXPECT_TRUE(splices(CompiledProgram(gemm), sizes));
    expect_as_ref(gemm, {sizes});
  }
}

TEST_P(Misaligned, ABiasOfWholeWordsIsStaged) {
  const Program attention = kernels::attention({.arguments = {.bias = f16}});
  const auto with_keys = [](int64_t keys) {
    return std::vector<Argument>{{"B", 1}, {"H", 2}, {"Sq", 130}, {"Sk", keys}};
  };
  EXPECT_TRUE(contains(CompiledProgram(attention).emit(Form::cuda, with_keys(258)), "bias_staged"));
  EXPECT_FALSE(contains(CompiledProgram(attention).emit(Form::cuda, with_keys(259)), "bias_staged"));
  expect_as_ref(attention, {with_keys(258), with_keys(260), with_keys(259)});
}

TEST(MisalignedCode, AnOddMaskCostsRetentionNoSpills) {
  EXPECT_EQ(CompiledProgram(kernels::retention()).kernels({{"S", 4097}}).at(0).spill_store_bytes, 0);
}

}  // namespace
}  // namespace tl::test
