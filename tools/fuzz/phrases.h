// What a sketch says in one statement, and the language in several. Printed programs include this too.
#pragma once

#include <tl/dsl.h>

#include <functional>
#include <numeric>

namespace tlc::fuzz {

inline tl::Buffer reshaped_and_back(const tl::Buffer& x) {
  return x.reshaped({std::reduce(x.shape().begin(), x.shape().end(), int64_t{1}, std::multiplies())})
      .reshaped(x.shape());
}

inline tl::Buffer as_computed(const tl::Buffer& x) {
  return tl::computed(x.dtype(), x.shape(),
                      [x](const std::vector<tl::Operand>& at) -> tl::Expr { return x.element(at); });
}

// The cube of either strict triangle is 0.
inline tl::Buffer sparse_triangles(const tl::Buffer& x) {
  return tl::computed(tl::f32, {x.shape()[0], x.shape()[1]}, [x](const tl::Expr& i, const tl::Expr& j) {
    return if_then_else(if_then_else(i > j, i % 3 > j % 3, i % 3 < j % 3), cast(tl::f32, x(i, j)), 0);
  });
}

inline void argsort(const tl::Buffer& x, const tl::Buffer& indices, int axis, tl::SortOptions options) {
  tl::when(true,
           [&] { tl::sort(x, tl::alloc_shared(x.dtype(), x.shape(), "sorted"), indices, axis, options); });
}

inline void copy_through(tl::DType dtype, const tl::Buffer& from, const tl::Buffer& to) {
  tl::when(true, [&] {
    const tl::Buffer narrow = (from.shape().size() == 2 ? tl::alloc_fragment : tl::alloc_shared)(
        dtype, from.shape(), "narrow", tl::SourceLocation::current());
    tl::copy(from, narrow);
    tl::copy(narrow, to);
  });
}

// Each batch has some rows of `a` and of `c`, and a copy of `b`.
inline void gemm_in_batches(int64_t batches, const tl::Buffer& a, const tl::Buffer& b, const tl::Buffer& c,
                            const tl::GemmOptions& options) {
  const auto cut = [&](const tl::Buffer& x) {
    return x.reshaped({batches, x.shape()[0] / batches, x.shape()[1]});
  };
  const auto repeat = [b](const tl::Expr&, const tl::Expr& i, const tl::Expr& j) -> tl::Expr {
    return b(i, j);
  };
  tl::gemm(cut(a), batches == 3 ? b : tl::computed(b.dtype(), {batches, b.shape()[0], b.shape()[1]}, repeat),
           cut(c), options);
}

}  // namespace tlc::fuzz
