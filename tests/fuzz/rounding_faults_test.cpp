// Programs that round find rewrites that are wrong in part of the range. Each is planted in a run on ref.
#include <gtest/gtest.h>

#include <algorithm>

#include "tools/fuzz/examine.h"
#include "tools/fuzz/generator.h"
#include "tools/fuzz/operations.h"
#include "tools/fuzz/shrinker.h"

namespace tlc::fuzz {
namespace {

using Fault = std::function<void(Sketch&)>;
using Rule = std::function<std::optional<Term>(const Term&)>;

void rewrite(Term& term, const Rule& rule) {
  for (Term& operand : term.operands) rewrite(operand, rule);
  if (const std::optional<Term> other = is_float(term.dtype) ? rule(term) : std::nullopt) term = *other;
}

// Only under default settings, where the bounds are widest.
Fault everywhere(const Rule& rule) {
  return [rule](Sketch& sketch) {
    if (!sketch.options.fused_math.value_or(true)) return;
    walk(sketch.body, [&](Statement& statement) {
      for (Term& term : statement.terms) rewrite(term, rule);
    });
  };
}

bool calls(const Term& term, Function function) {
  return term.op == Op::kFunction && term.number == static_cast<int64_t>(function);
}

Term flushed(const Term& x) {
  const Term is_tiny = apply(Op::kLess, {apply(Op::kAbs, {x}), real(0x1p-126, x.dtype)});
  return apply(Op::kSelect, {is_tiny, x * constant(0, x.dtype), x});
}

std::optional<Term> reciprocal_that_flushes(const Term& term) {
  if (term.op != Op::kDivide || term.dtype != tl::f32) return std::nullopt;
  const Term& divisor = term.operands[1];
  if (divisor.op != Op::kAdd ||
      std::ranges::none_of(divisor.operands, [](const Term& x) { return calls(x, Function::kExp); }))
    return std::nullopt;
  return term.operands[0] * flushed(constant(1, tl::f32) / divisor);
}

std::optional<Term> fused_difference(const Term& term) {
  if (term.op != Op::kSubtract || term.operands[0].op != Op::kMultiply) return std::nullopt;
  const std::vector<Term>& factors = term.operands[0].operands;
  return apply(Op::kFma, {factors[0], factors[1], -term.operands[1]});
}

// Right but for a product whose rounded value is used too, as by the maximum of a softmax.
std::optional<Term> fused_from_an_element(const Term& term) {
  return term.dtype == tl::f32 && term.op == Op::kSubtract && term.operands[1].op == Op::kElement
             ? fused_difference(term)
             : std::nullopt;
}

std::optional<Term> fused_in_16_bits(const Term& term) {
  return term.dtype != tl::f32 ? fused_difference(term) : std::nullopt;
}

std::optional<Term> product_that_flushes(const Term& term) {
  return term.op == Op::kMultiply && term.dtype == tl::f32 ? std::optional(flushed(term)) : std::nullopt;
}

std::optional<Term> maximum_that_drops_nan(const Term& term) {
  if (term.op != Op::kMax) return std::nullopt;
  return apply(Op::kSelect, {call(Function::kIsNan, term.operands[0]), term.operands[1], term});
}

std::optional<Term> negation_as_difference(const Term& term) {
  return term.op == Op::kNegate ? std::optional(constant(0, term.dtype) - term.operands[0]) : std::nullopt;
}

std::optional<Term> quotient_by_reciprocal(const Term& term) {
  if (term.op != Op::kDivide || term.dtype != tl::f32) return std::nullopt;
  return term.operands[0] * (constant(1, tl::f32) / term.operands[1]);
}

std::optional<Term> exp2_eight_units_off(const Term& term) {
  return calls(term, Function::kExp2) ? std::optional(term * real(1 + 0x1p-20, term.dtype)) : std::nullopt;
}

std::optional<Term> log1p_by_log(const Term& term) {
  if (!calls(term, Function::kLog1p)) return std::nullopt;
  return call(Function::kLog, constant(1, term.dtype) + term.operands[0]);
}

void f16_factors_in_bf16(Sketch& sketch) {
  walk(sketch.body, [&](const Statement& gemm) {
    if (gemm.kind != Kind::kGemm) return;
    for (const View& view : gemm.views)
      if (DType& dtype = sketch.buffers[view.buffer].dtype; dtype == tl::f16) dtype = tl::bf16;
  });
}

// Keeps the first running sum in two parts, one for each half of the columns, and adds them after its loop.
void running_sum_in_parts(Sketch& sketch) {
  const auto accumulates = [](const Statement& statement) {
    return statement.kind == Kind::kReduce && statement.accumulate && statement.reduction == Reduction::kSum;
  };
  const auto loop = std::ranges::find_if(
      sketch.body, [&](const Statement& outer) { return std::ranges::any_of(outer.body, accumulates); });
  if (loop == sketch.body.end() || loop->kind != Kind::kSerial || loop->body.size() < 2) return;
  Statement& sum = loop->body.back();
  const Statement& scaling = loop->body.end()[-2];
  if (!accumulates(sum) || scaling.kind != Kind::kParallel || !sum.views[0].subscripts.empty()) return;
  const Shape shape = sketch.shape_of(sum.views[0]);
  const int64_t total = sum.views[1].buffer;
  if (shape.size() != 2 || shape[1] % 2 != 0 || !accesses(scaling)[total].writes) return;

  const int64_t part = std::ssize(sketch.buffers);
  sketch.buffers.push_back(Buffer(sketch.buffers[total]));
  sum.views[0].subscripts = {{constant(0), shape[0]}, {constant(0), shape[1] / 2}};
  Block second = {scaling, sum};
  second[1].views[0].subscripts[1].offset = constant(shape[1] / 2);
  second[1].views[1].buffer = part;
  const int64_t row = std::ssize(sketch.names);
  sketch.names.resize(row + 2, {Name::Kind::kIndex});
  const int64_t old_row = std::exchange(second[0].indices[0], row);
  walk(second, [&](Statement& statement) {
    walk_terms(statement, [&](Term& term) {
      if (term.op == Op::kElement && term.number == total) term.number = part;
      if (term.op == Op::kName && term.number == old_row) term.number = row;
    });
  });
  loop->body.insert(loop->body.end(), second.begin(), second.end());

  const auto element = [&](int64_t buffer) {
    return Term{Op::kElement, tl::f32, buffer, {{Op::kName, tl::i64, row + 1}}};
  };
  sketch.body.insert(loop + 1, {.kind = Kind::kParallel,
                                .indices = {row + 1},
                                .extents = {shape[0]},
                                .body = {assignment(element(total), element(total) + element(part))}});
  sketch.body.insert(sketch.body.begin(), {.kind = Kind::kFill, .views = {{part}}, .terms = {constant(0)}});
}

struct Planted {
  const char* name;
  Fault fault;
  const char* sign = "";  // in the message
};

const std::vector<Sketch>& programs() {
  static const std::vector<Sketch> kPrograms = [] {
    std::vector<Sketch> sketches;
    for (uint64_t seed = 0; sketches.size() < 1000; ++seed)
      if (rounds(seed)) sketches.push_back(generate(seed));
    return sketches;
  }();
  return kPrograms;
}

bool shows(const Sketch& sketch, const Planted& planted) {
  Sketch changed = sketch;
  planted.fault(changed);
  if (print(changed) == print(sketch)) return false;
  const Verdict verdict = examine(sketch, {.device = tl::Device::ref, .plant_fault = planted.fault});
  return symptom(verdict) == "values out of bounds in _" &&
         verdict.message.find(planted.sign) != std::string::npos;
}

class RoundingFault : public testing::TestWithParam<Planted> {};

TEST_P(RoundingFault, IsFoundTwiceInAThousandPrograms) {
  int found = 0;
  for (const Sketch& sketch : programs())
    if (shows(sketch, GetParam()) && ++found == 2) break;
  EXPECT_EQ(found, 2);
}

INSTANTIATE_TEST_SUITE_P(
    Fuzzer, RoundingFault,
    testing::Values(Planted{"AReciprocalThatFlushes", everywhere(reciprocal_that_flushes), "0, and must"},
                    Planted{"AProductThatIsFusedAndRounded", everywhere(fused_from_an_element), "nan,"},
                    Planted{"ARunningSumInParts", running_sum_in_parts, "nan,"},
                    Planted{"AProductThatIsFusedIn16Bits", everywhere(fused_in_16_bits)},
                    Planted{"AProductThatFlushes", everywhere(product_that_flushes)},
                    Planted{"AMaximumThatDropsNan", everywhere(maximum_that_drops_nan), "must be NaN"},
                    Planted{"ANegationAsADifference", everywhere(negation_as_difference), "must be -0"},
                    Planted{"AQuotientByAReciprocal", everywhere(quotient_by_reciprocal)},
                    Planted{"AnExp2EightUnitsOff", everywhere(exp2_eight_units_off)},
                    Planted{"ALog1pByLog", everywhere(log1p_by_log)},
                    Planted{"F16FactorsInBf16", f16_factors_in_bf16}),
    [](const auto& info) { return info.param.name; });

TEST(Fuzzer, ShrinksAProgramThatRounds) {
  const Planted planted = {"", everywhere(reciprocal_that_flushes)};
  const auto failing =
      std::ranges::find_if(programs(), [&](const Sketch& sketch) { return shows(sketch, planted); });
  ASSERT_NE(failing, programs().end());
  const Sketch small = shrink(*failing, 1, [&](const std::vector<Sketch>& sketches) {
    return !sketches.empty() && shows(sketches[0], planted) ? std::optional<size_t>(0) : std::nullopt;
  });
  EXPECT_TRUE(shows(small, planted));
  EXPECT_LE(small.body.size(), 4U) << print(small);
}

TEST(Fuzzer, MostBoundsAreTight) {
  Tightness all;
  for (const Sketch& sketch : std::span(programs()).first(150)) {
    const Verdict verdict = examine(sketch, {.device = tl::Device::ref});
    ASSERT_EQ(verdict.kind, Verdict::Kind::kPassed) << "seed " << sketch.seed << ": " << verdict.message;
    all += verdict.tightness;
  }
  EXPECT_GT(all.normalized().narrow, 0.15);
  EXPECT_LT(all.normalized().nan, 0.2);
  EXPECT_LT(all.normalized().wide, 0.1);
}

}  // namespace
}  // namespace tlc::fuzz
