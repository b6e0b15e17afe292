// Parameters and the registry of programs.
#include <tl/registry.h>

#include <algorithm>

#include "tests/dsl/devices.h"

namespace tl::test {
namespace {

using Values = std::map<std::string, std::string>;

TEST(Parameters, PreferValuesToTensorsToFallbacks) {
  Parameters parameters({{"rows", "-7"}, {"eps", "1e-3"}, {"fast", "1"}, {"out", "bf16"}, {"typo", "3"}},
                        {{"x", {f32, {5, 9}}}});
  EXPECT_EQ(parameters.extent("rows", 1, "x", 0), -7);
  EXPECT_EQ(parameters.extent("columns", 1, "x", 1), 9);
  EXPECT_EQ(parameters.extent("depth", 4, "absent", 0), 4);
  EXPECT_EQ(parameters.real("eps", 1), 1e-3);
  EXPECT_TRUE(parameters.flag("fast", false));
  EXPECT_EQ(parameters.choice("mode", {"a", "b"}, "b"), "b");
  EXPECT_EQ(parameters.dtype("out", f16, "x"), bf16);
  EXPECT_EQ(parameters.dtype("in", f16, "x"), f32);
  EXPECT_EQ(parameters.unused(), (Values{{"typo", "3"}}));
  ASSERT_EQ(parameters.requests().size(), 8);
  EXPECT_EQ(parameters.requests()[5].accepts, "a|b");
}

TEST(Parameters, NameWhatTheyCannotRead) {
  Parameters parameters({{"p", "12x"}, {"huge", "99999999999999999999"}}, {{"x", {f32, {5}}}});
  EXPECT_EQ(error_of([&] { parameters.integer("p", 0); }), "parameter p is '12x'; it takes: integer");
  EXPECT_TRUE(contains(error_of([&] { parameters.integer("huge", 0); }), "parameter huge"));
  EXPECT_TRUE(contains(error_of([&] { parameters.real("p", 0); }), "real"));
  EXPECT_TRUE(contains(error_of([&] { parameters.flag("p", false); }), "true|false"));
  EXPECT_TRUE(contains(error_of([&] { parameters.dtype("p", f16); }), "f16|bf16|f32"));
  EXPECT_TRUE(contains(error_of([&] { parameters.choice("p", {"a", "b"}, "a"); }), "a|b"));
  EXPECT_TRUE(contains(error_of([&] { parameters.choice("base", {"2", "e"}); }), "give -D base=2|e"));
  EXPECT_TRUE(contains(error_of([&] { parameters.extent("d", 1, "x", 3); }), "'x' has shape [5]"));
}

TEST(Registry, EveryProgramBuildsAndParses) {
  std::vector<std::string> names;
  for (const ProgramEntry& entry : registered_programs()) {
    Parameters parameters = Parameters::for_listing();
    EXPECT_EQ(CompiledProgram(entry.build(parameters), {.device = Device::ref}).signature().name, entry.name);
    names.push_back(entry.name);
  }
  EXPECT_EQ(std::ranges::count(names, "attention"), 1);
  EXPECT_EQ(names.back(), "matmul_relu");
}

}  // namespace
}  // namespace tl::test
