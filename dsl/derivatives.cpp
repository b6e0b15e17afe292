// Reverse-mode differentiation of the operations that a staged function has emitted.
#include "tl/dsl/derivatives.h"

#include <numbers>

#include "dsl/composition.h"
#include "dsl/typing.h"
#include "llvm/ADT/TypeSwitch.h"
#include "mlir/IR/Matchers.h"

namespace tl {
using namespace detail;
namespace {

class Tape {
 public:
  // The function's operations follow a copy of x that nothing folds into them.
  Tape(const Operand& x, SourceLocation where) : builder_(Builder::current(where)), where_(where) {
    const SmallVector<Value> factors =
        builder_.values(where, {cast(f32, x).node(), cast(f32, {1.0, where}).node()});
    start_ = builder_.declaration<arith::MulFOp>(where, factors[0], factors[1]);
  }

  [[nodiscard]] Expr argument() const { return expr(start_->getResult(0)); }
  [[nodiscard]] Value value_of(const Handle& node) const { return builder_.values(where_, node).front(); }
  [[nodiscard]] Expr expr(Value value) const {
    const std::array types = {f32, f16, bf16, e4m3, e5m2, boolean, i64};
    const auto* dtype =
        std::ranges::find(types, value.getType(), [&](DType type) { return builder_.scalar_type(type); });
    const Expr bound(Builder::bind(*dtype, where_, value, builder_.scope()));
    return is_float(*dtype) ? cast(f32, bound) : bound;
  }

  // Gives the derivative of `result` by each source that it depends on.
  std::vector<std::pair<Value, Expr>> differentiate(const Expr& result,
                                                    llvm::function_ref<bool(Value)> is_source) {
    const Value root = value_of(cast(f32, result).node());
    std::vector<std::pair<Value, Expr>> derivatives;
    if (!depends(root, is_source)) return derivatives;
    add_to(root, cast(f32, 1.0));
    for (const Value value : llvm::reverse(order_)) {
      const auto found = adjoints_.find(value);
      if (found == adjoints_.end()) continue;
      const Expr adjoint(found->second);
      if (is_source(value))
        derivatives.emplace_back(value, adjoint);
      else
        pass_back(value, adjoint);
    }
    return derivatives;
  }

 private:
  // What the function has last stored in the variable that it loads here, if anything.
  [[nodiscard]] Value stored_for(tile::LoadOp load) const {
    if (load->getBlock() != start_->getBlock() || load->isBeforeInBlock(start_)) return nullptr;
    for (Operation* op = load->getPrevNode(); op != start_; op = op->getPrevNode()) {
      auto store = dyn_cast<tile::StoreOp>(op);
      if (store && store.getBuffer() == load.getBuffer() && store.getIndices().empty())
        return store.getValue();
      const auto changes = op->walk([&](Operation* inner) {
        const bool uses = llvm::is_contained(inner->getOperands(), load.getBuffer());
        return uses && !isa<tile::LoadOp, tile::SliceOp>(inner) ? mlir::WalkResult::interrupt()
                                                                : mlir::WalkResult::advance();
      });
      if (changes.wasInterrupted())
        fail(where_,
             "no derivative follows a value through a tile, or a Var that a loop or a branch changes; "
             "use if_then_else");
    }
    return nullptr;
  }

  // Comparisons and conversions to integers are constant almost everywhere.
  [[nodiscard]] SmallVector<Value> inputs_of(Value value) const {
    Operation* op = value.getDefiningOp();
    if (op == nullptr || op == start_ ||
        isa<arith::CmpFOp, arith::CmpIOp, arith::FPToSIOp, arith::FPToUIOp, arith::SIToFPOp, arith::UIToFPOp>(
            op))
      return {};
    auto load = dyn_cast<tile::LoadOp>(op);
    if (!load) return op->getOperands();
    const Value stored = stored_for(load);
    return stored ? SmallVector<Value>{stored} : SmallVector<Value>{};
  }

  bool depends(Value value, llvm::function_ref<bool(Value)> is_source) {  // NOLINT(misc-no-recursion)
    if (const auto known = depends_.find(value); known != depends_.end()) return known->second;
    bool result = is_source(value);
    if (!result) {
      for (const Value input : inputs_of(value)) result |= depends(input, is_source);
    }
    if (result) order_.push_back(value);
    return depends_[value] = result;
  }

  void add_to(Value value, const Expr& term) {
    if (!depends_.lookup(value)) return;
    Handle& sum = adjoints_[value];
    sum = sum ? (Expr(sum) + term).node() : term.node();
  }

