// Loads once what a thread would read from a tensor again and again: in each iteration of a serial loop, or for
// each of its rows in a long parallel loop.
//
//   scf.for {                                          tl.parallel { held(j) = W(j) }
//     tl.parallel { y(i, j) = x(i, j) * W(j) }   ->    scf.for {
//   }                                                    tl.parallel { y(i, j) = x(i, j) * held(j) }
//                                                      }
#include "compiler/analysis/chunks.h"
#include "compiler/analysis/linear.h"
#include "compiler/analysis/resources.h"
#include "compiler/analysis/views.h"
#include "compiler/budget/registers.h"
#include "compiler/passes.h"
#include "compiler/rewrite/builders.h"
#include "compiler/target/registers.h"

namespace tlc {
namespace {

using tile::ParallelOp;

constexpr int64_t kMostRegisters = 32;

// The arithmetic within `scope` that leads from the loop's indices to the load's, and the load.
std::optional<llvm::SetVector<Operation*>> recipe_of(tile::LoadOp load, ParallelOp loop, Operation* scope) {
  llvm::SetVector<Operation*> recipe;
  const std::function<bool(Value)> add = [&](Value value) {
    Operation* op = value.getDefiningOp();
    if (!scope->isAncestor(value.getParentBlock()->getParentOp()) || recipe.contains(op)) return true;
    if (op == nullptr) return value.getParentBlock() == loop.getBody();
    return isa<arith::ArithDialect>(op->getDialect()) && llvm::all_of(op->getOperands(), add) && recipe.insert(op);
  };
  if (!llvm::all_of(load.getIndices(), add)) return std::nullopt;
  recipe.insert(load);
  return recipe;
}

class Holder {
 public:
  Holder(ParallelOp loop, int64_t& spare) : loop_(loop), layout_(loop.getLayoutAttr().getValue()), spare_(spare) {}

  void hold(tile::LoadOp load) {
    if (!is_global(load.getBuffer()) || writes(kernel_of(load), load.getBuffer())) return;
    Operation* scope = loop_;
    while (isa<scf::ForOp>(scope->getParentOp()) && recipe_of(load, loop_, scope->getParentOp())) scope = scope->getParentOp();
    const std::optional<llvm::SetVector<Operation*>> recipe = recipe_of(load, loop_, scope);
    if (!recipe) return;
    DimMap followed;
    SmallVector<int64_t> shape;
    for (const auto [dim, index] : llvm::enumerate(loop_.getBody()->getArguments())) {
      const bool varies = llvm::any_of(load.getIndices(), [&](Value at) { return depends_on(at, index); });
      followed.push_back(varies ? static_cast<int>(dim) : kNoDim);
      shape.push_back(varies ? loop_.getExtents()[dim] : 1);
    }
    const Layout layout = layout_.project(followed);
    const int64_t places = layout.size(Axis::Register);
    const int64_t registers = places / packing(element_of(load.getBuffer()), layout);
    if (registers > spare_ || (scope == loop_ && !reads_again(places))) return;
    spare_ -= registers;

    const Value held = tile::allocate_for(
        load, tile::BufferType::get(shape, element_of(load.getBuffer()), tile::Space::Fragment), load.getBuffer(), "_held");
    set_layout(held, layout, "loaded once for a loop");
    OpBuilder builder(scope);
    const Location location = load.getLoc();
    // Loads that share a loop can share their vectors.
    ParallelOp& filler = fillers_[{scope, followed}];
    if (!filler) filler = ParallelOp::create(builder, location, shape);
    filler.setLayoutAttr(alloc_of(held).getLayoutAttr());
    builder.setInsertionPointToEnd(filler.getBody());
    mlir::IRMapping mapping;
    mapping.map(loop_.getBody()->getArguments(), filler.getBody()->getArguments());
    for (Operation* op : *recipe) builder.clone(*op, mapping);
    tile::store_element(builder, location, mapping.lookup(load.getResult()), held, filler.getBody()->getArguments());

    builder.setInsertionPoint(load);
    SmallVector<Value> operands = {held};
    for (const auto [index, extent] : llvm::zip_equal(loop_.getBody()->getArguments(), shape))
      operands.push_back(extent > 1 ? index : tile::index_constant(builder, location, 0));
    load->setOperands(operands);
  }

 private:
  // ptxas itself shares loads within a loop that is unrolled, as one over fragments is.
  [[nodiscard]] bool reads_again(int64_t places) const {
    const int64_t iterations = layout_.size(Axis::Register);
    return is_rolled_ && iterations >= 2 * places && iterations <= kMaxRegisters;
  }

  ParallelOp loop_;
  Layout layout_;
  bool is_rolled_ = layout_.size(Axis::Register) > kUnrolledElements &&
                    llvm::none_of(accesses(loop_), [](const Access& access) { return is_fragment(access.root); });
  int64_t& spare_;
  std::map<std::pair<Operation*, DimMap>, ParallelOp> fillers_;
};

}  // namespace

LogicalResult hold_loads(tile::KernelOp kernel) {
  int64_t spare = std::min(kMostRegisters, register_plan(kernel).consumer - least_registers(kernel).weight - 2 * kScratchRegisters);
  for (ParallelOp loop : all_in<ParallelOp>(kernel)) {
    if (loop->getParentOfType<tile::RoleOp>().getRole() != tile::Role::Consumer) continue;
    Holder holder(loop, spare);
    for (const tile::LoadOp load : llvm::to_vector(loop.getOps<tile::LoadOp>())) holder.hold(load);
  }
  return success();
}

}  // namespace tlc
