#include "dsl/composition.h"

namespace tl::detail {

Operation* for_each_index(const std::vector<int64_t>& extents, SourceLocation where,
                          llvm::function_ref<void(const Index&)> body) {
  Body loop = open(ParallelHeader{extents, where});
  Operation* op = Builder::current(where).scope()->op;
  Index index;
  for (const Expr& position : loop.indices()) index.emplace_back(position, where);
  body(index);
  loop.close();
  return op;
}

void as_one_statement(SourceLocation where, llvm::function_ref<void()> body) { when({true, where}, body); }

Buffer allocate_for(const Buffer& origin, const std::string& suffix, tile::Space space, DType dtype,
                    const std::vector<int64_t>& shape, SourceLocation where) {
  const Value root = root_of(origin, where);
  const Handle tile = allocate(space, dtype, shape, name_of(origin, where) + suffix, where);
  tile->value.getDefiningOp<tile::AllocOp>().setOrigin(
      StringRef(root ? tile::origin_of(root) : name_of(origin, where)));
  return Buffer(tile);
}

std::string name_of(const Buffer& buffer, SourceLocation where) {
  const Value root = root_of(buffer, where);
  return root ? tile::name_of(root) : "computed";
}

std::string type_text(const Buffer& buffer, SourceLocation where) {
  if (!is_view(buffer)) return tile::describe(value_of(buffer, where).getType());
  std::vector<std::string> extents;
  for (const int64_t extent : buffer.shape())
    extents.push_back(extent == Buffer::kDynamic ? "?" : std::to_string(extent));
  return fmt::format("view {}[{}]", describe(buffer.dtype()), fmt::join(extents, ", "));
}

std::string label(const Buffer& buffer, SourceLocation where) {
  return fmt::format("'{}' ({})", name_of(buffer, where), type_text(buffer, where));
}

void demand_constant_shape(const char* function, const Buffer& buffer, SourceLocation where) {
  if (buffer.shape().empty())
    fail(where, fmt::format("{} works on tiles, and '{}' is one element", function, name_of(buffer, where)));
  if (llvm::is_contained(buffer.shape(), Buffer::kDynamic)) {
    fail(where,
         fmt::format(
             "{} needs a constant shape, and that of {} is bound at launch; slice it with block or range",
             function, label(buffer, where)));
  }
}

void demand_box(const char* function, const Buffer& buffer, SourceLocation where) {
  if (Builder::current(where).scope()->gap->getParentOfType<tile::ParallelOp>())
    fail(where,
         fmt::format("{} cannot stand in a parallel loop, which holds only scalar work; move it outside",
                     function));
  demand_constant_shape(function, buffer, where);
}

void demand_shape(const char* function, const Buffer& buffer, const std::vector<int64_t>& shape,
                  SourceLocation where) {
  demand_box(function, buffer, where);
  if (buffer.shape() != shape)
    fail(where, fmt::format("{} needs the shape [{}] here, not {}", function, fmt::join(shape, ", "),
                            label(buffer, where)));
}

void demand_axis(const char* function, const Buffer& source, int axis, SourceLocation where) {
  demand_box(function, source, where);
  if (axis < 0 || axis >= std::ssize(source.shape()))
    fail(where, fmt::format("{} has no axis {}", label(source, where), axis));
}

void demand_indices(const char* function, const Buffer& destination, int64_t count, SourceLocation where) {
  const DType dtype = destination.dtype();
  if (is_float(dtype) || has_4_bits(dtype) ||
      !llvm::isUIntN(std::min(bit_width(dtype) - (is_unsigned(dtype) ? 0 : 1), 32), count - 1))
    fail(where, fmt::format("{} gives integers up to {}, which {} cannot hold", function, count - 1,
                            label(destination, where)));
}

std::vector<int64_t> resized(std::vector<int64_t> shape, int axis, int64_t extent) {
  shape[axis] = extent;
  return shape;
}

Buffer with_kept_dims(const char* function, const Buffer& destination, const Buffer& source, const Axes& axes,
                      SourceLocation where) {
  if (axes.list.empty()) fail(where, fmt::format("{} needs an axis", function));
  std::vector<int64_t> kept = source.shape();
  for (const int axis : axes.list) {
    demand_axis(function, source, axis, where);
    if (llvm::count(axes.list, axis) > 1)
      fail(where, fmt::format("{} is given axis {} twice", function, axis));
    kept[axis] = 1;
  }
  std::vector<int64_t> dropped;
  for (const auto [dim, extent] : llvm::enumerate(kept))
    if (!llvm::is_contained(axes.list, static_cast<int>(dim))) dropped.push_back(extent);
  if (dropped.empty()) dropped = {1};
  if (destination.shape() != kept && destination.shape() != dropped) {
    fail(where, fmt::format("reducing {} along {} {} gives [{}], which does not match {}",
                            label(source, where), axes.list.size() > 1 ? "axes" : "axis",
                            fmt::join(axes.list, ", "), fmt::join(dropped, ", "), label(destination, where)));
  }
  return destination.reshaped(kept, where);
}

}  // namespace tl::detail
