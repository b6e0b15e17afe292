#include "tests/compiler/errata/reproducers.h"

#include "tests/compiler/programs/two_loops.h"

namespace tl::test {
namespace {

// The maxima of the scores should be found while the last step's second product runs.
Program softmax_beside_a_product() {
  Kernel k("softmax_beside_a_product");
  const Expr N = k.dims(Size{"N", 192});
  auto Q = k.input("q", f16, {64, 64});
  auto K = k.input("k", f16, {N, 64});
  auto O = k.output("o", f32, {64, 64});
  k.grid(1, {.overlap = true});
  auto q = alloc_shared(f16, {64, 64});
  auto keys = alloc_shared(f16, {64, 64});
  auto values = alloc_shared(f16, {64, 64});
  auto s = alloc_fragment(f32, {64, 64});
  auto top = alloc_fragment(f32, {64});
  auto p = alloc_fragment(f16, {64, 64});
  auto o = alloc_fragment(f32, {64, 64});
  copy(Q, q);
  clear(o);
  for (const Expr n : pipelined(ceildiv(N, 64))) {
    copy(K(block(n, 64), all), keys);
    gemm(q, keys, s, {.transpose_b = true, .clear = true});
    reduce_max(s, top, 1);
    for (auto [i, j] : parallel(64, 64)) s(i, j) = s(i, j) == top(i);
    copy(s, p);
    copy(K(block(n, 64), all), values);
    gemm(p, values, o);
  }
  copy(o, O);
  return k.finish();
}

// An accumulator that the loop carries is scaled while another product runs, before any wait.
Program carried_accumulator() {
  Kernel k("carried_accumulator");
  const Expr N = k.dims(Size{"N", 128});
  auto X = k.input("x", f16, {N, 64});
  auto S = k.output("s", f32, {N, 64});
  auto O = k.output("o", f32, {64, 64});
  k.grid(1, {.overlap = false});
  auto x = alloc_shared(f16, {64, 64});
  auto s = alloc_fragment(f32, {64, 64});
  auto o = alloc_fragment(f32, {64, 64});
  clear(o);
  for (const Expr n : pipelined(ceildiv(N, 64))) {
    copy(X(block(n, 64), all), x);
    gemm(x, x, s, {.transpose_b = true, .clear = true});
    for (auto [i, j] : parallel(64, 64)) o(i, j) *= 0.5;
    gemm(x, x, o, {.transpose_a = true});
    copy(s, S(block(n, 64), all));
  }
  copy(o, O);
  return k.finish();
}

// Both products take A from registers of one size, and the first one's never changes.
Program unchanging_operand(bool overlap) {
  Kernel k("unchanging_operand");
  const Expr N = k.dims(Size{"N", 96});
  auto Q = k.input("q", f16, {64, 32});
  auto K = k.input("k", f16, {N, 32});
  auto O = k.output("o", f32, {64, 32});
  k.grid(1, {.overlap = overlap});
  auto staged = alloc_shared(f16, {64, 32});
  auto keys = alloc_shared(f16, {32, 32});
  auto values = alloc_shared(f16, {32, 32});
  auto q = alloc_fragment(f16, {64, 32});
  auto p = alloc_fragment(f16, {64, 32});
  auto s = alloc_fragment(f32, {64, 32});
  auto o = alloc_fragment(f32, {64, 32});
  copy(Q, staged);
  copy(staged, q);
  clear(o);
  for (const Expr n : pipelined(ceildiv(N, 32))) {
    copy(K(block(n, 32), all), keys);
    gemm(q, keys, s, {.transpose_b = true, .clear = true});
    for (auto [i, j] : parallel(64, 32)) p(i, j) = s(i, j) > 0;
    copy(K(block(n, 32), all), values);
    gemm(p, values, o);
  }
  copy(o, O);
  return k.finish();
}

// The last 16 columns of the first factor lie outside their tensor, so its registers are known to hold 0.
Program product_of_constant_words() {
  Kernel k("constant_words");
  const Expr N = k.dims(Size{"N", 128});
  auto A = k.input("a", e4m3, {128, 40});
  auto B = k.input("b", e4m3, {N, 16});
  auto C = k.output("c", f32, {128, 16});
  k.grid(1, {.threads = 128, .wgmma = false});
  auto a = alloc_shared(e4m3, {128, 64});
  auto b = alloc_shared(e4m3, {64, 16});
  auto c = alloc_fragment(f32, {128, 16});
  copy(A(all, range(0, 64)), a);
  clear(c);
  for (const Expr n : pipelined(ceildiv(N, 64))) {
    copy(B(block(n, 64), all), b);
    gemm(a, b, c);
  }
  copy(c, C);
  return k.finish();
}

constexpr int kRows = 26;
constexpr int kColumns = 11;

enum class Spin : uint8_t { global_minimum, shared_maximum, half_sum, own_loop };
enum class Next : uint8_t { barriers, shuffles, loop };

// Lanes spin apart, and then enter a branch or a loop that needs the whole warp.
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

std::vector<Program> every_spin() {
  std::vector<Program> programs;
  for (const Spin spin : {Spin::global_minimum, Spin::shared_maximum, Spin::half_sum, Spin::own_loop})
    for (const Next next : {Next::barriers, Next::shuffles, Next::loop})
      programs.push_back(spin_then(spin, next));
  return programs;
}

// Only some lanes copy a second element of each row. Their addresses would be a block too high.
Program ragged_rows_in_a_pipeline() {
  Kernel k("ragged_rows");
  auto [rows, columns] = k.dims(Size{"rows", 7}, Size{"columns", 217});
  auto X = k.input("x", f32, {rows, columns});
  auto Y = k.output("y", f32, {7, 212});
  k.grid(1, {.threads = 32, .tma = false, .narrow_indices = false});
  auto tile = alloc_shared(f32, {7, 53});
  for (const Expr n : pipelined(columns / 53, {.order = {1, 0}, .stage = {0, 1}})) {
    copy(X(range(0, 7), block(n, 53)), tile);
    copy(tile, Y(all, block(n, 53)));
  }
  return k.finish();
}

// The steady loop never runs, and the peeled steps compute what it would have, in some of the lanes.
Program skipped_loop() {
  Kernel k("skipped_loop");
  auto X = k.input("x", f32, {1});
  auto Y = k.output("y", f32, {18, 26});
  auto Z = k.output("z", f32, {4});
  const Expr point = k.grid(1, {.threads = 96});
  auto whole = alloc_fragment(i32, {18, 26});
  for (const Expr step : pipelined(min(point + 2, 4), {.order = {0, 1, 2}, .stage = {0, 2, 2}})) {
    Z(step) = 1;
    for (auto [i, j] : parallel(18, 26)) whole(i, j) = min(X(point), cast(f32, j)) + 30;
    copy(whole, Y);
  }
  Z(2) = 0;
  Z(3) = 0;
  return k.finish();
}

// Each row of y joins two minima or two maxima, of which one operand is negated.
Program negated_extrema(bool narrow_indices) {
  Kernel k("negated_extrema");
  auto X = k.input("x", i32, {3, 128});
  auto Y = k.output("y", i32, {6, 128});
  k.grid(1, {.narrow_indices = narrow_indices});
  auto negated = alloc_fragment(i32, {128, 4});
  auto greatest = alloc_fragment(i32, {128});
  for (const Expr i : parallel(128)) {
    const Expr a = X(0, i);
    const Expr b = X(1, i);
    const Expr c = X(2, i);
    const auto greater = [](const Expr& p, const Expr& q) { return if_then_else(p > q, p, q); };
    Y(0, i) = max(abs(a), c);
    Y(1, i) = min(min(a, -b), c);
    Y(2, i) = greater(greater(b, -c), a);
    Y(3, i) = max(max(cast(i64, c), cast(i64, -a)), cast(i64, b));
    Var best(i32, b);
    for (const Expr step : serial(2)) best = max(best, cast(i32, step) - X(2 * step, i));
    Y(4, i) = best;
  }
  for (auto [i, j] : parallel(128, 4)) negated(i, j) = -X(j, i);
  reduce_max(negated, greatest, 1);
  copy(greatest, Y(5, all));
  return k.finish();
}

// NVRTC recognises a maximum in each of these.
std::vector<Maximum> spellings() {
  return {[](const Expr& p, const Expr& q) { return max(p, q); },
          [](const Expr& p, const Expr& q) -> Expr {
            Var greater(i32, p);
            when(q > greater, [&] { greater = q; });
            return greater;
          },
          [](const Expr& p, const Expr& q) -> Expr {
            Var greater(i32, 0);
            when(!(q <= p), [&] { greater = q; }, [&] { greater = p; });
            return greater;
          },
          [](const Expr& p, const Expr& q) { return (p > q) * p + (p <= q) * q; },
          [](const Expr& p, const Expr& q) { return if_then_else(q >= p && q != p, q, p); },
          [](const Expr& p, const Expr& q) { return if_then_else(q > p, q + 1, p + 1) - 1; },
          [](const Expr& p, const Expr& q) { return max(cast(i32, cast(i16, cast(f32, p))), q); },
          [](const Expr& p, const Expr& q) { return ~min(~p, ~q); }};
}

std::vector<Program> every_pair_of_extrema() {
  std::vector<Program> programs = {negated_extrema(true), negated_extrema(false)};
  for (const Maximum& maximum : spellings()) programs.push_back(maximum_of_three(maximum));
  return programs;
}

// The loop that loads the tall tile counts in the register of the warp's number, of which the last tile's
// addresses are made. They would be 64 lines too high.
Program short_and_tall_tiles() {
  Kernel k("short_and_tall_tiles");
  auto [rows, columns] = k.dims(Size{"rows", 64}, Size{"columns", 81});
  auto X = k.input("x", f32, {rows, columns});
  auto Y = k.inout("y", f32, {rows, columns});
  k.grid(1, {.threads = 160});
  for (const Expr n : pipelined(1)) {
    for (const auto [part, lines] : {std::pair{0, 27}, {1, 64}, {2, 27}}) {
      auto tile = alloc_shared(f32, {lines, 27});
      copy(X(block(n, lines), block(part, 27)), tile);
      copy(tile, Y(block(n, lines), block(part, 27)));
    }
  }
  return k.finish();
}

// The zeros come from the data, and the results keep their signs.
Program choices_of_a_zero() {
  Kernel k("choices_of_a_zero");
  auto X = k.input("x", f32, {128});
  auto Y = k.output("y", i32, {3, 128});
  k.grid(1);
  for (const Expr i : parallel(128)) {
    const Expr x = if_then_else(abs(X(i)) < 1, X(i) * 0, X(i));
    Y(0, i) = bitcast(i32, if_then_else(x < 0, x, 0));
    Y(1, i) = bitcast(i32, if_then_else(x > -0.0, x, -0.0));
    Var least(f32, 0);
    for (const Expr step : serial(2)) when(-x < least, [&] { least = -x; }, [&] { least *= 1 + step; });
    Y(2, i) = bitcast(i32, least);
  }
  return k.finish();
}

}  // namespace

Program maximum_of_three(const Maximum& maximum) {
  Kernel k("maximum_of_three");
  auto X = k.input("x", i32, {3, 128});
  auto Y = k.output("y", i32, {128});
  k.grid(1);
  for (const Expr i : parallel(128)) {
    const Expr first = maximum(X(0, i), -X(1, i));
    Y(i) = maximum(first, X(2, i));
  }
  return k.finish();
}

std::vector<Program> reproducers(std::string_view erratum) {
  if (erratum == "hoisted_wait") return {softmax_beside_a_product()};
  if (erratum == "carried_accumulator") return {carried_accumulator()};
  if (erratum == "skipped_accumulator") return {two_loops()};
  if (erratum == "reused_operand") return {unchanging_operand(false), unchanging_operand(true)};
  if (erratum == "constant_fp8_word") return {product_of_constant_words()};
  if (erratum == "split_warp") return every_spin();
  if (erratum == "doubled_constant") return {ragged_rows_in_a_pipeline(), skipped_loop()};
  if (erratum == "lost_minus") return every_pair_of_extrema();
  if (erratum == "stale_address") return {short_and_tall_tiles()};
  if (erratum == "wrong_zero") return {choices_of_a_zero()};
  return {};
}

}  // namespace tl::test
