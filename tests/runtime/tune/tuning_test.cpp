// The search and its stored results, on the simulator with a timer that the tests control.
#include <sys/wait.h>
#include <tl/dsl.h>
#include <tl/tuning.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <sstream>

#include "tests/runtime/support.h"

namespace tl {
namespace {

namespace fs = std::filesystem;
using Fate = Candidate::Fate;
using testing::HasSubstr;

// y = factor x, and total += x. Each fault is one that a search must catch.
Program scaled(Parameters& parameters) {
  const int64_t factor = parameters.integer("factor", 2);
  const int64_t size = parameters.integer("block", 64);
  const std::string fault = parameters.choice("fault", {"none", "idle", "edge", "far", "huge"}, "none");
  parameters.candidates("block", {128, 256});
  parameters.candidates("fault", {"idle", "edge", "far", "huge"});

  Kernel k("scaled");
  const Expr N = k.dims(Size{"N", 1024});
  auto X = k.input("x", f32, {N});
  auto Y = k.output("y", f32, {N});
  auto Total = k.inout("total", f32, {N});
  const Expr n = k.grid(fault == "edge" ? N / size : ceildiv(N, size));
  auto x = alloc_shared(f32, {fault == "huge" ? 1 << 16 : size}, "tile");
  copy(X(block(n, size)), x(range(0, size)));
  for (const Expr i : parallel(size)) {
    const Expr at = n * size + i;
    Y(at) = x(i) * (fault == "far" ? if_then_else(at < 900, factor, 0) : Expr(factor));
    Total(at) += x(i);
  }
  return k.finish();
}

Program doubled(int64_t size, const GridOptions& grid = {}) {
  Kernel k("scaled");
  const Expr N = k.dims(Size{"N", 1024});
  auto X = k.input("x", f32, {N});
  auto Y = k.output("y", f32, {N});
  const Expr n = k.grid(ceildiv(N, size), grid);
  for (const Expr i : parallel(size)) Y(n * size + i) = 2 * X(n * size + i);
  return k.finish();
}

// Has the name, the parameters and the sizes of `scaled`.
Program other(Parameters& parameters) {
  std::ignore = scaled(parameters);
  return doubled(parameters.integer("block", 64));
}

std::string contents(const std::string& path) {
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  return text.str();
}

class Tuning : public testing::Test {
 protected:
  void TearDown() override { fs::remove_all(folder); }

  static Parameters sound(Settings settings = {}) {
    settings.emplace("fault", "none");
    return Parameters(settings);
  }
  [[nodiscard]] TunedProgram load(const Settings& given = {}, int64_t size = 1024) const {
    return load_tuned(source, Parameters(given), {{"N", size}}, {.device = Device::sim}, options.file);
  }
  void write(const std::string& text) const {
    fs::create_directories(folder);
    save_file(options.file, text);
  }
  static const Candidate& find(const TuneResult& result, const std::string& block, const std::string& fault) {
    return *std::ranges::find(result.candidates, Settings{{"block", block}, {"fault", fault}},
                              &Candidate::settings);
  }

