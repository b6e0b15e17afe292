// Rearrangements, scans, further reductions, sorting and triangular systems. Each is one statement, made of
// the language's simpler ones.
#pragma once

#include <functional>

#include "tl/dsl/tiles.h"

namespace tl {

// Dimension d of the destination is dimension dims[d] of the source. Elements are converted as by `cast`.
void permute(const Buffer& source, const Buffer& destination, const std::vector<int>& dims,
             SourceLocation where = SourceLocation::current());
// Swaps the last two dimensions.
void transpose(const Buffer& source, const Buffer& destination,
               SourceLocation where = SourceLocation::current());
// Copies between shapes of as many elements, in row-major order.
void reshape(const Buffer& source, const Buffer& destination,
             SourceLocation where = SourceLocation::current());

// The index along `axis` of the first greatest or least element. A NaN wins.
void reduce_argmax(const Buffer& source, const Buffer& destination, int axis,
                   SourceLocation where = SourceLocation::current());
void reduce_argmin(const Buffer& source, const Buffer& destination, int axis,
                   SourceLocation where = SourceLocation::current());

// Combines an earlier value with a later one. It must be associative, and need not be commutative.
using Combine = std::function<Expr(const Expr&, const Expr&)>;
// The same for values that have a part in each of several tiles.
using Tuple = std::vector<Expr>;
using CombineTuples = std::function<Tuple(const Tuple&, const Tuple&)>;

// The destination has the source's shape without `axis`, or with extent 1 there.
void reduce_with(const Buffer& source, const Buffer& destination, int axis, const Combine& combine,
                 SourceLocation where = SourceLocation::current());
void reduce_with(const std::vector<Buffer>& sources, const std::vector<Buffer>& destinations, int axis,
                 const CombineTuples& combine, SourceLocation where = SourceLocation::current());

struct ScanOptions {
  bool reverse = false;  // start from the last element
};

// Each element of the destination combines the source's up to and including its own. The two may be one tile.
void scan(const Buffer& source, const Buffer& destination, int axis, const Combine& combine,
          ScanOptions options = {}, SourceLocation where = SourceLocation::current());
void scan(const std::vector<Buffer>& sources, const std::vector<Buffer>& destinations, int axis,
          const CombineTuples& combine, ScanOptions options = {},
          SourceLocation where = SourceLocation::current());
void cumsum(const Buffer& source, const Buffer& destination, int axis, ScanOptions options = {},
            SourceLocation where = SourceLocation::current());

struct SortOptions {
  bool descending = false;
};

// Equal elements keep their order. A NaN is the greatest, and -0 is less than 0. The two may be one tile.
void sort(const Buffer& source, const Buffer& destination, int axis, SortOptions options = {},
          SourceLocation where = SourceLocation::current());
// Also gives each element's index along `axis` in the source.
void sort(const Buffer& source, const Buffer& destination, const Buffer& indices, int axis,
          SortOptions options = {}, SourceLocation where = SourceLocation::current());
// Sorts by the first source, and carries the elements of the others along.
void sort(const std::vector<Buffer>& sources, const std::vector<Buffer>& destinations, int axis,
          SortOptions options = {}, SourceLocation where = SourceLocation::current());

struct TriangularOptions {
  bool upper = false;          // which triangle of `a` counts; the other may hold anything
  bool unit_diagonal = false;  // the diagonal counts as ones
  bool tf32 = false;           // as for gemm
};

// The matrices are the last two dimensions, and the arithmetic is f32. The result may be an operand.
void invert_triangular(const Buffer& a, const Buffer& inverse, TriangularOptions options = {},
                       SourceLocation where = SourceLocation::current());
// x such that a x = b.
void solve_triangular(const Buffer& a, const Buffer& b, const Buffer& x, TriangularOptions options = {},
                      SourceLocation where = SourceLocation::current());

}  // namespace tl
