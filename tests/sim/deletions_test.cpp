// The deletions of gemm, attention, the merges and retention with a mask.
#include "tests/sim/deletions.h"
#include "tests/compiler/programs/two_loops.h"

namespace tlc {
namespace {

const Inputs kManyTiles = {{{"M", 1100}, {"N", 48}, {"K", 320}}};

// A deferred store has more pieces than these tiles have steps.
const Inputs kShortTiles = {{{"M", 1600}, {"N", 48}, {"K", 64}}};

TEST(Deletions, LargeGemm) { delete_each(kernels::gemm(), {kManyTiles, kShortTiles}); }

TEST(Deletions, GemmInClusters) {
  delete_each(kernels::gemm({.schedule = {.grid = {.cluster = 2}}}), {kManyTiles, kShortTiles});
}

TEST(Deletions, SkinnyGemm) {
  delete_each(kernels::gemm({.m = 16}), {{{{"M", 16}, {"N", 48}, {"K", 4096}}}});
}

TEST(Deletions, SplitGemm) {
  delete_each(kernels::gemm({.m = 128}), {{{{"M", 100}, {"N", 48}, {"K", 2560}}}});
}

TEST(Deletions, PaddedGemm) {
  delete_each(kernels::gemm({.m = 4097, .n = 4097, .k = 4097}),
              {{{{"M", 1100}, {"N", 49}, {"K", 321}}}, {{{"M", 1600}, {"N", 49}, {"K", 33}}}});
}

TEST(Deletions, GemmFromAQueue) {
  delete_each(kernels::gemm({.schedule = {.grid = {.persistence = tl::Persistence::queue}}}),
              {kManyTiles, kShortTiles});
}

TEST(Deletions, RingsThatShareMemory) {
  // These serve tiles that threads access, and here only TMA and wgmma do. The first stands in for the last.
  const std::vector<Exception> of_handovers = {
      {"thread.fence async_proxy", 2}, {"thread.sync_warp"}, {"thread.mbarrier_wait", 2},
      {"thread.fence mbarrier_init"},  kProductFence,        kIdleWait * 2};
  delete_each(tl::test::two_loops({.persistence = tl::Persistence::round_robin}), {{{{"M", 1152}}}},
              of_handovers);
}

TEST(Deletions, GemmWithoutTma) {
  delete_each(kernels::gemm({.tiles = {128, 128, 64}, .schedule = {.grid = {.tma = false}}}),
              {{{{"M", 1100}, {"N", 48}, {"K", 448}}}}, {kLastCopyCommit, kLastCopyWait});
}

TEST(Deletions, GemmWithoutWgmma) {
  const tl::GridOptions grid = {.warp_specialize = false, .tma = false, .wgmma = false};
  delete_each(kernels::gemm({.tiles = {128, 128, 64}, .schedule = {.grid = grid}}),
              {{{{"M", 100}, {"N", 48}, {"K", 448}}}}, {kLastCopyWait});
}

// Few rows in many heads give each block several points, at little cost.
void delete_in_attention(int64_t head_dim, kernels::Causal causal) {
  const kernels::AttentionConfig config = {.head_dim = head_dim,
                                           .options = {.causal = causal},
                                           .block_m = head_dim == 64 ? 256 : 128,
                                           .block_n = head_dim == 128 ? 128 : 64};
  const Inputs many_points = {{{"B", 1}, {"H", 13}, {"Sq", 8}, {"Sk", 8}}};
  const Inputs long_rows = {{{"B", 1}, {"H", 1}, {"Sq", 8}, {"Sk", 10 * config.block_n}}};
  const Inputs both = {{{"B", 1}, {"H", 9}, {"Sq", 8}, {"Sk", 5 * config.block_n}}};
  std::vector<Inputs> inputs = {long_rows, many_points, both};
  // Most of these rows see no key.
  if (causal != kernels::Causal::none)
    inputs.push_back({{{"B", 1}, {"H", 5}, {"Sq", 3 * config.block_m}, {"Sk", 8}}});
  delete_each(kernels::attention(config), inputs, {kLastTurn});
}

TEST(Deletions, Attention64) { delete_in_attention(64, kernels::Causal::none); }
TEST(Deletions, Attention128) { delete_in_attention(128, kernels::Causal::none); }
TEST(Deletions, Attention256) { delete_in_attention(256, kernels::Causal::none); }
TEST(Deletions, CausalAttention64) { delete_in_attention(64, kernels::Causal::bottom_right); }
TEST(Deletions, CausalAttention128) { delete_in_attention(128, kernels::Causal::bottom_right); }
TEST(Deletions, CausalAttention256) { delete_in_attention(256, kernels::Causal::bottom_right); }

TEST(Deletions, AttentionWithABiasAndGatheredValues) {
  const kernels::AttentionConfig config = {
      .head_dim = 32, .arguments = {.bias = tl::f16, .key_mask = tl::boolean}, .block_n = 32};
  delete_each(
      kernels::attention(config),
      {{{{"B", 1}, {"H", 1}, {"Sq", 8}, {"Sk", 640}}}, {{{"B", 1}, {"H", 13}, {"Sq", 8}, {"Sk", 96}}}},
      {kLastTurn, kLastCopyCommit, kLastCopyWait});
}

TEST(Deletions, Decode) {
  delete_each(kernels::decode({.options = {.splits = 17}}), {{{{"B", 1}, {"H", 2}, {"Hk", 1}, {"S", 300}}},
                                                             {{{"B", 2}, {"H", 2}, {"Hk", 1}, {"S", 4400}}},
                                                             {{{"B", 4}, {"H", 1}, {"Hk", 1}, {"S", 20}}}});
}

// Whole blocks of values come by TMA, and the first and the last by cp.async.
TEST(Deletions, DecodeWithLengths) {
  delete_each(
      kernels::decode({.paging = kernels::Paging::lengths, .options = {.window_left = 4200, .splits = 17}}),
      {{{{"B", 1}, {"H", 2}, {"Hk", 1}, {"S", 300}}, 1, 290},
       {{{"B", 2}, {"H", 2}, {"Hk", 1}, {"S", 4400}}, 1, 4352},
       {{{"B", 3}, {"H", 2}, {"Hk", 1}, {"S", 4400}}, 1, 4300},
       {{{"B", 4}, {"H", 1}, {"Hk", 1}, {"S", 20}}, 1, 10},
       {{{"B", 257}, {"H", 1}, {"Hk", 1}, {"S", 1}}, 1, 0}},
      {kCheckVote * 3, kScatters});
}

TEST(Deletions, MergeStates) {
  delete_each(kernels::merge_states(kernels::LogBase::e), {{{{"T", 3}, {"N", 9}, {"H", 4}}}});
}

TEST(Deletions, MergeState) {
  delete_each(kernels::merge_state(kernels::LogBase::e), {{{{"T", 37}, {"H", 4}}}});
}

// At this deviation, rows pass the sum at which they are rescaled in the last two blocks of keys.
TEST(Deletions, Retention) { delete_each(kernels::retention(), {{{{"B", 1}, {"S", 208}, {"H", 3}}, 2.5}}); }

TEST(Deletions, RetentionScheduled) {
  delete_each(kernels::retention_scheduled(), {{{{"B", 1}, {"S", 208}, {"H", 3}}}});
}

}  // namespace
}  // namespace tlc
