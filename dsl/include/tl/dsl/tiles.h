// Tensors, tiles and their slices, and the operations on whole tiles.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "tl/dsl/expr.h"

namespace tl {

// As a subscript: the whole of a dimension whose extent is a constant.
inline constexpr struct All {
} all;  // NOLINT(readability-identifier-naming)

// A subscript that keeps its dimension.
struct Range {
  Range(All /*all*/, SourceLocation where = SourceLocation::current()) : offset(0, where) {}
  Range(Operand offset, int64_t size) : offset(std::move(offset)), size(size) {}

  Operand offset;
  std::optional<int64_t> size;  // none for `all`
};

// `size` elements from `offset` on.
inline Range range(const Operand& offset, Extent size) { return {offset, size.value}; }
// `size` elements from `index * size` on.
Range block(const Operand& index, Extent size);

// An index, which drops its dimension, or a range.
struct Subscript {
  Subscript(Operand index) : offset(std::move(index)) {}
  Subscript(const Range& span) : offset(span.offset), is_range(true), size(span.size) {}

  Operand offset;
  bool is_range = false;
  std::optional<int64_t> size;
};

struct TileShape {
  TileShape(std::initializer_list<Extent> list) {
    for (const Extent& extent : list) extents.push_back(extent.value);
  }
  TileShape(std::vector<int64_t> extents) : extents(std::move(extents)) {}

  std::vector<int64_t> extents;
};

// A tensor, a tile, or a slice or view of one. A copy of this object names the same memory.
class Buffer {
 public:
  static constexpr int64_t kDynamic = -1;

  explicit Buffer(detail::Handle node) : node_(std::move(node)) {}
  Buffer(const Buffer&) = default;
  ~Buffer() = default;
  void operator=(const volatile Buffer&) volatile = delete;
  template <class T>
  void operator=(const T& /*value*/) {  // NOLINT(misc-unconventional-assign-operator)
    static_assert(detail::kAllowed<T>,
                  "a tile, tensor or slice cannot be assigned or swapped; use tl::copy or tl::fill");
  }

  // An Element if every subscript is an index, and otherwise a slice without the indexed dimensions.
  template <class... Rest>
  auto operator()(const Operand& first, const Rest&... rest) const {
    if constexpr ((std::convertible_to<Rest, Range> || ...))
      return slice({Subscript{first}, subscript(rest, first.where())...});
    else
      return element({first, Operand(rest, first.where())...});
  }
  template <class... Rest>
  Buffer operator()(const Range& first, const Rest&... rest) const {
    return slice({subscript(first, {}), subscript(rest, first.offset.where())...});
  }

  // The element of a tensor of rank 0.
  Element operator()(SourceLocation where = SourceLocation::current()) const { return element({}, where); }

  // The same, for code that serves any rank.
  [[nodiscard]] Element element(const std::vector<Operand>& indices,
                                SourceLocation where = SourceLocation::current()) const;
  [[nodiscard]] Buffer slice(const std::vector<Subscript>& subscripts) const;

  // Views: the same elements under other indices. Dimension d of a permuted view is dimension dims[d] of
  // this.
  [[nodiscard]] Buffer permuted(const std::vector<int>& dims,
                                SourceLocation where = SourceLocation::current()) const;
  // With the last two dimensions swapped.
  [[nodiscard]] Buffer transposed(SourceLocation where = SourceLocation::current()) const;
  // In row-major order.
  [[nodiscard]] Buffer reshaped(const TileShape& shape,
                                SourceLocation where = SourceLocation::current()) const;

  [[nodiscard]] DType dtype() const;
  // An extent that is bound at launch is kDynamic.
  [[nodiscard]] const std::vector<int64_t>& shape() const;
  // Also where it is bound at launch, for a whole tensor.
  [[nodiscard]] Expr extent(size_t dim, SourceLocation where = SourceLocation::current()) const;
  [[nodiscard]] const detail::Handle& node() const { return node_; }

 private:
  template <class T>
  static Subscript subscript(const T& value, SourceLocation where) {
    if constexpr (std::convertible_to<T, Range>) {
      const Range& span = value;
      return span;
    } else {
      return Operand(value, where);
    }
  }

