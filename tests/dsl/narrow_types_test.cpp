// 8-bit floats, packed fields, and products of factors that do not have 16 bits, on each device.
#include <tl/dsl.h>

#include <cmath>

#include "tests/dsl/devices.h"

namespace tl::test {
namespace {

using Numbers = std::vector<double>;

class NarrowTypes : public OnDevice {
 protected:
  static HostTensor converted(const HostTensor& x, DType dtype) {
    Kernel k("convert");
    auto X = k.input("x", x.dtype(), {x.elements()});
    auto Y = k.output("y", dtype, {x.elements()});
    k.grid(1);
    for (const Expr i : parallel(x.elements())) Y(i) = X(i);
    HostTensor y(dtype, {x.elements()});
    compile(k.finish()).run({x, y});
    return y;
  }

  static void expect_same(const Numbers& got, const Numbers& want) {
    ASSERT_EQ(got.size(), want.size());
    for (size_t n = 0; n < got.size(); ++n) {
      const bool same = std::isnan(want[n])
                            ? std::isnan(got[n])
                            : got[n] == want[n] && std::signbit(got[n]) == std::signbit(want[n]);
      EXPECT_TRUE(same) << "element " << n << " is " << got[n] << ", not " << want[n];
    }
  }
};
TL_ON_EVERY_DEVICE(NarrowTypes);

TEST_P(NarrowTypes, RoundingAndSaturation) {
  const HostTensor x(f32, {10}, {17, 19, -0.0, 0x1p-10, 0x1.8p-9, 0x1.8p-17, 500, -1e6, INFINITY, NAN});
  const Numbers e4 = {16, 20, -0.0, 0, 0x1p-8, 0, 448, -448, 448, NAN};
  const Numbers e5 = {16, 20, -0.0, 0x1p-10, 0x1.8p-9, 0x1p-16, 512, -57344, INFINITY, NAN};
  expect_same(converted(x, e4m3).values(), e4);
  expect_same(converted(x, e5m2).values(), e5);
  expect_same(HostTensor(e4m3, {10}, x.values()).values(), e4);
  expect_same(HostTensor(e5m2, {10}, x.values()).values(), e5);
}

TEST_P(NarrowTypes, EveryCodeSurvivesARoundTrip) {
  for (const DType dtype : {e4m3, e5m2}) {
    const HostTensor codes(dtype, {256});
    for (int code = 0; code < 256; ++code) static_cast<uint8_t*>(codes.data())[code] = code;
    const HostTensor wide = converted(codes, bf16);
    expect_same(wide.values(), codes.values());
    expect_same(converted(wide, dtype).values(), codes.values());
  }
}

struct Product {
  DType dtype;
  int64_t columns = 64;
  bool along_depth = true;
  bool in_registers = false;
  bool wgmma = true;

  [[nodiscard]] DType sum() const { return dtype == i8 || dtype == u8 ? i32 : f32; }

