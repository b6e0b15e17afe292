// Launches that keep a CPU device busy: how they grow, and how they are interrupted or forked.
#include <malloc.h>
#include <sys/wait.h>
#include <tl/dsl.h>
#include <unistd.h>

#include <atomic>
#include <ctime>
#include <thread>

#include "tests/dsl/devices.h"

namespace tl::test {
namespace {

class LongLaunches : public OnDevice {};
INSTANTIATE_TEST_SUITE_P(On, LongLaunches, testing::Values(Device::ref, Device::sim), device_label);

enum class Order : uint8_t {
  turns,             // each point waits for its number, and adds atomically
  turns_with_reads,  // it also reads the sum, and writes a tensor after its release
  flags,             // each waits for a flag of the point before, and adds with plain accesses
  count,             // each releases to a counter, and only the last acquires
};

// sum is that of x's rows.
Program ordered_sum(Order order, Persistence persistence) {
  Kernel k("ordered_sum");
  const Expr G = k.dims("G");
  auto X = k.input("x", f32, {G, 32});
  auto Flags = k.inout("flags", i64, {G});
  auto Sum = k.inout("sum", f32, {32});
  auto Seen = k.output("seen", f32, {G});
  const Expr g = k.grid(G, {.threads = 32, .persistence = persistence});
  auto row = alloc_fragment(f32, {32});
  copy(X(g, all), row);
  if (order == Order::flags) {
    loop_while([&] { return g > 0 && atomic_load(Flags(g - 1)) == 0; }, [] {});
    for (const Expr i : parallel(32)) Sum(i) += row(i);
    atomic_store(Flags(g), 1);
  } else if (order == Order::count) {
    atomic_add(Sum, row);
    when(atomic_add(Flags(0), 1, MemoryOrder::release) == G - 1,
         [&] { when(atomic_load(Flags(0)) == G, [&] { Seen(0) = Sum(0); }); });
  } else {
    loop_while([&] { return atomic_load(Flags(0)) != g; }, [] {});
    atomic_add(Sum, row);
    const Expr so_far = order == Order::turns ? Expr(0.0) : Expr(Sum(0));
    atomic_store(Flags(0), g + 1);
    if (order == Order::turns_with_reads) Seen(g) = so_far;
  }
  return k.finish();
}

int64_t heap_bytes() {
  const struct mallinfo2 heap = mallinfo2();
  return static_cast<int64_t>(heap.uordblks + heap.hblkhd);
}

TEST_P(LongLaunches, PointsThatTakeTurnsCostLinearTimeAndMemory) {
  std::vector<std::pair<Order, Persistence>> cases;
  for (const Order order : {Order::turns, Order::turns_with_reads, Order::flags, Order::count})
    for (const Persistence persistence : {Persistence::off, Persistence::queue})
      cases.emplace_back(order, persistence);
  for (const auto& [order, persistence] : cases) {
    int64_t most_bytes = 0;
    const CompiledProgram program(
        ordered_sum(order, persistence),
        {.device = GetParam(), .poll = [&] { most_bytes = std::max(most_bytes, heap_bytes()); }});
    const auto seconds = [&](int64_t points) {
      const HostTensor x(f32, {points, 32});
      const HostTensor flags(i64, {points});
      const HostTensor sum(f32, {32});
      x.fill(1);
      flags.fill(0);
      sum.fill(0);
      const std::clock_t start = std::clock();
      program.run({x, flags, sum, HostTensor(f32, {points})});
      EXPECT_EQ(sum.values(), std::vector<double>(32, static_cast<double>(points)));
      return static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
    };
    constexpr int64_t kFew = 1000;
    constexpr int64_t kMany = 16 * kFew;
    seconds(kFew);
    const double few = seconds(kFew);
    const int64_t before = heap_bytes();
    // Quadratic growth would take 256 times as long, and over 60 KiB a point.
    EXPECT_LT(seconds(kMany), 64 * std::max(few, 2e-3)) << static_cast<int>(order);
    EXPECT_LT(most_bytes - before, kMany * 16384) << static_cast<int>(order);
  }
}

TEST_P(LongLaunches, AReleaseOrdersNeitherWhatFollowsItNorOtherElements) {
  for (const bool by_other_flag : {false, true}) {
    Kernel k("handover");
    auto Flags = k.inout("flags", i32, {2});
    auto Y = k.inout("y", f32, {2});
    const Expr g = k.grid(3, {.persistence = Persistence::off});
    // The first point releases to one flag before it writes, and to the other after.
    when(g == 0, [&] {
      atomic_store(Flags(0), 1);
      Y(0) = 1;
      if (by_other_flag) atomic_store(Flags(1), 1);
    });
    when(g == 1, [&] { atomic_add(Flags(0), 1, MemoryOrder::acquire_release); });
    when(g == 2, [&] { when(atomic_load(Flags(0)) == 2, [&] { Y(1) = Y(0); }); });
    const std::string error = error_of(
        [&] { compile(k.finish()).run({HostTensor(i32, {2}, {0, 0}), HostTensor(f32, {2}, {0, 0})}); });
    EXPECT_TRUE(contains(error, "in no order"));
  }
}

// Prints, and then counts to `steps` in registers.
Program counter() {
  Kernel k("counter");
  const Expr steps = k.scalar("steps", i64);
  auto Y = k.output("y", i64, {1});
  k.grid(1, {.threads = 32});
  print("started");
  Var total(i64, 0);
  for (const Expr step : serial(steps)) total += step;
  Y(0) = total;
  return k.finish();
}

constexpr int64_t kEndless = int64_t{1} << 60;
struct Stop {};

TEST_P(LongLaunches, APollEndsTheLaunchAndKeepsItsPrints) {
  std::string printed;
  int polls = 0;
  const CompiledProgram program(counter(), {.device = GetParam(),
                                            .print = [&](std::string_view text) { printed += text; },
                                            .poll =
                                                [&] {
                                                  if (++polls == 3) throw Stop();
                                                }});
  const HostTensor y(i64, {1});
  EXPECT_THROW(program.run({y, {"steps", kEndless}}), Stop);
  EXPECT_EQ(printed, "started\n");
  program.run({y, {"steps", 5}});
  EXPECT_EQ(y.get({0}), 10);
}

TEST_P(LongLaunches, AChildThatIsForkedDuringOneCanLaunch) {
  std::atomic<bool> running = false;
  std::atomic<bool> stop = false;
  const CompiledProgram program(counter(), {.device = GetParam(),
                                            .print = [](std::string_view) {},
                                            .poll =
                                                [&] {
                                                  running = true;
                                                  if (stop) throw Stop();
                                                }});
  program.run({HostTensor(i64, {1}), {"steps", 1}});
  running = false;
  std::thread busy([&] { EXPECT_THROW(program.run({HostTensor(i64, {1}), {"steps", kEndless}}), Stop); });
  while (!running) std::this_thread::yield();
  const pid_t child = fork();
  if (child == 0) {
    alarm(30);
    const HostTensor y(i64, {1});
    program.run({y, {"steps", 5}});
    _exit(static_cast<int>(y.get({0})));
  }
  stop = true;
  busy.join();
  int status = 0;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_TRUE(WIFEXITED(status));
  EXPECT_EQ(WEXITSTATUS(status), 10);
}

}  // namespace
}  // namespace tl::test
