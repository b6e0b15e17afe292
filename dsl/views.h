// Views: buffers that tile IR never sees. An access to one becomes an access to what lies under it, and a
// statement on whole tiles becomes a parallel loop, unless the operation can say the same itself.
#pragma once

#include "dsl/typing.h"

namespace tl::detail {

using Index = std::vector<Operand>;

struct Mapping {
  std::function<Element(const Index&)> element;
  std::optional<Buffer> base;  // none if it is computed
  std::vector<int> dims;       // if it only permutes those of the base
  bool packs = false;          // the base has its bytes
};

inline bool is_view(const Buffer& buffer) { return buffer.node()->mapping != nullptr; }
Buffer make_view(DType dtype, std::vector<int64_t> shape, Mapping mapping, SourceLocation where);
// An element that is a value and no more.
Element read_only(const Expr& value, const char* reason, SourceLocation where);

// `subscripts` have their sizes, and `shape` is that of the result.
Buffer slice_view(const Buffer& view, const std::vector<Subscript>& subscripts, std::vector<int64_t> shape,
                  SourceLocation where);
std::vector<int> inverse(const std::vector<int>& dims);
// What a view with only its last two dimensions swapped is a view of.
std::optional<Buffer> transpose_of(const Buffer& buffer);

Value value_of(const Buffer& buffer, SourceLocation where);
// The tensor or tile under any slices and views. Null for a computed tile.
Value root_of(const Buffer& buffer, SourceLocation where);

}  // namespace tl::detail
