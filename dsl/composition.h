// For the statements that are made of simpler ones: loops of any rank, tiles of their own, and checks in the
// caller's terms.
#pragma once

#include "dsl/views.h"
#include "tl/dsl/control.h"

namespace tl::detail {

// A parallel loop.
Operation* for_each_index(const std::vector<int64_t>& extents, SourceLocation where,
                          llvm::function_ref<void(const Index&)> body);
// What the body builds counts as one statement of a schedule.
void as_one_statement(SourceLocation where, llvm::function_ref<void()> body);

// A tile that a statement needs on behalf of the user's `origin`. Such a fragment moves to shared memory if
// the registers run out.
Buffer allocate_for(const Buffer& origin, const std::string& suffix, tile::Space space, DType dtype,
                    const std::vector<int64_t>& shape, SourceLocation where);

std::string name_of(const Buffer& buffer, SourceLocation where);
std::string type_text(const Buffer& buffer, SourceLocation where);
// "'a' (shared f16[128, 64])"
std::string label(const Buffer& buffer, SourceLocation where);

// Each fails in the name of `function`. A box has a constant shape, and stands outside parallel loops.
void demand_constant_shape(const char* function, const Buffer& buffer, SourceLocation where);
void demand_box(const char* function, const Buffer& buffer, SourceLocation where);
void demand_shape(const char* function, const Buffer& buffer, const std::vector<int64_t>& shape,
                  SourceLocation where);
void demand_axis(const char* function, const Buffer& source, int axis, SourceLocation where);
void demand_indices(const char* function, const Buffer& destination, int64_t count, SourceLocation where);

std::vector<int64_t> resized(std::vector<int64_t> shape, int axis, int64_t extent);
// The destination of a reduction, with extent 1 along each of the axes.
Buffer with_kept_dims(const char* function, const Buffer& destination, const Buffer& source, const Axes& axes,
                      SourceLocation where);

// The library's own arithmetic on indices and values, at the user's line.
struct At {
  Operand operator()(const Expr& value) const { return {value, where}; }
  [[nodiscard]] Index moved(Index index, int axis, const Expr& position) const {
    index[axis] = {position, where};
    return index;
  }

  SourceLocation where;
};

}  // namespace tl::detail
