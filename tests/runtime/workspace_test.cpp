// Workspaces in the caller's memory.
#include <tl/dsl.h>

#include "tests/runtime/support.h"

namespace tl {
namespace {

// y = x + 3, by way of two workspaces.
Program relay() {
  Kernel k("relay");
  const Expr n = k.dims("n");
  const std::array stops = {k.input("x", i32, {n}), k.workspace("first", i32, {n}),
                            k.workspace("second", i32, {n}), k.output("y", i32, {n})};
  for (size_t stop = 1; stop < stops.size(); ++stop) {
    const Expr i = k.grid(n);
    stops[stop](i) = stops[stop - 1](i) + 1;
  }
  return k.finish();
}

TEST(Workspace, IsLaidOutInTheCallersMemory) {
  const CompiledProgram program(relay(), {.device = Device::sim});
  const HostTensor x(i32, {2}, {10, 20});
  const HostTensor y(i32, {2});
  const HostTensor memory(i32, {129});
  ASSERT_EQ(program.workspace_bytes({x}), 512);
  const double poison = memory.get({128});
  program.launch({x, y}, nullptr, {.data = memory.data(), .bytes = 512});
  EXPECT_THAT(y.values(), testing::ElementsAre(13, 23));
  EXPECT_THAT((std::array{memory.get({1}), memory.get({65}), memory.get({128})}),
              testing::ElementsAre(21, 22, poison));
  EXPECT_EQ(program.workspace_bytes({x, {"first", y}}), 256);
  EXPECT_EQ(program.workspace_bytes({{"n", 0}}), 0);
}

TEST(Workspace, IsCheckedLikeATensor) {
  const CompiledProgram program(relay(), {.device = Device::ref});
  const HostTensor memory(i32, {256});
  const HostTensor x(i32, {2});
  const HostTensor y(i32, {2});
  EXPECT_ERROR("leave open a size that its workspace depends on", program.workspace_bytes({}));
  EXPECT_ERROR("needs a workspace of 512 bytes for these sizes, and is given 511",
               program.launch({x, y}, nullptr, {memory.data(), 511}));
  EXPECT_ERROR("expected a multiple of 16",
               program.launch({x, y}, nullptr, {memory.slice(0, 1, 1).data(), 512}));
  EXPECT_ERROR("'second', which overlaps 'x'",
               program.launch({memory.slice(0, 64, 2), y}, nullptr, {memory.data(), 512}));
}

}  // namespace
}  // namespace tl
