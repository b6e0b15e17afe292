// Each form of retention in one call.
#include "kernels/one_call.h"
#include "kernels/retention/setup.h"

namespace tl::kernels {
namespace {

void with_decay(const char* name, DecayForm form, const TensorView& q, const TensorView& k,
                const TensorView& v, const TensorView& o, const DecayOptions& options, const Where& where) {
  const auto& [scale, log_decay, normalize, state, new_state] = options;
  demand_heads(name, q, v);
  demand_supported(
      name, form,
      {.normalize = normalize, .state_in = state.has_value(), .state_out = new_state.has_value()});
  ArgumentList arguments({{"q", q}, {"k", k}, {"v", v}, {"o", o}},
                         {{"log_decay", log_decay}, {"state", state}, {"new_state", new_state}});
  if (scale) arguments.add({"scale", *scale});
  launch(name,
         {form == DecayForm::parallel ? Setting("normalize", normalize)
                                      : Setting("state_out", new_state.has_value())},
         arguments, where);
}

}  // namespace

void retention(const TensorView& q, const TensorView& k, const TensorView& v, const TensorView& mask,
               const TensorView& o, const Where& where) {
  demand_heads("retention", q, v);
  launch("retention", {}, {{"q", q}, {"k", k}, {"v", v}, {"mask", mask}, {"o", o}}, where);
}

void retention_parallel(const TensorView& q, const TensorView& k, const TensorView& v, const TensorView& o,
                        const DecayOptions& options, const Where& where) {
  with_decay("retention_parallel", DecayForm::parallel, q, k, v, o, options, where);
}

void retention_chunkwise(const TensorView& q, const TensorView& k, const TensorView& v, const TensorView& o,
                         const DecayOptions& options, const Where& where) {
  with_decay("retention_chunkwise", DecayForm::chunkwise, q, k, v, o, options, where);
}

void retention_recurrent(const TensorView& q, const TensorView& k, const TensorView& v, const TensorView& o,
                         const DecayOptions& options, const Where& where) {
  with_decay("retention_recurrent", DecayForm::recurrent, q, k, v, o, options, where);
}

}  // namespace tl::kernels
