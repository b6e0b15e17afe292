// Views, elements, test data, comparison and overlap.
#include <tl/dlpack.h>

#include <cmath>
#include <numeric>
#include <random>

#include "runtime/launcher/binding/overlap.h"
#include "runtime/launcher/binding/specialization.h"
#include "runtime/launcher/tensor/elements.h"
#include "tests/runtime/support.h"

namespace tl {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

TEST(Elements, EveryHalfSurvivesAndEveryMidpointGoesToEven) {
  for (const DType dtype : {f16, bf16}) {
    for (uint64_t bits = 0; std::isfinite(tlc::decode_element(dtype, bits + 1)); ++bits) {
      const double value = tlc::decode_element(dtype, bits);
      const double midpoint = (value + tlc::decode_element(dtype, bits + 1)) / 2;
      ASSERT_EQ(tlc::encode_element(dtype, value), bits);
      ASSERT_EQ(tlc::encode_element(dtype, -value), bits | 0x8000);
      ASSERT_EQ(tlc::encode_element(dtype, midpoint), bits + (bits % 2));
      ASSERT_EQ(tlc::encode_element(dtype, std::nextafter(midpoint, INFINITY)), bits + 1);
    }
  }
  EXPECT_EQ(tlc::encode_element(f16, 1), 0x3c00);
  EXPECT_EQ(tlc::encode_element(bf16, 1), 0x3f80);
  EXPECT_EQ(tlc::decode_element(f16, 1), 0x1p-24);
  EXPECT_THAT(HostTensor(f16, {3}, {65519, 65520, -1e300}).values(), ElementsAre(65504, INFINITY, -INFINITY));
}

TEST(Elements, IntegersSaturate) {
  EXPECT_THAT(HostTensor(i8, {4}, {-1.9, 200, -200, NAN}).values(), ElementsAre(-1, 127, -128, 0));
  EXPECT_THAT(HostTensor(u16, {2}, {-5, 1e9}).values(), ElementsAre(0, 65535));
  EXPECT_THAT(HostTensor(i64, {2}, {-1e30, 1e30}).values(), ElementsAre(-0x1p63, 0x1p63));
}

TEST(TensorView, SlicesAndTransposesShareMemory) {
  const HostTensor tensor(i32, {2, 3}, {0, 1, 2, 3, 4, 5});
  EXPECT_THAT(tensor.transposed(0, 1).values(), ElementsAre(0, 3, 1, 4, 2, 5));
  const TensorView backwards = tensor.slice(1, 2, 2, -2);
  EXPECT_THAT(HostTensor(backwards).values(), ElementsAre(2, 0, 5, 3));
  backwards.set({1, 0}, 9);
  EXPECT_EQ(tensor.get({1, 2}), 9);
  HostTensor(tensor).fill(0);
  EXPECT_EQ(tensor.get({1, 2}), 9);
}

TEST(TensorView, RefusesMisuse) {
  const HostTensor tensor(f32, {2, 3});
  EXPECT_ERROR("f32[2, 3] has no element [2, 0]", tensor.get({2, 0}));
  EXPECT_ERROR("do not fit dimension 1", tensor.slice(1, 2, 2));
  EXPECT_ERROR("read-only", tensor.as_read_only().fill(0));
  EXPECT_ERROR("6 elements, and 1 values", tensor.assign({1}));
  EXPECT_ERROR("negative extent", HostTensor(f32, {-1}));
  EXPECT_ERROR("too large", HostTensor(f32, {int64_t{1} << 40, int64_t{1} << 40}));
  EXPECT_ERROR("the limit is 8", HostTensor(f32, std::vector<int64_t>(9, 1)));
}

TEST(TensorView, FromDlpack) {
  std::array<float, 5> data = {0, 1, 2, 3, 4};
  std::array<int64_t, 2> shape = {2, 2};
  DLTensor tensor{.data = data.data(),
                  .device = {kDLCPU, 0},
                  .ndim = 2,
                  .dtype = {kDLFloat, 32, 1},
                  .shape = shape.data(),
                  .byte_offset = 4};
  EXPECT_THAT(view_of(tensor).values(), ElementsAre(1, 2, 3, 4));
  tensor.device = {kDLCUDA, 3};
  EXPECT_EQ(view_of(tensor).gpu(), 3);
  tensor.dtype.bits = 64;
  EXPECT_ERROR("float64", view_of(tensor));
}

TEST(Random, IsStandardNormalAndFollowsPositionsNotStrides) {
  const HostTensor tensor = HostTensor::random(f16, {300, 400}, 7);
  const std::vector<double> values = tensor.values();
  EXPECT_NEAR(std::accumulate(values.begin(), values.end(), 0.0) / 120000, 0, 0.01);
  EXPECT_NEAR(std::inner_product(values.begin(), values.end(), values.begin(), 0.0) / 120000, 1, 0.02);
  const HostTensor other(f16, {400, 300});
  other.transposed(0, 1).fill_random(7);
  EXPECT_EQ(other.transposed(0, 1).values(), values);
  EXPECT_NE(HostTensor::random(f16, {300, 400}, 8).values(), values);
}

TEST(Compare, FindsOneWrongElementAndEveryNan) {
  const HostTensor want = HostTensor::random(f32, {50, 60}, 1);
  const HostTensor got(f16, {50, 60}, want.values());
  EXPECT_TRUE(compare(got, want));
  got.set({7, 9}, got.get({7, 9}) + 0.05);
  const Comparison wrong = compare(got, want);
  EXPECT_EQ(wrong.mismatches, 1);
  EXPECT_THAT(wrong.message, HasSubstr("[7, 9]"));
  EXPECT_EQ(compare(HostTensor(f32, {3}), HostTensor(f32, {3})).mismatches, 3);
  EXPECT_FALSE(compare(HostTensor(f32, {1}, {0}), HostTensor(f32, {1}, {1e-20})));
  EXPECT_EQ(compare(HostTensor(f32, {2}, {-INFINITY, 1e38}), HostTensor(f32, {2}, {-INFINITY, INFINITY}))
                .mismatches,
            1);
  EXPECT_FALSE(compare(got, want.transposed(0, 1)));
  const std::array<int64_t, 2> large = {INT64_MAX, INT64_MAX - 1};
  EXPECT_FALSE(compare(TensorView(Memory::host, large.data(), i64, {1}),
                       TensorView(Memory::host, &large[1], i64, {1})));
}

TEST(Overlap, AgreesWithEnumeration) {
  std::mt19937 random(1);
  std::vector<std::byte> memory(4096);
  const auto pick = [&](int low, int high) {
    return std::uniform_int_distribution<int64_t>(low, high)(random);
  };
  const auto some_view = [&] {
    return TensorView(Memory::host, &memory[2000 + (2 * pick(0, 20))], pick(0, 1) == 0 ? u8 : f16,
                      {pick(0, 4), pick(1, 4)}, {pick(-12, 12), pick(-5, 5)});
  };
  const auto bytes_of = [](const TensorView& view) {
    std::set<std::byte*> bytes;
    tlc::for_each_element(
        view, [&](std::byte* at, int64_t) { bytes.insert({at, at + dtype_bytes(view.dtype()) - 1}); });
    return bytes;
  };
  for (int trial = 0; trial < 5000; ++trial) {
    const TensorView first = some_view();
    const TensorView second = some_view();
    const std::set<std::byte*> taken = bytes_of(first);
    const bool shared =
        std::ranges::any_of(bytes_of(second), [&](std::byte* at) { return taken.contains(at); });
    ASSERT_EQ(tlc::may_overlap(first, second), shared) << trial;
    const bool repeats = std::ssize(taken) < first.elements() * dtype_bytes(first.dtype());
    ASSERT_TRUE(!repeats || tlc::may_overlap_itself(first)) << trial;
  }
}

TEST(Overlap, SlotsOfAPackedTensorAreApart) {
  const TensorView packed(Memory::gpu, static_cast<void*>(nullptr), f16, {64, 16384, 32, 3, 128});
  EXPECT_FALSE(tlc::may_overlap(packed.slice(3, 0, 1), packed.slice(3, 2, 1)));
  EXPECT_FALSE(tlc::may_overlap_itself(packed.slice(3, 0, 1).transposed(1, 2)));
}

TEST(Facts, FollowAddressExtentAndStrides) {
  using Facts = tlc::plan::Facts;
  const HostTensor tensor(f16, {8, 64});
  EXPECT_EQ(tlc::facts_of(tensor), (Facts{1, 16}));
  EXPECT_EQ(tlc::facts_of(tensor.transposed(0, 1)), (Facts{0, 16}));
  EXPECT_EQ(tlc::facts_of(tensor.slice(1, 4, 32)), (Facts{1, 8}));
  EXPECT_EQ(tlc::facts_of(tensor.slice(1, 0, 34)), (Facts{1, 4}));
  EXPECT_EQ(tlc::facts_of(TensorView(Memory::host, tensor.data(), f16, {2, 16}, {17, 1})), (Facts{1, 2}));
  EXPECT_EQ(tlc::facts_of(TensorView(Memory::host, tensor.data(), f16, {1, 16}, {-17, 1})), (Facts{1, 16}));
  EXPECT_EQ(tlc::facts_of(tensor.slice(1, 0, 8, 2)).contiguous_dim, -1);
  EXPECT_EQ(tlc::facts_of(tensor.slice(0, 7, 8, -1)).contiguous_dim, -1);
  EXPECT_EQ(tlc::facts_of(tensor.slice(0, 0, 0)).contiguous_dim, -1);
  EXPECT_EQ(tlc::facts_of(TensorView(Memory::host, tensor.data(), f16, {2, 8}, {int64_t{1} << 39, 1}))
                .contiguous_dim,
            -1);
}

}  // namespace
}  // namespace tl
