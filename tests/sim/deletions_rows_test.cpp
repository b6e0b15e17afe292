// The deletions of the norms, retention with decay, RWKV-5 and the conversions.
#include "tests/sim/deletions.h"

namespace tlc {
namespace {

// A row's first and last elements are far from its mean, so it is summed again.
Inputs off_centre(std::vector<tl::Argument> sizes, size_t length) {
  return {.sizes = std::move(sizes), .change = [=](std::string_view tensor, std::vector<double>& values) {
            for (size_t row = 0; tensor == "x" && row < values.size(); row += length)
              values[row] = values[row + length - 1] = 30;
          }};
}

TEST(Deletions, LayerNorm) {
  for (const int64_t length : {128, 4096})
    delete_each(kernels::layer_norm({.shape = {8192, length}}),
                {{{{"D0", 3}}}, off_centre({{"D0", 3}}, length)});
}

// Rows of one tile, of several, and of several and a part.
void delete_in_group_norm(bool split) {
  const kernels::NormTile tile = {1, 1, 1024, 64, split ? 2 : 1};
  std::vector<Inputs> inputs;
  for (const int64_t width : {512, 1024, 1536, 6144, 5632}) {
    inputs.push_back({{{"D0", 1}, {"D2", width}}});
    inputs.push_back(off_centre(inputs.back().sizes, width));
  }
  delete_each(kernels::group_norm({.shape = {64, 1, 1024}, .groups = 1, .tile = tile}), inputs);
}

TEST(Deletions, GroupNorm) { delete_in_group_norm(false); }
TEST(Deletions, SplitNorm) { delete_in_group_norm(true); }

const std::vector<Inputs> kSequences = {{{{"B", 1}, {"S", 640}, {"H", 1}}},
                                        {{{"B", 1}, {"S", 8}, {"H", 13}}},
                                        {{{"B", 1}, {"S", 130}, {"H", 5}}}};

TEST(Deletions, RetentionParallel) {
  delete_each(kernels::retention_parallel({.normalize = true}), kSequences, {kLastTurn});
}

TEST(Deletions, RetentionChunkwise) {
  delete_each(kernels::retention_chunkwise({.state_in = true, .state_out = true}), kSequences,
              {kIdleWait, kProductFence, kTwinFence * 2, kTwinWarpSync}, /*elsewhere=*/{0, 1});
}

// Each segment wraps the rings of the scan, and their number that of the launch which joins them.
TEST(Deletions, GatedDeltaRule) {
  const auto make_valid = [](std::string_view tensor, std::vector<double>& values) {
    for (double& value : values) value = tensor == "log_decay" ? -std::abs(value) : value;
  };
  delete_each(kernels::linear_attention({.key_dim = 64,
                                         .gating = kernels::Gating::token,
                                         .beta = true,
                                         .state_out = true,
                                         .segment_tokens = 192,
                                         .schedule = {.num_stages = 2}}),
              {{.sizes = {{"B", 1}, {"S", 1200}, {"H", 1}}, .deviation = 0.1, .change = make_valid}},
              {kIdleWait, kProductFence, kTwinFence * 4, kTwinWarpSync * 4, kTwinBarrier});
}

TEST(Deletions, RetentionRecurrent) {
  delete_each(kernels::retention_recurrent({.state_in = true, .state_out = true}),
              {{{{"B", 1}, {"S", 300}, {"H", 1}}}});
}

// Small layers take too few steps to wrap the usual rings.
TEST(Deletions, RwkvStep) {
  const kernels::Schedule schedule = {.num_stages = 2, .grid = {.split_k = 2}};
  delete_each(kernels::rwkv5_step({.heads = 12, .version = kernels::RwkvVersion::v5_2, .schedule = schedule}),
              {{{}, 0.1}});
}

void make_decays(std::string_view tensor, std::vector<double>& values) {
  for (double& value : values) value = tensor == "decay" ? std::abs(value) : value;
}

TEST(Deletions, RwkvSequence) {
  delete_each(
      kernels::rwkv5_sequence(
          {.heads = 28,
           .head_size = 16,
           .tokens = 2048,
           .schedule = {.num_stages = 2, .grid = {.split_k = 1, .persistence = tl::Persistence::off}}}),
      {{.sizes = {{"T", 34}}, .deviation = 0.1, .change = make_decays}}, {kEarlyStoreCommit * 9},
      /*elsewhere=*/{4, 5, 6, 7});
}

TEST(Deletions, MergeStateInPlace) {
  delete_each(kernels::merge_state_in_place(kernels::LogBase::e), {{{{"T", 37}, {"H", 4}}}});
}

TEST(Deletions, Padding) {
  const Inputs inputs = {.sizes = {{"bounds", 3}, {"S", 40}, {"T", 200}, {"D0", 2}, {"D1", 128}},
                         .change = [](std::string_view tensor, std::vector<double>& values) {
                           if (tensor == "cu_seqlens") values = {0, 30, 70};
                         }};
  delete_each(kernels::pad(), {inputs});
  delete_each(kernels::unpad(), {inputs});
}

TEST(Deletions, MmaOrder) {
  delete_each(kernels::to_mma_order(), {{{{"B", 1}, {"H", 2}, {"S", 64}}}});
  delete_each(kernels::from_mma_order(), {{{{"B", 1}, {"H", 2}, {"S", 64}}}});
}

}  // namespace
}  // namespace tlc
