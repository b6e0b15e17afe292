// Group normalisation: a row is some adjacent channels of one sample, and each channel has a gamma and a
// beta.

#include "kernels/host/parameters.h"
#include "kernels/norm/host/setup.h"
#include "kernels/norm/normalize.h"

namespace tl::kernels {

Program group_norm(const GroupNormConfig& config) {
  NormTile tile = config.tile.value_or(norm_tile(row_shape(config), config.arch));
  demand_valid("group_norm", config.dtype, config.weight_dtype, tile);
  const int64_t channels = config.shape[1];
  const int64_t members = channels / config.groups;

  Kernel k("group_norm");
  const Expr batch = k.dims(Size{"D0", config.shape[0]});
  Index extents = {batch, channels};
  Index inner = {members};
  for (size_t axis = 2; axis < config.shape.size(); ++axis) {
    extents.emplace_back(k.dims(Size{size_name(axis).c_str(), config.shape[axis]}));
    inner.push_back(extents.back());
  }
  const Index lines(inner.begin(), inner.end() - 1);
  if (lines.empty()) tile.lines = 1;
  const bool overhangs = !lines.empty() || members % tile.columns != 0;

  const auto locate = [&](const Expr& row, const Expr& line, const Expr& column) {
    Index rest = digits_of(line, lines);
    rest.emplace_back(column);
    const Expr channel = row % config.groups * members + rest.front();
    // Past the end of a group lies the next one.
    const Expr sample =
        overhangs ? if_then_else(rest.front() < members, row / config.groups, -1) : row / config.groups;
    Rows::Place place{.element = {sample, channel}, .weight = {channel}};
    place.element.insert(place.element.end(), rest.begin() + 1, rest.end());
    return place;
  };
  const Rows rows = {batch * config.groups, product_of(lines), product_of({inner.back()}), locate};
  normalize(k, {rows, tile, grid_for(tile, row_shape(config), config.grid)},
            {.x = k.input("x", config.dtype, extents),
             .gamma = k.input("gamma", config.weight_dtype, {channels}),
             .beta = k.input("beta", config.weight_dtype, {channels}),
             .y = k.output("y", config.dtype, extents)});
  return k.finish();
}

}  // namespace tl::kernels
