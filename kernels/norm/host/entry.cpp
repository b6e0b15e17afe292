// The one-call functions and the parameters of layer norm, RMS norm and their gradients.
#include <fmt/format.h>

#include "kernels/host/one_call.h"
#include "kernels/host/parameters.h"
#include "kernels/norm/layer_norm.h"

namespace tl::kernels {
namespace {

// The parameters that say whether an axis of x is one of a row's.
constexpr std::array<const char*, TensorView::kMaxRank> kAxes = {"axis0", "axis1", "axis2", "axis3",
                                                                 "axis4", "axis5", "axis6", "axis7"};

using Tensors = std::initializer_list<std::pair<const char*, const TensorView*>>;

const TensorView* if_given(const std::optional<TensorView>& tensor) { return tensor ? &*tensor : nullptr; }

// Both lists start with the tensor whose shape the others have.
void call(const NormKind& kind, Tensors like_x, Tensors like_gamma, const LayerNormOptions& options,
          const Where& where) {
  const TensorView& x = *like_x.begin()->second;
  const TensorView& gamma = *like_gamma.begin()->second;
  const Tensors optional = {
      {"residual", if_given(options.residual)}, {"h", if_given(options.h)}, {"d_h", if_given(options.d_h)}};
  const int first = x.rank() - gamma.rank();
  std::vector<Setting> axes;
  if (!options.axes.empty()) {
    for (const bool in_row :
         row_axes(kind, {.shape = {x.shape().begin(), x.shape().end()}, .axes = options.axes}))
      axes.emplace_back(kAxes.at(axes.size()), in_row);
  } else if (first < 0 || gamma.rank() == 0) {
    throw Error(fmt::format("{}: gamma is {}, which is not the end of x, {}", kind.name, gamma.describe(),
                            x.describe()));
  }
  const auto can_join = [](Tensors tensors, std::span<const int64_t> shape, int from) {
    return std::ranges::all_of(tensors, [&](const auto& named) {
      return !named.second ||
             (std::ranges::equal(named.second->shape(), shape) && flattened(*named.second, from));
    });
  };
  const bool joins = axes.empty() && gamma.rank() > 1 && can_join(like_x, x.shape(), first) &&
                     can_join(optional, x.shape(), first) &&
                     can_join(like_gamma, x.shape().subspan(first), 0);
  ArgumentList arguments({{"eps", options.eps}}, {});
  for (const auto& [tensors, from] :
       {std::pair(like_x, first), std::pair(optional, first), std::pair(like_gamma, 0)})
    for (const auto& [name, tensor] : tensors)
      if (tensor) arguments.add({name, joins ? flattened(*tensor, from).value_or(*tensor) : *tensor});
  launch(kind.name, axes, arguments, where);
}

template <const NormKind& kind, Program (&build)(const LayerNormConfig&)>
Program from_parameters(Parameters& parameters) {
  LayerNormConfig config{.dtype = parameters.dtype("dtype", f16, "x"), .axes = {}};
  config.weight_dtype = parameters.dtype("weight_dtype", config.dtype, "gamma");
  config.residual = parameters.flag("add_residual", parameters.has(kind.is_backward ? "d_h" : "residual"));
  config.shape = with_rank_of_x(parameters, config.shape);
  const size_t rank = config.shape.size();
  for (size_t axis = 0; axis < rank; ++axis)
    if (parameters.flag(kAxes.at(axis), axis + parameters.rank("gamma").value_or(1) >= rank))
      config.axes.push_back(static_cast<int>(axis));
  const std::vector<bool> in_row = row_axes(kind, config);
  for (size_t axis = 0; axis < rank; ++axis) {
    int64_t& extent = config.shape[axis];
    extent = in_row[axis] ? read_fixed_extent(parameters, axis, extent)
                          : read_typical_extent(parameters, axis, extent);
  }
  config.tile = read_norm_tile(parameters, row_shape(kind, config));
  config.grid = read_grid(parameters);
  return build(config);
}

TL_PROGRAM(layer_norm, "normalises x over some of its axes", (from_parameters<kLayerNorm, layer_norm>));
TL_PROGRAM(rms_norm, "divides x by its root mean square over some of its axes",
           (from_parameters<kRmsNorm, rms_norm>));
TL_PROGRAM(layer_norm_backward, "the gradients of layer_norm",
           (from_parameters<kLayerNormBackward, layer_norm_backward>));
TL_PROGRAM(rms_norm_backward, "the gradients of rms_norm",
           (from_parameters<kRmsNormBackward, rms_norm_backward>));

}  // namespace

void layer_norm(const TensorView& x, const TensorView& gamma, const TensorView& beta, const TensorView& y,
                const LayerNormOptions& options, const Where& where) {
  call(kLayerNorm, {{"x", &x}, {"y", &y}}, {{"gamma", &gamma}, {"beta", &beta}}, options, where);
}

void rms_norm(const TensorView& x, const TensorView& gamma, const TensorView& y,
              const LayerNormOptions& options, const Where& where) {
  call(kRmsNorm, {{"x", &x}, {"y", &y}}, {{"gamma", &gamma}}, options, where);
}

void layer_norm_backward(const TensorView& x, const TensorView& gamma, const TensorView& d_y,
                         const TensorView& d_x, const TensorView& d_gamma, const TensorView& d_beta,
                         const LayerNormOptions& options, const Where& where) {
  call(kLayerNormBackward, {{"x", &x}, {"d_y", &d_y}, {"d_x", &d_x}},
       {{"gamma", &gamma}, {"d_gamma", &d_gamma}, {"d_beta", &d_beta}}, options, where);
}

void rms_norm_backward(const TensorView& x, const TensorView& gamma, const TensorView& d_y,
                       const TensorView& d_x, const TensorView& d_gamma, const LayerNormOptions& options,
                       const Where& where) {
  call(kRmsNormBackward, {{"x", &x}, {"d_y", &d_y}, {"d_x", &d_x}},
       {{"gamma", &gamma}, {"d_gamma", &d_gamma}}, options, where);
}

}  // namespace tl::kernels
