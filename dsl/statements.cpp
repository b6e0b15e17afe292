// The statements on whole tiles. Where an operation cannot take a view, it gets a tile of its own.
#include "compiler/analysis/accesses.h"
#include "dsl/composition.h"
#include "dsl/nibbles.h"

namespace tl {
using namespace detail;
namespace {

using tile::Space;

Buffer stored(const Buffer& source, Space space, DType dtype, SourceLocation where) {
  const Buffer tile = allocate_for(source, "_stored", space, dtype, source.shape(), where);
  copy(source, tile, where);
  return tile;
}

// Runs a statement on a fragment that stands for its destination.
void through_fragment(const Buffer& destination, bool reads, SourceLocation where,
                      llvm::function_ref<void(const Buffer&)> statement) {
  const Buffer result = allocate_for(destination, "_result", Space::Fragment,
                                     unpacked_type(destination.dtype()), destination.shape(), where);
  if (reads) copy(destination, result, where);
  statement(result);
  copy(result, destination, where);
}

void copy_elements(const Buffer& source, const Buffer& destination, SourceLocation where) {
  Operation* loop = for_each_index(source.shape(), where, [&](const Index& index) {
    destination.element(index) = {element_as(destination.dtype(), source, index), where};
  });
  const Value target = root_of(destination, where);
  if (llvm::none_of(accesses(loop),
                    [&](const Access& access) { return access.root == target && !access.writes; }))
    return;
  // The whole source is read first.
  loop->erase();
  as_one_statement(
      where, [&] { copy(stored(source, Space::Fragment, destination.dtype(), where), destination, where); });
}

void reduce(tile::Reduction kind, const Buffer& source, const Buffer& destination, const Axes& axes,
            ReduceOptions options, SourceLocation where) {
  const Buffer kept = with_kept_dims("a reduction", destination, source, axes, where);
  const Buffer result = axes.list.size() > 1 ? kept : destination;
  const auto reduce_into = [&](const Buffer& tile) {
    const Buffer terms =
        is_view(source) ? stored(source, Space::Fragment, unpacked_type(source.dtype()), where) : source;
    Builder& builder = Builder::current(where);
    const SmallVector<Value> values = builder.values(where, {terms.node(), tile.node()});
    builder.statement<tile::ReduceOp>(where, kind, values[0], values[1],
                                      static_cast<uint64_t>(axes.list.front()), !options.clear);
  };
  if (!is_view(source) && !is_view(result)) return reduce_into(result);
  as_one_statement(where, [&] {
    if (is_view(result))
      through_fragment(result, !options.clear, where, reduce_into);
    else
      reduce_into(result);
  });
}

// A 4-bit factor takes the type of the other.
DType factor_type(const Buffer& factor, const Buffer& other) {
  if (!has_4_bits(factor.dtype())) return factor.dtype();
  if (!has_4_bits(other.dtype()) && (factor.dtype() != e2m1 || is_float(other.dtype())))
    return factor.dtype() == i4 && other.dtype() == u8 ? i8 : other.dtype();
  return factor.dtype() == e2m1 || other.dtype() == e2m1 ? bf16 : i8;
}

}  // namespace

void copy(const Buffer& source, const Buffer& destination, SourceLocation where) {
  if (!is_view(source) && !is_view(destination)) {
    Builder& builder = Builder::current(where);
    const SmallVector<Value> values = builder.values(where, {source.node(), destination.node()});
    builder.statement<tile::CopyOp>(where, values[0], values[1]);
    return;
  }
  demand_box("copy", source, where);
  demand_shape("copy", destination, source.shape(), where);
  if (const std::optional<Buffer> bytes = bytes_of(destination))
    return copy(packed(destination.dtype(), source, where), *bytes, where);
  // An order that both have, or that would part the elements of a byte, is undone on both sides.
  if (const Mapping* to = destination.node()->mapping.get();
      to != nullptr && to->base && !to->dims.empty() &&
      (has_4_bits(destination.dtype()) || (is_view(source) && source.node()->mapping->dims == to->dims))) {
    return copy(source.permuted(inverse(to->dims), where), *to->base, where);
  }
  copy_elements(source, destination, where);
}

void fill(const Buffer& buffer, const Operand& value, SourceLocation where) {
  if (is_view(buffer)) {
    demand_box("fill", buffer, where);
    const Expr element(
        as(has_4_bits(buffer.dtype()) ? value.node()->dtype : buffer.dtype(), value.node(), where));
    return copy(computed(
                    element.dtype(), buffer.shape(), [=](const Index&) { return element; }, where),
                buffer, where);
  }
  Builder& builder = Builder::current(where);
  const SmallVector<Value> values =
      builder.values(where, {as(buffer.dtype(), value.node(), where), buffer.node()});
  builder.statement<tile::FillOp>(where, values[0], values[1]);
}

void clear(const Buffer& buffer, SourceLocation where) { fill(buffer, 0, where); }

void gemm(const Buffer& a, const Buffer& b, const Buffer& c, const GemmOptions& options,
          SourceLocation where) {
  GemmOptions turned = options;
  if (const std::optional<Buffer> base = transpose_of(a)) {
    turned.transpose_a = !options.transpose_a;
    return gemm(*base, b, c, turned, where);
  }
  if (const std::optional<Buffer> base = transpose_of(b)) {
    turned.transpose_b = !options.transpose_b;
    return gemm(a, *base, c, turned, where);
  }
  if (const std::optional<Buffer> base = transpose_of(c)) {
    turned.transpose_a = !options.transpose_b;
    turned.transpose_b = !options.transpose_a;
    return gemm(b, a, *base, turned, where);  // NOLINT(readability-suspicious-call-argument)
  }
  if (is_view(a) || is_view(b) || is_view(c)) {
    for (const Buffer& operand : {a, b, c}) demand_box("gemm", operand, where);
    return as_one_statement(where, [&] {
      const Buffer second = is_view(b) ? stored(b, Space::Shared, factor_type(b, a), where) : b;
      const Buffer first = is_view(a) ? stored(a, Space::Fragment, factor_type(a, b), where) : a;
      const auto multiply = [&](const Buffer& sum) { gemm(first, second, sum, options, where); };
      if (is_view(c))
        through_fragment(c, !options.clear, where, multiply);
      else
        multiply(c);
    });
  }
  Builder& builder = Builder::current(where);
  const SmallVector<Value> values = builder.values(where, {a.node(), b.node(), c.node()});
  tile::WarpPolicyAttr policy;
  if (options.policy)
    policy = tile::WarpPolicyAttr::get(builder.context(), static_cast<tile::WarpPolicy>(*options.policy));
  builder.statement<tile::GemmOp>(where, values[0], values[1], values[2], options.transpose_a,
                                  options.transpose_b, options.clear, options.tf32, policy, nullptr, nullptr);
}

void reduce_sum(const Buffer& source, const Buffer& destination, const Axes& axes, ReduceOptions options,
                SourceLocation where) {
  reduce(tile::Reduction::Sum, source, destination, axes, options, where);
}
void reduce_max(const Buffer& source, const Buffer& destination, const Axes& axes, ReduceOptions options,
                SourceLocation where) {
  reduce(tile::Reduction::Max, source, destination, axes, options, where);
}
void reduce_min(const Buffer& source, const Buffer& destination, const Axes& axes, ReduceOptions options,
                SourceLocation where) {
  reduce(tile::Reduction::Min, source, destination, axes, options, where);
}
void reduce_abssum(const Buffer& source, const Buffer& destination, const Axes& axes, ReduceOptions options,
                   SourceLocation where) {
  reduce(tile::Reduction::AbsSum, source, destination, axes, options, where);
}
void reduce_absmax(const Buffer& source, const Buffer& destination, const Axes& axes, ReduceOptions options,
                   SourceLocation where) {
  reduce(tile::Reduction::AbsMax, source, destination, axes, options, where);
}

}  // namespace tl
