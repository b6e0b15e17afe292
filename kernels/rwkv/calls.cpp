// Each form of RWKV-5's time mixing in one call.
#include "kernels/one_call.h"
#include "kernels/parameters.h"

namespace tl::kernels {
namespace {

// From here on, the products have the same tiles.
constexpr int64_t kManyTokens = 4096;

template <Program (*Form)(const RwkvConfig&)>
void mix(const char* name, int64_t tokens, const TensorView& x, const TensorView& sx, const TensorView& state,
         const RwkvWeights& w, const TensorView& out, const TensorView& xx, const TensorView& new_state,
         const RwkvOptions& options, const Where& where) {
  const int64_t heads = extent_of(name, "state", state, 3, 0);
  const RwkvVersion version = w.decay.rank() == 2 ? RwkvVersion::v5_2
                              : w.mix_g || w.wg   ? RwkvVersion::v5_1
                                                  : RwkvVersion::v5;
  const auto build = [](DType dtype, int64_t heads, int64_t head_size, RwkvVersion version, int64_t tokens) {
    return Form(
        {.dtype = dtype, .heads = heads, .head_size = head_size, .version = version, .tokens = tokens});
  };
  launch(program_for(where, build, x.dtype(), heads, state.shape()[1], version, tokens),
         with_given({x,
                     sx,
                     state,
                     w.ln_w,
                     w.ln_b,
                     w.gn_w,
                     w.gn_b,
                     w.mix_k,
                     w.mix_v,
                     w.mix_r,
                     w.wk,
                     w.wv,
                     w.wr,
                     w.wo,
                     w.decay,
                     w.bonus,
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
  mix<rwkv5_step>("rwkv5_step", 1, x, sx, state, weights, out, xx, new_state, options, where);
}

void rwkv5_sequence(const TensorView& x, const TensorView& sx, const TensorView& state,
                    const RwkvWeights& weights, const TensorView& out, const TensorView& xx,
                    const TensorView& new_state, const RwkvOptions& options, const Where& where) {
  const int64_t tokens = std::max<int64_t>(extent_of("rwkv5_sequence", "x", x, 2, 0), 16);
  mix<rwkv5_sequence>("rwkv5_sequence", power_of_two_for(tokens, kManyTokens), x, sx, state, weights, out, xx,
                      new_state, options, where);
}

}  // namespace tl::kernels
