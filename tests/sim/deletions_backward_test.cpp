// The deletions of the backward kernels.
#include "tests/sim/deletions.h"

namespace tlc {
namespace {

void delete_in_attention(bool deterministic, std::vector<Exception> exceptions) {
  constexpr double kDeviation = 0.3;
  const auto with_huge_lse = [](std::string_view tensor, std::vector<double>& values) {
    if (tensor == "lse") std::ranges::fill(values, 1000);
  };
  delete_each(kernels::attention_backward({.attention = {.options = {.causal = kernels::Causal::top_left}},
                                           .deterministic = deterministic}),
              {{{{"B", 1}, {"H", 13}, {"Sq", 8}, {"Sk", 8}}, kDeviation},
               {{{"B", 1}, {"H", 1}, {"Sq", 400}, {"Sk", 8}}, kDeviation},
               {{{"B", 1}, {"H", 1}, {"Sq", 8}, {"Sk", 400}}, kDeviation},
               {{{"B", 1}, {"H", 3}, {"Sq", 64}, {"Sk", 400}}, kDeviation},
               {{{"B", 1}, {"H", 9}, {"Sq", 136}, {"Sk", 8}}, kDeviation},
               {{{"B", 1}, {"H", 1}, {"Sq", 264}, {"Sk", 264}}, kDeviation, 0, with_huge_lse},
               {{{"B", 1}, {"H", 5}, {"Sq", 8}, {"Sk", 8}}, kDeviation, 0, with_huge_lse}},
              std::move(exceptions));
}

TEST(Deletions, AttentionBackward) { delete_in_attention(false, {kProductFence * 5}); }
TEST(Deletions, DeterministicAttentionBackward) { delete_in_attention(true, {kProductFence * 3}); }

TEST(Deletions, MergeStateBackward) {
  delete_each(kernels::merge_state_backward(kernels::LogBase::e), {{{{"T", 37}, {"H", 4}}}});
}

const std::vector<Inputs> kSequences = {{{{"B", 1}, {"S", 8}, {"H", 13}}},
                                        {{{"B", 1}, {"S", 200}, {"H", 1}}}};

TEST(Deletions, RetentionBackward) {
  delete_each(kernels::retention_backward(
                  {.key_dim = 64, .value_dim = 64, .block_n = 16, .schedule = {.num_stages = 2}}),
              kSequences);
}

TEST(Deletions, RetentionChunkwiseBackward) {
  delete_each(kernels::retention_chunkwise_backward({.key_dim = 64, .schedule = {.num_stages = 2}}),
              kSequences, {kIdleWait * 3, kProductFence, kTwinFence * 2, kTwinWarpSync, kTwinBarrier * 2},
              /*elsewhere=*/{0, 1, 3, 4, 6, 7});
}

}  // namespace
}  // namespace tlc
