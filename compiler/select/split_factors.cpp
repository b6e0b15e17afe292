// Multiplies f32 on the tensor cores. Three bf16 add up to each element of a factor exactly, and of their
// nine products the three least are under 2^-24 of the whole.
//
//   tl.gemm %a, %b, %c     ->     %a = %a0 + %a1 + %a2;  %b = %b0 + %b1 + %b2
//                                 %t = a2 b0 + a0 b2 + a1 b1 + a1 b0 + a0 b1 + a0 b0
//                                 if %t is not all finite { tl.gemm %a, %b, %t {clear} }
//                                 %c += %t
//
// The tensor cores truncate their sums, so they add only a short depth, the least terms first. An element
// that cannot be split, as an infinity or one near the smallest floats, gets a NaN for a part, and ordinary
// arithmetic then does the product again.
#include "compiler/select/split_factors.h"

#include <fmt/format.h>

#include "compiler/analysis/accesses.h"
#include "compiler/analysis/products.h"
#include "compiler/analysis/resources.h"
#include "compiler/budget/budget.h"
#include "compiler/passes.h"
#include "compiler/rewrite/builders.h"
#include "compiler/tile/placement.h"
#include "compiler/tile/remarks.h"

namespace tlc {
namespace {

using tile::GemmOp;
using tile::Space;

constexpr int64_t kLeastDepth = 16;
constexpr int64_t kMostDepth = 64;
using Parts = std::array<Value, 3>;

class Splitter {
 public:
  explicit Splitter(GemmOp gemm) : gemm_(gemm), builder_(gemm), location_(gemm.getLoc()) {}

  void run() {
    Operation* before = gemm_->getPrevNode();
    int64_t depth = kMostDepth;
    while (gemm_.k() % depth != 0) depth -= kLeastDepth;
    // A fragment has no run-time subscripts.
    const bool unrolls = is_fragment(gemm_.getA()) || is_fragment(gemm_.getB());
    const int64_t unrolled = unrolls || 2 * depth >= gemm_.k() ? gemm_.k() : 0;
    for (int64_t start = 0; start < unrolled; start += depth)
      multiply(constant(start), depth, gemm_.getClear() && start == 0);
    if (unrolled == 0) {
      if (gemm_.getClear()) tile::FillOp::create(builder_, location_, real(0), gemm_.getC());
      const Value zero = constant(0);
      const Value step = constant(depth);
      auto loop = scf::ForOp::create(builder_, location_, zero, constant(gemm_.k()), step);
      builder_.setInsertionPointToStart(loop.getBody());
      multiply(loop.getInductionVar(), depth, false);
    }
    // A product that starts afresh can be done again as a whole, which saves barriers.
    if (gemm_.getClear()) {
      builder_.setInsertionPoint(gemm_);
      multiply_again_unless_finite(gemm_.getA(), gemm_.getB(), gemm_.getC());
    }
    for (Operation* op = gemm_->getPrevNode(); op != before; op = op->getPrevNode())
      if (is_statement(op)) place_like(op, gemm_);
    gemm_.erase();
  }

 private:
  Value constant(int64_t value) { return tile::index_constant(builder_, location_, value); }
  Value real(float value) {
    return arith::ConstantOp::create(builder_, location_, builder_.getF32FloatAttr(value));
  }

  Value part_of_depth(Value factor, bool depth_first, Value start, int64_t depth) {
    if (depth == gemm_.k()) return factor;
    const View view(factor);
    SmallVector<Value> starts(view.shape.size(), constant(0));
    const size_t depth_dim = starts.size() - (depth_first ? 2 : 1);
    starts[depth_dim] = start;
    SmallVector<int64_t> sizes(shape_of(view.root).size());
    for (const auto [dim, root_dim] : llvm::enumerate(view.dims))
      sizes[root_dim] = dim == depth_dim ? depth : view.shape[dim];
    return tile::SliceOp::create(builder_, location_, view.root, view.locate(builder_, location_, starts),
                                 sizes);
  }

  Value nan_unless_bf16(Value value) {
    const Value bits = arith::BitcastOp::create(builder_, location_, builder_.getI32Type(), value);
    const Value low = arith::AndIOp::create(builder_, location_, bits,
                                            arith::ConstantIntOp::create(builder_, location_, 0xffff, 32));
    const Value is_lost = tile::convert(builder_, location_, low, low.getType(), builder_.getI1Type());
    return arith::SelectOp::create(builder_, location_, is_lost, real(NAN), value);
  }

