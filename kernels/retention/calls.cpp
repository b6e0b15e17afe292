// Each form of retention in one call.
#include "kernels/one_call.h"
#include "tl/kernels/retention.h"

namespace tl::kernels {
namespace {

template <Program (*Form)(const DecayConfig&)>
void with_decay(const char* name, const TensorView& q, const TensorView& k, const TensorView& v,
                const TensorView& o, const DecayOptions& options, const Where& where) {
  const auto& [scale, log_decay, normalize, state, new_state] = options;
  const int64_t key_dim = extent_of(name, "q", q, 4, 3);
  const int64_t value_dim = extent_of(name, "v", v, 4, 3);
  std::vector<Argument> arguments =
      with_given({{"q", q}, {"k", k}, {"v", v}, {"o", o}},
                 {{"log_decay", log_decay}, {"state", state}, {"new_state", new_state}});
  if (scale) arguments.emplace_back("scale", *scale);
  const auto build = [](auto... fields) { return Form({fields...}); };
  launch(program_for(where, build, q.dtype(), key_dim, value_dim, log_decay.has_value(), normalize,
                     state.has_value(), new_state.has_value()),
         arguments, where);
}

}  // namespace

void retention(const TensorView& q, const TensorView& k, const TensorView& v, const TensorView& mask,
               const TensorView& o, const Where& where) {
  const int64_t key_dim = extent_of("retention", "q", q, 4, 3);
  const int64_t value_dim = extent_of("retention", "v", v, 4, 3);
  const auto build = [](auto... fields) { return retention(RetentionConfig{fields...}); };
  launch(program_for(where, build, q.dtype(), key_dim, value_dim), {q, k, v, mask, o}, where);
}

void retention_parallel(const TensorView& q, const TensorView& k, const TensorView& v, const TensorView& o,
                        const DecayOptions& options, const Where& where) {
  with_decay<retention_parallel>("retention_parallel", q, k, v, o, options, where);
}

void retention_chunkwise(const TensorView& q, const TensorView& k, const TensorView& v, const TensorView& o,
                         const DecayOptions& options, const Where& where) {
  with_decay<retention_chunkwise>("retention_chunkwise", q, k, v, o, options, where);
}

void retention_recurrent(const TensorView& q, const TensorView& k, const TensorView& v, const TensorView& o,
                         const DecayOptions& options, const Where& where) {
  with_decay<retention_recurrent>("retention_recurrent", q, k, v, o, options, where);
}

}  // namespace tl::kernels
