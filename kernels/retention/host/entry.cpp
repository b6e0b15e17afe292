// The parameters and the one-call functions of each form of retention.
#include "kernels/host/one_call.h"
#include "kernels/host/parameters.h"
#include "kernels/retention/host/setup.h"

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

Program with_mask(Parameters& parameters) {
  parameters.candidates("block_m", {64, 128});
  parameters.candidates("block_n", {32, 64, 128});
  parameters.candidates("cluster", {1, 2, 4});
  parameters.candidates("overlap", {true, false});
  return retention(read_retention(parameters));
}

Program parallel_form(Parameters& parameters) {
  parameters.candidates("block_tokens", {32, 128});
  parameters.candidates("overlap", {true, false});
  parameters.candidates("ping_pong", {true, false});
  return retention_parallel(read_decay(parameters, DecayForm::parallel));
}

Program scheduled_form(Parameters& parameters) {
  parameters.candidates("block_n", {32, 64});
  parameters.candidates("num_stages", {1, 2});
  parameters.candidates("cluster", {1, 2, 4});
  // With mma.sync and the full-column policy, each warp holds all the scores, and not only its 16 rows.
  const int64_t side = parameters.arch() == "sm_90a" ? 64 : 32;
  return retention_scheduled(read_retention(parameters, {.block_m = side, .block_n = side}));
}

Program chunkwise_form(Parameters& parameters) {
  parameters.candidates("block_values", {128});
  parameters.candidates("vote", {false});
  parameters.candidates("cluster", {1, 2});
  return retention_chunkwise(read_decay(parameters, DecayForm::chunkwise));
}

Program recurrent_form(Parameters& parameters) {
  parameters.candidates("block_values", {8, 16, 64});
  parameters.candidates("threads", {32, 64, 256});
  parameters.candidates("warp_specialize", {true, false});
  return retention_recurrent(read_decay(parameters, DecayForm::recurrent));
}

Program backward_with_mask(Parameters& parameters) { return retention_backward(read_retention(parameters)); }

Program backward_chunkwise(Parameters& parameters) {
  const bool state_out = parameters.has("d_new_state");
  return retention_chunkwise_backward(read_decay(parameters, DecayForm::chunkwise, state_out));
}

ArgumentList arguments_of(const TensorView& q, const TensorView& k, const TensorView& v,
                          const RetentionGradients& of) {
  return ArgumentList(
      {{"q", q}, {"k", k}, {"v", v}, {"d_o", of.d_o}, {"d_q", of.d_q}, {"d_k", of.d_k}, {"d_v", of.d_v}},
      {{"d_new_state", of.d_new_state}, {"d_state", of.d_state}});
}

TL_PROGRAM(retention, "retention with an explicit mask, normalised by row", with_mask);
TL_PROGRAM(retention_parallel, "retention with decay from every score, normalised or not", parallel_form);
TL_PROGRAM(retention_scheduled, "retention with explicit layouts, warp policy and schedule", scheduled_form);
TL_PROGRAM(retention_chunkwise, "retention with decay in linear time, with state in and out", chunkwise_form);
TL_PROGRAM(retention_recurrent, "retention with decay a token at a time, with state in and out",
           recurrent_form);
TL_PROGRAM(retention_backward, "the gradients of retention with an explicit mask", backward_with_mask);
TL_PROGRAM(retention_chunkwise_backward, "the gradients of retention with decay, in linear time",
           backward_chunkwise);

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

void retention_backward(const TensorView& q, const TensorView& k, const TensorView& v, const TensorView& mask,
                        const RetentionGradients& gradients, const Where& where) {
  demand_heads("retention_backward", q, v);
  launch("retention_backward", {},
         ArgumentList(arguments_of(q, k, v, gradients), {{"mask", std::optional(mask)}}), where);
}

void retention_chunkwise_backward(const TensorView& q, const TensorView& k, const TensorView& v,
                                  const RetentionGradients& gradients, const DecayOptions& options,
                                  const Where& where) {
  demand_heads("retention_chunkwise_backward", q, v);
  demand_supported("retention_chunkwise_backward", DecayForm::chunkwise, {.normalize = options.normalize});
  ArgumentList arguments(arguments_of(q, k, v, gradients),
                         {{"log_decay", options.log_decay}, {"state", options.state}});
  if (options.scale) arguments.add({"scale", *options.scale});
  launch("retention_chunkwise_backward", {}, arguments, where);
}

}  // namespace tl::kernels