  Parts split(Value factor, Space space) {
    const Type bf16 = builder_.getBF16Type();
    Parts parts;
    for (auto [number, part] : llvm::enumerate(parts))
      part = tile::allocate_for(gemm_, tile::BufferType::get(shape_of(factor), bf16, space), factor,
                                "_bf16_" + llvm::Twine(number));
    tile::build_parallel(builder_, location_, shape_of(factor), [&](ValueRange indices) {
      Value rest = tile::load_element(builder_, location_, factor, indices);
      for (const Value part : parts) {
        const bool is_last = part == parts.back();
        const Value rounded =
            arith::TruncFOp::create(builder_, location_, bf16, is_last ? nan_unless_bf16(rest) : rest);
        tile::store_element(builder_, location_, rounded, part, indices);
        if (!is_last)
          rest = arith::SubFOp::create(builder_, location_, rest,
                                       arith::ExtFOp::create(builder_, location_, rest.getType(), rounded));
      }
    });
    return parts;
  }

  void product(Value a, Value b, Value c, bool clears) {
    auto copy = cast<GemmOp>(builder_.clone(*gemm_));
    copy->setOperands({a, b, c});
    copy->removeDiscardableAttr(tile::kPlacement);
    copy.setClear(clears);
  }

  void multiply_again_unless_finite(Value a, Value b, Value sum) {
    const SmallVector<int64_t> ones(shape_of(sum).size(), 1);
    const Value size = tile::allocate_for(
        gemm_, tile::BufferType::get(ones, element_of(sum), Space::Fragment), sum, "_size");
    tile::ReduceOp::create(builder_, location_, tile::Reduction::AbsSum, sum, size, 0, false);
    const Value total =
        tile::load_element(builder_, location_, size, SmallVector<Value>(ones.size(), constant(0)));
    const Value failed =
        arith::CmpFOp::create(builder_, location_, arith::CmpFPredicate::UGE, total, real(INFINITY));
    auto branch = scf::IfOp::create(builder_, location_, failed, false);
    branch->setAttr(tile::kRare, builder_.getUnitAttr());
    const OpBuilder::InsertionGuard guard(builder_);
    builder_.setInsertionPointToStart(branch.thenBlock());
    product(a, b, sum, true);
  }

  void multiply(Value start, int64_t depth, bool clears) {
    const Value a = part_of_depth(gemm_.getA(), gemm_.getTransposeA(), start, depth);
    const Value b = part_of_depth(gemm_.getB(), !gemm_.getTransposeB(), start, depth);
    const Value c = gemm_.getC();
    const Parts b_parts = split(b, Space::Shared);
    const Parts a_parts = split(a, Space::Fragment);
    const Value sum = clears ? c : tile::allocate_like(gemm_, c, Space::Fragment, "_step");
    for (const auto [of_a, of_b] : {std::pair(2, 0), {0, 2}, {1, 1}, {1, 0}, {0, 1}, {0, 0}})
      product(a_parts.at(of_a), b_parts.at(of_b), sum, of_a == 2);
    if (!gemm_.getClear()) multiply_again_unless_finite(a, b, sum);
    if (clears) return;
    tile::build_parallel(builder_, location_, shape_of(c), [&](ValueRange indices) {
      const Value old = tile::load_element(builder_, location_, c, indices);
      const Value total = arith::AddFOp::create(builder_, location_, old,
                                                tile::load_element(builder_, location_, sum, indices));
      tile::store_element(builder_, location_, total, c, indices);
    });
  }

  GemmOp gemm_;
  OpBuilder builder_;
  Location location_;
};

}  // namespace

std::optional<std::string> split_obstacle(GemmOp gemm, const Target& target) {
  if (!kernel_of(gemm).getFusedMath().value_or(true)) return "fused_math is off";
  if (gemm.m() % kMmaRows != 0 || gemm.n() % kMmaColumns != 0 || gemm.k() % kLeastDepth != 0)
    return fmt::format("they need M, N, K in multiples of 16, 8, 16, and it is {} x {} x {}", gemm.m(),
                       gemm.n(), gemm.k());
  // Slower tensor cores take longer for six products than the FMA units for one.
  constexpr int kLeastFlops = 2048;
  if (target.tensor_flops_per_cycle < kLeastFlops)
    return "on this target that is slower, without the option tf32";
  return std::nullopt;
}

LogicalResult split_factors(tile::KernelOp kernel, const Budget& budget) {
  const std::string refusal = "this product of f32 does not use tensor cores";
  SmallVector<Claim> claims;
  for (GemmOp gemm : all_in<GemmOp>(kernel)) {
    if (!element_of(gemm.getA()).isF32() || gemm.getTf32()) continue;
    if (const std::optional<std::string> reason = split_obstacle(gemm, target_of(gemm))) {
      remark(gemm.getLoc(), "tensor_cores") << refusal << ": " << *reason;
      continue;
    }
    claims.push_back({.change = [=](const mlir::IRMapping& to) { Splitter(mapped(to, gemm)).run(); },
                      .location = gemm.getLoc(),
                      .technique = "tensor_cores",
                      .refusal = refusal});
  }
  budget.grant(claims, {.scratch_registers = 0});
  return success();
}

}  // namespace tlc
