// The parameters, the checks and the one-call function of group norm.
#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "kernels/host/one_call.h"
#include "kernels/host/parameters.h"
#include "kernels/norm/host/setup.h"

namespace tl::kernels {
namespace {

// `extent(axis)` gives those of x.
RowShape row_shape(DType dtype, int64_t members, size_t rank, const auto& extent) {
  RowShape rows{.dtype = dtype, .width = members, .is_typical = rank > 2};
  for (size_t axis = 2; axis < rank; ++axis)
    rows.lines = saturated_product(rows.lines, std::exchange(rows.width, extent(axis)));
  return rows;
}

Program from_parameters(Parameters& parameters) {
  GroupNormConfig config{.dtype = parameters.dtype("dtype", f16, "x")};
  config.weight_dtype = parameters.dtype("weight_dtype", config.dtype, "gamma");
  config.shape = with_rank_of_x(parameters, config.shape);
  for (size_t axis = 0; axis < config.shape.size(); ++axis) {
    int64_t& extent = config.shape[axis];
    extent = axis == 1 ? read_fixed_extent(parameters, axis, extent)
                       : read_typical_extent(parameters, axis, extent);
  }
  config.groups = parameters.integer("groups", config.groups);
  config.tile = read_norm_tile(parameters, row_shape(config), [config](const CallInfo& call) {
    return row_shape(config.dtype, config.shape[1] / config.groups, config.shape.size(),
                     [&](size_t axis) { return extent_of_x(call, axis).value_or(config.shape[axis]); });
  });
  config.grid = read_grid(parameters);
  return group_norm(config);
}

TL_PROGRAM(group_norm, "normalises groups of channels of each sample", from_parameters);

}  // namespace

RowShape row_shape(const GroupNormConfig& config) {
  const auto& shape = config.shape;
  if (shape.size() < 2) throw Error("group_norm: x must have a batch axis and a channel axis");
  demand_positive("group_norm", {{"groups", config.groups}, {"the number of channels of x", shape[1]}});
  if (shape[1] % config.groups != 0) {
    throw Error(fmt::format("group_norm: groups is {}, which does not divide the {} channels of x",
                            config.groups, shape[1]));
  }
  return row_shape(config.dtype, shape[1] / config.groups, shape.size(),
                   [&](size_t axis) { return shape[axis]; });
}

void group_norm(const TensorView& x, const TensorView& gamma, const TensorView& beta, const TensorView& y,
                const GroupNormOptions& options, const Where& where) {
  if (x.rank() > 3 && std::ranges::equal(x.shape(), y.shape())) {
    const std::array flat = {flattened(x, 2), flattened(y, 2)};
    if (flat[0] && flat[1]) return group_norm(*flat[0], gamma, beta, *flat[1], options, where);
  }
  launch("group_norm", {{"groups", options.groups}},
         {{"x", x}, {"gamma", gamma}, {"beta", beta}, {"y", y}, {"eps", options.eps}}, where);
}

}  // namespace tl::kernels