  ProgramSource source{.name = "scaled", .build = scaled};
  fs::path folder = fs::path(testing::TempDir()) / ("tlc-tuning-" + std::to_string(getpid()));
  std::map<std::string, double> ms = {{"64", 4}, {"128", 2}, {"256", 3}};
  TuneOptions options{.file = folder / "tuning.json",
                      .device = Device::sim,
                      .timer = [this](const Settings& settings, const std::function<void()>& launch) {
                        launch();
                        return settings.contains("block") ? ms.at(settings.at("block")) : 1;
                      }};
};

TEST_F(Tuning, DropsWhatIsWrongOrDoesNotFitAndStoresTheFastest) {
  const TuneResult result = tune(source, {}, {}, options);
  ASSERT_EQ(result.candidates.size(), 15);
  EXPECT_EQ(describe(result.candidates[0].settings), "block=64 fault=none");
  EXPECT_EQ(result.checked_shapes.sizes.at("N"), 272);
  EXPECT_EQ(find(result, "128", "idle").fate, Fate::duplicate);
  EXPECT_EQ(find(result, "128", "huge").fate, Fate::refused);
  EXPECT_THAT(find(result, "128", "huge").reason, HasSubstr("shared memory"));
  // One is wrong only at a ragged size, and the other only at a large one.
  EXPECT_THAT(find(result, "128", "edge").reason, HasSubstr("f32[272] is wrong"));
  EXPECT_THAT(find(result, "128", "far").reason, HasSubstr("y f32[1024] is wrong"));
  EXPECT_FALSE(find(result, "128", "far").ms);
  EXPECT_EQ(describe(result.candidates[result.winner].settings), "block=128 fault=none");

  const TunedProgram tuned = load();
  EXPECT_THAT(tuned.note, HasSubstr("tuned with block=128 fault=none, from " + options.file));
  Parameters winning({{"block", "128"}});
  EXPECT_EQ(tuned.compiled.emit(Form::tile), scaled(winning).tile_ir);
}

TEST_F(Tuning, CandidatesTakeTurnsAndTheSecondTimingDecides) {
  std::string step;
  std::vector<std::string> order;
  options.progress = [&](const TuneProgress& progress) { step = progress.step; };
  options.timer = [&](const Settings& settings, const std::function<void()>&) {
    order.push_back(settings.at("block"));
    if (order.back() == "256" && step == "timing") return 0.5;
    return order.size() == 12 || order.size() == 13 ? 100 : ms.at(order.back());
  };
  const TuneResult result = tune(source, sound(), {}, options);
  order.resize(6);
  EXPECT_THAT(order, testing::ElementsAre("64", "128", "256", "128", "256", "64"));
  EXPECT_EQ(result.candidates[result.winner].settings.at("block"), "128");
  EXPECT_EQ(result.candidates[result.winner].ms, 2);
}

TEST_F(Tuning, TheDefaultWinsWithinTheNoise) {
  ms = {{"64", 1}, {"128", 0.995}, {"256", 2}};
  EXPECT_EQ(tune(source, sound(), {}, options).winner, 0);
}

TEST_F(Tuning, AWinnerIsForItsParametersAndShapeClassAlone) {
  tune(source, sound(), {}, options);
  EXPECT_EQ(load({}, 1400).settings.at("block"), "128");
  EXPECT_EQ(load({{"block", "128"}, {"factor", "2"}}).settings.at("block"), "128");
  for (const TunedProgram& untuned :
       {load({}, 1500 + 4), load({}, 1025), load({}, 0), load({{"factor", "3"}}), load({{"block", "64"}})})
    EXPECT_EQ(describe(untuned.settings) + untuned.note, "");
  EXPECT_EQ(load_tuned(source, {}, {}, {.device = Device::ref}, options.file).note, "");
}

TEST_F(Tuning, AWinnerFollowsItsProgramAndNotItsFile) {
  source.file = "mine.cpp";
  tune(source, sound(), {}, options);
  source.file = "renamed.cpp";
  EXPECT_EQ(describe(load().settings), "block=128");

  source.build = other;
  EXPECT_EQ(describe(load().settings) + load().note, "");
  source.file = "elsewhere/mine.cpp";
  EXPECT_THAT(load().note, HasSubstr("is of other code with that name; tune it again"));
  EXPECT_TRUE(load().settings.empty());
  ms["256"] = 1;
  tune(source, sound(), {}, options);
  EXPECT_EQ(describe(load().settings), "block=256");
  source.build = scaled;
  EXPECT_EQ(describe(load().settings), "block=128");
}

TEST_F(Tuning, AProgramWithoutCandidatesHasTheCompilersChoices) {
  source.build = [](Parameters&) { return doubled(256, {.blocks_per_sm = 2}); };
  options.timer = [](const Settings& settings, const std::function<void()>&) {
    return settings.at("kernel1.threads") == "32" ? 1 : 2;
  };
  const TuneResult result = tune(source, {}, {}, options);
  ASSERT_EQ(result.space.size(), 1) << "what the program has chosen is not varied";
  EXPECT_EQ(describe(result.candidates[result.winner].settings), "kernel1.threads=32");
  EXPECT_EQ(load().compiled.kernels().front().threads, 32);
  EXPECT_THAT(load().program.tile_ir, HasSubstr("tuning_test.cpp"));

  source.build = [](Parameters&) { return doubled(256, {.threads = 64, .blocks_per_sm = 2}); };
  EXPECT_ERROR("leaves nothing to the compiler", tune(source, {}, {}, options));
}

TEST_F(Tuning, OnlyTheModelsBestAreTriedIfAsked) {
  const Parameters fixed({{"block_k", "64"}, {"cluster", "1"}, {"persistence", "off"}, {"block_m", "128"}});
  const TuneResult result = tune(find_program("gemm"), fixed, {}, {.dry_run = true, .best = 1});
  ASSERT_EQ(result.candidates.size(), 3);
  for (const Candidate& candidate : result.candidates)
    EXPECT_EQ(candidate.fate, candidate.settings.at("block_n") == "64" ? Fate::unpromising : Fate::kept);
}

TEST_F(Tuning, ANewResultReplacesOnlyItsOwnKey) {
  tune(source, sound(), {}, options);
  tune(source, sound(), {{"N", 64}}, options);
  ms["256"] = 1;
  tune(source, sound(), {{"N", 1000}}, options);
  EXPECT_EQ(load().settings.at("block"), "256");
  EXPECT_EQ(load({}, 64).settings.at("block"), "128");
}

TEST_F(Tuning, ProcessesThatStoreAtOnceLoseNothing) {
  constexpr int kProcesses = 4;
  std::array<int, 2> gate{};
  ASSERT_EQ(pipe(gate.data()), 0);
  std::array<int, 2> arrivals{};
  ASSERT_EQ(pipe(arrivals.data()), 0);
  char byte = 0;
  // Each waits for the others just before it stores.
  options.progress = [&](const TuneProgress& progress) {
    if (progress.step != "retiming" || progress.done != progress.total) return;
    close(arrivals[1]);
    std::ignore = read(gate[0], &byte, 1);
  };
  std::array<pid_t, kProcesses> children{};
  for (int index = 0; index < kProcesses; ++index) {
    children.at(index) = fork();
    if (children.at(index) != 0) continue;
    close(gate[1]);
    [&]() noexcept { tune(source, sound({{"factor", std::to_string(index)}}), {{"N", 8}}, options); }();
    _exit(0);
  }
  close(arrivals[1]);
  std::ignore = read(arrivals[0], &byte, 1);
  close(gate[1]);
  for (const pid_t child : children) waitpid(child, nullptr, 0);
  for (int index = 0; index < kProcesses; ++index)
    EXPECT_EQ(describe(load({{"factor", std::to_string(index)}}, 8).settings), "block=128");
}

// The fixture is never edited: a new version of the format gets a file of its own.
TEST_F(Tuning, AVersion1FileIsUsedAndMergedWith) {
  write(contents("tests/runtime/tune/version_1.json"));
  EXPECT_EQ(describe(load().settings), "block=256 fault=none");
  tune(source, sound(), {{"N", 64}}, options);
  EXPECT_EQ(describe(load().settings), "block=256 fault=none");
}

TEST_F(Tuning, AWinnerOutlivesANewParameterThatIsLeftAlone) {
  write(contents("tests/runtime/tune/version_1.json"));
  source.build = [](Parameters& parameters) {
    parameters.integer("newer", 3);
    return scaled(parameters);
  };
  EXPECT_EQ(describe(load().settings), "block=256 fault=none");
  EXPECT_EQ(describe(load({{"newer", "3"}}).settings), "block=256 fault=none");
  EXPECT_TRUE(load({{"newer", "4"}}).settings.empty());
}

TEST_F(Tuning, AWinnerThatNoLongerFitsGivesTheDefaults) {
  const std::string fixture = contents("tests/runtime/tune/version_1.json");
  for (const auto& [from, to, message] : {std::array<std::string, 3>{"256", "512", "block=512 is no longer"},
                                          {"none", "huge", "shared memory"}}) {
    write(std::string(fixture).replace(fixture.find(from), from.size(), to));
    EXPECT_THAT(load().note, testing::AllOf(HasSubstr("tune it again"), HasSubstr(message)));
    EXPECT_TRUE(load().settings.empty());
  }
}

TEST_F(Tuning, AnUnreadableFileIsNamedAndLeftAlone) {
  options.progress = [](const TuneProgress&) { ADD_FAILURE() << "the search started"; };
  const std::vector<std::pair<std::string, std::string>> files = {
      {"", "is damaged"},
      {contents("tests/runtime/tune/version_1.json").substr(0, 200), "is damaged"},
      {"[1]", "does not hold tlc's tuning results"},
      {std::string(100000, '['), "nested too deeply"},
      {R"({"format": "tlc tuning", "version": "1"})", "is damaged"},
      {R"({"format": "tlc tuning", "version": 1, "results": [{"program": 3}]})", "is damaged"},
      {R"({"format": "tlc tuning", "version": 2, "results": {}})", "from a later tlc"},
      {std::string(kMaxTuningFileBytes + 1, ' '), "limit of 16 MiB"}};
  for (const auto& [text, message] : files) {
    write(text);
    EXPECT_ERROR(message, tune(source, sound(), {}, options));
    EXPECT_THAT(load().note, testing::AllOf(HasSubstr(options.file), HasSubstr(message)));
    EXPECT_TRUE(contents(options.file) == text);
  }
}

TEST_F(Tuning, AFileDamagedDuringTheSearchDoesNotHideTheWinner) {
  options.progress = [&](const TuneProgress&) { write("{"); };
  EXPECT_ERROR("the winner, block=128, was not stored", tune(source, sound(), {}, options));
  EXPECT_EQ(contents(options.file), "{");
}

TEST_F(Tuning, ADryRunTouchesNoFile) {
  const TuneResult result = tune(source, sound(), {}, {.dry_run = true, .file = options.file});
  EXPECT_EQ(std::ranges::count(result.candidates, Fate::kept, &Candidate::fate), 3);
  EXPECT_FALSE(fs::exists(folder));
}

TEST_F(Tuning, TheCallersTensorsAreNotWritten) {
  const HostTensor total = HostTensor::random(f32, {64}, 1);
  const std::vector<double> before = total.values();
  EXPECT_EQ(tune(source, sound(), {{"total", total}}, options).shape_class, "N~64");
  EXPECT_EQ(total.values(), before);
}

TEST_F(Tuning, MistakesAreNamed) {
  EXPECT_ERROR("leave some open", tune(source, sound({{"block", "64"}}), {}, options));
  EXPECT_ERROR("NaN or unwritten", tune(source, sound({{"fault", "edge"}}), {}, options));
  EXPECT_ERROR("the default (block=64) fails", tune(source, sound({{"fault", "huge"}}), {}, options));
  EXPECT_ERROR("needs a timer", tune(source, {}, {}, {.device = Device::sim}));
  const auto with_axis = [&](const std::string& name, int count) {
    source.build = [=](Parameters& parameters) {
      for (int value = 0; value < count; ++value) parameters.candidates(name, {value});
      return scaled(parameters);
    };
    tune(source, {}, {}, options);
  };
  EXPECT_ERROR("reads no parameter of that name", with_axis("blok", 1));
  EXPECT_ERROR("3000 candidates, and the limit is 2048", with_axis("factor", 200));
  EXPECT_FALSE(fs::exists(options.file));
}

}  // namespace
}  // namespace tl
