// The parameters and the one-call functions of RWKV-5's time mixing.
#include "kernels/host/one_call.h"
#include "kernels/host/parameters.h"

namespace tl::kernels {
namespace {

void mix(const char* name, const TensorView& x, const TensorView& sx, const TensorView& state,
         const RwkvWeights& w, const TensorView& out, const TensorView& xx, const TensorView& new_state,
         const RwkvOptions& options, const Where& where) {
  demand_rank(name, "state", state, x.rank() == 3 ? 4 : 3);
  launch(name, {},
         ArgumentList({{"x", x},
                       {"sx", sx},
                       {"state", state},
                       {"ln_w", w.ln_w},
                       {"ln_b", w.ln_b},
                       {"gn_w", w.gn_w},
                       {"gn_b", w.gn_b},
                       {"mix_k", w.mix_k},
                       {"mix_v", w.mix_v},
                       {"mix_r", w.mix_r},
                       {"wk", w.wk},
                       {"wv", w.wv},
                       {"wr", w.wr},
                       {"wo", w.wo},
                       {"decay", w.decay},
                       {"bonus", w.bonus},
                       {"out", out},
                       {"xx", xx},
                       {"new_state", new_state},
                       {"eps", options.eps}},
                      {{"mix_g", w.mix_g}, {"wg", w.wg}}),
         where);
}

RwkvConfig read_rwkv(Parameters& parameters) {
  RwkvConfig config;
  config.dtype = parameters.dtype("dtype", config.dtype, "x");
  const int heads = parameters.rank("state") == 4 ? 1 : 0;
  config.heads = parameters.extent("heads", config.heads, "state", heads);
  config.head_size = parameters.extent("head_size", config.head_size, "state", heads + 1);
  const bool is_gated = parameters.has("wg") || parameters.has("mix_g");
  const char* implied = parameters.rank("decay") == 2 ? "5.2" : is_gated ? "5.1" : "5";
  const std::string version = parameters.choice("version", {"5", "5.1", "5.2"}, implied);
  config.version = version == "5"     ? RwkvVersion::v5
                   : version == "5.1" ? RwkvVersion::v5_1
                                      : RwkvVersion::v5_2;
  config.schedule = read_schedule(parameters);
  config.arch = parameters.arch();
  return config;
}

Program step_form(Parameters& parameters) {
  RwkvConfig config = read_rwkv(parameters);
  config.block_k = parameters.integer("block_k", config.block_k);
  config.block_n = parameters.integer("block_n", config.block_n);
  parameters.candidates("block_k", {32, 128});
  parameters.candidates("block_n", {32, 128});
  parameters.candidates("split_k", {2, 4});
  parameters.candidates("num_stages", {3, 4, 6});
  return rwkv5_step(config);
}

Program sequence_form(Parameters& parameters) {
  RwkvConfig config = read_rwkv(parameters);
  config.batched = parameters.flag("batched", parameters.rank("x") == 3);
  config.tokens = parameters.read([usual = config.tokens, batched = config.batched,
                                   rounds = parameters.is_for_cache()](const CallInfo& call) {
    // From here on, the products have the same tiles.
    constexpr int64_t kManyTokens = 4096;
    const int64_t tokens = call.size("T", "x", batched ? 1 : 0).value_or(usual) *
                           (batched ? call.size("B", "x", 0).value_or(1) : 1);
    return rounds ? power_of_two_for(std::max(tokens, usual), kManyTokens) : tokens;
  });
  parameters.candidates("cluster", {1, 2});
  return rwkv5_sequence(config);
}

TL_PROGRAM(rwkv5_step, "RWKV-5 time mixing of one token", step_form);
TL_PROGRAM(rwkv5_sequence, "RWKV-5 time mixing of a sequence of tokens", sequence_form);

}  // namespace

void rwkv5_step(const TensorView& x, const TensorView& sx, const TensorView& state,
                const RwkvWeights& weights, const TensorView& out, const TensorView& xx,
                const TensorView& new_state, const RwkvOptions& options, const Where& where) {
  mix("rwkv5_step", x, sx, state, weights, out, xx, new_state, options, where);
}

void rwkv5_sequence(const TensorView& x, const TensorView& sx, const TensorView& state,
                    const RwkvWeights& weights, const TensorView& out, const TensorView& xx,
                    const TensorView& new_state, const RwkvOptions& options, const Where& where) {
  mix("rwkv5_sequence", x, sx, state, weights, out, xx, new_state, options, where);
}

}  // namespace tl::kernels
