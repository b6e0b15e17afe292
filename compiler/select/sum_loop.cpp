#include "compiler/select/sum_loop.h"

#include "compiler/analysis/liveness.h"
#include "compiler/analysis/resources.h"
#include "compiler/rewrite/builders.h"
#include "compiler/tile/placement.h"

namespace tlc {
namespace {

bool has_outside_effects(Operation* op) {
  return contains<tile::PrintOp, tile::CheckOp>(op) || llvm::any_of(accesses(op), [](const Access& access) {
           return access.writes && is_global(access.root);
         });
}

}  // namespace

SumLoop SumLoop::of(tile::KernelOp kernel) {
  SumLoop found;
  for (const scf::ForOp loop : points_of(kernel).getOps<scf::ForOp>())
    if (pipeline_of(loop) && contains<tile::GemmOp>(loop)) found.loop = loop;
  if (!found.loop) return {.obstacle = "the kernel has no outermost pipelined loop of products"};
  // Every block repeats what precedes the loop.
  for (Operation* op = found.loop; op != nullptr; op = op->getPrevNode())
    if (has_outside_effects(op)) return {.obstacle = "something is stored or printed before the loop ends"};
  for (const Access& access : accesses(found.loop)) {
    if (!writes(found.loop, access.root)) continue;
    const Liveness liveness(access.root);
    if (liveness.fate(found.loop) != Fate::Read && !liveness.is_live_after(found.loop)) continue;
    auto gemm = dyn_cast<tile::GemmOp>(access.op);
    if (!gemm || gemm.getC() != access.root || gemm.getClear())
      return {.obstacle = fmt::format("'{}' passes between iterations and is no plain accumulator",
                                      tile::name_of(access.root))};
    found.accumulators.insert(access.root);
  }
  return found;
}

void SumLoop::narrow(Value part, Value parts) const {
  scf::ForOp whole = loop;
  OpBuilder builder(whole);
  const Location location = whole.getLoc();
  const Value zero = tile::index_constant(builder, location, 0);
  const Value helps = arith::CmpIOp::create(builder, location, arith::CmpIPredicate::ne, part, zero);
  OpBuilder clearing = scf::IfOp::create(builder, location, helps, false).getThenBodyBuilder();
  for (const Value accumulator : accumulators) {
    const Type type = tile::scalar_type(element_of(accumulator));
    tile::FillOp::create(clearing, location,
                         arith::ConstantOp::create(clearing, location, clearing.getZeroAttr(type)),
                         accumulator);
  }
  const Value span =
      builder.createOrFold<arith::SubIOp>(location, whole.getUpperBound(), whole.getLowerBound());
  const Value steps = builder.createOrFold<arith::CeilDivSIOp>(
      location, builder.createOrFold<arith::MaxSIOp>(location, span, zero),
      builder.createOrFold<arith::MulIOp>(location, whole.getStep(), parts));
  const Value length = builder.createOrFold<arith::MulIOp>(location, steps, whole.getStep());
  const Value start = builder.createOrFold<arith::AddIOp>(
      location, builder.createOrFold<arith::MulIOp>(location, part, length), whole.getLowerBound());
  whole.setLowerBound(start);
  whole.setUpperBound(builder.createOrFold<arith::MinSIOp>(
      location, builder.createOrFold<arith::AddIOp>(location, start, length), whole.getUpperBound()));
}

}  // namespace tlc