  detail::Handle node_;
};

// A tile in shared memory, or one spread over the registers of the block's threads. Contents start
// undefined. Without a name it takes that of the C++ variable, if the source file can be read.
Buffer alloc_shared(DType dtype, const TileShape& shape, const std::string& name = "",
                    SourceLocation where = SourceLocation::current());
Buffer alloc_fragment(DType dtype, const TileShape& shape, const std::string& name = "",
                      SourceLocation where = SourceLocation::current());

// A tile that is stored nowhere: wherever an element is read, the function computes it from its indices.
Buffer computed(DType dtype, const std::vector<int64_t>& shape,
                std::function<Expr(const std::vector<Operand>&)> function,
                SourceLocation where = SourceLocation::current());
// computed(f32, {m, n}, [&](Expr i, Expr j) { return x(i, j) * x(i, j); })
template <size_t N, class Function>
Buffer computed(DType dtype, const Extent (&shape)[N], Function function,  // NOLINT(*-avoid-c-arrays)
                SourceLocation where = SourceLocation::current()) {
  return [&]<size_t... I>(std::index_sequence<I...>) {
    const auto formula = [function](const std::vector<Operand>& at) -> Expr {
      return function(Expr(at[I].node())...);
    };
    return computed(dtype, std::vector<int64_t>{shape[I].value...}, formula, where);
  }(std::make_index_sequence<N>());
}

// The shapes must be equal; elements are converted as by `cast`.
void copy(const Buffer& source, const Buffer& destination, SourceLocation where = SourceLocation::current());
void fill(const Buffer& buffer, const Operand& value, SourceLocation where = SourceLocation::current());
void clear(const Buffer& buffer, SourceLocation where = SourceLocation::current());

// How warps divide the accumulator: both ways, each taking whole rows, or each taking whole columns.
enum class WarpPolicy : uint8_t { square, full_row, full_column };

struct GemmOptions {
  bool transpose_a = false;
  bool transpose_b = false;
  std::optional<WarpPolicy> policy = std::nullopt;
  bool clear = false;  // c = a b instead of c += a b
  bool tf32 = false;   // f32 factors may lose their low 13 bits, which lets tensor cores multiply them
};
void gemm(const Buffer& a, const Buffer& b, const Buffer& c, const GemmOptions& options = {},
          SourceLocation where = SourceLocation::current());

struct ReduceOptions {
  bool clear = true;  // if not, the old destination is combined in once
};
// One axis, or several in braces.
struct Axes {
  Axes(int axis) : list{axis} {}
  Axes(std::initializer_list<int> axes) : list(axes) {}
  Axes(std::vector<int> axes) : list(std::move(axes)) {}

  std::vector<int> list;
};
// The destination has the source's shape without the axes, or with extent 1 there.
void reduce_sum(const Buffer& source, const Buffer& destination, const Axes& axes, ReduceOptions options = {},
                SourceLocation where = SourceLocation::current());
void reduce_max(const Buffer& source, const Buffer& destination, const Axes& axes, ReduceOptions options = {},
                SourceLocation where = SourceLocation::current());
void reduce_min(const Buffer& source, const Buffer& destination, const Axes& axes, ReduceOptions options = {},
                SourceLocation where = SourceLocation::current());
void reduce_abssum(const Buffer& source, const Buffer& destination, const Axes& axes,
                   ReduceOptions options = {}, SourceLocation where = SourceLocation::current());
void reduce_absmax(const Buffer& source, const Buffer& destination, const Axes& axes,
                   ReduceOptions options = {}, SourceLocation where = SourceLocation::current());

namespace detail {
struct LayoutValue;
}

// One digit of an offset, or of the number of a register, lane or warp, the least significant first: it
// counts to `extent` and moves along `dim` by `stride`.
struct Digit {
  int64_t extent;
  int dim;
  int64_t stride;
};

// A digit of lanes or warps that hold the same elements.
inline Digit replica(int64_t extent) { return {extent, -1, 0}; }

// Where each element of a tile lies. It never changes a result.
struct TileLayout {
  // From an element's indices to its offset in elements, and back. The layout must have no swizzle.
  [[nodiscard]] Expr offset(const std::vector<Operand>& indices,
                            SourceLocation where = SourceLocation::current()) const;
  [[nodiscard]] Expr index(const Operand& offset, int dim) const;
  std::shared_ptr<const detail::LayoutValue> value;
};

// Rows along the last dimension, cut into panels with the widest swizzle that the shape admits.
TileLayout make_swizzled_layout(const Buffer& tile, SourceLocation where = SourceLocation::current());
// Row-major.
TileLayout make_linear_layout(const Buffer& tile, SourceLocation where = SourceLocation::current());
// The layout of a shared tile whose offset has these digits. `swizzle` is 0, or a span of 32, 64 or 128
// bytes.
TileLayout make_layout(const std::vector<Digit>& digits, int swizzle = 0,
                       SourceLocation where = SourceLocation::current());
// The layout of a fragment. The digits of the lanes count to 32, and those of the warps to the kernel's
// warps.
TileLayout make_fragment_layout(const std::vector<Digit>& registers, const std::vector<Digit>& lanes,
                                const std::vector<Digit>& warps,
                                SourceLocation where = SourceLocation::current());
void annotate_layout(const Buffer& tile, const TileLayout& layout,
                     SourceLocation where = SourceLocation::current());

}  // namespace tl
