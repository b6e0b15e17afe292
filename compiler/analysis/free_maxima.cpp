#include "compiler/analysis/free_maxima.h"

#include "compiler/analysis/liveness.h"

namespace tlc {
namespace {

using enum Drift::Kind;
using tile::ParallelOp;

// Only such terms may be added up, since a maximum that is ahead must make nothing greater.
bool falls(const Drift& drift) { return drift.kind == Factor && drift.latest.constant < 0; }

// The drifts of tiles and of scalars at one place in the program. Those that are not listed have none.
struct State {
  llvm::MapVector<Value, Drift> drifts;
  bool is_exact = true;  // until the first update, and then every drift is 0

  // Whether that has changed anything.
  bool join(const State& other) {
    for (const auto& [value, drift] : other.drifts) drifts.try_emplace(value);
    bool has_changed = is_exact && !other.is_exact;
    for (auto& [value, drift] : drifts) {
      const Drift theirs = other.drifts.lookup(value);
      // Any drift is true of the side that is still exact.
      const Drift joined = is_exact == other.is_exact || drift == theirs ? either(drift, theirs)
                           : (is_exact ? theirs : drift).is_none()
                               ? Drift{}
                               : (is_exact ? theirs : drift).without_bounds();
      has_changed |= std::exchange(drift, joined) != joined;
    }
    is_exact &= other.is_exact;
    return has_changed;
  }
};

class Follower {
 public:
  Follower(Value vector, scf::ForOp loop) : first_(loop), rows_(shape_of(vector)) {
    for (Operation& op : *loop->getBlock()) {
      if (&op == loop) state_.drifts[vector] = Drift::of_maximum();
      visit(&op);
    }
    for (const auto& [value, drift] : state_.drifts) {
      if (!drift.is_none() && isa<tile::BufferType>(value.getType()) &&
          Liveness(value).is_live_after(&loop->getBlock()->back()))
        refuse(value.getDefiningOp());
    }
  }

  FreeMaximum found;

 private:
  void refuse(Operation* op) {
    if (found.obstacle == nullptr) found.obstacle = op;
  }

  Drift of(Value value) {
    if (auto constant = value.getDefiningOp<arith::ConstantOp>()) return result_of(constant, {}, nullptr);
    return state_.drifts.lookup(value);
  }

  std::optional<Rate> rate_of(Value value) const {
    if (mlir::FloatAttr constant; mlir::matchPattern(value, mlir::m_Constant(&constant)))
      return Rate{constant.getValueAsDouble()};
    if (auto times = value.getDefiningOp<arith::MulFOp>()) {
      const auto [a, b] = std::pair(rate_of(times.getLhs()), rate_of(times.getRhs()));
      if (a && b && product(*a, *b)) return product(*a, *b);
    }
    Block* block = value.getParentBlock();
    Operation* user = block->findAncestorOpInBlock(*first_);
    const bool precedes =
        user != nullptr && value.getDefiningOp() != nullptr && value.getDefiningOp()->isBeforeInBlock(user);
    return precedes && value.getType().isF32() ? std::optional(Rate{1, value}) : std::nullopt;
  }

  // What becomes of a drift in a value of this type.
  Drift rounded(const Drift& drift, Type type) {
    if (drift.is_none())
      return type.isF32() || drift.kind == Zero ? drift
                                                : Drift{.axis = drift.axis, .exact_if = drift.exact_if};
    if (type.isF32()) return drift;
    if (drift.kind != Factor || !isa<mlir::FloatType>(type)) return Drift::unknown();
    if (!type.isBF16())
      found.greatest_narrow = type.isF16() ? std::max(found.greatest_narrow, drift.greatest_size) : INFINITY;
    return drift;
  }

  Drift read(Value buffer) {
    const Drift drift = state_.drifts.lookup(tile::root_of(buffer));
    return View(buffer).is_whole() ? drift : drift.is_none() ? Drift{} : Drift::unknown();
  }

