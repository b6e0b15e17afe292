// The timeline on a GPU: planted problems show where they are, and recording changes little.
#include <iostream>

#include "tests/profile/problem.h"

namespace tl {
namespace {

class OnGpu : public testing::Test {
 protected:
  void SetUp() override {
    if (const std::optional<std::string> problem = gpu_problem()) GTEST_SKIP() << *problem;
  }

  static Profile measure(const std::string& name, const std::map<std::string, std::string>& settings,
                         const Problem::Sizes& sizes = {}) {
    const Problem problem(name, settings, sizes, Device::gpu);
    Profile measured = profile(problem.program, problem.arguments(), {.timeline = TimelineOptions()});
    std::cout << to_text(measured);
    return measured;
  }
  static const Timeline& timeline(const Profile& measured) { return measured.timeline.value(); }
};

TEST_F(OnGpu, TooFewStagesShowAsConsumersWaitingForTheLoads) {
  const auto waiting = [](const Profile& measured) {
    return site_at(timeline(measured), "consumer", "load", "copy(A(").idle_share +
           site_at(timeline(measured), "consumer", "load", "copy(B(").idle_share;
  };
  const Profile one = measure("slow_silu", {{"stages", "1"}, {"block_n", "256"}, {"use_sigmoid", "true"}});
  const Profile four = measure("slow_silu", {{"stages", "4"}, {"block_n", "256"}, {"use_sigmoid", "true"}});
  EXPECT_GT(waiting(one), 0.3);
  EXPECT_LT(waiting(four), 0.1);
  EXPECT_EQ(verdict(one).bound, "loads");
  EXPECT_EQ(verdict(four).bound, "products");
  EXPECT_TRUE(compare_profiles(one, four).significant);
}

TEST_F(OnGpu, ASlowElementwiseStepShowsAtItsLine) {
  const Problem::Sizes sizes = {{"K", 512}};
  const Profile slow = measure("slow_silu", {{"stages", "4"}}, sizes);
  const Profile fast = measure("slow_silu", {{"stages", "4"}, {"use_sigmoid", "true"}}, sizes);
  const Timeline::Site& step = site_at(timeline(slow), "consumer", "work", "parallel(");
  EXPECT_GT(step.share, 0.5);
  EXPECT_EQ(verdict(slow).bound, "threads");
  EXPECT_THAT(verdict(slow).sentence, testing::HasSubstr("slow_silu.cpp:" + std::to_string(step.line)));
  // The line is charged with the time that mending it saves.
  const double saved = step.share * slow.median_ms -
                       site_at(timeline(fast), "consumer", "work", "parallel(").share * fast.median_ms;
  EXPECT_NEAR(saved / (slow.median_ms - fast.median_ms), 1, 0.25);
}

TEST_F(OnGpu, RecordingAttentionCostsUnderFivePercent) {
  const Profile measured = measure("attention", {}, {{"B", 4}, {"Sq", 4096}, {"Sk", 4096}, {"H", 16}});
  EXPECT_LT(timeline(measured).overhead, 0.05);
  EXPECT_THAT(timeline(measured).warnings, testing::IsEmpty());
  ASSERT_EQ(timeline(measured).tracks.size(), 8 * 4);
  // The timer inside the kernel agrees with the events around it.
  for (const Timeline::Track& track : timeline(measured).tracks)
    EXPECT_NEAR(static_cast<double>(track.nanoseconds) / 1e6 / measured.median_ms, 1, 0.15);
}

TEST_F(OnGpu, ResultsKeepEveryBit) {
  timeline_with_same_results("attention", {{"causal", "top_left"}},
                             {{"B", 2}, {"Sq", 2000}, {"Sk", 2000}, {"H", 8}}, Device::gpu);
  timeline_with_same_results("retention", {}, {{"S", 1024}, {"H", 4}}, Device::gpu);
  timeline_with_same_results("gemm", {{"warp_specialize", "false"}}, {{"M", 1000}, {"N", 1000}, {"K", 1000}},
                             Device::gpu);
  timeline_with_same_results("gemm", {}, {{"M", 1000}, {"N", 1000}, {"K", 1000}}, Device::gpu, "sm_80");
}

// A read lies between the squares of one statement and the sum of the next, into which they fuse.
TEST_F(OnGpu, AReadChangesNoRounding) { timeline_with_same_results("layer_norm", {}, {}, Device::gpu); }

}  // namespace
}  // namespace tl
