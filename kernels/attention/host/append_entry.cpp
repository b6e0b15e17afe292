// The two ways in to append_cache that take their configuration from tensors: its name in `tlc`, and one
// call.
#include "kernels/attention/host/entry.h"
#include "kernels/host/one_call.h"
#include "kernels/host/parameters.h"

namespace tl::kernels {
namespace {

Program from_parameters(Parameters& parameters) {
  const auto takes = [&](const std::string& name) { return parameters.flag(name, parameters.has(name)); };
  AppendConfig config{.dtype = parameters.dtype("dtype", f16, "k"),
                      .head_dim = parameters.extent("head_dim", 128, "k_cache", 3)};
  const bool is_latent = parameters.has("k") && !parameters.has("v") && !parameters.has("v_cache");
  config.value_dim = parameters.extent("value_dim", is_latent ? 0 : config.head_dim, "v_cache", 3);
  config.cache_dtype = parameters.dtype("cache_dtype", config.dtype, "k_cache");
  config.options = {read_enum<CacheLayout>(parameters, "layout", kCacheLayouts),
                    parameters.flag("interleaved", false)};
  config.cu_seqlens = takes("cu_seqlens");
  if (takes("page_table"))
    config.page_size = parameters.extent("page_size", 16, "k_cache", token_dim(config.options.layout));
  config.index_dtype = parameters.dtype("index_dtype", i32, "key_lengths");
  config.k_scale = takes("k_scale");
  config.v_scale = takes("v_scale");
  config.rotary_dim = 2 * parameters.extent("rotary_pairs", 0, "cos", 1);
  config.rotary_dtype = parameters.dtype("rotary_dtype", f32, "cos");
  config.q = takes("q");
  return append_cache(config);
}

TL_PROGRAM(append_cache, "appends keys and values to a cache, with rotary embedding and quantisation",
           from_parameters);

}  // namespace

void append_cache(const TensorView& k, const TensorView& k_cache, const TensorView& key_lengths,
                  const AppendOptions& options, const AppendTensors& more, const Where& where) {
  demand_rank("append_cache", "k_cache", k_cache, 4);
  launch("append_cache",
         {{"layout", name_of(options.layout, kCacheLayouts)}, {"interleaved", options.interleaved}},
         ArgumentList({{"k", k}, {"k_cache", k_cache}, {"key_lengths", key_lengths}},
                      {{"v", more.v},
                       {"v_cache", more.v_cache},
                       {"cu_seqlens", more.cu_seqlens},
                       {"page_table", more.page_table},
                       {"k_scale", more.k_scale},
                       {"v_scale", more.v_scale},
                       {"cos", more.cos},
                       {"sin", more.sin},
                       {"q", more.q},
                       {"q_out", more.q_out}}),
         where);
}

}  // namespace tl::kernels
