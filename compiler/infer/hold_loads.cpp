// Loads once what a thread would read from a tensor again and again: in each iteration of a serial loop, or
// for each of its rows in a long parallel loop.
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
#include "compiler/infer/recipes.h"
#include "compiler/passes.h"
#include "compiler/rewrite/builders.h"
#include "compiler/target/registers.h"

namespace tlc {
namespace {

using tile::ParallelOp;

constexpr int64_t kMostRegisters = 32;

class Holder {
 public:
  Holder(ParallelOp loop, int64_t& spare)
      : loop_(loop), layout_(loop.getLayoutAttr().getValue()), spare_(spare) {}

  void hold(tile::LoadOp load) {
    if (!is_global(load.getBuffer()) || writes(kernel_of(load), load.getBuffer())) return;
    const ValueRange indices = loop_.getBody()->getArguments();
    DimMap followed;
    SmallVector<int64_t> shape;
    for (const auto [dim, index] : llvm::enumerate(indices)) {
      const bool varies = llvm::any_of(load.getIndices(), [&](Value at) { return depends_on(at, index); });
      followed.push_back(varies ? static_cast<int>(dim) : kNoDim);
      shape.push_back(varies ? loop_.getExtents()[dim] : 1);
    }
    const Layout layout = layout_.project(followed);
    const int64_t places = layout.size(Axis::Register);
    const int64_t registers = places / packing(element_of(load.getBuffer()), layout);
    Operation* first = loop_;
    while (isa<scf::ForOp>(first->getParentOp()) && recipe_of(load, first->getParentOp(), indices))
      first = first->getParentOp();
    const auto recipe = recipe_of(load, first, indices);
    if (!recipe || (first == loop_ && !reads_again(places)) || (places > 1 && registers > spare_ - taken_))
      return;
    if (first == loop_)
      taken_ += registers;
    else
      spare_ -= registers;

    const Value held = tile::allocate_for(
        load, tile::BufferType::get(shape, element_of(load.getBuffer()), tile::Space::Fragment),
        load.getBuffer(), "_held");
    set_layout(held, layout, "loaded once for a loop");
    OpBuilder builder(first);
    const Location location = load.getLoc();
    // Loads that share a loop can share their vectors.
    ParallelOp& filler = fillers_[{first, followed}];
    if (!filler) filler = ParallelOp::create(builder, location, shape);
    filler.setLayoutAttr(alloc_of(held).getLayoutAttr());
    builder.setInsertionPointToEnd(filler.getBody());
    mlir::IRMapping mapping;
    mapping.map(indices, filler.getBody()->getArguments());
    for (Operation* op : *recipe) builder.clone(*op, mapping);
    tile::store_element(builder, location, builder.clone(*load, mapping)->getResult(0), held,
                        filler.getBody()->getArguments());

    builder.setInsertionPoint(load);
    SmallVector<Value> operands = {held};
    for (const auto [index, extent] : llvm::zip_equal(indices, shape))
      operands.push_back(extent > 1 ? index : tile::index_constant(builder, location, 0));
    load->setOperands(operands);
  }

 private:
  // A chunk shares its loads, and in a loop that is unrolled ptxas shares some more.
  [[nodiscard]] bool reads_again(int64_t places) const {
    const int64_t iterations = layout_.size(Axis::Register);
    return iterations >= (is_rolled_ ? 2 : Chunks(loop_, layout_).width() * 4) * places &&
           iterations <= kMaxRegisters;
  }

  ParallelOp loop_;
  Layout layout_;
  bool is_rolled_ = layout_.size(Axis::Register) >
                    kUnrolledElements&& llvm::none_of(accesses(loop_), [](const Access& access) {
                      return is_fragment(access.root);
                    });
  int64_t& spare_;
  int64_t taken_ = 0;  // for this loop alone
  std::map<std::pair<Operation*, DimMap>, ParallelOp> fillers_;
};

}  // namespace

LogicalResult hold_loads(tile::KernelOp kernel) {
  int64_t spare = std::min(kMostRegisters, register_plan(kernel).consumer - least_registers(kernel).weight -
                                               2 * kScratchRegisters);
  for (ParallelOp loop : all_in<ParallelOp>(kernel)) {
    if (loop->getParentOfType<tile::RoleOp>().getRole() != tile::Role::Consumer) continue;
    Holder holder(loop, spare);
    for (const tile::LoadOp load : llvm::to_vector(loop.getOps<tile::LoadOp>())) holder.hold(load);
  }
  return success();
}

}  // namespace tlc
