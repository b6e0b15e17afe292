// The two ways in to attention that take their configuration from tensors: its name in `tlc`, and one call.
#include "kernels/attention/entry.h"

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "kernels/attention/configuration.h"
#include "kernels/one_call.h"
#include "kernels/parameters.h"

namespace tl::kernels {
namespace {

constexpr std::array kLayouts = {"bsnh", "bnsh", "bsh", "bsn3h", "bs3nh"};
constexpr std::array kCausals = {"none", "top_left", "bottom_right"};
constexpr std::array kAlibis = {"none", "distance", "position"};

int rank_of(HeadLayout layout, bool cu_seqlens) {
  return (is_packed(layout) ? 5 : layout == HeadLayout::bsh ? 3 : 4) - (cu_seqlens ? 1 : 0);
}

// Wrong ranks are for the launch to report.
bool differ_in_heads(const Parameters& parameters, HeadLayout layout) {
  const int rank = parameters.rank("q").value_or(0);
  if ((layout != HeadLayout::bsnh && layout != HeadLayout::bnsh) || rank < 3 || parameters.rank("k") != rank)
    return false;
  return parameters.read([dim = rank - (layout == HeadLayout::bsnh ? 2 : 3)](const CallInfo& call) {
    return call.extent("q", dim) != call.extent("k", dim);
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

bool bias_has_rows(const Parameters& parameters) {
  return parameters.rank("bias") != 4 ||
         parameters.read([](const CallInfo& call) { return call.extent("bias", 2) != 1; });
}

// An option is on if the call passes its number. One program then serves every value of it.
struct Passed {
  bool offset, window_left, window_right, dropout, scale_is_not_positive;
};

Passed passed_by(const CallInfo& call) {
  const std::optional<double> scale = call.number("scale");
  if (scale && !(std::abs(*scale) <= FLT_MAX)) throw Error("attention: scale must be a finite f32");
  // A scale that may be flushed to zero is not a positive one.
  return {call.number("offset").has_value(), call.number("window_left").has_value(),
          call.number("window_right").has_value(), call.number("dropout").has_value(),
          scale && *scale < FLT_MIN};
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
  return options;
}

AttentionArguments read_arguments(Parameters& parameters, HeadLayout layout, bool cu_seqlens, DType dtype) {
  const auto takes = [&](const std::string& name) { return parameters.flag(name, parameters.has(name)); };
  const auto type_of = [&](const std::string& name, DType usual) {
    return takes(name) ? std::optional(parameters.dtype(name + "_dtype", usual, name)) : std::nullopt;
  };
  const bool grouped = parameters.has("q") && parameters.has("k") ? differ_in_heads(parameters, layout)
                                                                  : parameters.given("Hk");
  return {.grouped_heads = parameters.flag("grouped_heads", grouped),
          .cu_seqlens = cu_seqlens,
          .cu_seqlens_dtype = parameters.dtype("cu_seqlens_dtype", i32, "cu_seqlens_q"),
          .bias = type_of("bias", dtype),
          .bias_per_query = parameters.flag("bias_per_query", bias_has_rows(parameters)),
          .key_mask = type_of("key_mask", boolean),
          .key_lengths = takes("key_lengths"),
          .key_lengths_dtype = parameters.dtype("key_lengths_dtype", i32, "key_lengths"),
          .alibi_slopes = takes("alibi_slopes"),
          .keep = type_of("keep", boolean),
          .lse = parameters.flag("lse", true),
          .probs = parameters.flag("probs", parameters.wants("probs")),
          .seed_tensor = takes("seed_tensor")};
}

Program from_parameters(Parameters& parameters) {
  AttentionConfig config = read_attention(parameters);
  config.arch = parameters.arch();
  // The lengths are read only where they decide something.
  config.short_sequences = true;
  config.short_sequences =
      wants_small_blocks(config) && has_short_sequences(parameters, config.options.layout);
  config = completed(config);
  config.block_m = parameters.integer("block_m", config.block_m);
  config.block_n = parameters.integer("block_n", config.block_n);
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

AttentionConfig read_attention(Parameters& parameters) {
  const bool cu_seqlens =
      parameters.flag("cu_seqlens", parameters.has("cu_seqlens_q") || parameters.has("cu_seqlens_k"));
  const auto layout = read_enum<HeadLayout>(parameters, "layout", kLayouts);
  const auto [q, v] = is_packed(layout) ? std::pair("qkv", "qkv") : std::pair("q", "v");
  const int last = rank_of(layout, cu_seqlens) - 1;
  AttentionConfig config{.dtype = parameters.dtype("dtype", f16, q),
                         .head_dim = parameters.extent("head_dim", 128, q, last)};
  config.value_dim = parameters.extent("value_dim", config.head_dim, v, last);
  config.out_dtype = parameters.dtype("out_dtype", config.dtype, "o");
  config.options = read_options(parameters, layout, config.head_dim);
  config.arguments = read_arguments(parameters, layout, cu_seqlens, config.dtype);
  // These are scalar arguments only where the generator runs.
  for (const char* name : {"seed", "philox_offset"})
    if (parameters.given(name)) parameters.real(name, 0);
  return config;
}

void launch_attention(std::string_view program, Arguments tensors, const AttentionOptions& options,
                      const AttentionTensors& more, const Where& where,
                      std::initializer_list<Setting> further) {
  const int rank = rank_of(options.layout, more.cu_seqlens_q || more.cu_seqlens_k);
  for (const Argument& input : tensors.first(is_packed(options.layout) ? 1 : 3))
    demand_rank("attention", input.name, std::get<TensorView>(input.value), rank);
  ArgumentList arguments(tensors, {{"lse", more.lse},
                                   {"cu_seqlens_q", more.cu_seqlens_q},
                                   {"cu_seqlens_k", more.cu_seqlens_k},
                                   {"bias", more.bias},
                                   {"key_mask", more.key_mask},
                                   {"key_lengths", more.key_lengths},
                                   {"alibi_slopes", more.alibi_slopes},
                                   {"keep", more.keep},
                                   {"probs", more.probs},
                                   {"seed_tensor", more.seed_tensor}});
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

void attention_packed(const TensorView& qkv, const TensorView& o, const AttentionOptions& options,
                      const AttentionTensors& more, const Where& where) {
  if (!is_packed(options.layout)) throw Error("attention_packed: the layout must be bsn3h or bs3nh");
  launch_attention("attention", {{"qkv", qkv}, {"o", o}}, options, more, where);
}

}  // namespace tl::kernels