  void write(Operation* op, Value buffer, const Drift& drift, bool is_whole) {
    const Value root = tile::root_of(buffer);
    if (is_global(root)) return drift.is_none() ? void() : refuse(op);
    for (auto& [value, other] : state_.drifts)
      if (other.maximum_of == root) other.maximum_of = {};
    Drift& held = state_.drifts[root];
    held = is_whole && View(buffer).is_whole() ? rounded(drift, element_of(root))
           : drift.is_none() && held.is_none() ? Drift{}
                                               : Drift::unknown();
  }

  Drift update(Operation* op, unsigned side, Value source) {
    found.updates[op] = side;
    for (auto& [value, drift] : state_.drifts) {
      const Drift aged = drift.aged();
      drift = state_.is_exact && drift.kind == Term ? Drift{.at_most = aged.at_most} : aged;
      if (state_.is_exact && drift.kind == Factor) drift = {};
    }
    state_.is_exact = false;
    if (source) state_.drifts[source] = {.at_most = Rate{1}};
    return Drift::of_maximum();
  }

  void visit(Operation* op) {
    if (isa<tile::LoadOp, tile::StoreOp, tile::CopyOp, tile::FillOp, tile::GemmOp, tile::ReduceOp>(op) ||
        op->getNumRegions() > 0) {
      for (const Value operand : op->getOperands())
        if (operand.getType().isInteger() && !of(operand).is_none()) refuse(op);
    }
    llvm::TypeSwitch<Operation*>(op)
        .Case<scf::ForOp, scf::IfOp, ParallelOp, tile::LoadOp, tile::StoreOp, tile::CopyOp, tile::FillOp,
              tile::GemmOp, tile::ReduceOp>([&](auto known) { follow(known); })
        .Case<arith::ConstantOp, tile::AllocOp>([](auto) {})
        .Default([&](Operation*) {
          mlir::isPure(op) && op->getNumResults() == 1 ? compute(op) : demand_none(op);
        });
  }

  void visit(Block* block) {
    if (block == nullptr) return;
    for (Operation& op : *block) visit(&op);
    state_.drifts.remove_if([&](auto& entry) { return entry.first.getParentBlock() == block; });
  }

  void demand_none(Operation* op) {
    const auto drifts = [&](Value value) {
      return !(isa<tile::BufferType>(value.getType()) ? read(value) : of(value)).is_none();
    };
    if (llvm::any_of(op->getOperands(), drifts)) refuse(op);
    for (const Access& access : accesses(op))
      if (access.writes) write(op, access.buffer, {}, false);
  }

  void compute(Operation* op) {
    if (isa<tile::BufferType>(op->getResult(0).getType())) return;
    const auto operands = llvm::map_to_vector(op->getOperands(), [&](Value operand) { return of(operand); });
    Drift result = result_of(op, operands, [&](Value value) { return rate_of(value); });
    const bool is_over_rows = loop_ && loop_.getExtents() == rows_;
    for (const unsigned side : {0, 1}) {
      if (isa<arith::MaximumFOp>(op) && is_over_rows && operands[side].is_maximum() &&
          operands[1 - side].is_none())
        result = update(op, side, operands[1 - side].maximum_of);
    }
    if (result.kind == Factor) note_factor(op, operands, result);
    result = rounded(result, op->getResult(0).getType());
    if (result != Drift{}) state_.drifts[op->getResult(0)] = result;
  }

  void note_factor(Operation* op, ArrayRef<Drift> operands, const Drift& factor) {
    if (isa<math::ExpOp, math::Exp2Op>(op)) {
      if (found.rate.constant != 0 && found.rate.scalar != factor.latest.scalar) refuse(op);
      found.rate = {std::max(found.rate.constant, std::abs(factor.latest.constant)), factor.latest.scalar};
      found.is_bounded &= factor.latest.constant > 0 || factor.greatest_size <= 1;
    }
    if (isa<arith::MulFOp, math::FmaOp>(op) && factor.latest.constant < 0) {
      constexpr double kModerate = 0x1p32;
      for (const Drift& side : operands.take_front(2))
        found.is_bounded &= side.kind == Factor || side.greatest_size <= kModerate;
    }
  }

  void follow(scf::ForOp loop) {
    // Bounds only vanish and drifts only become unknown, so this ends.
    for (bool has_changed = true; has_changed;) {
      State before = state_;
      visit(loop.getBody());
      has_changed = before.join(state_);
      state_ = std::move(before);
    }
  }

