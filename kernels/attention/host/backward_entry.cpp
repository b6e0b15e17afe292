// The parameters and the one-call functions of attention's backward pass.
#include "kernels/attention/host/configuration.h"
#include "kernels/attention/host/entry.h"
#include "kernels/attention/host/formulas.h"
#include "kernels/host/one_call.h"
#include "kernels/host/parameters.h"

namespace tl::kernels {
namespace {

Program from_parameters(Parameters& parameters) {
  AttentionBackwardConfig config{.attention = read_attention(parameters)};
  config.attention.arch = parameters.arch();
  config.gradient_dtype = parameters.dtype("gradient_dtype", config.attention.dtype,
                                           is_packed(config.attention.options.layout) ? "d_qkv" : "d_q");
  config.d_lse = parameters.flag("d_lse", parameters.has("d_lse"));
  config.d_bias = parameters.flag("d_bias", parameters.wants("d_bias"));
  config.d_sinks = parameters.flag("d_sinks", parameters.wants("d_sinks"));
  for (size_t place = 0; parameters.has(captured_name(place)); ++place) {
    const std::string name = "d_" + captured_name(place);
    if (parameters.flag(name, parameters.wants(name) || parameters.has(name))) config.d_tensors[place] = name;
  }
  config.deterministic = parameters.flag("deterministic", false);
  config.few_keys = parameters.flag(
      "few_keys", parameters.read([layout = config.attention.options.layout](const CallInfo& call) {
        return has_few_keys(call, layout);
      }));
  choose_tiles(config);
  config.attention.block_m = parameters.integer("block_m", config.attention.block_m);
  config.attention.block_n = parameters.integer("block_n", config.attention.block_n);
  config.block_keys = parameters.integer("block_keys", config.block_keys);
  config.step_queries = parameters.integer("step_queries", config.step_queries);
  config.schedule = config.attention.schedule = read_schedule(parameters);
  parameters.candidates("step_queries", {64, 128});
  parameters.candidates("num_stages", {0, 2, 3});
  parameters.candidates("ping_pong", {true, false});
  return attention_backward(config);
}

void call(Arguments tensors, const AttentionGradients& gradients, const AttentionOptions& options,
          AttentionTensors more, const Where& where) {
  more.probs.reset();
  launch_attention("attention_backward",
                   ArgumentList(tensors, {{"d_k", gradients.d_k},
                                          {"d_v", gradients.d_v},
                                          {"d_lse", gradients.d_lse},
                                          {"d_bias", gradients.d_bias},
                                          {"d_sinks", gradients.d_sinks}}),
                   options, more, where, {{"deterministic", gradients.deterministic}});
}

TL_PROGRAM(attention_backward, "the gradients of attention in all its forms", from_parameters);

}  // namespace

void attention_backward(const TensorView& q, const TensorView& k, const TensorView& v, const TensorView& o,
                        const AttentionGradients& gradients, const AttentionOptions& options,
                        const AttentionTensors& more, const Where& where) {
  if (is_packed(options.layout))
    throw Error("attention_backward: a packed layout has one input; call attention_packed_backward");
  call({{"q", q}, {"k", k}, {"v", v}, {"o", o}, {"d_o", gradients.d_o}, {"d_q", gradients.d_q}}, gradients,
       options, more, where);
}

void attention_packed_backward(const TensorView& qkv, const TensorView& o,
                               const AttentionGradients& gradients, const AttentionOptions& options,
                               const AttentionTensors& more, const Where& where) {
  if (!is_packed(options.layout))
    throw Error("attention_backward: the layout of 'qkv' must be bsn3h or bs3nh");
  call({{"qkv", qkv}, {"o", o}, {"d_o", gradients.d_o}, {"d_qkv", gradients.d_q}}, gradients, options, more,
       where);
}

}  // namespace tl::kernels
