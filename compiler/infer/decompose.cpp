// Leaves layout inference three kinds of statement: parallel loops whose subscripts of fragments are known
// for each iteration, and tensor-core products and partial reductions of whole ones. Asynchronous copies stay
// as they are.
//
//   tl.reduce max %s, %m axis 1 {accumulate}   ->   tl.partial_reduce max %s, %t axis 1
//                                                   tl.parallel { m(i) = max(m(i), t(i, 0)) }
//
// Any other access to a fragment, such as x(i, order(j)), goes to a shared copy of it.
#include "compiler/analysis/accesses.h"
#include "compiler/analysis/folding.h"
#include "compiler/analysis/resources.h"
#include "compiler/infer/fragment_uses.h"
#include "compiler/infer/staging.h"
#include "compiler/passes.h"
#include "compiler/rewrite/builders.h"

namespace tlc {
namespace {

using tile::Space;

// Whether an element may be written before another's copy has read it.
bool overlaps_itself(tile::CopyOp copy) {
  const View from(copy.getSource());
  const View to(copy.getDestination());
  if (from.root != to.root) return false;
  return is_fragment(from.root) || from.dims != to.dims || from.offsets != to.offsets;
}

void decompose_copy(tile::CopyOp copy) {
  if (copy.getUnit()) return;
  OpBuilder builder(copy);
  if (overlaps_itself(copy)) {
    const Value saved = tile::allocate_like(copy, copy.getSource(), Space::Fragment, "_saved");
    tile::build_copy_loop(builder, copy.getLoc(), copy.getSource(), saved);
    copy.getSourceMutable().assign(saved);
  }
  tile::build_copy_loop(builder, copy);
  copy.erase();
}

// Outside parallel loops one thread runs an atomic, and the others get its result from shared memory.
void share_result(tile::AtomicOp atomic) {
  const Value variable = atomic.getOld();
  if (!variable || atomic->getParentOfType<tile::ParallelOp>()) return;
  const Value posted = tile::allocate_for(
      atomic, tile::BufferType::get({1}, element_of(variable), Space::Shared), atomic.getBuffer(), "_old");
  atomic.getOldMutable().assign(posted);
  OpBuilder builder(atomic->getBlock(), std::next(atomic->getIterator()));
  const Location location = atomic.getLoc();
  const Value old = tile::load_element(builder, location, posted, tile::index_constant(builder, location, 0));
  tile::store_element(builder, location, old, variable, {});
}

Value without_low_bits(OpBuilder& builder, Location location, Value real) {
  const Value bits = arith::BitcastOp::create(builder, location, builder.getI32Type(), real);
  const Value mask = arith::ConstantIntOp::create(builder, location, -(1 << kTf32DroppedBits), 32);
  return arith::BitcastOp::create(builder, location, real.getType(),
                                  arith::AndIOp::create(builder, location, bits, mask));
}

void build_fill(OpBuilder& builder, Location location, Value value, Value buffer) {
  tile::build_parallel(builder, location, shape_of(buffer), [&](ValueRange indices) {
    tile::store_element(builder, location, value, buffer, indices);
  });
}

void decompose_fill(tile::FillOp fill) {
  OpBuilder builder(fill);
  build_fill(builder, fill.getLoc(), fill.getValue(), fill.getBuffer());
  fill.erase();
}

// A sum of outer products, so that the accumulator stays in registers. Taking several at once makes vectors
// of the accesses to a factor whose lines run along the depth.
void multiply_by_elements(tile::GemmOp gemm) {
  constexpr int64_t kStepsAtOnce = 4;
  OpBuilder builder(gemm);
  const Location location = gemm.getLoc();
  const Value c = gemm.getC();
  const Type sum_type = element_of(c);
  if (gemm.getClear())
    build_fill(builder, location,
               arith::ConstantOp::create(builder, location, builder.getZeroAttr(tile::scalar_type(sum_type))),
               c);
  auto constant = [&](int64_t value) { return tile::index_constant(builder, location, value); };
  const int64_t steps = std::gcd<int64_t>(gemm.k(), kStepsAtOnce);
  const Value zero = constant(0);
  const Value step = constant(steps);
  auto loop = scf::ForOp::create(builder, location, zero, constant(gemm.k()), step);
  builder.setInsertionPointToStart(loop.getBody());
  auto factor = [&](Value operand, ValueRange batch, Value outer, Value k, bool depth_first) {
    SmallVector<Value> at(batch.take_front(shape_of(operand).size() - 2));
    at.append({depth_first ? k : outer, depth_first ? outer : k});
    const Value element = tile::load_element(builder, location, operand, at);
    if (gemm.getTf32()) return without_low_bits(builder, location, element);
    return tile::convert(builder, location, element, element_of(operand), sum_type);
  };
  tile::build_parallel(builder, location, shape_of(c), [&](ValueRange indices) {
    Value sum = tile::load_element(builder, location, c, indices);
    for (int64_t ahead = 0; ahead < steps; ++ahead) {
      const Value k = builder.createOrFold<arith::AddIOp>(location, loop.getInductionVar(), constant(ahead));
      const Value a = factor(gemm.getA(), indices, indices.take_back(2)[0], k, gemm.getTransposeA());
      const Value b = factor(gemm.getB(), indices, indices.back(), k, !gemm.getTransposeB());
      sum =
          isa<mlir::FloatType>(sum_type)
              ? Value(math::FmaOp::create(builder, location, a, b, sum))
              : arith::AddIOp::create(builder, location, arith::MulIOp::create(builder, location, a, b), sum);
    }
    tile::store_element(builder, location, sum, c, indices);
  });
  gemm.erase();
}

void decompose_product(tile::GemmOp gemm) {
  const Value c = gemm.getC();
  if (!View(c).is_whole()) {
    OpBuilder builder(gemm);
    const Value whole = tile::allocate_like(gemm, c, Space::Fragment, "_part");
    if (!gemm.getClear()) tile::build_copy_loop(builder, gemm.getLoc(), c, whole);
    builder.setInsertionPointAfter(gemm);
    tile::build_copy_loop(builder, gemm.getLoc(), whole, c);
    gemm.getCMutable().assign(whole);
  }
  if (!gemm.getUnit()) multiply_by_elements(gemm);
}

void decompose_reduction(tile::ReduceOp reduce) {
  OpBuilder builder(reduce);
  const Location location = reduce.getLoc();
  const Value destination = reduce.getDestination();
  const Type element = element_of(destination);
  const Type working = isa<mlir::FloatType>(element) ? builder.getF32Type() : element;
  Value source = reduce.getSource();
  // Terms take the destination's type before they are widened again to be combined.
  const Type term = working == element ? element_of(source) : element;
  if (!is_fragment(source) || !View(source).is_whole() || term != element_of(source)) {
    const Value held = tile::allocate_for(
        reduce, tile::BufferType::get(shape_of(source), term, Space::Fragment), source, "_held");
    tile::build_copy_loop(builder, location, std::exchange(source, held), held);
  }
  const uint64_t axis = reduce.getAxis();
  SmallVector<int64_t> shape(shape_of(source));
  for (const auto [extent, kept] : llvm::zip_equal(shape, kept_dims(reduce)))
    if (kept == kNoDim) extent = 1;
  const Value reduced = tile::allocate_for(reduce, tile::BufferType::get(shape, working, Space::Fragment),
                                           source, "_" + stringifyReduction(reduce.getKind()));
  tile::PartialReduceOp::create(builder, location, reduce.getKind(), source, reduced, axis);
  tile::build_parallel(builder, location, shape_of(destination), [&](ValueRange indices) {
    SmallVector<Value> kept = indices;
    if (kept.size() < shape.size())
      kept.insert(kept.begin() + axis, tile::index_constant(builder, location, 0));
    Value result = tile::load_element(builder, location, reduced, kept);
    if (reduce.getAccumulate()) {
      const Value old = tile::convert(
          builder, location, tile::load_element(builder, location, destination, indices), element, working);
      result = tile::combine(builder, location, reduce.getKind(), working, old, result);
    }
    tile::store_element(builder, location, tile::convert(builder, location, result, working, element),
                        destination, indices);
  });
  reduce.erase();
}

// An element can be written in registers only if one iteration, known beforehand, does that.
bool is_regular(const Access& access, tile::ParallelOp loop) {
  if (!loop) return tile::buffer_type(access.root).elements() == 1;
  const std::optional<FragmentUse> use = fragment_use(access, loop);
  return use && (!access.writes || use->spans_loop);
}

void stage_irregular_accesses(tile::KernelOp kernel) {
  llvm::SetVector<std::pair<Operation*, Value>> irregular;
  for (const Access& access : accesses(kernel)) {
    if (!is_fragment(access.root) || !isa<tile::LoadOp, tile::StoreOp>(access.op)) continue;
    const auto loop = access.op->getParentOfType<tile::ParallelOp>();
    if (!is_regular(access, loop)) irregular.insert({loop ? loop : access.op, access.root});
  }
  for (auto [statement, fragment] : irregular) {
    remark(statement->getLoc(), "layouts")
        << "'" << tile::name_of(fragment) << "' goes through shared memory here: which iteration "
        << "of a parallel loop takes which element is not known until the kernel runs";
    stage_through_shared(statement, fragment);
  }
}

}  // namespace

LogicalResult decompose(tile::KernelOp kernel) {
  kernel.walk(decompose_copy);
  kernel.walk(share_result);
  kernel.walk(decompose_fill);
  kernel.walk(decompose_product);
  kernel.walk(decompose_reduction);
  stage_irregular_accesses(kernel);
  return choose_shared_layouts(kernel);
}

}  // namespace tlc