  void pass_back(Value value, const Expr& adjoint) {
    const SmallVector<Value> inputs = inputs_of(value);
    const auto x = [&](size_t index = 0) { return expr(inputs[index]); };
    const auto give = [&](const std::vector<Expr>& terms) {
      for (const auto [input, term] : llvm::zip(inputs, terms)) add_to(input, term);
    };
    // A factor may be infinite in a branch that is not taken, or where a later step has saturated.
    const auto times = [&](const Expr& factor) {
      return known_value(adjoint).value_or(0) != 0 ? adjoint * factor
                                                   : if_then_else(adjoint == 0, 0, adjoint * factor);
    };
    const auto split = [&](const Expr& first_wins) {
      const Expr share = if_then_else(x(0) == x(1), 0.5 * adjoint, if_then_else(first_wins, adjoint, 0));
      give({share, adjoint - share});
    };
    const Expr y = mlir::isa<mlir::FloatType>(value.getType()) ? expr(value) : Expr(0.0);
    llvm::TypeSwitch<Operation*>(value.getDefiningOp())
        .Case<tile::LoadOp, tile::InlinePtxOp, arith::ExtFOp, arith::TruncFOp>([&](auto) { give({adjoint}); })
        .Case<math::FloorOp, math::CeilOp, math::RoundEvenOp>([](auto) {})
        .Case([&](arith::AddFOp) { give({adjoint, adjoint}); })
        .Case([&](arith::SubFOp) { give({adjoint, -adjoint}); })
        .Case([&](arith::NegFOp) { give({-adjoint}); })
        .Case([&](arith::MulFOp) { give({adjoint * x(1), adjoint * x(0)}); })
        .Case([&](math::FmaOp) { give({adjoint * x(1), adjoint * x(0), adjoint}); })
        .Case([&](arith::DivFOp) { give({times(1 / x(1)), times(-y / x(1))}); })
        .Case([&](arith::SelectOp) {
          give({0.0, if_then_else(x(), adjoint, 0), if_then_else(x(), 0, adjoint)});
        })
        .Case([&](arith::MaximumFOp) { split(x(0) > x(1)); })
        .Case([&](arith::MinimumFOp) { split(x(0) < x(1)); })
        .Case([&](math::AbsFOp) {
          give({if_then_else(x() == 0, 0, if_then_else(x() < 0, -adjoint, adjoint))});
        })
        .Case([&](math::ExpOp) { give({times(y)}); })
        .Case([&](math::Exp2Op) { give({times(y * std::numbers::ln2)}); })
        .Case([&](math::ExpM1Op) { give({times(exp(x()))}); })
        .Case([&](math::LogOp) { give({times(1 / x())}); })
        .Case([&](math::Log2Op) { give({times(std::numbers::log2e / x())}); })
        .Case([&](math::Log1pOp) { give({times(1 / (1 + x()))}); })
        .Case([&](math::SqrtOp) { give({times(0.5 / y)}); })
        .Case([&](math::RsqrtOp) { give({times(-0.5 * y * y * y)}); })
        .Case([&](math::TanhOp) { give({adjoint * (1 - y * y)}); })
        .Case([&](math::ErfOp) { give({adjoint * (2 * std::numbers::inv_sqrtpi * exp(-x() * x()))}); })
        .Case([&](math::SinOp) { give({adjoint * cos(x())}); })
        .Case([&](math::CosOp) { give({-adjoint * sin(x())}); })
        .Case([&](math::PowFOp) {
          give({times(if_then_else(x(1) == 0, 0, x(1) * pow(x(0), x(1) - 1))),
                times(if_then_else(x(0) == 0, 0, y * log(x(0))))});
        })
        .Default([&](Operation* op) {
          fail(where_, fmt::format("'{}' has no derivative", op->getName().stripDialect().str()));
        });
  }

  Builder& builder_;
  SourceLocation where_;
  Operation* start_;
  DenseMap<Value, bool> depends_;
  std::vector<Value> order_;  // of those that depend on a source, each after its inputs
  DenseMap<Value, Handle> adjoints_;
};

}  // namespace

Expr derivative(const std::function<Expr(const Expr&)>& function, const Operand& x) {
  Tape tape(x, x.where());
  const Expr argument = tape.argument();
  const Expr result = function(argument);
  const auto caller = Builder::current(x.where()).on_behalf_of(x.where());
  const Value source = tape.value_of(argument.node());
  const auto found = tape.differentiate(result, [&](Value value) { return value == source; });
  return found.empty() ? cast(f32, 0.0) : found.front().second;
}

void add_gradients(const std::function<Expr()>& function, const Operand& weight,
                   const std::vector<Gradient>& gradients) {
  const SourceLocation where = weight.where();
  Tape tape(weight, where);
  const Expr result = function();
  const auto caller = Builder::current(where).on_behalf_of(where);
  const auto gradient_of = [&](Value value) -> const Gradient* {
    auto load = value.getDefiningOp<tile::LoadOp>();
    if (!load) return nullptr;
    Value root = load.getBuffer();
    while (auto slice = root.getDefiningOp<tile::SliceOp>()) root = slice->getOperand(0);
    for (const Gradient& gradient : gradients) {
      if (tape.value_of(gradient.tensor.node()) != root) continue;
      if (root != load.getBuffer())
        fail(where, fmt::format("a gradient needs the elements of '{}' itself, and not those of a slice",
                                name_of(gradient.tensor, where)));
      return &gradient;
    }
    return nullptr;
  };
  for (const auto& [value, slope] :
       tape.differentiate(result, [&](Value of) { return gradient_of(of) != nullptr; })) {
    std::vector<Operand> indices;
    for (const Value index : value.getDefiningOp<tile::LoadOp>().getIndices())
      indices.emplace_back(tape.expr(index));
    atomic_add(gradient_of(value)->sums.element(indices), weight * slope);
  }
}

std::optional<double> known_value(const Operand& value) {
  const Value emitted =
      Builder::current(value.where()).values(value.where(), cast(f32, value).node()).front();
  mlir::FloatAttr number;
  return matchPattern(emitted, mlir::m_Constant(&number)) ? std::optional(number.getValueAsDouble())
                                                          : std::nullopt;
}

}  // namespace tl
