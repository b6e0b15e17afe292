// attention for serving: pages, packed heads, split keys, 8 bits, sinks, chunks and latent attention.
#include <cmath>

#include "tests/dsl/devices.h"
#include "tests/kernels/attention_problem.h"
#include "tests/kernels/seeds.h"
#include "tests/kernels/threads.h"

namespace tl::test {
namespace {

using kernels::AttentionConfig;
using kernels::Causal;

class Serving : public OnDevice {
 protected:
  static void expect_right(const AttentionConfig& config, const std::vector<AttentionShape>& shapes,
                           uint64_t seed = 1) {
    const CompiledProgram attention = compile(kernels::attention(config));
    for (const AttentionShape& shape : shapes) {
      const AttentionProblem p(config, shape, seed++);
      attention.run(p.arguments());
      p.expect_right(shape.queries > 200 ? 37 : 1);
    }
  }
};
TL_ON_EVERY_DEVICE(Serving);

AttentionConfig paged(int64_t head_dim, bool cu_seqlens) {
  return {
      .head_dim = head_dim,
      .options = {.causal = Causal::bottom_right},
      .arguments = {.grouped_heads = true, .cu_seqlens = cu_seqlens, .key_lengths = true, .page_size = 16},
      .packed_heads = 4};
}

TEST_P(Serving, SeededCombinations) {
  on_all_cores(static_cast<int64_t>(seeded_count(24)), [&](int64_t seed) {
    const auto drawn = draw_serving(seed);
    EXPECT_EQ(error_of([&] { expect_right(drawn.first, {drawn.second}, seed); }), "no error")
        << "seed " << seed;
  });
}

TEST_P(Serving, LongKeysSplitByThemselves) {
  const int64_t keys = on_gpu() ? 9000 : 1700;
  for (const bool cu_seqlens : {false, true}) {
    AttentionConfig config = paged(32, cu_seqlens);
    config.arguments.sinks = config.few_rows = true;
    expect_right(config, {{1, 1, keys, 4, 1}, {5, 3, keys, 4, 1}}, 3);
  }
  expect_right({.head_dim = 32, .arguments = {.grouped_heads = true}, .packed_heads = 4},
               {{2, 40, keys, 4, 1}});
}

TEST_P(Serving, OneBatchMixesLengths) {
  expect_right(paged(on_gpu() ? 128 : 32, true),
               {on_gpu() ? AttentionShape{9, 1500, 4000, 8, 2} : AttentionShape{5, 70, 300, 4, 1}});
  // More sequences than the plan takes at once.
  AttentionConfig config = paged(16, true);
  config.block_m = config.block_n = 16;
  expect_right(config, {{300, 2, 5, 4, 1}, {0, 2, 5, 4, 1}});
}

TEST_P(Serving, WideHeads) {
  AttentionConfig latent = paged(576, false);
  latent.value_dim = 512;
  latent.arguments.latent = true;
  latent.packed_heads = on_gpu() ? 128 : 16;
  expect_right(latent, {{2, 2, on_gpu() ? 1500 : 100, latent.packed_heads, 1}});
  for (const int64_t dim : {320, 512}) expect_right({.dtype = bf16, .head_dim = dim}, {{1, 70, 90, 1}});
}

TEST_P(Serving, EightBits) {
  for (const int64_t dim : {128, 256}) {
    expect_right({.dtype = e4m3,
                  .head_dim = dim,
                  .options = {.causal = Causal::top_left},
                  .arguments = {.q_scale = true, .k_scale = true, .v_scale = true}},
                 {{1, 140, 270, 1}});
  }
}

TEST_P(Serving, EightBitsWithTurnedValues) {
  on_all_cores(4, [](int64_t form) {
    AttentionConfig config{.dtype = e4m3,
                           .head_dim = form == 0   ? 256
                                       : form == 1 ? 128
                                                   : 72,
                           .options = {.causal = form == 1 ? Causal::top_left : Causal::bottom_right,
                                       .window_left = form < 2 ? -1 : 100},
                           .arguments = {.grouped_heads = true,
                                         .cu_seqlens = form == 2,
                                         .key_lengths = form == 3,
                                         .v_scale = true},
                           .turn_values = true};
    expect_right(config, {{form < 2 ? 1 : 3, 200, 270, 2, 1}, {1, 5, 0, 2, 1}});
  });
}

TEST_P(Serving, HeadsOf72) { expect_right({.dtype = bf16, .head_dim = 72}, {{1, 200, 150, 2}}); }

TEST_P(Serving, GradientsWithSinksAndChunks) {
  for (const bool cu_seqlens : {false, true}) {
    const kernels::AttentionBackwardConfig config{
        .attention = {.head_dim = 32,
                      .options = {.causal = cu_seqlens ? Causal::bottom_right : Causal::none,
                                  .chunk = cu_seqlens ? 50 : 130},
                      .arguments = {.cu_seqlens = cu_seqlens,
                                    .alibi_slopes = true,
                                    .slopes_per_batch = true,
                                    .sinks = true}},
        .d_lse = true,
        .d_sinks = true};
    AttentionProblem p(config.attention, {2, 150, 280, 3}, 5);
    compile(kernels::attention(config.attention)).run(p.arguments());
    p.add_gradients(config);
    compile(kernels::attention_backward(config)).run(p.arguments());
    p.expect_right_gradients();
  }
}

// The simulator would report an access outside the tensors first.
TEST_P(Serving, RefusesWrongTablesAndScales) {
  AttentionConfig config = paged(16, true);
  config.arguments.k_scale = true;
  const CompiledProgram attention = compile(kernels::attention(config));
  for (const std::string name : {"page_table", "key_lengths", "cu_seqlens_q", "k_scale"}) {
    for (const double wrong : {-1.0, -0x1p31, name == "k_scale" ? NAN : 2e9}) {
      const AttentionProblem p(config, {6, 3, 70, 4, 1}, 2);
      p[name].fill(wrong);
      EXPECT_TRUE(contains(error_of([&] { attention.run(p.arguments()); }), "'" + name + "'"))
          << name << ' ' << wrong;
    }
  }
}

TEST(ServingCall, PicksItsConfigurationFromTheTensors) {
  for (uint64_t seed = 100; seed < 116; ++seed) {
    auto [config, shape] = draw_serving(seed);
    const AttentionProblem p(config, shape, seed);
    const std::vector<Argument> arguments = p.arguments();
    const auto given = [&](std::string_view name) {
      return std::get<TensorView>(std::ranges::find(arguments, name, &Argument::name)->value);
    };
    const kernels::AttentionTensors more{.lse = p.find("lse"),
                                         .cu_seqlens_q = p.find("cu_seqlens_q"),
                                         .cu_seqlens_k = p.find("cu_seqlens_k"),
                                         .bias = p.find("bias"),
                                         .key_mask = p.find("key_mask"),
                                         .key_lengths = p.find("key_lengths"),
                                         .alibi_slopes = p.find("alibi_slopes"),
                                         .page_table = p.find("page_table"),
                                         .sinks = p.find("sinks"),
                                         .q_scale = p.find("q_scale"),
                                         .k_scale = p.find("k_scale"),
                                         .v_scale = p.find("v_scale")};
    const kernels::Where where{.device = Device::ref};
    if (p.find("qkv"))
      kernels::attention_packed(p["qkv"], p["o"], config.options, more, where);
    else if (config.arguments.latent)
      kernels::attention_latent(p["q"], given("k"), p["o"], config.options, more, where);
    else
      kernels::attention(p["q"], given("k"), given("v"), p["o"], config.options, more, where);
    p.expect_right();
  }
}

}  // namespace
}  // namespace tl::test
