// A failed check stops its grid point and the rest of its call, on every device.
#include <tl/dsl.h>

#include <cmath>

#include "tests/dsl/devices.h"

namespace tl::test {
namespace {

using Numbers = std::vector<double>;

class Checks : public OnDevice {
 protected:
  // The tensors are given in order. Gives the error, and leaves in them what the device has left.
  static std::string launch(const CompiledProgram& program, const std::vector<HostTensor*>& tensors,
                            std::vector<Argument> arguments = {}) {
    std::vector<TensorView> views;
    std::vector<GpuTensor> copies;
    for (HostTensor* tensor : tensors)
      views.push_back(on_gpu() ? TensorView(copies.emplace_back(*tensor)) : *tensor);
    arguments.insert(arguments.begin(), views.begin(), views.end());
    const std::string error = error_of([&] {
      program.launch(arguments, nullptr, kPooledWorkspace);
      program.synchronize();
    });
    for (size_t index = 0; index < copies.size(); ++index) *tensors[index] = HostTensor(copies[index]);
    return error;
  }
  static HostTensor filled(DType dtype, const std::vector<int64_t>& shape, double value) {
    HostTensor tensor(dtype, shape);
    tensor.fill(value);
    return tensor;
  }
};
TL_ON_EVERY_DEVICE(Checks);

TEST_P(Checks, OneIterationStopsTheWritesOfAllThreads) {
  Kernel k("update");
  auto G = k.input("g", f32, {1000});
  auto W = k.inout("w", f32, {1000});
  k.grid(1);
  for (const Expr i : parallel(1000)) check(!isnan(G(i)), "the gradient is NaN");
  for (const Expr i : parallel(1000)) W(999 - i) -= G(i);
  const CompiledProgram program = compile(k.finish());
  HostTensor g = filled(f32, {1000}, 1);
  HostTensor w = filled(f32, {1000}, 5);
  g.set({777}, NAN);
  EXPECT_TRUE(contains(launch(program, {&g, &w}), "the gradient is NaN"));
  EXPECT_EQ(w.values(), Numbers(1000, 5));
  g.set({777}, 1);
  EXPECT_EQ(launch(program, {&g, &w}), "no error");
  EXPECT_EQ(w.values(), Numbers(1000, 4));
}

TEST_P(Checks, AnIterationDoesNotUseWhatItRefused) {
  Kernel k("lookup");
  auto Slots = k.input("slots", i32, {200});
  auto Y = k.inout("y", i32, {200});
  k.grid(1);
  auto table = alloc_shared(i32, {64});
  fill(table, 3);
  for (const Expr i : parallel(200)) {
    Var sum(i32, 0);
    for (const Expr t : serial(Slots(i))) {
      check(t < 64, "too many slots");
      sum += table(t);
    }
    Y(i) = sum;
  }
  const CompiledProgram program = compile(k.finish());
  HostTensor slots = filled(i32, {200}, 2);
  HostTensor y = filled(i32, {200}, -1);
  slots.set({150}, INT32_MAX);
  EXPECT_TRUE(contains(launch(program, {&slots, &y}), "too many slots"));
  EXPECT_EQ(y.get({150}), -1);
  slots.set({150}, 2);
  EXPECT_EQ(launch(program, {&slots, &y}), "no error");
  EXPECT_EQ(y.values(), Numbers(200, 6));
}

TEST_P(Checks, NoLoopRunsOnWhatWasRefused) {
  Kernel k("collatz");
  const Expr start = k.scalar("n", i64);
  auto Y = k.inout("y", i32, {1});
  k.grid(1);
  check(start > 0 && start < 100, "n is out of range");
  Var n(i64, start);
  Var steps(i32, 0);
  for (const Expr t : serial(start)) steps += cast(i32, t & 0);
  loop_while([&] { return n != 1; },
             [&] {
               n = if_then_else(n % 2, 3 * n + 1, n / 2);
               steps += 1;
             });
  Y(0) = steps;
  const CompiledProgram program = compile(k.finish());
  HostTensor y = filled(i32, {1}, -1);
  for (const int64_t refused : {int64_t{0}, INT64_MAX})
    EXPECT_TRUE(contains(launch(program, {&y}, {{"n", refused}}), "n is out of range"));
  EXPECT_EQ(y.get({0}), -1);
  EXPECT_EQ(launch(program, {&y}, {{"n", 6}}), "no error");
  EXPECT_EQ(y.get({0}), 8);
}

TEST_P(Checks, NoTileIsIndexedByWhatWasRefused) {
  Kernel k("slot");
  const Expr slot = k.scalar("slot", i32);
  auto Y = k.inout("y", f32, {8});
  k.grid(1);
  auto table = alloc_shared(f32, {64, 8});
  fill(table, 1);
  check(slot >= 0 && slot < 64, "slot is out of range");
  check(table(slot, 0) == 2 - cast(f32, slot < 64), "a second failure");
  fill(table(slot, all), table(slot, 1) + 1);
  copy(table(slot, all), Y);
  const CompiledProgram program = compile(k.finish());
  HostTensor y = filled(f32, {8}, -1);
  EXPECT_TRUE(contains(launch(program, {&y}, {{"slot", 1'000'000}}), "slot is out of range"));
  EXPECT_EQ(y.values(), Numbers(8, -1));
  EXPECT_EQ(launch(program, {&y}, {{"slot", 63}}), "no error");
  EXPECT_EQ(y.values(), Numbers(8, 2));
}

TEST_P(Checks, LaterLaunchesOfTheCallDoNothing) {
  Kernel k("stages");
  auto X = k.input("x", i32, {2});
  auto Y = k.inout("y", i32, {2, 300});
  const Expr point = k.grid(50);
  check(point != 7 || X(0) > 0, "the first fails");
  const Expr second = k.grid(300, {.persistence = Persistence::queue});
  check(X(1) > 0, "the second fails");
  Y(0, second) += 1;
  Y(1, k.grid(300)) += 1;
  const CompiledProgram program = compile(k.finish());
  HostTensor y = filled(i32, {2, 300}, 0);
  for (const auto& [first, then, error] : {std::tuple(0, 0, "the first fails"),
                                           {1, 1, "no error"},
                                           {1, 0, "the second fails"},
                                           {1, 1, "no error"}}) {
    HostTensor x(i32, {2}, {double(first), double(then)});
    EXPECT_TRUE(contains(launch(program, {&x, &y}), error));
  }
  EXPECT_EQ(y.values(), Numbers(600, 2));
}

TEST_P(Checks, NoPointWaitsForOneThatHasFailed) {
  Kernel k("in_turn");
  const Expr bad = k.scalar("bad", i32);
  auto Turn = k.inout("turn", i64, {1});
  const Expr point = k.grid(on_gpu() ? 5000 : 20);
  loop_while([&] { return atomic_load(Turn(0)) != point; }, [] {});
  check(point != bad, "this point is bad");
  atomic_store(Turn(0), point + 1);
  const CompiledProgram program = compile(k.finish());
  for (const int failing : {9, -1}) {
    HostTensor turn = filled(i64, {1}, 0);
    EXPECT_TRUE(contains(launch(program, {&turn}, {{"bad", failing}}), failing < 0 ? "no error" : "is bad"));
    EXPECT_EQ(turn.get({0}), failing >= 0 ? failing : on_gpu() ? 5000 : 20);
  }
}

enum class Place : uint8_t { before, in_parallel_before, inside, inside_with_stages };

// Point m sums the products of the first count[m] blocks that `blocks` names.
Program listed_products(Place place, bool is_clamped) {
  Kernel k("listed");
  const Expr M = k.dims("M");
  auto Count = k.input("count", i64, {M});
  auto Blocks = k.input("blocks", i32, {4});
  auto A = k.input("a", f16, {256, 64});
  auto C = k.inout("c", f32, {M, 64, 64});
  const Expr m = k.grid(M, {.persistence = Persistence::queue});
  auto a = alloc_shared(f16, {64, 64});
  auto acc = alloc_fragment(f32, {64, 64});
  if (place == Place::before) check(Count(m) <= 4, "too many blocks");
  if (place == Place::in_parallel_before)
    for (const Expr i : parallel(64)) check(i != 33 || Count(m) <= 4, "too many blocks");
  clear(acc);
  const PipelineOptions staged = {.num_stages = 2, .order = {0, -1, 1, 2}, .stage = {0, -1, 1, 1}};
  for (const Expr n : pipelined(is_clamped ? min(Count(m), 6) : Count(m),
                                place == Place::inside_with_stages ? staged : PipelineOptions())) {
    if (place >= Place::inside) check(n < 4, "too many blocks");
    copy(A(block(Blocks(n), 64), all), a);
    gemm(a, a, acc);
    if (place == Place::inside_with_stages) C(m, 0, 0) = 0;
  }
  copy(acc, C(m, all, all));
  return k.finish();
}

TEST_P(Checks, ProducersAndPersistentBlocksComeToAnEnd) {
  for (const Place place :
       {Place::before, Place::in_parallel_before, Place::inside, Place::inside_with_stages}) {
    for (const bool is_clamped : {false, true}) {
      SCOPED_TRACE(testing::Message() << "place " << int(place) << ", clamped " << is_clamped);
      const CompiledProgram program = compile(listed_products(place, is_clamped));
      HostTensor count = filled(i64, {12}, 3);
      HostTensor blocks(i32, {4}, {2, 0, 3, 1});
      HostTensor a = filled(f16, {256, 64}, 1);
      HostTensor c = filled(f32, {12, 64, 64}, -1);
      count.set({5}, 0x1p60);
      EXPECT_TRUE(contains(launch(program, {&count, &blocks, &a, &c}), "too many blocks"));
      EXPECT_EQ(c.slice(0, 5, 1).slice(1, 1, 63).values(), Numbers(size_t{63} * 64, -1));
      count.set({5}, 3);
      EXPECT_EQ(launch(program, {&count, &blocks, &a, &c}), "no error");
      EXPECT_EQ(c.values(), Numbers(size_t{12} * 64 * 64, 192));
    }
  }
}

TEST(ChecksCost, TheProducerStaysWhereSizesOrInputsDecideTheLoop) {
  for (const auto& [place, is_clamped] :
       {std::pair(Place::before, false), {Place::in_parallel_before, true}, {Place::inside, true}}) {
    const CompiledProgram program(listed_products(place, is_clamped), {.device = Device::sim});
    EXPECT_NE(program.emit(Form::thread).find("thread.tma_load"), std::string::npos) << int(place);
  }
}

}  // namespace
}  // namespace tl::test
