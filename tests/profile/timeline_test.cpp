// The timeline on the simulator, which also checks that its stores are in bounds and free of races.
#include <tl/dsl.h>

#include <nlohmann/json.hpp>
#include <set>

#include "tests/profile/problem.h"

namespace tl {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

const Problem::Sizes kFiveSteps = {{"M", 128}, {"N", 128}, {"K", 320}};

Timeline on_sim(const Problem& problem, const TimelineOptions& options = {}) {
  return record_timeline(problem.program, problem.arguments(), Device::sim, options);
}

// One statement a block, in a program whose tensor has the name that the records would take.
Program many_blocks() {
  Kernel k("many_blocks");
  const Expr n = k.dims("n");
  auto y = k.output("timeline", f32, {n});
  const Expr i = k.grid(n);
  y(i) = 1;
  return k.finish();
}

TEST(Timeline, ResultsKeepEveryBit) {
  const Problem::Sizes product = {{"M", 200}, {"N", 64}, {"K", 200}};
  timeline_with_same_results("attention", {{"causal", "top_left"}, {"head_dim", "32"}},
                             {{"B", 1}, {"Sq", 300}, {"Sk", 300}, {"H", 2}}, Device::sim);
  timeline_with_same_results("retention", {}, {{"S", 130}, {"H", 1}}, Device::sim);
  timeline_with_same_results("gemm", {{"tma", "false"}}, product, Device::sim);
  timeline_with_same_results("gemm", {{"warp_specialize", "false"}}, product, Device::sim);
  timeline_with_same_results("gemm", {{"split_k", "2"}, {"block_m", "64"}, {"block_n", "64"}}, product,
                             Device::sim);
}

TEST(Timeline, PointsOfSeveralBlocksAndBlocksOfSeveralPoints) {
  timeline_with_same_results("layer_norm", {{"D1", "40000"}}, {{"D0", 2}}, Device::sim);
  Kernel k("small_points");
  const Expr n = k.dims(Size{"n", 100000});
  auto y = k.output("y", f32, {n});
  y(k.grid(n)) = 1;
  const Problem packed(k.finish(), {{"n", 9}}, Device::sim);
  EXPECT_EQ(on_sim(packed).tracks.size(), 3);
}

TEST(Timeline, WithoutAProducerTheConsumersLoadAndWait) {
  for (const char* arch : {"sm_80", "sm_120"}) {
    const Timeline timeline =
        timeline_with_same_results("slow_silu", {{"stages", "3"}}, kFiveSteps, Device::sim, arch);
    EXPECT_EQ(site_at(timeline, "consumer", "product", "gemm(").text, "multiplies");
    EXPECT_EQ(site_at(timeline, "consumer", "work", "copy(A(").text, "loads from a");
    EXPECT_GT(site_at(timeline, "consumer", "load", "copy(B(").count, 0);
  }
}

TEST(Timeline, AtomicsAndWhileLoops) {
  Kernel k("in_order");
  auto x = k.input("x", f32, {3, 256});
  auto turn = k.output("turn", i32, {1});
  auto sum = k.output("sum", f32, {256});
  k.grid(1);
  clear(turn);
  clear(sum);
  const Expr point = k.grid(3, {.threads = 128});
  auto row = alloc_fragment(f32, {256}, "row");
  Var trips(i32, 0);
  const auto step = [&] {
    copy(x(point, all), row);
    atomic_add(sum, row);
    trips += 1;
  };
  loop_while([&] { return atomic_load(turn(0)) != point; }, [] {});
  loop_while([&] { return trips < 4; }, step);
  atomic_store(turn(0), point + 1);
  const Problem problem(k.finish(), {}, Device::sim);
  const Timeline timeline = on_sim(problem);
  EXPECT_EQ(problem.views.at("turn").values(), std::vector<double>{3});
  std::set<std::string> texts;
  for (const Timeline::Site& site : timeline.sites) texts.insert(site.text);
  EXPECT_THAT(texts, testing::IsSupersetOf({"loads from turn", "updates turn"}));
  EXPECT_EQ(site_at(timeline, "consumer", "work", "atomic_add(").count, 3 * 4);
}

TEST(Timeline, EachStatementAndWaitIsCountedAtItsLine) {
  for (const char* stages : {"1", "4"}) {
    const Timeline timeline =
        timeline_with_same_results("slow_silu", {{"stages", stages}}, kFiveSteps, Device::sim);
    std::set<int64_t> blocks;
    for (const Timeline::Track& track : timeline.tracks) blocks.insert(track.block);
    const Timeline::Site& wait = site_at(timeline, "consumer", "load", "copy(B(");
    EXPECT_EQ(wait.text, "waits for b_tile to arrive");
    ASSERT_EQ(wait.shares.size(), 2);
    EXPECT_EQ(wait.count, 5 * 2 * std::ssize(blocks));
    EXPECT_EQ(site_at(timeline, "consumer", "product", "gemm(").count, wait.count);
    EXPECT_EQ(site_at(timeline, "consumer", "product", "gemm(").tensor_cycles, 2 * 64 * 128 * 64 / 4096);
    EXPECT_GT(site_at(timeline, "consumer", "result", "gemm(").count, 0);
    EXPECT_EQ(site_at(timeline, "producer", "slot", "copy(A(").count, wait.count / 2);
    EXPECT_EQ(site_at(timeline, "producer", "work", "copy(A(").text, "loads from a");
    EXPECT_EQ(site_at(timeline, "consumer", "work", "parallel(").count, wait.count / 5);
    double total = 0;
    for (const Timeline::Site& site : timeline.sites) total += site.role == "consumer" ? site.shares[1] : 0;
    EXPECT_NEAR(total, 1, 1e-9);
  }
}

TEST(Timeline, ALongStatementHasTheLargestShare) {
  Kernel k("steps");
  auto x = k.input("x", f32, {128, 32});
  auto y = k.output("y", f32, {128, 32});
  k.grid(1, {.threads = 128});
  auto tile = alloc_fragment(f32, {128, 32}, "tile");
  copy(x, tile);
  for (auto [i, j] : parallel(128, 32)) tile(i, j) += 1;
  for ([[maybe_unused]] const Expr trip : serial(50))
    for (auto [i, j] : parallel(128, 32)) tile(i, j) = tile(i, j) * 0.5;  // planted
  copy(tile, y);
  const Timeline timeline = on_sim(Problem(k.finish(), {}, Device::sim));
  const Timeline::Site& planted = site_at(timeline, "consumer", "work", "// planted");
  EXPECT_GT(planted.share, 0.8);
  EXPECT_EQ(planted.count, 1) << "a loop that does one thing is timed from outside";
  EXPECT_NEAR(planted.mean_cycles / site_at(timeline, "consumer", "work", "+= 1").mean_cycles, 50, 5);
}

TEST(Timeline, WorkInABranchKeepsItsPlaceAmongTheSpans) {
  Kernel k("branch");
  auto x = k.input("x", f32, {128, 32});
  auto y = k.output("y", f32, {128, 32});
  k.grid(1, {.threads = 128});
  auto tile = alloc_fragment(f32, {128, 32}, "tile");
  copy(x, tile);
  for (const Expr trip : serial(4)) {
    for (auto [i, j] : parallel(128, 32)) tile(i, j) += 1;
    when(trip % 2 == 1, [&] {
      for (auto [i, j] : parallel(128, 32)) tile(i, j) += 2;
    });
    for (auto [i, j] : parallel(128, 32)) tile(i, j) += 3;
  }
  copy(tile, y);
  const Timeline timeline = on_sim(Problem(k.finish(), {}, Device::sim));
  std::string order;
  for (const Timeline::Span& span : timeline.tracks.at(0).spans) {
    const std::string& source = timeline.sites[span.site].source;
    if (const size_t sum = source.find("+= "); sum != std::string::npos) order += source[sum + 3];
    EXPECT_LT(span.cycles, 10000);
  }
  EXPECT_EQ(order, "1312313123");
}

TEST(Timeline, BlocksAreSampledEvenly) {
  const auto blocks = [](int64_t count, int wanted) {
    std::set<int64_t> found;
    for (const Timeline::Track& track :
         on_sim(Problem(many_blocks(), {{"n", count}}, Device::sim), {.blocks = wanted}).tracks)
      found.insert(track.block);
    return found;
  };
  EXPECT_THAT(blocks(3, 8), ElementsAre(0, 1, 2));
  EXPECT_THAT(blocks(20, 4), ElementsAre(0, 5, 10, 15));
  EXPECT_THAT(blocks(16, 4), ElementsAre(0, 5, 10, 15));
  EXPECT_THAT(blocks(9, 1), ElementsAre(0));
  EXPECT_THAT(blocks(0, 4), ElementsAre());
}

TEST(Timeline, AFullRowKeepsItsFirstSpansAndSaysSo) {
  const Problem problem("slow_silu", {}, kFiveSteps, Device::sim);
  const Timeline whole = on_sim(problem);
  const Timeline cut = on_sim(problem, {.spans = 9});
  EXPECT_THAT(whole.warnings, testing::IsEmpty());
  EXPECT_THAT(cut.warnings, ElementsAre(HasSubstr("first 9 spans")));
  ASSERT_EQ(cut.tracks.size(), whole.tracks.size());
  for (size_t track = 0; track < cut.tracks.size(); ++track) {
    EXPECT_FALSE(cut.tracks[track].complete);
    ASSERT_EQ(cut.tracks[track].spans.size(), 9 - 1);
    for (size_t span = 0; span < cut.tracks[track].spans.size(); ++span)
      EXPECT_EQ(cut.tracks[track].spans[span].cycles, whole.tracks[track].spans[span].cycles);
  }
}

TEST(Timeline, EachKernelHasItsOwnTracks) {
  const Timeline timeline = timeline_with_same_results("rwkv5_step", {{"heads", "2"}}, {}, Device::sim);
  ASSERT_GT(timeline.kernels.size(), 1);
  std::set<int> kernels;
  for (const Timeline::Track& track : timeline.tracks) {
    kernels.insert(track.kernel);
    for (const Timeline::Span& span : track.spans) EXPECT_EQ(timeline.sites[span.site].kernel, track.kernel);
  }
  EXPECT_EQ(kernels.size(), timeline.kernels.size());
}

TEST(Timeline, TheTraceHasEverySpanEndToEndAndKeepsNamesAsText) {
  Timeline timeline = on_sim(Problem("slow_silu", {}, kFiveSteps, Device::sim));
  timeline.gigahertz = 1.7;
  timeline.kernels[0] = "\"quoted\"\\\n";
  std::map<int, int64_t> ends;
  size_t spans = 0;
  std::set<std::string> names;
  const nlohmann::json trace = nlohmann::json::parse(perfetto_trace(timeline));
  for (const nlohmann::json& event : trace.at("traceEvents")) {
    names.insert(event.at("ph") == "M" ? event.at("args").at("name") : event.at("name"));
    if (event.at("ph") == "M") continue;
    const int64_t start = std::llround(event.at("ts").get<double>() * 1000);
    int64_t& end = ends.try_emplace(event.at("tid"), start).first->second;
    EXPECT_EQ(start, end);
    end = start + std::llround(event.at("dur").get<double>() * 1000);
    ++spans;
  }
  for (const Timeline::Track& track : timeline.tracks) spans -= track.spans.size();
  EXPECT_EQ(spans, 0);
  EXPECT_EQ(ends.size(), timeline.tracks.size());
  EXPECT_THAT(names, testing::IsSupersetOf({"\"quoted\"\\\n, block 0", "consumer warpgroup 1"}));
  EXPECT_THAT(names, testing::Contains(HasSubstr("waits for a_tile to arrive, slow_silu.cpp:")));
}

TEST(Timeline, Refusals) {
  const Problem problem("slow_silu", {}, kFiveSteps, Device::sim);
  EXPECT_ERROR("gpu or sim", record_timeline(problem.program, problem.arguments(), Device::ref));
  EXPECT_ERROR("1 to 256 blocks, not 0", on_sim(problem, {.blocks = 0}));
  EXPECT_ERROR("spans a warpgroup, not -1", on_sim(problem, {.spans = -1}));
  EXPECT_ERROR("over 1 GiB", on_sim(problem, {.blocks = 256, .spans = 1 << 20}));
  EXPECT_ERROR("no architecture 'sm_1'",
               record_timeline(problem.program, problem.arguments(), Device::sim, {}, "sm_1"));
  EXPECT_ERROR("'a'", record_timeline(problem.program, {}, Device::sim));
}

}  // namespace
}  // namespace tl
