// Each form of RWKV-5's time mixing in one call.
#include "kernels/one_call.h"
#include "tl/kernels/rwkv.h"

namespace tl::kernels {
namespace {

void mix(const char* name, const TensorView& x, const TensorView& sx, const TensorView& state,
         const RwkvWeights& w, const TensorView& out, const TensorView& xx, const TensorView& new_state,
         const RwkvOptions& options, const Where& where) {
  demand_rank(name, "state", state, 3);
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