  [[nodiscard]] Program program() const {
    Kernel k("product");
    auto A = k.input("a", dtype, {100, 128});
    auto B = along_depth ? k.input("b", dtype, {columns, 128}) : k.input("b", dtype, {128, columns});
    auto C = k.output("c", sum(), {100, columns});
    k.grid(1, {.wgmma = wgmma});
    auto a = in_registers ? alloc_fragment(dtype, {128, 64}) : alloc_shared(dtype, {128, 64});
    auto b = alloc_shared(dtype, along_depth ? TileShape{columns, 64} : TileShape{64, columns});
    auto c = alloc_fragment(sum(), {128, columns});
    clear(c);
    for (const Expr step : pipelined(2)) {
      copy(A(range(0, 128), block(step, 64)), a);
      copy(along_depth ? B(all, block(step, 64)) : B(block(step, 64), all), b);
      gemm(a, b, c, {.transpose_b = along_depth, .tf32 = dtype == f32});
    }
    copy(c, C(range(0, 128), all));
    return k.finish();
  }
};

TEST_P(NarrowTypes, ProductsOnTensorCores) {
  for (const DType dtype : {e4m3, e5m2, i8, u8, f32}) {
    for (const Product& form : {Product{dtype}, Product{.dtype = dtype, .columns = 40, .in_registers = true},
                                Product{.dtype = dtype, .columns = 24, .wgmma = false},
                                Product{.dtype = dtype, .along_depth = false, .in_registers = true}}) {
      const HostTensor a(dtype, {100, 128});
      const HostTensor b(dtype, form.along_depth ? std::vector<int64_t>{form.columns, 128}
                                                 : std::vector<int64_t>{128, form.columns});
      const int64_t most = dtype == u8 ? 255 : dtype == i8 || dtype == f32 ? 127 : 4;
      a.fill_random_integers(1, dtype == u8 ? 0 : -most, most);
      b.fill_random_integers(2, dtype == u8 ? 0 : -most, most);
      const Numbers left = a.values();
      const Numbers right = b.values();
      Numbers want(100 * form.columns);
      for (int64_t i = 0; i < 100; ++i)
        for (int64_t j = 0; j < form.columns; ++j)
          for (int64_t n = 0; n < 128; ++n)
            want[(i * form.columns) + j] +=
                left[(i * 128) + n] * right[form.along_depth ? (j * 128) + n : (n * form.columns) + j];
      const HostTensor c(form.sum(), {100, form.columns});
      const CompiledProgram program = compile(form.program());
      program.run({a, b, c});
      EXPECT_EQ(c.values(), want) << dtype_name(dtype) << " x " << form.columns << " " << form.along_depth;
      if (GetParam() != Device::sim) continue;
      EXPECT_TRUE(contains(program.emit(Form::ptx), form.wgmma ? "wgmma.mma_async" : "mma.sync"));
    }
  }
}

TEST_P(NarrowTypes, OnlyTf32DropsLowBits) {
  for (const int64_t rows : {64, 16, 5}) {
    for (const bool tf32 : {false, true}) {
      Kernel k("precision");
      auto C = k.output("c", f32, {rows, 8});
      k.grid(1);
      auto a = alloc_shared(f32, {rows, 8});
      auto b = alloc_shared(f32, {8, 8});
      auto c = alloc_fragment(f32, {rows, 8});
      fill(a, 1 + 0x1p-10 + 0x1.8p-11);
      fill(b, 1);
      gemm(a, b, c, {.clear = true, .tf32 = tf32});
      copy(c, C);
      const HostTensor got(f32, {rows, 8});
      compile(k.finish()).run({got});
      EXPECT_EQ(got.values(), Numbers(rows * 8, 8 + 0x1p-7 + (tf32 ? 0 : 0x1.8p-8))) << rows;
    }
  }
}

TEST_P(NarrowTypes, UnpackGivesEachFieldInEachType) {
  for (const auto& [packed, bits] :
       {std::pair(u8, 4), std::pair(i8, 2), std::pair(i32, 4), std::pair(u16, 8), std::pair(i64, 8)}) {
    const int fields = 8 * dtype_bytes(packed) / bits;
    const HostTensor x(packed, {256 / dtype_bytes(packed)});
    Numbers want;
    for (int byte = 0; byte < 256; ++byte) {
      static_cast<uint8_t*>(x.data())[byte] = byte;
      for (int first = 0; first < 8; first += bits) {
        const int field = (byte >> first) % (1 << bits);
        want.push_back(dtype_name(packed)[0] == 'i' && field >= 1 << (bits - 1) ? field - (1 << bits)
                                                                                : field);
      }
    }
    for (const DType dtype : {f16, bf16, f32, i16}) {
      Kernel k("unpack");
      auto X = k.input("x", packed, {x.elements()});
      auto Y = k.output("y", dtype, {std::ssize(want)});
      k.grid(1);
      for (const Expr j : parallel(want.size())) Y(j) = unpack(dtype, X(j / fields), j % fields, bits);
      const HostTensor y(dtype, {std::ssize(want)});
      compile(k.finish()).run({x, y});
      EXPECT_EQ(y.values(), want) << dtype_name(packed) << " to " << dtype_name(dtype);
    }
  }
}

// Each element of a row of the tile serves `across` columns, and each row `down` rows.
TEST_P(NarrowTypes, FieldsOfASharedTileReachAnyLayout) {
  constexpr int64_t kRows = 24;
  constexpr int64_t kColumns = 96;
  const HostTensor x(u8, {kRows, kColumns + 1});
  x.fill_random_integers(1, 0, 255);
  for (const auto& [down, across] : {std::pair(1, 2), {2, 4}, {3, 3}, {8, 16}, {24, 32}}) {
    Kernel k("fields");
    auto X = k.input("x", u8, {kRows, kColumns + 1});
    auto Y = k.output("y", f16, {kRows, kColumns});
    k.grid(1);
    auto packed = alloc_shared(u8, {kRows, kColumns + 1});
    copy(X, packed);
    for (auto [i, j] : parallel(kRows, kColumns))
      Y(i, j) = unpack(f16, packed(i / down, j / across + 1), j % across, 2);
    const HostTensor y(f16, {kRows, kColumns});
    compile(k.finish()).run({x, y});
    Numbers want;
    for (int64_t i = 0; i < kRows; ++i)
      for (int64_t j = 0; j < kColumns; ++j)
        want.push_back((static_cast<int>(x.get({i / down, (j / across) + 1})) >> (j % across % 4 * 2)) % 4);
    EXPECT_EQ(y.values(), want) << down << " x " << across;
  }
}

}  // namespace
}  // namespace tl::test
