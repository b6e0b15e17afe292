// Layer norm and RMS norm: a row is some axes of x, and gamma and beta have an element for each of its own.
#include "kernels/norm/layer_norm.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "kernels/host/parameters.h"
#include "kernels/norm/normalize.h"

namespace tl::kernels {
namespace {

Program build(const NormKind& kind, const LayerNormConfig& config) {
  const std::vector<bool> in_row = row_axes(kind, config);
  const RowShape shape = row_shape(kind, config);
  NormTile tile = config.tile.value_or(norm_tile(shape, config.arch));
  demand_valid(kind.name, config.dtype, config.weight_dtype, tile);

  Kernel k(kind.name);
  Index extents;
  Index outer;
  Index inner;
  for (size_t axis = 0; axis < in_row.size(); ++axis) {
    const int64_t extent = config.shape[axis];
    extents.emplace_back(in_row[axis] ? Expr(extent) : k.dims(Size{size_name(axis).c_str(), extent}));
    (in_row[axis] ? inner : outer).push_back(extents.back());
  }
  const Index lines(inner.begin(), inner.end() - 1);
  // Without an axis to run off the end of, a second row or line would be the first again.
  if (outer.empty()) tile.rows = 1;
  if (lines.empty()) tile.lines = 1;

  const auto locate = [&](const Expr& row, const Expr& line, const Expr& column) {
    Rows::Place place{.weight = digits_of(line, lines)};
    place.weight.emplace_back(column);
    const Index of_row = digits_of(row, outer);
    std::array next = {of_row.cbegin(), place.weight.cbegin()};
    for (const bool is_inner : in_row) place.element.push_back(*next.at(is_inner ? 1 : 0)++);
    return place;
  };
  const Tiling tiling = {
      {product_of(outer), shape.lines, shape.width, locate}, tile, grid_for(tile, shape, config.grid)};
  const std::optional<Buffer> none;
  if (kind.is_backward) {
    differentiate(k, tiling,
                  {.x = k.input("x", config.dtype, extents),
                   .gamma = k.input("gamma", config.weight_dtype, inner),
                   .d_y = k.input("d_y", config.dtype, extents),
                   .d_h = config.residual ? k.input("d_h", config.dtype, extents) : none,
                   .d_x = k.output("d_x", config.dtype, extents),
                   .d_gamma = k.output("d_gamma", config.weight_dtype, inner),
                   .d_beta = kind.has_mean ? k.output("d_beta", config.weight_dtype, inner) : none},
                  config.arch);
  } else {
    normalize(k, tiling,
              {.x = k.input("x", config.dtype, extents),
               .residual = config.residual ? k.input("residual", config.dtype, extents) : none,
               .gamma = k.input("gamma", config.weight_dtype, inner),
               .beta = kind.has_mean ? k.input("beta", config.weight_dtype, inner) : none,
               .y = k.output("y", config.dtype, extents),
               .h = config.residual ? k.output("h", config.dtype, extents) : none});
  }
  return k.finish();
}

}  // namespace

std::vector<bool> row_axes(const NormKind& kind, const LayerNormConfig& config) {
  const auto rank = std::ssize(config.shape);
  std::vector<bool> in_row(rank);
  int64_t previous = -1;
  for (const int given : config.axes) {
    const int64_t axis = given < 0 ? given + rank : given;
    if (axis <= previous || axis >= rank) break;
    in_row[previous = axis] = true;
  }
  if (config.axes.empty() || std::ranges::count(in_row, true) != std::ssize(config.axes)) {
    throw Error(fmt::format("{}: axes is [{}]; it must name some of the {} axes of x, in rising order",
                            kind.name, fmt::join(config.axes, ", "), rank));
  }
  return in_row;
}

RowShape row_shape(const NormKind& kind, const LayerNormConfig& config) {
  RowShape rows{.dtype = config.dtype, .sums = !kind.is_backward ? 0 : kind.has_mean ? 2 : 1};
  const std::vector<bool> in_row = row_axes(kind, config);
  for (size_t axis = 0; axis < in_row.size(); ++axis) {
    if (!in_row[axis]) continue;
    demand_positive(kind.name, {{"each normalised extent of x", config.shape[axis]}});
    rows.lines = saturated_product(rows.lines, std::exchange(rows.width, config.shape[axis]));
  }
  return rows;
}

Program layer_norm(const LayerNormConfig& config) { return build(kLayerNorm, config); }
Program rms_norm(const LayerNormConfig& config) { return build(kRmsNorm, config); }
Program layer_norm_backward(const LayerNormConfig& config) { return build(kLayerNormBackward, config); }
Program rms_norm_backward(const LayerNormConfig& config) { return build(kRmsNormBackward, config); }

}  // namespace tl::kernels
