// Adds up a cost over the statements that a launch runs.
#include "runtime/jit/program/flops.h"

#include "compiler/analysis/accesses.h"
#include "compiler/analysis/products.h"
#include "compiler/cost/elements.h"
#include "compiler/plan/extract.h"
#include "compiler/select/split_factors.h"

namespace tlc {
namespace {

using plan::FormulaId;

constexpr size_t kMaxEvaluations = 100'000'000;

// Of one multiprocessor, on f32 and without the tensor cores.
int thread_flops_per_cycle(const Target& target) { return target.compute_capability == 80 ? 128 : 256; }

// The control flow around the statements that have a cost. A grid axis is a loop, and so is a branch: it has
// one trip or none.
struct Nest {
  double cost = 0;  // of those that stand directly in it
  FormulaId lower = 0;
  FormulaId upper = 0;
  FormulaId step = 0;
  int index = -1;       // the size that stands for the loop's index
  bool varies = false;  // whether inner trip counts depend on that
  std::vector<Nest> inner;
};

// Of a statement other than a serial loop or a branch. Nothing if it is not known.
using Cost = llvm::function_ref<std::optional<double>(Operation*)>;

class Counter {
 public:
  Counter(tile::ProgramOp program, const Launch& launch, Cost cost)
      : cost_(cost), builder_(program, formulas_), sizes_(launch.sizes), scalars_(launch.scalars) {
    for (auto kernel : program.getBody()->getOps<tile::KernelOp>())
      if (has_cost(kernel.getRegion())) root_.inner.push_back(grid(kernel, 0));
  }

  std::optional<double> count() {
    const double total = known_ ? count_body(root_) : 0;
    return known_ ? std::optional(total) : std::nullopt;
  }

 private:
  bool has_cost(mlir::Region& region) const {
    return llvm::any_of(region.getOps(), [&](Operation& op) {
      if (!isa<scf::ForOp, scf::IfOp>(op)) return cost_(&op) != 0;
      return !op.hasAttr(tile::kRare) &&
             llvm::any_of(op.getRegions(), [&](mlir::Region& inner) { return has_cost(inner); });
    });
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
      if (!isa<scf::ForOp, scf::IfOp>(op)) {
        const std::optional<double> cost = cost_(&op);
        known_ &= cost.has_value();
        nest.cost += cost.value_or(0);
      } else if (auto serial = dyn_cast<scf::ForOp>(op); serial && has_cost(serial.getRegion())) {
        known_ &= !tile::repeat_condition(serial);
        Nest inner = loop(serial.getInductionVar(), formula(serial.getLowerBound()),
                          formula(serial.getUpperBound()), formula(serial.getStep()));
        read(serial.getRegion(), inner);
        nest.inner.push_back(finish(std::move(inner)));
      } else if (auto branch = dyn_cast<scf::IfOp>(op); branch && !op.hasAttr(tile::kRare)) {
        read_arm(branch.getThenRegion(), branch.getCondition(), one_, zero_, nest);
        read_arm(branch.getElseRegion(), branch.getCondition(), zero_, one_, nest);
      }
    }
  }

  void read_arm(mlir::Region& region, Value condition, FormulaId if_true, FormulaId if_false, Nest& nest) {
    if (!has_cost(region)) return;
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
    double total = nest.cost;
    if (nest.inner.empty()) return total;
    evaluations_ += formulas_.size();
    known_ &= evaluations_ <= kMaxEvaluations;
    const plan::Numbers numbers = plan::evaluate(formulas_, {.sizes = sizes_, .scalars = scalars_});
    for (const Nest& inner : nest.inner)
      total += count_loop(inner, numbers[inner.lower], numbers[inner.upper], numbers[inner.step]);
    return total;
  }

  double count_loop(const Nest& nest, plan::Number lower, plan::Number upper, plan::Number step) {
    int64_t span = 0;
    known_ &= lower.known() && upper.known() && step.known() && step.value > 0 &&
              !__builtin_sub_overflow(upper.value, lower.value, &span);
    if (!known_ || span <= 0) return 0;
    const int64_t trips = ((span - 1) / step.value) + 1;
    if (!nest.varies) return static_cast<double>(trips) * count_body(nest);
    double total = 0;
    for (int64_t trip = 0; trip < trips && known_; ++trip) {
      sizes_[nest.index] = plan::Number::of(lower.value + (trip * step.value));
      total += count_body(nest);
    }
    return total;
  }

  Cost cost_;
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

// `rate` is that of a product's type, as a share of the rate for 16-bit floats.
std::optional<double> count_products(tile::ProgramOp program, const Launch& launch,
                                     llvm::function_ref<double(tile::GemmOp)> rate) {
  return Counter(program, launch,
                 [&](Operation* statement) -> std::optional<double> {
                   auto gemm = dyn_cast<tile::GemmOp>(statement);
                   if (gemm)
                     return 2.0 * static_cast<double>(gemm.batches() * gemm.m() * gemm.n() * gemm.k()) /
                            rate(gemm);
                   return contains<tile::GemmOp>(statement) ? std::nullopt : std::optional(0.0);
                 })
      .count();
}

// Passes take every atomic for a read and a write, and a copy that adds for a write alone.
bool moves_bytes(const Access& access, bool writes) {
  if (auto atomic = dyn_cast<tile::AtomicOp>(access.op))
    return access.writes == writes && !(writes && atomic.getKind() == tile::Atomic::Load);
  return access.writes == writes || (access.writes && commutes(access.op));
}

}  // namespace

std::optional<double> count_flops(tile::ProgramOp program, const Launch& launch) {
  return count_products(program, launch, [](tile::GemmOp) { return 1.0; });
}

std::optional<double> count_half_precision_flops(tile::ProgramOp program, const Launch& launch,
                                                 const Target& target) {
  return count_products(program, launch, [&](tile::GemmOp gemm) {
    if (has_tensor_core_type(gemm)) return 2.0 / element_bytes(gemm.getA());
    if (element_of(gemm.getA()).isF32() && !split_obstacle(gemm, target)) return 1.0 / 6;
    return static_cast<double>(thread_flops_per_cycle(target)) / target.tensor_flops_per_cycle;
  });
}

std::optional<double> count_bytes(tile::ProgramOp program, const Launch& launch, Value tensor, bool writes) {
  return Counter(program, launch,
                 [&](Operation* statement) -> std::optional<double> {
                   double bytes = 0;
                   for (const Access& access : accesses(statement)) {
                     if (access.root != tensor || !moves_bytes(access, writes)) continue;
                     const std::optional<double> elements = elements_of(access, statement);
                     if (!elements) return std::nullopt;
                     bytes += *elements * element_bytes(tensor);
                   }
                   return bytes;
                 })
      .count();
}

}  // namespace tlc
