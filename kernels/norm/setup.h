// What layer_norm and group_norm share on the host: the choice of a tile, and their common parameters.
#pragma once

#include "tl/kernels/norm.h"
#include "tl/registry.h"

namespace tl::kernels {

// The typical number of lines in a row, and of elements in a line.
struct RowShape {
  int64_t lines = 1;
  int64_t width = 1;
  bool has_weight_for_each = false;  // of a row's elements

  bool operator==(const RowShape&) const = default;
};

NormTile norm_tile(DType dtype, const RowShape& shape);
// Of one multiprocessor. Left alone, ptxas spends their registers on loading gamma and beta early.
int blocks_in_flight(const NormTile& tile, DType dtype, int threads);
// `of_call` is for rows whose shape is bound at launch; `shape` is then only a typical one.
NormTile read_norm_tile(Parameters& parameters, DType dtype, const RowShape& shape,
                        const std::function<RowShape(const CallInfo&)>& of_call = nullptr);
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

}  // namespace tl::kernels
