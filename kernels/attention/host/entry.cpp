// The two ways in to attention that take their configuration from tensors: its name in `tlc`, and one call.
#include "kernels/attention/host/entry.h"

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "kernels/attention/host/configuration.h"
#include "kernels/attention/host/formulas.h"
#include "kernels/host/one_call.h"
#include "kernels/host/parameters.h"

namespace tl::kernels {
namespace {

constexpr std::array kLayouts = {"bsnh", "bnsh", "bsh", "bsn3h", "bs3nh"};
constexpr std::array kCausals = {"none", "top_left", "bottom_right"};
constexpr std::array kAlibis = {"none", "distance", "position"};

int rank_of(HeadLayout layout, bool cu_seqlens) {
  return (is_packed(layout) ? 5 : layout == HeadLayout::bsh ? 3 : 4) - (cu_seqlens ? 1 : 0);
}

// The heads or the rows of a tensor, with or without an axis for the batch.
std::optional<int64_t> extent_along(const CallInfo& call, std::string_view tensor, HeadLayout layout,
                                    char axis) {
  const std::string_view axes = kLayouts.at(static_cast<size_t>(layout));
  const auto shape = call.shape(tensor);
  if (!shape || axes.find(axis) == std::string_view::npos) return std::nullopt;
  return call.extent(tensor, static_cast<int>(shape->size() + axes.find(axis) - axes.size()));
}

// Wrong ranks are for the launch to report.
bool differ_in_heads(const Parameters& parameters, HeadLayout layout) {
  const int rank = parameters.rank("q").value_or(0);
  if ((layout != HeadLayout::bsnh && layout != HeadLayout::bnsh) || rank < 3) return false;
  return parameters.read([layout](const CallInfo& call) {
    return extent_along(call, "q", layout, 'n') != extent_along(call, "k", layout, 'n');
  });
}

bool has_short_sequences(const Parameters& parameters, HeadLayout layout) {
  return parameters.read([layout](const CallInfo& call) {
    constexpr int64_t kLongest = 1280;
    const auto is_short = [&](std::string_view size, std::string_view tensor) {
      return call.size(size, tensor, layout == HeadLayout::bnsh ? 2 : 1).value_or(INT64_MAX) <= kLongest;
    };
    return is_packed(layout) ? is_short("Sq", "qkv") : is_short("Sq", "q") && is_short("Sk", "k");
  });
}

struct Packing {
  int64_t heads = 0;
  int64_t few_rows = 0;
};

// Heads share a tile if their own would be mostly empty, or too few to fill the GPU. A cache serves any mix.
Packing packing_for(const CallInfo& call, HeadLayout layout, bool is_paged) {
  constexpr int64_t kFewRows = 64;
  constexpr int64_t kRowsOfTile = 128;
  constexpr int64_t kManyKeys = 4096;
  const char* q = is_packed(layout) ? "qkv" : "q";
  const int64_t heads = extent_along(call, q, layout, 'n').value_or(1);
  const int64_t group = heads / std::max<int64_t>(extent_along(call, "k", layout, 'n').value_or(heads), 1);
  const std::optional<int64_t> rows = extent_along(call, q, layout, 's');
  if (!rows) return {.heads = is_paged ? 1 : 0};
  const std::optional<int64_t> bounds = call.extent("cu_seqlens_q", 0);
  const int64_t sequences = std::max<int64_t>(bounds ? *bounds - 1 : call.extent(q, 0).value_or(1), 1);
  const int64_t queries = bounds ? ceildiv(*rows, sequences) : *rows;
  const int64_t keys = extent_along(call, "k", layout, 's').value_or(0) / (bounds ? sequences : 1);
  const bool leaves_gpu_idle = keys >= kManyKeys && 2 * sequences * heads * ceildiv(queries, kRowsOfTile) <=
                                                        multiprocessors(call.arch());
  if (!is_paged && !leaves_gpu_idle && (queries > kFewRows || (queries > 1 && keys <= kRowsOfTile)))
    return {};
  return {std::clamp<int64_t>(group, 1, kRowsOfTile), queries * group <= kFewRows ? 1 : 0};
}

// Often enough to pay for a transposed copy. Without tensors, the sizes are the program's typical ones.
bool reads_values_often(const CallInfo& call, HeadLayout layout) {
  constexpr int64_t kManyRows = 512;
  const char* q = is_packed(layout) ? "qkv" : "q";
  const int64_t heads = extent_along(call, q, layout, 'n').value_or(1);
  const int64_t key_heads = extent_along(call, "k", layout, 'n').value_or(heads);
  const int64_t sequences = call.extent("cu_seqlens_q", 0).value_or(2) - 1;
  return extent_along(call, q, layout, 's').value_or(kManyRows) * heads >= kManyRows * key_heads * sequences;
}

bool bias_has_rows(const Parameters& parameters) {
  return parameters.rank("bias") != 4 ||
         parameters.read([](const CallInfo& call) { return call.extent("bias", 2) != 1; });
}

// An option is on if the call passes its number. One program then serves every value of it.
struct Passed {
  bool offset, window_left, window_right, dropout, chunk, scale_is_not_positive;
};

Passed passed_by(const CallInfo& call) {
  const std::optional<double> scale = call.number("scale");
  if (scale && !(std::abs(*scale) <= FLT_MAX)) throw Error("attention: scale must be a finite f32");
  // A scale that may be flushed to zero is not a positive one.
  return {call.number("offset").has_value(),       call.number("window_left").has_value(),
          call.number("window_right").has_value(), call.number("dropout").has_value(),
          call.number("chunk").has_value(),        scale && *scale < FLT_MIN};
}

AttentionOptions read_options(Parameters& parameters, HeadLayout layout, int64_t head_dim) {
  const Passed passed = parameters.read(passed_by);
  AttentionOptions options{.layout = layout, .causal = read_enum<Causal>(parameters, "causal", kCausals)};
  if (const int offset = read_count(parameters, "offset"); parameters.given("offset") || passed.offset)
    options.offset = offset;
  options.window_left = read_count(parameters, "window_left", passed.window_left ? 0 : -1);
  options.window_right = read_count(parameters, "window_right", passed.window_right ? 0 : -1);
  options.scale = parameters.real("scale", 1 / std::sqrt(head_dim));
  options.any_scale = parameters.flag("any_scale", passed.scale_is_not_positive);
  options.softcap = parameters.real("softcap", 0);
  options.alibi = read_enum<Alibi>(parameters, "alibi", kAlibis);
  options.dropout = parameters.real("dropout", passed.dropout ? 0.5 : 0);
  options.base = read_base(parameters, "e");
  options.splits = read_count(parameters, "splits");
  options.chunk = read_count(parameters, "chunk", passed.chunk ? 1 : 0);
  return options;
}

AttentionArguments read_arguments(Parameters& parameters, HeadLayout layout, bool cu_seqlens, DType dtype) {
  const auto takes = [&](const std::string& name) { return parameters.flag(name, parameters.has(name)); };
  const auto type_of = [&](const std::string& name, DType usual) {
    return takes(name) ? std::optional(parameters.dtype(name + "_dtype", usual, name)) : std::nullopt;
  };
  constexpr int64_t kUsualPage = 16;
  const bool is_paged = takes("page_table");
  const bool grouped = parameters.has("q") && parameters.has("k") ? differ_in_heads(parameters, layout)
                                                                  : parameters.given("Hk");
  return {
      .grouped_heads = parameters.flag("grouped_heads", grouped),
      .cu_seqlens = cu_seqlens,
      .cu_seqlens_dtype = parameters.dtype("cu_seqlens_dtype", i32, "cu_seqlens_q"),
      .bias = type_of("bias", dtype),
      .bias_per_query = parameters.flag("bias_per_query", bias_has_rows(parameters)),
      .key_mask = type_of("key_mask", boolean),
      .key_lengths = parameters.flag("key_lengths", parameters.has("key_lengths") || is_paged),
      .key_lengths_dtype = parameters.dtype("key_lengths_dtype", i32, "key_lengths"),
      .alibi_slopes = takes("alibi_slopes"),
      .keep = type_of("keep", boolean),
      .lse = parameters.flag("lse", true),
      .probs = parameters.flag("probs", parameters.wants("probs")),
      .seed_tensor = takes("seed_tensor"),
      .slopes_per_batch = parameters.flag("slopes_per_batch", parameters.rank("alibi_slopes") == 2),
      .sinks = takes("sinks"),
      .q_scale = takes("q_scale"),
      .k_scale = takes("k_scale"),
      .v_scale = takes("v_scale"),
      .page_size =
          is_paged ? parameters.extent("page_size", kUsualPage, "k", layout == HeadLayout::bnsh ? 2 : 1) : 0,
      .page_table_dtype = parameters.dtype("page_table_dtype", i32, "page_table"),
      .latent = parameters.flag(
          "latent", parameters.has("k") && !parameters.has("v") && parameters.given("value_dim"))};
}

Program from_parameters(Parameters& parameters) {
  AttentionConfig config = read_attention(parameters);
  config.arch = parameters.arch();
  const bool is_paged = config.arguments.page_size > 0;
  const Packing packing =
      !can_pack_heads(config)
          ? Packing{}
          : parameters.read([is_paged, layout = config.options.layout](const CallInfo& call) {
              return packing_for(call, layout, is_paged);
            });
  config.packed_heads = parameters.integer("packed_heads", packing.heads);
  config.few_rows = parameters.flag("few_rows", packing.few_rows != 0 && config.packed_heads > 0);
  config.turn_values = parameters.flag(
      "turn_values",
      config.dtype == e4m3 && parameters.read([layout = config.options.layout](const CallInfo& call) {
        return reads_values_often(call, layout);
      }));
  // The lengths are read only where they decide something.
  config.short_sequences = true;
  config.short_sequences = (wants_small_blocks(config) || config.turn_values) &&
                           has_short_sequences(parameters, config.options.layout);
  const AttentionConfig usual = completed(config);
  config.block_m = parameters.integer("block_m", usual.block_m);
  config.block_n = parameters.integer("block_n", usual.block_n);
  config.schedule = read_schedule(parameters);
  parameters.candidates("block_m", {128, 192, 256});
  parameters.candidates("block_n", {64, 80, 96, 128, 176});
  parameters.candidates("overlap", {true, false});
  parameters.candidates("ping_pong", {true, false});
  return attention(config);
}

TL_PROGRAM(attention, "softmax attention in all its forms, with the log-sum-exp of each row",
           from_parameters);

}  // namespace

bool has_few_keys(const CallInfo& call, HeadLayout layout) {
  constexpr int64_t kTile = 128;
  const std::optional<int64_t> keys = extent_along(call, "k", layout, 's');
  const int64_t queries = extent_along(call, "q", layout, 's').value_or(0);
  if (!keys || queries < 4 * kTile || call.extent("cu_seqlens_q", 0)) return false;
  const int64_t tiles = call.extent("q", 0).value_or(1) * extent_along(call, "q", layout, 'n').value_or(1) *
                        ceildiv(*keys, kTile);
  return *keys <= kTile || 4 * tiles <= multiprocessors(call.arch());
}

AttentionConfig read_attention(Parameters& parameters) {
  const bool cu_seqlens =
      parameters.flag("cu_seqlens", parameters.has("cu_seqlens_q") || parameters.has("cu_seqlens_k"));
  const auto layout = read_enum<HeadLayout>(parameters, "layout", kLayouts);
  const auto [q, v] = is_packed(layout) ? std::pair("qkv", "qkv") : std::pair("q", "v");
  const int last = rank_of(layout, cu_seqlens) - 1;
  AttentionConfig config{.dtype = parameters.dtype("dtype", f16, q),
                         .head_dim = parameters.extent("head_dim", 128, q, last)};
  config.value_dim = parameters.extent("value_dim", config.head_dim, v,
                                       parameters.has("page_table") ? rank_of(layout, false) - 1 : last);
  config.out_dtype = parameters.dtype("out_dtype", config.out_dtype, "o");
  config.kv_dtype = parameters.dtype("kv_dtype", config.dtype, "k");
  config.options = read_options(parameters, layout, config.head_dim);
  config.arguments = read_arguments(parameters, layout, cu_seqlens, config.dtype);
  config.hooks = read_hooks(parameters);
  // These are scalar arguments only where the generator runs.
  for (const char* name : {"seed", "philox_offset"})
    if (parameters.given(name)) parameters.real(name, 0);
  return config;
}

void launch_attention(std::string_view program, Arguments tensors, const AttentionOptions& options,
                      const AttentionTensors& more, const Where& where,
                      std::initializer_list<Setting> further) {
  const int rank = rank_of(options.layout, more.cu_seqlens_q || more.cu_seqlens_k);
  for (const Argument& input : tensors) {
    const bool is_cache = more.page_table && (input.name == "k" || input.name == "v");
    if (input.name == "o") break;
    demand_rank("attention", input.name, std::get<TensorView>(input.value),
                is_cache ? rank_of(options.layout, false) : rank);
  }
  ArgumentList arguments(tensors, {{"lse", more.lse},
                                   {"cu_seqlens_q", more.cu_seqlens_q},
                                   {"cu_seqlens_k", more.cu_seqlens_k},
                                   {"bias", more.bias},
                                   {"key_mask", more.key_mask},
                                   {"key_lengths", more.key_lengths},
                                   {"alibi_slopes", more.alibi_slopes},
                                   {"keep", more.keep},
                                   {"probs", more.probs},
                                   {"seed_tensor", more.seed_tensor},
                                   {"page_table", more.page_table},
                                   {"sinks", more.sinks},
                                   {"q_scale", more.q_scale},
                                   {"k_scale", more.k_scale},
                                   {"v_scale", more.v_scale}});
  if (options.chunk != 0) arguments.add({"chunk", options.chunk});
  if (options.scale) arguments.add({"scale", *options.scale});
  if (options.offset) arguments.add({"offset", *options.offset});
  if (options.window_left != -1) arguments.add({"window_left", options.window_left});
  if (options.window_right != -1) arguments.add({"window_right", options.window_right});
  if (options.dropout != 0) arguments.add({"dropout", options.dropout});
  if (options.dropout != 0 && !more.keep) {
    if (!more.seed_tensor) arguments.add({"seed", options.seed});
    arguments.add({"philox_offset", options.philox_offset});
  }
  std::vector<Setting> settings = {{"layout", name_of(options.layout, kLayouts)},
                                   {"causal", name_of(options.causal, kCausals)},
                                   {"softcap", options.softcap},
                                   {"alibi", name_of(options.alibi, kAlibis)},
                                   {"base", name_of(options.base)},
                                   {"splits", options.splits},
                                   {"lse", more.lse.has_value()}};
  settings.insert(settings.end(), further);
  launch(program, settings, arguments, where);
}

void attention(const TensorView& q, const TensorView& k, const TensorView& v, const TensorView& o,
               const AttentionOptions& options, const AttentionTensors& more, const Where& where) {
  if (is_packed(options.layout))
    throw Error("attention: a packed layout has one input; call attention_packed");
  launch_attention("attention", {{"q", q}, {"k", k}, {"v", v}, {"o", o}}, options, more, where);
}

void attention_latent(const TensorView& q, const TensorView& k, const TensorView& o,
                      const AttentionOptions& options, const AttentionTensors& more, const Where& where) {
  demand_rank("attention", "o", o, q.rank());
  launch_attention("attention", {{"q", q}, {"k", k}, {"o", o}}, options, more, where,
                   {{"value_dim", o.shape().back()}});
}

void attention_packed(const TensorView& qkv, const TensorView& o, const AttentionOptions& options,
                      const AttentionTensors& more, const Where& where) {
  if (!is_packed(options.layout)) throw Error("attention_packed: the layout must be bsn3h or bs3nh");
  launch_attention("attention", {{"qkv", qkv}, {"o", o}}, options, more, where);
}

}  // namespace tl::kernels
