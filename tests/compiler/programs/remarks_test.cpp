// A technique that is passed over says so, and one that is used says nothing.
#include <gmock/gmock.h>

#include "tests/compiler/programs/against_ref.h"

namespace tl::test {
namespace {

using testing::HasSubstr;
using testing::IsEmpty;

struct Step {
  Expr n;
  Buffer scores, weights, keys, values, acc, sum;
};

// A loop of q k, and then of `rest`.
Program loop_of(const std::function<void(const Step&)>& rest) {
  Kernel k("remarks");
  const Expr S = k.dims(Size{"S", 512});
  auto Q = k.input("q", f16, {S, 64});
  auto K = k.input("k", f16, {S, 64});
  auto O = k.output("o", f32, {S, 64});
  auto Sum = k.output("sum", f32, {S});
  const Expr m = k.grid(ceildiv(S, 128));
  auto q = alloc_shared(f16, {128, 64});
  auto keys = alloc_shared(f16, {64, 64}, "keys");
  auto values = alloc_shared(f16, {64, 64}, "values");
  auto scores = alloc_fragment(f32, {128, 64});
  auto weights = alloc_fragment(f16, {128, 64});
  auto acc = alloc_fragment(f32, {128, 64});
  auto sum = alloc_fragment(f32, {128});
  copy(Q(block(m, 128), all), q);
  clear(acc);
  clear(sum);
  for (const Expr n : pipelined(ceildiv(S, 64))) {
    copy(K(block(n, 64), all), keys);
    gemm(q, keys, scores, {.transpose_b = true, .clear = true});
    copy(K(block(n, 64), all), values);
    rest({n, scores, weights, keys, values, acc, sum});
  }
  copy(acc, O(block(m, 128), all));
  copy(sum, Sum(block(m, 128)));
  return k.finish();
}

void weigh(const Step& step) {
  for (auto [i, j] : parallel(128, 64)) step.weights(i, j) = exp2(step.scores(i, j) / 64);
  gemm(step.weights, step.values, step.acc);
}

std::string remarks_on(std::string_view technique, const Program& program, Arguments arguments = {}) {
  const CompiledProgram compiled(program, {.device = Device::sim});
  std::ignore = compiled.emit(Form::thread, arguments);
  std::string all;
  for (const Diagnostic& diagnostic : compiled.diagnostics())
    if (diagnostic.technique == technique) all += diagnostic.text;
  return all;
}

TEST(Remarks, OnAMaskThatEveryTileEvaluates) {
  const auto masked = [](bool is_linear) {
    return loop_of([=](const Step& step) {
      for (auto [i, j] : parallel(128, 64))
        step.scores(i, j) =
            if_then_else((is_linear ? i + j : i * j) < step.n * 64, step.scores(i, j), -infinity);
      weigh(step);
    });
  };
  EXPECT_THAT(remarks_on("guard_masks", masked(true)), IsEmpty());
  EXPECT_THAT(remarks_on("guard_masks", masked(false)), HasSubstr("no linear comparison"));
}

TEST(Remarks, OnASumThatIsNeededInItsLoop) {
  const auto summed = [](bool is_read) {
    return loop_of([=](const Step& step) {
      for (auto [i, j] : parallel(128, 64)) step.scores(i, j) = exp2(step.scores(i, j));
      reduce_sum(step.scores, step.sum, 1, {.clear = false});
      if (is_read)
        for (auto [i, j] : parallel(128, 64)) step.scores(i, j) -= step.sum(i);
      weigh(step);
    });
  };
  EXPECT_THAT(remarks_on("defer_sums", summed(false)), IsEmpty());
  EXPECT_THAT(remarks_on("defer_sums", summed(true)), HasSubstr("combined across threads in each iteration"));
}

TEST(Remarks, OnAProductInABranchOfItsOwn) {
  EXPECT_THAT(remarks_on("overlap", loop_of(weigh)), IsEmpty());
  EXPECT_THAT(
      remarks_on("overlap", loop_of([](const Step& step) { when(step.n != 3, [&] { weigh(step); }); })),
      HasSubstr("it stands in a branch"));
}

TEST(Remarks, OnATileThatBothProductsRead) {
  const Program program = loop_of([](const Step& step) {
    weigh({step.n, step.scores, step.weights, step.keys, step.keys, step.acc, step.sum});
  });
  EXPECT_THAT(remarks_on("overlap", program), HasSubstr("an earlier statement reads 'keys' too"));
}

TEST(Remarks, NoneOnIndependentAccumulators) {
  const Program program = loop_of([](const Step& step) { gemm(step.weights, step.values, step.acc); });
  EXPECT_THAT(remarks_on("overlap", program), IsEmpty());
}

TEST(Remarks, OnWideIndices) {
  EXPECT_THAT(remarks_on("narrow_indices", loop_of(weigh)), IsEmpty());
  EXPECT_THAT(remarks_on("narrow_indices", loop_of(weigh), {{"S", int64_t{1} << 30}}), HasSubstr("64 bits"));
}

}  // namespace
}  // namespace tl::test
