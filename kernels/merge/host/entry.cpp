// The parameters and the one-call functions of the merges.
#include "kernels/host/one_call.h"
#include "kernels/host/parameters.h"

namespace tl::kernels {
namespace {

MergeStateConfig read_config(Parameters& parameters, const std::string& v) {
  MergeStateConfig config;
  config.dtype = parameters.dtype("dtype", config.dtype, v);
  config.head_dim = parameters.extent("head_dim", config.head_dim, v, 2);
  // With few heads, a block takes several tokens.
  const int64_t heads = parameters.read([v, most = config.block_heads](const CallInfo& call) {
    return power_of_two_for(call.size("H", v, 1).value_or(most), most);
  });
  config.block_heads = parameters.integer("block_heads", heads);
  config.block_elements = parameters.integer("block_elements", config.block_elements);
  config.grid = read_grid(parameters);
  parameters.candidates("block_elements", {1024, 2048, 4096, 8192});
  parameters.candidates("threads", {128, 256, 512});
  return config;
}

Program apart(Parameters& parameters) {
  const LogBase base = read_base(parameters);
  MergeStateConfig config = read_config(parameters, "v_a");
  config.write_s = parameters.flag("write_s", true);
  return merge_state(base, config);
}

Program in_place(Parameters& parameters) {
  const LogBase base = read_base(parameters);
  MergeStateConfig config = read_config(parameters, "v");
  config.masked = parameters.flag("masked", parameters.has("mask"));
  return merge_state_in_place(base, config);
}

Program many(Parameters& parameters) {
  const LogBase base = read_base(parameters);
  MergeStatesConfig config{.dtype = parameters.dtype("dtype", f16, "v_parts")};
  config.out_dtype = parameters.dtype("out_dtype", config.dtype, "v");
  config.head_dim = parameters.extent("head_dim", config.head_dim, "v_parts", 3);
  config.write_s = parameters.flag("write_s", true);
  const MergeTile tile = parameters.read(
      [dtype = config.dtype, head_dim = config.head_dim, arch = parameters.arch()](const CallInfo& call) {
        return merge_tile(dtype, call.size("T", "v_parts", 0).value_or(2048),
                          call.size("N", "v_parts", 1).value_or(8), call.size("H", "v_parts", 2).value_or(32),
                          head_dim, arch);
      });
  config.tile = {
      parameters.integer("block_tokens", tile.tokens), parameters.integer("block_states", tile.states),
      parameters.integer("block_heads", tile.heads), parameters.integer("block_columns", tile.columns)};
  config.grid = read_grid(parameters);
  parameters.candidates("block_states", {2, 4, 8, 16});
  parameters.candidates("block_heads", {2, 4, 8, 16});
  parameters.candidates("threads", {64, 128, 256});
  return merge_states(base, config);
}

Program backward(Parameters& parameters) {
  const LogBase base = read_base(parameters);
  return merge_state_backward(base, {.dtype = parameters.dtype("dtype", f16, "v_a"),
                                     .head_dim = parameters.extent("head_dim", 128, "v_a", 2),
                                     .d_s = parameters.flag("d_s", parameters.has("d_s")),
                                     .grid = read_grid(parameters)});
}

TL_PROGRAM(merge_state, "joins two attention results over disjoint keys", apart);
TL_PROGRAM(merge_state_in_place, "joins a second attention result to the first", in_place);
TL_PROGRAM(merge_states, "joins any number of attention results over disjoint keys", many);
TL_PROGRAM(merge_state_backward, "the gradients of merge_state", backward);

}  // namespace

void merge_state(const TensorView& v_a, const TensorView& s_a, const TensorView& v_b, const TensorView& s_b,
                 const TensorView& v, const std::optional<TensorView>& s, LogBase base, const Where& where) {
  demand_rank("merge_state", "v_a", v_a, 3);
  launch("merge_state", {{"base", name_of(base)}, {"write_s", s.has_value()}},
         ArgumentList({{"v_a", v_a}, {"s_a", s_a}, {"v_b", v_b}, {"s_b", s_b}, {"v", v}}, {{"s", s}}), where);
}

void merge_state_in_place(const TensorView& v, const TensorView& s, const TensorView& v_other,
                          const TensorView& s_other, const std::optional<TensorView>& mask, LogBase base,
                          const Where& where) {
  demand_rank("merge_state_in_place", "v", v, 3);
  launch("merge_state_in_place", {{"base", name_of(base)}},
         ArgumentList({{"v", v}, {"s", s}, {"v_other", v_other}, {"s_other", s_other}}, {{"mask", mask}}),
         where);
}

// Each of 128 threads loads four vectors at a time. They belong to one row, unless there are too few rows to
// fill the GPU: then a block takes fewer rows, and more of their states.
MergeTile merge_tile(DType dtype, int64_t tokens, int64_t states, int64_t heads, int64_t head_dim,
                     std::string_view arch) {
  const auto enough_blocks = static_cast<double>(4 * multiprocessors(arch));
  const int64_t elements = 128 * 4 * 16 / dtype_bytes(dtype);
  const int64_t columns = power_of_two_for(head_dim, elements / 4);
  int64_t depth = power_of_two_for(states, 4);
  const auto rows = [&] { return elements / columns / depth; };
  while (depth < states && rows() > 1 && static_cast<double>(tokens) * heads / rows() < enough_blocks)
    depth *= 2;
  const int64_t block_heads = power_of_two_for(heads, rows());
  // Equal turns, since a state past the last costs as many instructions as any other.
  const int64_t turns = ceildiv(std::max<int64_t>(states, 1), depth);
  return {rows() / block_heads, depth > 4 ? depth : std::max<int64_t>(ceildiv(states, turns), 1), block_heads,
          columns};
}

void merge_states(const TensorView& v_parts, const TensorView& s_parts, const TensorView& v,
                  const std::optional<TensorView>& s, LogBase base, const Where& where) {
  demand_rank("merge_states", "v_parts", v_parts, 4);
  launch("merge_states", {{"base", name_of(base)}, {"write_s", s.has_value()}},
         ArgumentList({{"v_parts", v_parts}, {"s_parts", s_parts}, {"v", v}}, {{"s", s}}), where);
}

void merge_state_backward(const TensorView& v_a, const TensorView& s_a, const TensorView& v_b,
                          const TensorView& s_b, const MergeGradients& gradients, LogBase base,
                          const Where& where) {
  const auto& [d_v, d_s, d_v_a, d_s_a, d_v_b, d_s_b] = gradients;
  demand_rank("merge_state_backward", "v_a", v_a, 3);
  launch("merge_state_backward", {{"base", name_of(base)}},
         ArgumentList({{"v_a", v_a},
                       {"s_a", s_a},
                       {"v_b", v_b},
                       {"s_b", s_b},
                       {"d_v", d_v},
                       {"d_v_a", d_v_a},
                       {"d_s_a", d_s_a},
                       {"d_v_b", d_v_b},
                       {"d_s_b", d_s_b}},
                      {{"d_s", d_s}}),
         where);
}

}  // namespace tl::kernels
