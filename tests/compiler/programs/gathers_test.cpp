// Loads through an index tensor, and the ragged stores that go with them.
#include "tests/compiler/programs/against_ref.h"

namespace tl::test {
namespace {

class Gathers : public AgainstRef {};
TL_ON_SIM_AND_GPU(Gathers);

// Random indices lie between -4 and 4, so some rows are outside the tensor.
Program gathered_product(int64_t depth, const GridOptions& options) {
  Kernel k("gathered_product");
  auto [M, K] = k.dims(Size{"M", 150}, Size{"K", depth});
  auto A = k.input("a", f16, {M, K});
  auto B = k.input("b", f16, {K, 64});
  auto shift = k.input("shift", i32, {M});
  auto C = k.output("c", f16, {M, 64});
  const Expr m = k.grid(ceildiv(M, 64), options);
  auto a = alloc_shared(f16, {64, 64});
  auto b = alloc_shared(f16, {64, 64});
  auto acc = alloc_fragment(f32, {64, 64});
  clear(acc);
  for (const Expr step : pipelined(ceildiv(K, 64))) {
    for (auto [i, j] : parallel(64, 64))
      a(i, j) = if_then_else(i % 7 == step, 0, A((m * 64) + i + shift((m * 64) + i), (step * 64) + j));
    copy(B(block(step, 64), all), b);
    gemm(a, b, acc);
  }
  when(
      m != 1, [&] { copy(acc, C(block(m, 64), all)); },
      [&] {
        for (auto [i, j] : parallel(64, 64)) C(127 - i, j) = acc(i, j);
      });
  return k.finish();
}

TEST_P(Gathers, AtEveryAlignmentWithOrWithoutAProducer) {
  for (const int64_t depth : {320, 322, 321})
    for (const bool producer : {true, false})
      expect_as_ref(gathered_product(depth, {.warp_specialize = producer}));
}

enum class Reading : uint8_t { converted_copy, converted, scaled, added };

Program converting(Reading use, DType stored) {
  Kernel k("converting");
  auto [M, K] = k.dims(Size{"M", 150}, Size{"K", 320});
  auto A = k.input("a", stored, {M, K});
  auto B = k.input("b", f16, {K, 64});
  auto shift = k.input("shift", i32, {M});
  auto C = k.output("c", f16, {M, 64});
  const Expr m = k.grid(ceildiv(M, 64));
  auto a = alloc_shared(f16, {64, 64});
  auto b = alloc_shared(f16, {64, 64});
  auto acc = alloc_fragment(f32, {64, 64});
  clear(acc);
  for (const Expr step : pipelined(ceildiv(K, 64))) {
    const auto element = [&](const Expr& i, const Expr& j) {
      return cast(f32, A((m * 64) + i + shift((m * 64) + i), (step * 64) + j));
    };
    if (use == Reading::converted_copy || use == Reading::added) {
      copy(A(block(m, 64), block(step, 64)), a);
    } else {
      for (auto [i, j] : parallel(64, 64))
        a(i, j) = use == Reading::converted ? element(i, j)
                                            : if_then_else(i % 7 == step, 0, element(i, j) * shift(i));
    }
    copy(B(block(step, 64), all), b);
    gemm(a, b, acc);
    if (use == Reading::added)
      for (auto [i, j] : parallel(64, 64)) acc(i, j) += element(i, j);
  }
  copy(acc, C(block(m, 64), all));
  return k.finish();
}

TEST_P(Gathers, RunAheadThoughTheyAreConverted) {
  for (const Reading use : {Reading::converted_copy, Reading::converted, Reading::scaled, Reading::added}) {
    for (const DType stored : {f32, i8}) {
      const Program program = converting(use, stored);
      expect_as_ref(program, {{}, {{"K", 81}}});
      EXPECT_TRUE(contains(compile(program).emit(Form::cuda),
                           use == Reading::converted_copy ? "a_staged" : "cp_async"));
    }
  }
}

// Nothing reads the first two loads, so they would share a token with the third, which overwrites the first.
TEST_P(Gathers, ALoadThatIsOverwrittenUnread) {
  Kernel k("overwritten");
  auto X = k.input("x", f16, {24, 8});
  auto Y = k.output("y", f16, {8, 8});
  k.grid(1);
  auto a = alloc_shared(f16, {8, 8});
  auto b = alloc_shared(f16, {8, 8});
  for (auto [i, j] : parallel(8, 8)) a(i, j) = X(1, j);
  copy(X(block(1, 8), all), b);
  copy(X(block(2, 8), all), a);
  copy(X(block(2, 8), all), Y);
  expect_as_ref(k.finish());
}

// Only the first `length` rows of b count, and they start at any row.
Program product_cut_short(int64_t length, const GridOptions& options) {
  Kernel k("cut_short");
  auto [M, K] = k.dims(Size{"M", 200}, Size{"K", 400});
  auto A = k.input("a", f16, {M, K});
  auto B = k.input("b", f16, {K, 64});
  auto C = k.output("c", f16, {M, 64});
  const Expr m = k.grid(ceildiv(M, 64), options);
  auto a = alloc_shared(f16, {64, 64});
  auto b = alloc_shared(f16, {64, 64});
  auto acc = alloc_fragment(f32, {64, 64});
  clear(acc);
  for (const Expr step : pipelined(ceildiv(K, 64), {.num_stages = 2})) {
    copy(A(block(m, 64), block(step, 64)), a);
    for (auto [i, j] : parallel(64, 64))
      b(i, j) = if_then_else((step * 64) + i < length - m, B((step * 64) + i + (m * 5) - 7, j), 0);
    gemm(a, b, acc);
  }
  copy(acc, C(block(m, 64), all));
  return k.finish();
}

TEST_P(Gathers, ABoxThatIsCutShortAnywhere) {
  for (const int64_t length : {0, 65, 129, 448}) {
    expect_as_ref(product_cut_short(length, {}));
    expect_as_ref(product_cut_short(length, {.wgmma = false}));
  }
}

TEST(GatherCode, AWholeBoxIsLoadedByTma) {
  const std::string code = CompiledProgram(product_cut_short(129, {})).emit(Form::thread);
  EXPECT_TRUE(contains(code, "thread.cp_async "));
  EXPECT_NE(code.find("thread.tma_load"), code.rfind("thread.tma_load"));
}

TEST(GatherCode, RunsAheadAndLeavesTheWholeStoreToTma) {
  const std::string code = CompiledProgram(gathered_product(320, {})).emit(Form::ptx);
  EXPECT_TRUE(contains(code, "cp.async.mbarrier.arrive"));
  EXPECT_TRUE(contains(code, "cp.async.cg.shared.global"));
  EXPECT_TRUE(contains(code, "cp.async.bulk.tensor.2d.global.shared"));
}

// Each patch of `sides` pixels, shifted to overhang the image, is the rows of a product.
Program patch_product(const std::array<int64_t, 3>& sides, const GridOptions& options) {
  const auto [deep, high, wide] = sides;
  Kernel k("patch_product");
  auto [H, W] = k.dims(Size{"H", 19}, Size{"W", 37});
  auto X = k.input("x", f16, {3, H, W, 72});
  auto B = k.input("b", f16, {72, 128});
  auto Y = k.output("y", f16, {3, H, W, 128});
  auto [n, x, y, z] = k.grid(2, ceildiv(W, wide), ceildiv(H, high), ceildiv(3, deep), options);
  auto a = alloc_shared(f16, {deep * high * wide, 64});
  auto b = alloc_shared(f16, {64, 64});
  auto acc = alloc_fragment(f32, {deep * high * wide, 64});
  clear(acc);
  for (const Expr step : pipelined(2)) {
    reshape(X(block(z, deep), range((y * high) - 1, high), range((x * wide) + step, wide), block(step, 64)),
            a);
    copy(B(block(step, 64), block(n, 64)), b);
    gemm(a, b, acc);
  }
  reshape(acc, Y(block(z, deep), block(y, high), block(x, wide), block(n, 64)));
  return k.finish();
}

TEST_P(Gathers, ReshapedBoxesMoveByTma) {
  for (const std::array<int64_t, 3>& sides :
       {std::array<int64_t, 3>{1, 8, 16}, {2, 8, 4}, {1, 2, 32}, {1, 8, 24}}) {
    for (const int cluster : {1, 2}) {
      const Program program = patch_product(sides, {.cluster = cluster});
      const std::string cuda = compile(program).emit(Form::cuda);
      EXPECT_FALSE(contains(cuda, "cp.async.cg"));
      // A warp stores 16 rows at a time, and those are no box of a patch that is 24 wide.
      EXPECT_EQ(static_cast<bool>(contains(cuda, "4d.global.shared")), sides[2] != 24);
      expect_as_ref(program);
    }
  }
}

// A page of 12 has no run that starts on a whole swizzle.
TEST_P(Gathers, PagesAreLoadedByTma) {
  for (const int64_t size : {8, 12, 48, 256}) {
    Kernel k("pages");
    const Expr S = k.dims(Size{"S", 300});
    auto X = k.input("x", f16, {40, size, 128});
    auto Y = k.output("y", f32, {128, 128});
    k.grid(1);
    auto rows = alloc_shared(f16, {64, 128});
    auto acc = alloc_fragment(f32, {128, 128});
    clear(acc);
    for (const Expr n : pipelined(ceildiv(S, 64))) {
      for (auto [j, d] : parallel(64, 128)) {
        const Expr row = n * 64 + j;
        rows(j, d) = if_then_else(row < S, X(row / size * 7 % 40, row % size, d), 0);
      }
      gemm(rows, rows, acc, {.transpose_a = true});
    }
    copy(acc, Y);
    const Program program = k.finish();
    expect_as_ref(program, {{{"S", 300}}});
    EXPECT_EQ(contains(compile(program).emit(Form::ptx), "cp.async.bulk.tensor.3d"), size != 12) << size;
  }
}

}  // namespace
}  // namespace tl::test