  void follow(scf::IfOp branch) {
    State other = state_;
    visit(branch.thenBlock());
    std::swap(other, state_);
    visit(branch.elseBlock());
    state_.join(other);
  }

  void follow(ParallelOp loop) {
    if (loop_) return demand_none(loop);
    loop_ = loop;
    visit(loop.getBody());
    loop_ = nullptr;
  }

  // For each dimension of the tile, that of the parallel loop. A variable is one scalar of that loop.
  std::optional<DimMap> map_of(Operation* access, Value buffer) {
    if (!loop_ || (is_in(buffer, tile::Space::Variable) && !loop_->isAncestor(buffer.getDefiningOp())))
      return std::nullopt;
    return regular_map({access, buffer, tile::root_of(buffer), false}, loop_);
  }

  void follow(tile::LoadOp load) {
    Drift drift = read(load.getBuffer());
    const std::optional<DimMap> map = map_of(load, load.getBuffer());
    const bool is_regular = map && (map->empty() || (*map)[drift.axis] != kNoDim);
    if (is_regular && !map->empty() && !drift.is_none()) drift.axis = (*map)[drift.axis];
    if (!is_regular) drift = drift.is_none() ? Drift{} : Drift::unknown();
    state_.drifts[load] = drift;
  }

  void follow(tile::StoreOp store) {
    Drift drift = of(store.getValue());
    const std::optional<DimMap> map = map_of(store, store.getBuffer());
    if (map && !map->empty() && !drift.is_none()) {
      drift.axis = static_cast<int>(llvm::find(*map, drift.axis) - map->begin());
      if (std::cmp_equal(drift.axis, map->size())) drift = Drift::unknown();
    }
    drift.exact_if.reset();
    write(store, store.getBuffer(), drift, map.has_value());
  }

  void follow(tile::CopyOp copy) { write(copy, copy.getDestination(), read(copy.getSource()), true); }
  void follow(tile::FillOp fill) { write(fill, fill.getBuffer(), of(fill.getValue()), true); }

  void follow(tile::GemmOp gemm) {
    const auto [a, b] = std::pair(read(gemm.getA()), read(gemm.getB()));
    Drift terms = a.is_none() && b.is_none() ? Drift{} : Drift::unknown();
    if (gemm.batch_shape().empty() && a.is_none() != b.is_none()) {
      const int axis = b.is_none() ? 0 : 1;
      const Drift& factor = axis == 0 ? a : b;
      const bool is_turned = axis == 0 ? gemm.getTransposeA() : gemm.getTransposeB();
      if (falls(factor) && (factor.axis == axis) != is_turned)
        terms = {Factor, factor.latest, factor.previous, axis};
      found.scales_accumulator |= !gemm.getClear();
    }
    write(gemm, gemm.getC(), gemm.getClear() ? terms : sum(read(gemm.getC()), terms).without_bounds(), true);
  }

  void follow(tile::ReduceOp reduce) {
    const Value to = reduce.getDestination();
    const Drift terms = read(reduce.getSource());
    const Drift before = reduce.getAccumulate() ? read(to) : Drift{.kind = Zero};
    const bool is_of_rows = shape_of(reduce.getSource()).size() == 2 && shape_of(to) == rows_;
    const bool is_maximum = reduce.getKind() == tile::Reduction::Max && is_of_rows && terms.is_none();
    const Value source = View(reduce.getSource()).is_whole() ? reduce.getSource() : Value();
    if (is_maximum && before.is_maximum()) return write(reduce, to, update(reduce, 0, source), true);
    Drift result = terms.is_none() && before.is_none() ? Drift{} : Drift::unknown();
    if (is_maximum && before.is_none()) result.maximum_of = source;
    if (is_of_rows && falls(terms) && std::cmp_not_equal(terms.axis, reduce.getAxis()))
      result = sum(before, {Factor, terms.latest, terms.previous});
    write(reduce, to, result, true);
  }

  Operation* first_;
  ArrayRef<int64_t> rows_;
  ParallelOp loop_;
  State state_;
};

}  // namespace

FreeMaximum follow_maximum(Value vector, scf::ForOp loop) { return Follower(vector, loop).found; }

}  // namespace tlc
