// The parameters and the one-call functions of the programs that only rearrange tensors.
#include "kernels/host/one_call.h"
#include "kernels/host/parameters.h"

namespace tl::kernels {
namespace {

template <bool kToRegisters>
Program order_from_parameters(Parameters& parameters) {
  const MmaOrderConfig config = {parameters.dtype("dtype", f16, kToRegisters ? "matrix" : "registers"),
                                 parameters.integer("warps", 1)};
  return kToRegisters ? to_mma_order(config) : from_mma_order(config);
}

template <bool kPads>
Program padding_from_parameters(Parameters& parameters) {
  const auto [input, leading] = kPads ? std::pair("packed", 1) : std::pair("padded", 2);
  const auto [open, output] = kPads ? std::pair("S", "padded") : std::pair("T", "packed");
  if (parameters.has(input) && !parameters.has(output) && !parameters.given(open))
    throw Error("no input shows how many rows the output has; give -D " + std::string(open) + "=ROWS");
  const int dims = parameters.rank(input).value_or(leading + 2) - leading;
  const PaddingConfig config = {parameters.dtype("dtype", f16, input),
                                read_count(parameters, "trailing_dims", dims),
                                parameters.dtype("cu_seqlens_dtype", i32, "cu_seqlens")};
  return kPads ? pad(config) : unpad(config);
}

TL_PROGRAM(to_mma_order, "puts square matrices in the order of tensor-core registers",
           order_from_parameters<true>);
TL_PROGRAM(from_mma_order, "puts them back in row-major order", order_from_parameters<false>);
TL_PROGRAM(pad, "spreads packed sequences over a padded batch", padding_from_parameters<true>);
TL_PROGRAM(unpad, "packs the sequences of a padded batch", padding_from_parameters<false>);

}  // namespace

void to_mma_order(const TensorView& matrix, const TensorView& registers, int64_t warps, const Where& where) {
  launch("to_mma_order", {{"warps", warps}}, {{"matrix", matrix}, {"registers", registers}}, where);
}

void from_mma_order(const TensorView& registers, const TensorView& matrix, int64_t warps,
                    const Where& where) {
  launch("from_mma_order", {{"warps", warps}}, {{"matrix", matrix}, {"registers", registers}}, where);
}

void pad(const TensorView& packed, const TensorView& cu_seqlens, const TensorView& padded,
         const Where& where) {
  launch("pad", {}, {{"packed", packed}, {"cu_seqlens", cu_seqlens}, {"padded", padded}}, where);
}

void unpad(const TensorView& padded, const TensorView& cu_seqlens, const TensorView& packed,
           const Where& where) {
  launch("unpad", {}, {{"packed", packed}, {"cu_seqlens", cu_seqlens}, {"padded", padded}}, where);
}

}  // namespace tl::kernels
