// What the norms share on the host: the choice of a tile, and their common parameters.
#pragma once

#include "kernels/norm/rows.h"
#include "tl/registry.h"

namespace tl::kernels {

// What a tile is chosen for.
struct RowShape {
  DType dtype;
  int64_t lines = 1;
  int64_t width = 1;
  bool is_typical = false;  // the sizes are bound at launch, and so are rounded
  int sums = 0;             // of the backward pass, for each element: d_gamma, and perhaps d_beta
};

NormTile norm_tile(const RowShape& shape, const std::string& arch);
// `of_call` is for rows whose shape is bound at launch.
NormTile read_norm_tile(Parameters& parameters, const RowShape& shape,
                        const std::function<RowShape(const CallInfo&)>& of_call = nullptr);
// Fills in what `grid` leaves open.
GridOptions grid_for(const NormTile& tile, const RowShape& shape, GridOptions grid);
// The points that the GPU runs at once.
int64_t resident_points(const GridOptions& grid, std::string_view arch);
// Whether a row of these extents has one part.
bool fits(const NormTile& tile, const std::vector<int64_t>& extents);

// Extent `axis` of x, or the one that is given as D0, D1 and so on.
std::optional<int64_t> extent_of_x(const CallInfo& call, size_t axis);
// The same for an extent that the program has as a constant, and for one that it binds at launch.
int64_t read_fixed_extent(Parameters& parameters, size_t axis, int64_t usual);
int64_t read_typical_extent(const Parameters& parameters, size_t axis, int64_t usual);
// Gives `usual` the rank of x.
std::vector<int64_t> with_rank_of_x(const Parameters& parameters, std::vector<int64_t> usual);
std::string size_name(size_t axis);
// a * b, or the largest number if that overflows.
int64_t saturated_product(int64_t a, int64_t b);

void demand_valid(const char* program, DType dtype, DType weight_dtype, const NormTile& tile);

// The axes from `first` on as one, if the strides allow it. Long lines make for wide accesses.
std::optional<TensorView> flattened(const TensorView& tensor, int first);

RowShape row_shape(const GroupNormConfig& config);

}  // namespace tl::kernels
