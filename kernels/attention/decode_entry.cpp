// The two ways in to decoding that take their configuration from tensors: its name in `tlc`, and one call.
#include <cmath>

#include "kernels/attention/configuration.h"
#include "kernels/one_call.h"
#include "kernels/parameters.h"

namespace tl::kernels {
namespace {

Paging paging_for(bool indptr, bool table, bool lengths) {
  if (indptr) return Paging::indptr;
  if (table) return Paging::table;
  return lengths ? Paging::lengths : Paging::full;
}

DType type_of(const std::optional<TensorView>& first, const std::optional<TensorView>& second) {
  if (first) return first->dtype();
  return second ? second->dtype() : i32;
}

int token_dim(CacheLayout layout) { return layout == CacheLayout::nhd ? 1 : 2; }

Program from_parameters(Parameters& parameters) {
  const auto has = [&](const std::string& name) { return parameters.input(name) != nullptr; };
  DecodeConfig config{.dtype = parameters.dtype("dtype", f16, "q"),
                      .head_dim = parameters.extent("head_dim", 128, "q", 2)};
  config.value_dim = parameters.extent("value_dim", config.head_dim, "v_cache", 3);
  config.out_dtype = parameters.dtype("out_dtype", config.dtype);
  config.options = {.layout = read_enum<CacheLayout>(parameters, "layout", {"nhd", "hnd"}),
                    .scale = parameters.real("scale", 1 / std::sqrt(config.head_dim)),
                    .softcap = parameters.real("softcap", 0),
                    .base = read_base(parameters, "e")};
  config.paging = read_enum(parameters, "paging", {"full", "lengths", "table", "indptr"},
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
  const Paging paging = paging_for(more.page_indptr || more.page_indices || more.last_page_len,
                                   more.page_table.has_value(), more.lengths.has_value());
  const int64_t page_size =
      paging >= Paging::table ? extent_of("decode", "k_cache", k_cache, 4, token_dim(options.layout)) : 1;
  demand_softcap("decode", options.softcap);
  const auto build = [](DType dtype, int64_t head_dim, int64_t value_dim, DType out_dtype, Paging paging,
                        int64_t page_size, bool alibi_slopes, bool lse, CacheLayout layout, double softcap,
                        LogBase base, DType table_dtype, DType lengths_dtype) {
    return decode({dtype,
                   head_dim,
                   value_dim,
                   out_dtype,
                   paging,
                   page_size,
                   alibi_slopes,
                   lse,
                   {.layout = layout, .softcap = softcap, .base = base},
                   table_dtype,
                   lengths_dtype});
  };
  const CompiledProgram& program = program_for(
      where, build, q.dtype(), extent_of("decode", "q", q, 3, 2),
      extent_of("decode", "v_cache", v_cache, 4, 3), o.dtype(), paging, page_size,
      more.alibi_slopes.has_value(), more.lse.has_value(), options.layout, options.softcap, options.base,
      type_of(more.page_table, more.page_indices), type_of(more.lengths, more.last_page_len));
  std::vector<Argument> arguments = with_given({{"q", q},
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
  if (options.scale) arguments.emplace_back("scale", *options.scale);
  launch(program, arguments, where);
}

}  // namespace tl::kernels
