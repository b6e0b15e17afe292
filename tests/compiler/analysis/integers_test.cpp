// Holds range analysis and table lookups against enumeration. MLIR's constant folder is the oracle.
#include <gtest/gtest.h>

#include <random>

#include "compiler/analysis/ranges.h"
#include "compiler/driver/pipeline.h"
#include "compiler/lower/code.h"

namespace tlc {
namespace {

class Integers : public testing::Test {
 protected:
  Integers() {
    context.loadAllAvailableDialects();
    code.setInsertionPointToStart(module->getBody());
  }

  int64_t draw(int64_t low, int64_t high) { return std::uniform_int_distribution(low, high)(random); }

  // A value of which only its bounds are known.
  Value between(int64_t low, int64_t high) { return code.make<thread::AssumeOp>(code.i32(low), low, high); }

  // Nothing if an operation is undefined for its operands.
  std::optional<int64_t> evaluate(Value value, const DenseMap<Value, int64_t>& inputs) {
    if (inputs.contains(value)) return inputs.at(value);
    if (const std::optional<int64_t> constant = mlir::getConstantIntValue(value)) return constant;
    Operation* op = value.getDefiningOp();
    SmallVector<mlir::Attribute> operands;
    for (const Value operand : op->getOperands()) {
      const std::optional<int64_t> known = evaluate(operand, inputs);
      if (!known) return std::nullopt;
      operands.push_back(code.getIntegerAttr(operand.getType(), *known));
    }
    SmallVector<mlir::OpFoldResult> results;
    if (failed(op->fold(operands, results)) || results.empty()) return std::nullopt;
    const auto same = dyn_cast<Value>(results[0]);
    for (auto [operand, known] : llvm::zip_equal(op->getOperands(), operands))
      if (operand == same) return mlir::getConstantIntValue(known);
    return same ? evaluate(same, inputs) : mlir::getConstantIntValue(results[0]);
  }

  template <typename... Ops>
  SmallVector<Value> each_of(Value a, Value b) {
    return {code.make<Ops>(a, b)...};
  }

  mlir::MLIRContext context{dialects(), mlir::MLIRContext::Threading::DISABLED};
  Code code{mlir::UnknownLoc::get(&context)};
  mlir::OwningOpRef<mlir::ModuleOp> module = mlir::ModuleOp::create(code.location);
  std::mt19937 random{1};  // NOLINT(bugprone-random-generator-seed): a failure must repeat.
};

TEST_F(Integers, AllButTheLastBlockOfARaggedLoopAreWhole) {
  const auto is_proved = [&](Int length, int64_t behind, int64_t last) {
    const OpBuilder::InsertionGuard guard(code);
    const Value count = code.make<arith::CeilDivSIOp>(length, code.i64(64));
    auto loop = code.make<scf::ForOp>(code.i64(0), count, code.i64(1));
    code.setInsertionPointToStart(loop.getBody());
    return Ranges().is_nonnegative(length - 1 -
                                   ((code.integer(loop.getInductionVar()) - behind) * 64 + last));
  };
  const auto any = [&](int64_t high) {
    return code.integer(code.make<thread::AssumeOp>(code.i64(0), 0, high));
  };
  EXPECT_TRUE(is_proved(any(1000), 0, 0));
  EXPECT_FALSE(is_proved(any(1000), 0, 1));
  EXPECT_TRUE(is_proved(any(1000), 1, 64));
  EXPECT_FALSE(is_proved(any(1000), 1, 65));
  EXPECT_FALSE(is_proved(any(INT64_MAX) + any(INT64_MAX), 1, 63)) << "the sum may wrap";
}

TEST_F(Integers, RangesHoldEveryResult) {
  constexpr int64_t kWidth = 5;
  const std::vector<int64_t> starts = {INT32_MIN, -46343, -9, -3, 0, 1, 6, 125, 46339, INT32_MAX - kWidth};
  std::vector<Range> operands;
  for (const int64_t low : starts)
    for (const int64_t last : starts)
      if (last >= low) operands.push_back({low, last + kWidth});
  // Those near its ends, and near 0.
  const auto samples = [](Range range) {
    std::set<int64_t> values;
    for (const int64_t centre : {range.low, int64_t{0}, range.high})
      for (int64_t step = -2; step <= 2; ++step)
        values.insert(std::clamp(centre + step, range.low, range.high));
    return values;
  };
  int64_t bounded = 0;
  for (const Range of_a : operands) {
    for (const Range of_b : operands) {
      const Value a = between(of_a.low, of_a.high);
      const Value b = between(of_b.low, of_b.high);
      SmallVector<Value> results =
          each_of<arith::AddIOp, arith::SubIOp, arith::MulIOp, arith::DivSIOp, arith::DivUIOp,
                  arith::FloorDivSIOp, arith::CeilDivSIOp, arith::RemSIOp, arith::RemUIOp, arith::MinSIOp,
                  arith::MaxSIOp, arith::MinUIOp, arith::MaxUIOp, arith::AndIOp, arith::OrIOp, arith::XOrIOp,
                  arith::ShLIOp, arith::ShRSIOp, arith::ShRUIOp>(a, b);
      const Value quotient = code.make<arith::FloorDivSIOp>(a, b);
      results.push_back(code.make<arith::SubIOp>(a, code.make<arith::MulIOp>(quotient, b)));
      results.push_back(code.make<arith::ExtUIOp>(code.getI64Type(), a));
      results.push_back(code.make<arith::TruncIOp>(code.getI8Type(), a));
      for (const Value result : results) {
        const Range range = Ranges().of(result);
        bounded += range.high - range.low < 100 ? 1 : 0;
        for (const int64_t x : samples(of_a)) {
          for (const int64_t y : samples(of_b)) {
            const int64_t got = evaluate(result, {{a, x}, {b, y}}).value_or(range.low);
            ASSERT_TRUE(got >= range.low && got <= range.high)
                << result.getDefiningOp()->getName().getStringRef().str() << " of " << x << " and " << y
                << ", from " << of_a.low << " and " << of_b.low;
          }
        }
      }
    }
  }
  EXPECT_GT(bounded, 500) << "the widest range would hold every result too";
}

TEST_F(Integers, LookupGivesEveryEntry) {
  for (int trial = 0; trial < 300; ++trial) {
    SmallVector<int64_t> table = {draw(-9, 9)};
    for (int64_t digits = draw(0, 3); digits > 0; --digits) {
      const int64_t weight = draw(-4, 16);
      const int64_t place = std::ssize(table);
      for (int64_t more = place * draw(1, 3); more > 0; --more)
        table.push_back(*(table.end() - place) + weight);
    }
    const bool has_digits = trial % 3 != 0;
    if (!has_digits) table[draw(0, std::ssize(table) - 1)] += 1;
    const Value index = between(0, std::ssize(table) - 1);
    const Value entry = code.lookup(code.integer(index), table);
    for (auto [at, want] : llvm::enumerate(table))
      ASSERT_EQ(evaluate(entry, {{index, static_cast<int64_t>(at)}}), want) << "trial " << trial;
    EXPECT_FALSE(has_digits && entry.getDefiningOp<arith::SelectOp>()) << "trial " << trial;
  }
}

}  // namespace
}  // namespace tlc
