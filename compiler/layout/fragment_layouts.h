// The fragment layouts that tensor cores dictate, and a good one for work that is free to choose.
#pragma once

#include "compiler/layout/layout.h"

namespace tlc {

// One mma.sync covers 16 x 8, to a depth of 32 bytes; a wgmma stacks four warps of it.
inline constexpr int kMmaRows = 16;
inline constexpr int kMmaColumns = 8;
inline constexpr int kMmaDepthBytes = 32;
inline constexpr int kWgmmaRows = 64;

// How the warps of a block divide an accumulator. A team is the warps that issue one instruction.
struct Partition {
  int64_t team_warps;  // 4 for wgmma, 1 for mma.sync
  int64_t row_teams;
  int64_t column_teams;
  int64_t replicas;  // teams left over, which repeat the work
  int64_t batch_teams = 1;
};

// The matrices are the last two dimensions of `shape`.
Layout accumulator_layout(Shape shape, const Partition& partition);

// The rows x depth operand A, in registers, of a product into `accumulator`.
Layout operand_a_layout(const Layout& accumulator, int64_t depth, int element_bytes = 2, int rank = 2);

// If each warp holds 16 x 16 blocks as ldmatrix delivers them, in registers 8 at a time: the dimensions
// of their rows and columns. Neighbouring registers are neighbouring columns.
struct MatrixDims {
  int row;
  int column;
};
std::optional<MatrixDims> matrix_dims(const Layout& layout);
// Of a matrix: whether the rows of those blocks are its columns.
inline bool is_turned(const Layout& layout) { return matrix_dims(layout).value_or(MatrixDims()).row == 1; }

// Each thread takes runs of up to `vector` elements along `inner_dim`, and neighbouring lanes take
// neighbouring runs. Warps go to the other dimensions first, so that a row stays in one warp.
Layout blocked_layout(Shape shape, int threads, int inner_dim, int64_t vector);
// For a loop that reads along one dimension and writes along another: each thread takes blocks with these two
// sides, and the layouts differ in how the lanes share them out.
std::vector<Layout> layouts_of_blocks(Shape shape, int threads, Digit first, Digit second);
// The one of the blocked layouts that takes the fewest registers, together with a few vectors along each
// dimension.
Layout layout_of_fewest_registers(Shape shape, int threads, int inner_dim);

}  // namespace tlc
