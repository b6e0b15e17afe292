// Counts the arithmetic of a program's tile products.
#include "runtime/compile/flops.h"

#include "compiler/plan/extract.h"

namespace tlc {
namespace {

using plan::FormulaId;

constexpr size_t kMaxEvaluations = 100'000'000;

// The control flow around the products. A grid axis is a loop, and so is a branch: it has one trip or none.
struct Nest {
  double flops = 0;  // of the products that stand directly in it
  FormulaId lower = 0;
  FormulaId upper = 0;
  FormulaId step = 0;
  int index = -1;       // the size that stands for the loop's index
  bool varies = false;  // whether inner trip counts depend on that
  std::vector<Nest> inner;
};

class FlopCounter {
 public:
  FlopCounter(tile::ProgramOp program, const Launch& launch)
      : builder_(program, formulas_), sizes_(launch.sizes), scalars_(launch.scalars) {
    for (auto kernel : program.getBody()->getOps<tile::KernelOp>())
      if (has_product(kernel.getRegion())) root_.inner.push_back(grid(kernel, 0));
  }

  std::optional<double> count() {
    const double flops = known_ ? count_body(root_) : 0;
    return known_ ? std::optional(flops) : std::nullopt;
  }

 private:
  static bool has_product(mlir::Region& region) {
    return region.walk([](tile::GemmOp) { return mlir::WalkResult::interrupt(); }).wasInterrupted();
  }

  FormulaId formula(Value value) {
    const std::optional<FormulaId> id = builder_.add(value);
    known_ &= id.has_value();
    return id.value_or(zero_);
  }

  Nest loop(Value index, FormulaId lower, FormulaId upper, FormulaId step) {
    sizes_.emplace_back();
    return {.lower = lower, .upper = upper, .step = step, .index = builder_.add_size(index)};
  }

  Nest grid(tile::KernelOp kernel, size_t axis) {
    Nest nest = loop(kernel.getBody()->getArgument(axis), zero_, formula(kernel.getGrid()[axis]), one_);
    if (axis + 1 < kernel.getGrid().size()) {
      nest.inner.push_back(grid(kernel, axis + 1));
    } else {
      read(kernel.getRegion(), nest);
    }
    return finish(std::move(nest));
  }

  void read(mlir::Region& region, Nest& nest) {
    for (Operation& op : region.getOps()) {
      if (auto gemm = dyn_cast<tile::GemmOp>(op)) {
        nest.flops += 2.0 * static_cast<double>(gemm.m() * gemm.n() * gemm.k());
      } else if (auto serial = dyn_cast<scf::ForOp>(op); serial && has_product(serial.getRegion())) {
        Nest inner = loop(serial.getInductionVar(), formula(serial.getLowerBound()),
                          formula(serial.getUpperBound()), formula(serial.getStep()));
        read(serial.getRegion(), inner);
        nest.inner.push_back(finish(std::move(inner)));
      } else if (auto branch = dyn_cast<scf::IfOp>(op)) {
        read_arm(branch.getThenRegion(), branch.getCondition(), one_, zero_, nest);
        read_arm(branch.getElseRegion(), branch.getCondition(), zero_, one_, nest);
      }
    }
  }

  void read_arm(mlir::Region& region, Value condition, FormulaId if_true, FormulaId if_false, Nest& nest) {
    if (!has_product(region)) return;
    const FormulaId trips =
        builder_.add({.opcode = plan::Opcode::Select, .operands = {formula(condition), if_true, if_false}});
    read(region, nest.inner.emplace_back(Nest{.lower = zero_, .upper = trips, .step = one_}));
  }

  [[nodiscard]] Nest finish(Nest nest) const {
    std::vector<bool> depends;
    for (const plan::Formula& formula : formulas_) {
      const auto operands = std::span(formula.operands).first(plan::operand_count(formula.opcode));
      depends.push_back((formula.opcode == plan::Opcode::Size && formula.value == nest.index) ||
                        std::ranges::any_of(operands, [&](FormulaId id) { return depends[id]; }));
    }
    nest.varies = has_dependent_loop(nest, depends);
    return nest;
  }

  static bool has_dependent_loop(const Nest& nest, const std::vector<bool>& depends) {
    return std::ranges::any_of(nest.inner, [&](const Nest& inner) {
      return depends[inner.lower] || depends[inner.upper] || depends[inner.step] ||
             has_dependent_loop(inner, depends);
    });
  }

  double count_body(const Nest& nest) {
    double flops = nest.flops;
    if (nest.inner.empty()) return flops;
    evaluations_ += formulas_.size();
    known_ &= evaluations_ <= kMaxEvaluations;
    const plan::Numbers numbers = plan::evaluate(formulas_, {.sizes = sizes_, .scalars = scalars_});
    for (const Nest& inner : nest.inner)
      flops += count_loop(inner, numbers[inner.lower], numbers[inner.upper], numbers[inner.step]);
    return flops;
  }

  double count_loop(const Nest& nest, plan::Number lower, plan::Number upper, plan::Number step) {
    int64_t span = 0;
    known_ &= lower.known() && upper.known() && step.known() && step.value > 0 &&
              !__builtin_sub_overflow(upper.value, lower.value, &span);
    if (!known_ || span <= 0) return 0;
    const int64_t trips = ((span - 1) / step.value) + 1;
    if (!nest.varies) return static_cast<double>(trips) * count_body(nest);
    double flops = 0;
    for (int64_t trip = 0; trip < trips && known_; ++trip) {
      sizes_[nest.index] = plan::Number::of(lower.value + (trip * step.value));
      flops += count_body(nest);
    }
    return flops;
  }

  std::vector<plan::Formula> formulas_;
  plan::FormulaBuilder builder_;
  FormulaId zero_ = builder_.add(plan::Formula{.value = 0});
  FormulaId one_ = builder_.add(plan::Formula{.value = 1});
  plan::Numbers sizes_;
  std::span<const plan::Number> scalars_;
  Nest root_;
  size_t evaluations_ = 0;
  bool known_ = true;
};

}  // namespace

std::optional<double> count_flops(tile::ProgramOp program, const Launch& launch) {
  return FlopCounter(program, launch).count();
}

}  // namespace tlc
