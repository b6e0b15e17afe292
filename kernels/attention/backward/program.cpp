// Attention's backward pass: its launches, in their order.
#include "kernels/attention/backward/problem.h"
#include "kernels/attention/host/configuration.h"

namespace tl::kernels {

Program attention_backward(const AttentionBackwardConfig& config) {
  Kernel k("attention_backward");
  const BackwardProblem problem(k, completed(config));
  find_terms(k, problem);
  if (!problem.d_q_sums) walk_keys(k, problem);
  walk_queries(k, problem);
  if (problem.d_q_sums) round_d_q(k, problem);
  if (config.d_bias) sum_for_bias(k, problem);
  if (config.attention.arguments.sinks) sum_for_sinks(k, problem);
  return k.finish();
}

}  // namespace tl::kernels
