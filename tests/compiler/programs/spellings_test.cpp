// Spellings of one online softmax must get the same instructions, and be right at every scale.
#include <cmath>
#include <numbers>
#include <regex>

#include "tests/compiler/programs/against_ref.h"

namespace tl::test {
namespace {

constexpr int64_t kRows = 128;
constexpr int64_t kColumns = 64;
constexpr double kScale = 0.125;

enum class Mask : uint8_t { choice, opposite_choice, branch, after_scale, before_scale, divided };
enum class Rescale : uint8_t { product, reversed_product, quotient };

enum class Loop : uint8_t { bounded, skipping, nested, nested_and_skipping };

struct Spelling {
  Mask mask = Mask::choice;
  Rescale rescale = Rescale::product;
  bool scale_at_launch = false;
  bool base_two = false;
  Loop loop = Loop::bounded;
};

void scale_and_mask(const Buffer& s, const Expr& scale, Mask mask,
                    const std::function<Expr(const Expr&, const Expr&)>& is_seen) {
  if (mask == Mask::after_scale)
    for (auto [i, j] : parallel(kRows, kColumns)) s(i, j) *= scale;
  for (auto [i, j] : parallel(kRows, kColumns)) {
    const Expr seen = is_seen(i, j);
    switch (mask) {
      case Mask::choice: s(i, j) = if_then_else(seen, s(i, j) * scale, -infinity); break;
      case Mask::opposite_choice: s(i, j) = if_then_else(!seen, -infinity, scale * s(i, j)); break;
      case Mask::divided: s(i, j) = if_then_else(seen, s(i, j) / (1 / scale), -infinity); break;
      case Mask::branch: s(i, j) *= scale; [[fallthrough]];
      default: when(!seen, [&] { s(i, j) = -infinity; });
    }
  }
  if (mask == Mask::before_scale)
    for (auto [i, j] : parallel(kRows, kColumns)) s(i, j) *= scale;
}

// Those that skip leave out the second block.
void walk(Loop loop, const Expr& blocks, const std::function<void(const Expr&)>& body) {
  const auto step = [&](const Expr& n) {
    if (loop == Loop::bounded || loop == Loop::nested) return body(n);
    when(n < blocks && n != 1, [&] { body(n); });
  };
  if (loop == Loop::bounded || loop == Loop::skipping) {
    for (const Expr n : pipelined(loop == Loop::bounded ? blocks : blocks + 2)) step(n);
    return;
  }
  for (const Expr outer : pipelined(ceildiv(blocks, 3)))
    for (const Expr n : serial(3 * outer, min(3 * outer + 3, blocks))) step(n);
}

Program attention(const Spelling& spelling) {
  Kernel k("spelled");
  const Expr S = k.dims(Size{"S", 200});
  const Expr scale = spelling.scale_at_launch ? k.scalar("scale", f32, kScale) : cast(f32, kScale);
  auto Q = k.input("q", f16, {S, 64});
  auto K = k.input("k", f16, {S, 64});
  auto V = k.input("v", f16, {S, 64});
  auto O = k.output("o", f16, {S, 64});
  const Expr m = k.grid(ceildiv(S, kRows));
  auto q = alloc_shared(f16, {kRows, 64});
  auto keys = alloc_shared(f16, {kColumns, 64});
  auto values = alloc_shared(f16, {kColumns, 64});
  auto s = alloc_fragment(f32, {kRows, kColumns});
  auto weights = alloc_fragment(f16, {kRows, kColumns});
  auto acc = alloc_fragment(f32, {kRows, 64});
  auto peak = alloc_fragment(f32, {kRows});
  auto factor = alloc_fragment(f32, {kRows});
  auto sum = alloc_fragment(f32, {kRows});
  const auto power = [&](const Expr& x) {
    return spelling.base_two ? exp2(x * std::numbers::log2e) : exp(x);
  };
  const auto rescaled = [&](const Expr& x, const Expr& by) {
    if (spelling.rescale == Rescale::quotient) return x / by;
    return spelling.rescale == Rescale::product ? x * by : by * x;
  };
  copy(Q(block(m, kRows), all), q);
  clear(acc);
  clear(sum);
  fill(peak, -infinity);
  walk(spelling.loop, ceildiv(min((m + 1) * kRows, S), kColumns), [&](const Expr& n) {
    copy(K(block(n, kColumns), all), keys);
    gemm(q, keys, s, {.transpose_b = true, .clear = true});
    scale_and_mask(s, scale, spelling.mask,
                   [&](const Expr& i, const Expr& j) { return n * kColumns + j <= m * kRows + i; });
    copy(peak, factor);
    reduce_max(s, peak, 1, {.clear = false});
    for (const Expr i : parallel(kRows)) {
      factor(i) = power(spelling.rescale == Rescale::quotient ? peak(i) - factor(i) : factor(i) - peak(i));
      sum(i) = rescaled(sum(i), factor(i));
    }
    for (auto [i, j] : parallel(kRows, kColumns)) s(i, j) = power(s(i, j) - peak(i));
    reduce_sum(s, sum, 1, {.clear = false});
    copy(s, weights);
    for (auto [i, j] : parallel(kRows, 64)) acc(i, j) = rescaled(acc(i, j), factor(i));
    copy(V(block(n, kColumns), all), values);
    gemm(weights, values, acc);
  });
  for (auto [i, j] : parallel(kRows, 64)) acc(i, j) /= sum(i);
  copy(acc, O(block(m, kRows), all));
  return k.finish();
}

std::map<std::string, int> count_instructions(const Program& program) {
  const std::string ptx = CompiledProgram(program, {.device = Device::sim}).emit(Form::ptx);
  const std::regex kinds(R"(vote\.|shfl\.|wgmma\.\w+|ex2\.|bar\.|mbarrier\.\w+)");
  std::map<std::string, int> counts;
  for (std::sregex_iterator match(ptx.begin(), ptx.end(), kinds), end; match != end; ++match)
    ++counts[match->str()];
  return counts;
}

std::vector<Spelling> other_spellings() {
  return {{Mask::opposite_choice},        {Mask::branch},    {Mask::after_scale},
          {Mask::before_scale},           {Mask::divided},   {.rescale = Rescale::reversed_product},
          {.rescale = Rescale::quotient}, {.base_two = true}};
}

TEST(SpelledSoftmax, GetsTheSameSchedule) {
  const std::map<std::string, int> usual = count_instructions(attention({}));
  EXPECT_GT(usual.at("vote."), 0);
  int number = 0;
  for (const Spelling& spelling : other_spellings())
    EXPECT_EQ(count_instructions(attention(spelling)), usual) << "spelling " << number++;
}

using Spellings = AgainstRef;
TL_ON_SIM_AND_GPU(Spellings);

TEST_P(Spellings, AreRight) {
  for (const Spelling& spelling : other_spellings()) expect_as_ref(attention(spelling));
}

TEST_P(Spellings, OverlapInEveryKindOfLoop) {
  for (const Loop loop : {Loop::bounded, Loop::skipping, Loop::nested, Loop::nested_and_skipping}) {
    const Program program = attention({.loop = loop});
    expect_as_ref(program, {{{"S", 1}}, {{"S", 100}}, {{"S", 520}}});
    const CompiledProgram compiled = compile(program);
    EXPECT_TRUE(contains(compiled.emit(Form::ptx), "wgmma.wait_group.sync.aligned 1"));
    for (const Diagnostic& diagnostic : compiled.diagnostics()) ADD_FAILURE() << diagnostic.text;
  }
}

// A row's scores pass from near to far as the scale grows, and one that is not positive does not keep their
// order.
TEST_P(Spellings, HoldAtEveryScale) {
  std::vector<std::vector<Argument>> launches;
  for (const double scale : {0.1, -0.3, 0.0, 4.0, 1e6, 1e30, 1e-30}) launches.push_back({{"scale", scale}});
  for (const Mask mask : {Mask::choice, Mask::branch})
    expect_as_ref(attention({.mask = mask, .scale_at_launch = true}), launches);
}

}  // namespace
}  // namespace tl::test
