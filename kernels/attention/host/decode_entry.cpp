// The two ways in to decoding that take their configuration from tensors: its name in `tlc`, and one call.
#include <cmath>

#include "kernels/attention/host/entry.h"
#include "kernels/host/one_call.h"
#include "kernels/host/parameters.h"

namespace tl::kernels {
namespace {

constexpr std::array kPagings = {"full", "lengths", "table", "indptr"};

Paging paging_for(bool indptr, bool table, bool lengths) {
  if (indptr) return Paging::indptr;
  if (table) return Paging::table;
  return lengths ? Paging::lengths : Paging::full;
}

Program from_parameters(Parameters& parameters) {
  const auto has = [&](const std::string& name) { return parameters.has(name); };
  DecodeConfig config{.dtype = parameters.dtype("dtype", f16, "q"),
                      .head_dim = parameters.extent("head_dim", 128, "q", 2)};
  config.value_dim = parameters.extent("value_dim", config.head_dim, "v_cache", 3);
  config.out_dtype = parameters.dtype("out_dtype", config.dtype, "o");
  config.options = {.layout = read_enum<CacheLayout>(parameters, "layout", kCacheLayouts),
                    .scale = parameters.real("scale", 1 / std::sqrt(config.head_dim)),
                    .softcap = parameters.real("softcap", 0),
                    .base = read_base(parameters, "e")};
  config.paging = read_enum(parameters, "paging", kPagings,
                            paging_for(has("page_indptr") || has("page_indices") || has("last_page_len"),
                                       has("page_table"), has("lengths")));
  if (config.paging >= Paging::table)
    config.page_size =
        parameters.extent("page_size", config.page_size, "k_cache", token_dim(config.options.layout));
  const bool by_indptr = config.paging == Paging::indptr;
  config.table_dtype = parameters.dtype("table_dtype", i32, by_indptr ? "page_indices" : "page_table");
  config.lengths_dtype = parameters.dtype("lengths_dtype", i32, by_indptr ? "last_page_len" : "lengths");
  config.alibi_slopes = parameters.flag("alibi_slopes", has("alibi_slopes"));
  config.lse = parameters.flag("lse", true);
  config.block_m = parameters.integer("block_m", config.block_m);
  config.block_n = parameters.integer("block_n", config.block_n);
  config.schedule = read_schedule(parameters);
  parameters.candidates("block_n", {32, 64, 128});
  parameters.candidates("blocks_per_sm", {1, 2});
  return decode(config);
}

TL_PROGRAM(decode, "attention of one new token a sequence, over a contiguous or paged cache",
           from_parameters);

}  // namespace

void decode(const TensorView& q, const TensorView& k_cache, const TensorView& v_cache, const TensorView& o,
            const DecodeOptions& options, const DecodeTensors& more, const Where& where) {
  demand_rank("decode", "q", q, 3);
  demand_rank("decode", "k_cache", k_cache, 4);
  demand_rank("decode", "v_cache", v_cache, 4);
  ArgumentList arguments({{"q", q},
                          {"k_cache", k_cache},
                          {"v_cache", v_cache},
                          {"o", o},
                          {"window_left", options.window_left},
                          {"splits", options.splits}},
                         {{"lse", more.lse},
                          {"lengths", more.lengths},
                          {"page_table", more.page_table},
                          {"page_indptr", more.page_indptr},
                          {"page_indices", more.page_indices},
                          {"last_page_len", more.last_page_len},
                          {"alibi_slopes", more.alibi_slopes}});
  if (options.scale) arguments.add({"scale", *options.scale});
  launch("decode",
         {{"layout", name_of(options.layout, kCacheLayouts)},
          {"softcap", options.softcap},
          {"base", name_of(options.base)},
          {"lse", more.lse.has_value()}},
         arguments, where);
}

}  // namespace tl::kernels
