// The parameters and the one-call functions of linear attention.
#include "kernels/host/one_call.h"
#include "kernels/host/parameters.h"

namespace tl::kernels {
namespace {

constexpr std::array kGatings = {"none", "head", "token", "channel"};

LinearAttentionConfig read_config(Parameters& parameters, bool usual_state_out) {
  const auto takes = [&](const std::string& name) { return parameters.flag(name, parameters.has(name)); };
  LinearAttentionConfig config{.dtype = parameters.dtype("dtype", bf16, "q"),
                               .cu_seqlens = takes("cu_seqlens")};
  const int last = config.cu_seqlens ? 2 : 3;
  config.key_dim = parameters.extent("key_dim", config.key_dim, "q", last);
  config.value_dim = parameters.extent("value_dim", config.key_dim, "v", last);
  // A wrong rank is for the launch to report.
  const std::optional<int> rank = parameters.rank("log_decay");
  config.gating = read_enum(parameters, "gating", kGatings,
                            !rank           ? Gating::none
                            : *rank <= 1    ? Gating::head
                            : *rank <= last ? Gating::token
                                            : Gating::channel);
  config.beta = takes("beta");
  config.bonus = takes("bonus");
  const bool differ = parameters.given("Hk") || parameters.read([last](const CallInfo& call) {
    return call.extent("q", last - 1) != call.extent("v", last - 1);
  });
  config.grouped_heads = parameters.flag("grouped_heads", differ);
  config.state_indices = takes("state_indices");
  config.state_in = parameters.flag("state_in", parameters.has("state"));
  config.state_out = parameters.flag("state_out", usual_state_out && !config.state_indices);
  config.index_dtype =
      parameters.dtype("index_dtype", i32, config.cu_seqlens ? "cu_seqlens" : "state_indices");
  config.block_values = parameters.integer("block_values", 0);
  config.schedule = read_schedule(parameters);
  config.arch = parameters.arch();
  return config;
}

LinearAttentionConfig read_chunked(Parameters& parameters, bool usual_state_out) {
  LinearAttentionConfig config = read_config(parameters, usual_state_out);
  config.segment_tokens = parameters.integer("segment_tokens", 0);
  parameters.candidates("block_values", {128});
  parameters.candidates("num_stages", {2, 3});
  return config;
}

Program forward(Parameters& parameters) { return linear_attention(read_chunked(parameters, true)); }

Program backward(Parameters& parameters) {
  return linear_attention_backward(read_chunked(parameters, parameters.has("d_new_state")));
}

Program recurrent(Parameters& parameters) {
  parameters.candidates("block_values", {16, 64});
  parameters.candidates("threads", {64, 256});
  return linear_attention_recurrent(read_config(parameters, true));
}

TL_PROGRAM(linear_attention, "gated linear attention, the delta rule and RWKV, in chunks", forward);
TL_PROGRAM(linear_attention_backward, "the gradients of linear_attention", backward);
TL_PROGRAM(linear_attention_recurrent, "linear_attention a token at a time, for decoding", recurrent);

void call(const char* program, const TensorView& q, const TensorView& k, const TensorView& v,
          Arguments results, const LinearAttentionOptions& options, bool state_out, const Where& where) {
  demand_rank(program, "q", q, options.cu_seqlens ? 3 : 4);
  demand_rank(program, "v", v, q.rank());
  ArgumentList arguments(results, {{"log_decay", options.log_decay},
                                   {"beta", options.beta},
                                   {"bonus", options.bonus},
                                   {"cu_seqlens", options.cu_seqlens},
                                   {"state", options.state},
                                   {"states", options.states},
                                   {"state_indices", options.state_indices}});
  for (const Argument& input : {Argument{"q", q}, Argument{"k", k}, Argument{"v", v}}) arguments.add(input);
  if (options.scale) arguments.add({"scale", *options.scale});
  launch(program, {{"state_out", state_out}}, arguments, where);
}

}  // namespace

void linear_attention(const TensorView& q, const TensorView& k, const TensorView& v, const TensorView& o,
                      const LinearAttentionOptions& options, const Where& where) {
  call("linear_attention", q, k, v, ArgumentList({{"o", o}}, {{"new_state", options.new_state}}), options,
       options.new_state.has_value(), where);
}

void linear_attention_recurrent(const TensorView& q, const TensorView& k, const TensorView& v,
                                const TensorView& o, const LinearAttentionOptions& options,
                                const Where& where) {
  call("linear_attention_recurrent", q, k, v, ArgumentList({{"o", o}}, {{"new_state", options.new_state}}),
       options, options.new_state.has_value(), where);
}

void linear_attention_backward(const TensorView& q, const TensorView& k, const TensorView& v,
                               const LinearAttentionGradients& gradients,
                               const LinearAttentionOptions& options, const Where& where) {
  const auto& [d_o, d_q, d_k, d_v, d_log_decay, d_beta, d_bonus, d_state, d_new_state] = gradients;
  call("linear_attention_backward", q, k, v,
       ArgumentList({{"d_o", d_o}, {"d_q", d_q}, {"d_k", d_k}, {"d_v", d_v}}, {{"d_log_decay", d_log_decay},
                                                                               {"d_beta", d_beta},
                                                                               {"d_bonus", d_bonus},
                                                                               {"d_state", d_state},
                                                                               {"d_new_state", d_new_state}}),
       options, d_new_state.has_value(), where);
}

}  // namespace tl::kernels
