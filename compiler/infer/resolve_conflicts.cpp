// Inserts the conversions that inference has left necessary, each by its cheapest route: a renaming of
// registers, shuffles within each warp, or shared memory. That also serves the part of a reduction that
// crosses warps.
#include "compiler/analysis/folding.h"
#include "compiler/analysis/products.h"
#include "compiler/analysis/resources.h"
#include "compiler/infer/conversions.h"
#include "compiler/infer/fragment_uses.h"
#include "compiler/infer/join_exchanges.h"
#include "compiler/passes.h"
#include "compiler/rewrite/builders.h"

namespace tlc {
namespace {

using tile::ParallelOp;

void run_in(ParallelOp loop, const Layout& layout) {
  loop.setLayoutAttr(tile::LayoutAttr::get(loop.getContext(), layout));
}

void resolve_operand(tile::GemmOp gemm, mlir::OpOperand& operand, const Layout& wanted) {
  const Value fragment = operand.get();
  if (layout_of(fragment) == wanted) return;
  const bool is_accumulator = &operand == &gemm.getCMutable();
  const Value converted = tile::allocate_like(gemm, fragment, tile::Space::Fragment, "_converted");
  set_layout(converted, wanted, "operand of a product");
  OpBuilder builder(gemm);
  if (!is_accumulator || !gemm.getClear())
    run_in(tile::build_copy_loop(builder, gemm.getLoc(), fragment, converted), wanted);
  builder.setInsertionPointAfter(gemm);
  if (is_accumulator) run_in(tile::build_copy_loop(builder, gemm.getLoc(), converted, fragment), wanted);
  operand.set(converted);
}

// Many parts are shared out among the lanes that hold one result.
std::optional<Layout> over_lanes(const Layout& holders, int axis, int64_t parts) {
  constexpr int64_t kManyParts = 16;
  Digits lanes;
  int64_t dealt = 1;
  for (const Digit& digit : holders.digits(Axis::Lane)) {
    const int64_t share = digit.is_replica() ? std::gcd(digit.extent, parts / dealt) : 1;
    lanes.push_back({share, axis, std::exchange(dealt, dealt * share)});
    lanes.push_back({digit.extent / share, digit.dim, digit.stride});
  }
  if (parts < kManyParts || dealt == 1) return std::nullopt;
  Digits registers = holders.digits(Axis::Register);
  registers.push_back({parts / dealt, axis, dealt});
  return Layout::fragment(registers, lanes, holders.digits(Axis::Warp));
}

// A cluster's barrier waits for all of a thread's stores, and empties L1. Posts need none: if each exchange
// has a part from every warp, no warp can come back to a slot before all have read it.
bool can_post(Value partial) {
  const Layout layout = layout_of(partial);
  return blocks_per_point(kernel_of(partial.getDefiningOp())) > 1 && element_bytes(partial) == 4 &&
         llvm::none_of(layout.digits(Axis::Warp), std::mem_fn(&Digit::is_replica)) &&
         llvm::all_of(llvm::enumerate(shape_of(partial)), [&](const auto& extent) {
           return layout.extent(static_cast<int>(extent.index())) == extent.value();
         });
}

// Each warp leaves its partial result in shared memory, and every holder of a result combines them.
void resolve_reduction(tile::PartialReduceOp reduce, SmallVector<Exchange>& exchanges) {
  const int axis = static_cast<int>(reduce.getAxis());
  const Value result = reduce.getDestination();
  const Layout holders = layout_of(result);
  Digits warps = layout_of(reduce.getSource()).digits(Axis::Warp);
  const DimMap kept = kept_dims(reduce);
  int64_t parts = 1;
  for (Digit& digit : warps)
    if (!digit.is_replica() && kept[digit.dim] == kNoDim)
      digit = {digit.extent, axis, std::exchange(parts, parts * digit.extent)};
  if (parts == 1 || shape_of(result)[axis] > 1) return;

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
  if (can_post(partial)) {
    alloc_of(exchange).setPosted(true);
    alloc_of(exchange).setSlots(2);
  }
  OpBuilder builder(reduce.getContext());
  builder.setInsertionPointAfter(reduce);
  const ParallelOp post = tile::build_copy_loop(builder, location, partial, exchange);
  run_in(post, layout_of(partial));
  exchanges.push_back({exchange, post});
  if (const std::optional<Layout> shared_out = over_lanes(holders, axis, parts)) {
    const Value gathered = tile::allocate_like(reduce, partial, tile::Space::Fragment, "_gathered");
    set_layout(gathered, *shared_out, "the results of all warps");
    const ParallelOp gather = tile::build_copy_loop(builder, location, exchange, gathered);
    run_in(gather, *shared_out);
    exchanges.back().gather = gather;
    const tile::Reduction kind = reduce.getKind();
    tile::PartialReduceOp::create(builder, location, tile::without_magnitude(kind), gathered, result, axis);
    return;
  }
  const ParallelOp combining =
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
  run_in(combining, holders);
}

}  // namespace

LogicalResult resolve_conflicts(tile::KernelOp kernel) {
  for (tile::GemmOp gemm : all_in<tile::GemmOp>(kernel)) {
    if (is_fragment(gemm.getA())) resolve_operand(gemm, gemm.getAMutable(), register_operand_layout(gemm));
    resolve_operand(gemm, gemm.getCMutable(), gemm.getLayoutAttr().getValue());
  }
  SmallVector<Exchange> exchanges;
  for (const tile::PartialReduceOp reduce : all_in<tile::PartialReduceOp>(kernel))
    resolve_reduction(reduce, exchanges);
  join_exchanges(exchanges);
  convert_for_loops(kernel);
  return choose_shared_layouts(kernel);
}

}  // namespace tlc
