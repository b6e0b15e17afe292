// pad, unpad and the MMA register order, against their formulas.
#include <tl/kernels.h>

#include <numeric>

#include "tests/dsl/devices.h"

namespace tl::test {
namespace {

class Conversions : public OnDevice {};
TL_ON_EVERY_DEVICE(Conversions);

std::vector<int64_t> joined(std::vector<int64_t> leading, const std::vector<int64_t>& row) {
  leading.insert(leading.end(), row.begin(), row.end());
  return leading;
}

TEST_P(Conversions, PadAndUnpad) {
  const std::vector<int64_t> bounds = {0, 0, 37, 38, 38, 78};
  const HostTensor cu_seqlens(i32, {6}, {bounds.begin(), bounds.end()});
  for (const auto& [dtype, row] : std::vector<std::pair<DType, std::vector<int64_t>>>{
           {f16, {2, 136}}, {f32, {}}, {u8, {5}}, {i64, {2, 3, 4}}}) {
    const kernels::PaddingConfig config = {dtype, static_cast<int>(row.size())};
    // More rows follow the last sequence than the longest has.
    const HostTensor packed = HostTensor::random(dtype, joined({170}, row), 1);
    const HostTensor padded(dtype, joined({5, 40}, row));
    const HostTensor want(dtype, joined({5, 40}, row));
    want.fill(0);
    for (int64_t b = 0; b < 5; ++b) {
      const int64_t length = bounds[b + 1] - bounds[b];
      want.slice(0, b, 1).slice(1, 0, length).assign(packed.slice(0, bounds[b], length).values());
    }
    compile(kernels::pad(config)).run({packed, cu_seqlens, padded});
    EXPECT_EQ(padded.values(), want.values());

    padded.slice(0, 2, 1).slice(1, 1, 39).poison();
    const HostTensor back(dtype, joined({170}, row));
    compile(kernels::unpad(config)).run({padded, cu_seqlens, back});
    packed.slice(0, 78, 92).fill(0);
    EXPECT_EQ(back.values(), packed.values());
  }
}

TEST_P(Conversions, PaddingRefusesCorruptBounds) {
  const HostTensor packed = HostTensor::random(f16, {12, 8}, 1);
  const HostTensor padded = HostTensor::random(f16, {2, 7, 8}, 2);
  const CompiledProgram pad = compile(kernels::pad({.trailing_dims = 1}));
  const CompiledProgram unpad = compile(kernels::unpad({.trailing_dims = 1}));
  for (const auto& [bounds, cause] :
       std::vector<std::pair<std::vector<double>, std::string>>{{{1, 5, 12}, "must start at 0"},
                                                                {{0, 7, 13}, "must start at 0"},
                                                                {{0, -2e9, 5}, "must start at 0"},
                                                                {{0, 8, 12}, "longer than the padded"}}) {
    const HostTensor cu_seqlens(i32, {3}, bounds);
    EXPECT_TRUE(contains(error_of([&] { pad.run({packed, cu_seqlens, padded}); }), cause));
    EXPECT_TRUE(contains(error_of([&] { unpad.run({padded, cu_seqlens, packed}); }), cause));
  }
}

int64_t register_place(int64_t i, int64_t j, int64_t side, int64_t warps) {
  const int64_t lane = (4 * (i % 8)) + (j % 8 / 2);
  const int64_t value = (4 * (i / 8 % 2)) + (2 * (j / 8 % 2)) + (j % 2);
  const int64_t tile = (((i / 16 / warps * (side / 16)) + (j / 16)) * warps) + (i / 16 % warps);
  return (256 * tile) + (8 * lane) + value;
}

TEST_P(Conversions, MmaOrder) {
  ASSERT_EQ(register_place(17, 35, 128, 1), 2601);
  ASSERT_EQ(register_place(17, 35, 128, 4), 2345);
  for (const auto& [side, warps] :
       {std::pair<int64_t, int64_t>(128, 1), {128, 4}, {on_gpu() ? 4096 : 96, 2}}) {
    std::vector<double> numbers(2 * side * side);
    std::iota(numbers.begin(), numbers.end(), 0);
    const HostTensor matrix(i32, {1, 2, side, side}, numbers);
    const HostTensor registers(i32, {1, 2, side, side});
    const HostTensor back(i32, {1, 2, side, side});
    compile(kernels::to_mma_order({i32, warps})).run({matrix, registers});
    compile(kernels::from_mma_order({i32, warps})).run({registers, back});
    const std::vector<double> got = registers.values();
    for (int64_t at = 0; at < std::ssize(got); ++at)
      ASSERT_EQ(
          got[(at / side / side * side * side) + register_place(at / side % side, at % side, side, warps)],
          at);
    EXPECT_EQ(back.values(), numbers);
  }
}

TEST(ConversionCalls, TakeTheirTypesFromTheTensors) {
  const kernels::Where ref = {.device = Device::ref};
  const HostTensor packed(f32, {3}, {1, 2, 3});
  const HostTensor cu_seqlens(i32, {3}, {0, 1, 3});
  const HostTensor padded(f32, {2, 2});
  kernels::pad(packed, cu_seqlens, padded, ref);
  EXPECT_EQ(padded.values(), (std::vector<double>{1, 0, 2, 3}));
  packed.poison();
  kernels::unpad(padded, cu_seqlens, packed, ref);
  EXPECT_EQ(packed.values(), (std::vector<double>{1, 2, 3}));

  const HostTensor matrix = HostTensor::random(bf16, {1, 1, 16, 16}, 1);
  const HostTensor registers(bf16, {1, 1, 16, 16});
  const HostTensor back(bf16, {1, 1, 16, 16});
  kernels::to_mma_order(matrix, registers, 1, ref);
  kernels::from_mma_order(registers, back, 1, ref);
  EXPECT_EQ(registers.get({0, 0, 0, 4}), matrix.get({0, 0, 8, 0}));
  EXPECT_EQ(back.values(), matrix.values());
  EXPECT_TRUE(
      contains(error_of([&] { kernels::to_mma_order(matrix, registers, 2, ref); }), "multiple of 32"));
}

}  // namespace
}  // namespace tl::test
