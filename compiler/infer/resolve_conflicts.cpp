// Inserts the conversions that inference has left necessary. Layouts that differ only in register order
// need none in a loop, and a copy that is a mere renaming before a product. Otherwise the fragment goes
// through shared memory. So does the part of a reduction that crosses warps.
#include "compiler/analysis/products.h"
#include "compiler/analysis/resources.h"
#include "compiler/infer/fragment_uses.h"
#include "compiler/infer/staging.h"
#include "compiler/rewrite/builders.h"
#include "compiler/tile/remarks.h"

namespace tlc {
namespace {

using tile::ParallelOp;

void run_in(ParallelOp loop, const Layout& layout) {
  loop.setLayoutAttr(tile::LayoutAttr::get(loop.getContext(), layout));
}

// Replicas of an iteration would read such a buffer while its one owner writes it.
bool updates_memory(ParallelOp loop) {
  return llvm::any_of(accesses(loop), [&](const Access& access) {
    return is_in_memory(access.root) && !access.writes && writes(loop, access.root);
  });
}

void resolve_loop(ParallelOp loop) {
  const SmallVector<FragmentUse> uses = fragment_uses(loop);
  if (const auto* written = llvm::find_if(uses, std::mem_fn(&FragmentUse::writes)); written != uses.end()) {
    const std::optional<Layout> in_place = written->loop_layout(loop.getExtents().size());
    if (in_place && !scatters(loop, *in_place)) run_in(loop, *in_place);
  }
  const Layout layout = loop.getLayoutAttr().getValue();
  DenseSet<Value> staged;
  auto stage = [&](Value fragment) {
    if (!staged.insert(fragment).second) return;
    remark(loop.getLoc(), "layouts") << "'" << tile::name_of(fragment)
                                     << "' is converted to another layout here, through "
                                     << tile::buffer_type(fragment).elements() * element_bytes(fragment)
                                     << " bytes of shared memory";
    stage_through_shared(loop, fragment);
  };
  for (const FragmentUse& use : uses) {
    const std::optional<Layout> part = use.part_layout();
    if (!part || !part->same_owners(use.wanted_by(layout))) stage(use.fragment);
  }
  if (layout.replicas() == 1 || !updates_memory(loop)) return;
  for (const FragmentUse& use : uses)
    if (use.writes) stage(use.fragment);
}

void resolve_operand(tile::GemmOp gemm, mlir::OpOperand& operand, const Layout& wanted) {
  const Value fragment = operand.get();
  if (layout_of(fragment) == wanted) return;
  const bool is_accumulator = &operand == &gemm.getCMutable();
  const Value converted = tile::allocate_like(gemm, fragment, tile::Space::Fragment, "_converted");
  set_layout(converted, wanted, "operand of a product");
  OpBuilder builder(gemm);
  if (!is_accumulator || !gemm.getClear()) tile::build_copy_loop(builder, gemm.getLoc(), fragment, converted);
  builder.setInsertionPointAfter(gemm);
  if (is_accumulator) tile::build_copy_loop(builder, gemm.getLoc(), converted, fragment);
  operand.set(converted);
}

// Each warp leaves its partial result in shared memory, and every holder of a result combines them.
void resolve_reduction(tile::PartialReduceOp reduce) {
  const int axis = static_cast<int>(reduce.getAxis());
  const Value result = reduce.getDestination();
  const Layout holders = layout_of(result);
  Digits warps = layout_of(reduce.getSource()).digits(Axis::Warp);
  int64_t parts = 1;
  for (Digit& digit : warps)
    if (digit.dim == axis) digit.stride = std::exchange(parts, parts * digit.extent);
  if (parts == 1) return;

  SmallVector<int64_t> shape(shape_of(result));
  shape[axis] = parts;
  const Type element = element_of(result);
  const Value partial = tile::allocate_for(
      reduce, tile::BufferType::get(shape, element, tile::Space::Fragment), result, "_partial");
  set_layout(partial, Layout::fragment(holders.digits(Axis::Register), holders.digits(Axis::Lane), warps),
             "one result for each warp");
  reduce.getDestinationMutable().assign(partial);

  const Location location = reduce.getLoc();
  const Value exchange = tile::allocate_like(reduce, partial, tile::Space::Shared, "s");
  OpBuilder builder(reduce.getContext());
  builder.setInsertionPointAfter(reduce);
  run_in(tile::build_copy_loop(builder, location, partial, exchange), layout_of(partial));
  tile::build_parallel(builder, location, shape_of(result), [&](ValueRange indices) {
    SmallVector<Value> position = indices;
    Value total;
    for (int64_t part = 0; part < parts; ++part) {
      position[axis] = tile::index_constant(builder, location, part);
      const Value value = tile::load_element(builder, location, exchange, position);
      total = total ? tile::combine(builder, location, reduce.getKind(), element, total, value) : value;
    }
    tile::store_element(builder, location, total, result, indices);
  });
}

}  // namespace

void resolve_conflicts(tile::KernelOp kernel) {
  for (tile::GemmOp gemm : all_in<tile::GemmOp>(kernel)) {
    if (is_fragment(gemm.getA())) resolve_operand(gemm, gemm.getAMutable(), register_operand_layout(gemm));
    resolve_operand(gemm, gemm.getCMutable(), gemm.getLayoutAttr().getValue());
  }
  for (const tile::PartialReduceOp reduce : all_in<tile::PartialReduceOp>(kernel)) resolve_reduction(reduce);
  for (const ParallelOp loop : all_in<ParallelOp>(kernel)) resolve_loop(loop);
}

}  // namespace tlc
