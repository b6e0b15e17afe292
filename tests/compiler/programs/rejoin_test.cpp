// Lanes that spin apart, and then enter a branch or a loop that needs the whole warp. Only a GPU hangs if
// they are not brought together first.
#include "tests/compiler/programs/against_ref.h"

namespace tl::test {
namespace {

constexpr int kRows = 26;
constexpr int kColumns = 11;

enum class Spin : uint8_t { global_minimum, shared_maximum, half_sum, own_loop };
enum class Next : uint8_t { barriers, shuffles, loop };

Program spin_then(Spin spin, Next next) {
  Kernel k("spin_then");
  auto X = k.input("x", f32, {k.dims(Size{"N", kRows}), kColumns});
  auto Flag = k.input("flag", i32, {k.dims(Size{"F", 2})});
  const DType type = spin == Spin::half_sum ? f16 : spin == Spin::own_loop ? i32 : f32;
  auto Contested = k.inout("contested", type, {k.dims(Size{"C", 4})});
  auto Y = k.output("y", f32, {2, kRows});
  auto Z = k.output("z", f32, {2, kRows});
  const Expr b = k.grid(2);
  auto s = alloc_shared(f32, {kRows});
  auto t = alloc_shared(f32, {kRows});
  fill(s, 1);
  for (const auto at : parallel(kRows, kColumns)) {
    const Expr& i = at[0];
    const Expr x = X(i, at[1]);
    if (spin == Spin::global_minimum) atomic_min(Contested(b * 2 + i % 2), x);
    if (spin == Spin::shared_maximum) atomic_max(s(i % 2), x);
    if (spin == Spin::half_sum) atomic_add(Contested(b * 2 + i % 2), 4);
    if (spin == Spin::own_loop) {
      Var left(i32, cast(i32, i % 3));
      loop_while([&] { return left > 0; },
                 [&] { when(atomic_add(Contested(b * 2 + i % 2), 1) < 1 << 30, [&] { left -= 1; }); });
    }
  }
  const auto work = [&](const Expr& column) {
    if (next == Next::shuffles) {
      auto rows = alloc_fragment(f32, {kRows, kColumns});
      auto peaks = alloc_fragment(f32, {kRows});
      for (auto [i, j] : parallel(kRows, kColumns)) rows(i, j) = X(i, j) * X(i, column);
      reduce_max(rows, peaks, 1);
      copy(peaks, Y(b, all));
    } else {
      for (auto [i] : parallel(kRows)) t(i) = s(kRows - 1 - i) + X(i, column);
      for (auto [i] : parallel(kRows)) Y(b, i) = t(kRows - 1 - i);
    }
  };
  if (next == Next::loop) {
    for (const Expr column : serial(Flag(b) % 2 + 1)) work(column);
  } else {
    when(Flag(b) % 2 == b, [&] { work(2); }, [&] { work(3); });
  }
  for (auto [i] : parallel(kRows)) s(i) = X(i, 1);
  for (auto [i] : parallel(kRows)) Z(b, i) = s(kRows - 1 - i);
  return k.finish();
}

class Rejoin : public AgainstRef {};
TL_ON_SIM_AND_GPU(Rejoin);

TEST_P(Rejoin, AWarpIsWholeAfterEveryKindOfSpin) {
  for (const Spin spin : {Spin::global_minimum, Spin::shared_maximum, Spin::half_sum, Spin::own_loop})
    for (const Next next : {Next::barriers, Next::shuffles, Next::loop}) expect_as_ref(spin_then(spin, next));
}

}  // namespace
}  // namespace tl::test
