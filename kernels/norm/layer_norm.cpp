// Layer normalisation: a row is some axes of x, and gamma and beta have an element for each of its own.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "kernels/norm/normalize.h"
#include "kernels/norm/setup.h"
#include "kernels/one_call.h"
#include "kernels/parameters.h"

namespace tl::kernels {
namespace {

// Whether each axis of x is one of a row's.
std::vector<bool> row_axes(const LayerNormConfig& config) {
  const auto rank = std::ssize(config.shape);
  std::vector<bool> in_row(rank);
  int64_t previous = -1;
  for (const int given : config.axes) {
    const int64_t axis = given < 0 ? given + rank : given;
    if (axis <= previous || axis >= rank) break;
    in_row[previous = axis] = true;
  }
  if (config.axes.empty() || std::ranges::count(in_row, true) != std::ssize(config.axes)) {
    throw Error(
        fmt::format("layer_norm: axes is [{}]; it must name some of the {} axes of x, in rising order",
                    fmt::join(config.axes, ", "), rank));
  }
  return in_row;
}

RowShape row_shape(const LayerNormConfig& config) {
  RowShape rows{.has_weight_for_each = true};
  const std::vector<bool> in_row = row_axes(config);
  for (size_t axis = 0; axis < in_row.size(); ++axis) {
    if (in_row[axis]) {
      demand_positive("layer_norm", {{"each normalised extent of x", config.shape[axis]}});
      rows.lines = saturated_product(rows.lines, std::exchange(rows.width, config.shape[axis]));
    }
  }
  return rows;
}

}  // namespace

Program layer_norm(const LayerNormConfig& config) {
  const std::vector<bool> in_row = row_axes(config);
  NormTile tile = config.tile.value_or(norm_tile(config.dtype, row_shape(config)));
  demand_valid("layer_norm", config.dtype, config.weight_dtype, tile);

  Kernel k("layer_norm");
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
  if (lines.empty()) tile.lines = tile.line_steps = 1;

  const auto locate = [&](const Expr& row, const Expr& line, const Expr& column) {
    Rows::Place place{.weight = digits_of(line, lines)};
    place.weight.emplace_back(column);
    const Index of_row = digits_of(row, outer);
    std::array next = {of_row.cbegin(), place.weight.cbegin()};
    for (const bool is_inner : in_row) place.element.push_back(*next.at(is_inner ? 1 : 0)++);
    return place;
  };
  normalize(k,
            {.x = k.input("x", config.dtype, extents),
             .gamma = k.input("gamma", config.weight_dtype, inner),
             .beta = k.input("beta", config.weight_dtype, inner),
             .y = k.output("y", config.dtype, extents),
             .count = product_of(outer),
             .lines = product_of(lines),
             .width = product_of({inner.back()}),
             .locate = locate},
            tile, config.grid);
  return k.finish();
}

namespace {

// The parameters that say whether an axis of x is one of a row's.
constexpr std::array<const char*, TensorView::kMaxRank> kAxes = {"axis0", "axis1", "axis2", "axis3",
                                                                 "axis4", "axis5", "axis6", "axis7"};

}  // namespace

void layer_norm(const TensorView& x, const TensorView& gamma, const TensorView& beta, const TensorView& y,
                const LayerNormOptions& options, const Where& where) {
  const int first = x.rank() - gamma.rank();
  if (options.axes.empty() && gamma.rank() > 1 && first >= 0 && std::ranges::equal(x.shape(), y.shape()) &&
      std::ranges::equal(x.shape().subspan(first), gamma.shape()) &&
      std::ranges::equal(gamma.shape(), beta.shape())) {
    const std::array flat = {flattened(x, first), flattened(gamma, 0), flattened(beta, 0),
                             flattened(y, first)};
    if (flat[0] && flat[1] && flat[2] && flat[3])
      return layer_norm(*flat[0], *flat[1], *flat[2], *flat[3], options, where);
  }
  if (options.axes.empty() && (first < 0 || gamma.rank() == 0))
    throw Error(fmt::format("layer_norm: gamma is {}, which is not the end of x, {}", gamma.describe(),
                            x.describe()));
  std::vector<Setting> axes;
  if (!options.axes.empty()) {
    for (const bool in_row : row_axes({.shape = {x.shape().begin(), x.shape().end()}, .axes = options.axes}))
      axes.emplace_back(kAxes.at(axes.size()), in_row);
  }
  launch("layer_norm", axes, {{"x", x}, {"gamma", gamma}, {"beta", beta}, {"y", y}, {"eps", options.eps}},
         where);
}

namespace {

std::vector<int> read_axes(Parameters& parameters, size_t rank) {
  const size_t count = std::min<size_t>(parameters.rank("gamma").value_or(1), rank);
  std::vector<int> axes;
  for (size_t axis = 0; axis < rank; ++axis)
    if (parameters.flag(kAxes.at(axis), axis + count >= rank)) axes.push_back(static_cast<int>(axis));
  return axes;
}

Program from_parameters(Parameters& parameters) {
  LayerNormConfig config{.dtype = parameters.dtype("dtype", f16, "x")};
  config.weight_dtype = parameters.dtype("weight_dtype", config.dtype, "gamma");
  config.shape = with_rank_of_x(parameters, config.shape);
  config.axes = read_axes(parameters, config.shape.size());
  const std::vector<bool> in_row = row_axes(config);
  for (size_t axis = 0; axis < in_row.size(); ++axis) {
    int64_t& extent = config.shape[axis];
    extent = in_row[axis] ? read_fixed_extent(parameters, axis, extent)
                          : read_typical_extent(parameters, axis, extent);
  }
  config.tile = read_norm_tile(parameters, config.dtype, row_shape(config));
  config.grid = read_grid(parameters);
  return layer_norm(config);
}

TL_PROGRAM(layer_norm, "normalises x over some of its axes", from_parameters);

}  // namespace
}  // namespace tl::kernels
