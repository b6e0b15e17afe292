// What statements, loops, slices and launches mean, on each device.
#include <tl/dsl.h>

#include <functional>

#include "tests/dsl/devices.h"

tl::Program matmul_relu(tl::Parameters& parameters);

namespace tl::test {
namespace {

using Numbers = std::vector<double>;

class Statements : public OnDevice {
 protected:
  using Body = std::function<void(const Buffer& x, const Buffer& y)>;

  static Program one_point(int64_t outputs, const Body& body) {
    Kernel k("statements");
    auto X = k.input("x", f32, {3, 4});
    auto Y = k.output("y", f32, {outputs});
    k.grid(1);
    body(X, Y);
    return k.finish();
  }
  static HostTensor counting() { return {f32, {3, 4}, {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12}}; }

  // Runs `body` on x = [[1, 2, 3, 4], [5, 6, 7, 8], [9, 10, 11, 12]].
  static void expect_output(const Numbers& want, const Body& body) {
    const HostTensor y(f32, {std::ssize(want)});
    compile(one_point(std::ssize(want), body)).run({counting(), y});
    EXPECT_EQ(y.values(), want);
  }

  static std::string printed_by(const Body& body) {
    const CompiledProgram program = compile(one_point(1, body));
    testing::internal::CaptureStdout();
    const std::string error = error_of([&] { program.run({counting(), HostTensor(f32, {1})}); });
    const std::string text = testing::internal::GetCapturedStdout();
    return error == "no error" ? text : error;
  }
};
TL_ON_EVERY_DEVICE(Statements);

TEST_P(Statements, AnElementIsReadAtItsOwnStatement) {
  expect_output({2, 1, 13, 4}, [](const Buffer& x, const Buffer& y) {
    auto t = alloc_shared(f32, {4});
    copy(x(0, all), t);
    auto first = t(0);
    t(0) = t(1);
    t(1) = first;
    const Expr sum = t(2) + 10;
    for ([[maybe_unused]] const Expr i : serial(3)) t(2) = sum;
    copy(t, y);
  });
}

TEST_P(Statements, IndicesInAVector) {
  expect_output({5, 6, 7, 8}, [](const Buffer& x, const Buffer& y) {
    for (const Expr j : parallel(4)) {
      const std::vector<Operand> indices = {1, j};
      y.element({j}) = x.element(indices);
    }
  });
}

TEST_P(Statements, Variables) {
  expect_output({78, 0, 12, 5, 44}, [](const Buffer& x, const Buffer& y) {
    Var sum = 0.0;
    const Expr before = sum;
    Var count(i32, 0);
    for (const Expr i : serial(3)) {
      for (const Expr j : serial(4)) {
        sum += x(i, j);
        count = count + 1;
      }
    }
    Var other = count;
    other -= 7;
    Var copied = 0;
    copied = other;
    Var byte(u8, 200);
    byte += cast(i32, 100);
    y(0) = sum;
    y(1) = before;
    y(2) = count;
    y(3) = copied;
    y(4) = byte;
  });
}

TEST_P(Statements, LoopsAndBranches) {
  expect_output({-1, 2, 0, 0, -1, 0, 0, 8}, [](const Buffer& x, const Buffer& y) {
    clear(y);
    y(0) = -1;
    for (const Expr i : serial(1, 8, 3))
      when(i % 2 == 1, [&] { y(i) = x(i / 4, i % 4); }, [&] { y(i) -= 1; });
    for (const Expr i : serial(5, 2)) y(i) = 99;
  });
}

TEST_P(Statements, ParallelLoopsHoldScalarWork) {
  expect_output({1, 3, 6, 10, 5, 11, 18, 26, 0, 0, 0, 0}, [](const Buffer& x, const Buffer& y) {
    for (auto [i, j] : parallel(3, 4)) {
      Var sum = 0.0;
      for (const Expr n : serial(j + 1)) when(i < 2, [&] { sum += x(i, n); });
      y(i * 4 + j) = sum;
    }
  });
}

TEST_P(Statements, TensorsReadZeroAndDropWritesOutside) {
  expect_output({0, 9, 10, 0, 11, 12}, [](const Buffer& x, const Buffer& y) {
    copy(x(2, range(-1, 3)), y(range(0, 3)));
    y(3) = x(3, 0);
    copy(x(2, range(2, 4)), y(block(1, 4)));
    y(-1) = 5;
  });
}

TEST_P(Statements, SlicesOfTiles) {
  expect_output({3, 0, 11, 5, 8}, [](const Buffer& x, const Buffer& y) {
    auto t = alloc_fragment(f16, {3, 4});
    copy(x, t);
    clear(t(1, range(1, 2)));
    copy(t(all, 2), y(range(0, 3)));
    const Buffer lower = t(range(1, 2), all);
    y(3) = lower(0, 0);
    y(4) = lower(0, block(1, 2))(1);
  });
}

TEST_P(Statements, Reductions) {
  expect_output({-18, -2, 14, -3, 1, 5, -6, -2, 2, 18, 4, 14, 6, 2, 5, -17, -1, 15}, [](const Buffer& x,
                                                                                        const Buffer& y) {
    auto t = alloc_fragment(f32, {3, 4});
    auto rows = alloc_fragment(f32, {3});
    for (auto [i, j] : parallel(3, 4)) t(i, j) = x(i, j) - 7;
    int next = 0;
    for (const auto reduce : {reduce_sum, reduce_max, reduce_min, reduce_abssum, reduce_absmax}) {
      reduce(t, rows, 1, {}, SourceLocation::current());
      copy(rows, y(block(next++, 3)));
    }
    fill(rows, 1);
    reduce_sum(t, rows, 1, {.clear = false});
    copy(rows, y(block(next, 3)));
  });
}

TEST_P(Statements, LaunchesShareAWorkspace) {
  Kernel k("two_launches");
  auto [N] = k.dims("N");
  const Expr bias = k.scalar("bias", f32, 0.5);
  auto X = k.inout("x", i32, {N});
  const Expr pair = k.grid(ceildiv(N, 2));
  const Expr pairs = (N + 1) / 2;
  auto W = k.workspace("sums", i32, {pairs});
  W(pair) = X(2 * pair) + X(2 * pair + 1);
  auto Y = k.output("y", f32, {pairs});
  const Expr i = k.grid(pairs);
  Y(i) = W(pairs - 1 - i) + bias;
  X(i) *= -1;
  k.require(N < 100, "N must be under 100");
  const CompiledProgram program = compile(k.finish());

  const HostTensor x(i32, {5}, {1, 2, 3, 4, 5});
  const HostTensor y(f32, {3});
  program.run({x, y});
  EXPECT_EQ(y.values(), (Numbers{5.5, 7.5, 3.5}));
  EXPECT_EQ(x.values(), (Numbers{-1, -2, -3, 4, 5}));
  EXPECT_TRUE(contains(error_of([&] { program.run({HostTensor(i32, {100}), HostTensor(f32, {50})}); }),
                       "N must be under 100"));
}

TEST_P(Statements, GridsOfManyAxes) {
  Kernel k("axes");
  auto Y = k.output("y", i32, {48});
  auto [a, b, c, d, e] = k.grid({3, 2, 2, 2, 2}, {.group = 2});
  const Expr point = a + 3 * (b + 2 * (c + 2 * (d + 2 * e)));
  Y(point) = point;
  const HostTensor y(i32, {48});
  compile(k.finish()).run({y});
  for (int64_t i = 0; i < 48; ++i) EXPECT_EQ(y.get({i}), i);
}

TEST_P(Statements, ABranchGuardsADivision) {
  Kernel k("guarded");
  const Expr divisor = k.scalar("divisor", i64);
  auto Y = k.output("y", i64, {1});
  k.grid(1);
  when(divisor != 0, [&] { Y(0) = 12 / divisor; }, [&] { Y(0) = -1; });
  const HostTensor y(i64, {1});
  compile(k.finish()).run({y, {"divisor", 0}});
  EXPECT_EQ(y.get({0}), -1);
}

TEST_P(Statements, AnExceptionDiscardsItsLoop) {
  expect_output({1, 2}, [](const Buffer& x, const Buffer& y) {
    y(0) = 1;
    const auto give_up = [&] {
      for (const Expr i : serial(2)) {
        y(i) = 99;
        when(i > 0, [] { throw std::logic_error("given up"); });
      }
    };
    EXPECT_THROW(give_up(), std::logic_error);
    y(1) = 2;
  });
}

TEST_P(Statements, PrintsScalars) {
  EXPECT_EQ(printed_by([](const Buffer& x, const Buffer& y) {
              for (const Expr i : serial(2)) print("{{{}}} 100% \"{}\" {}", i - 1, x(i, 0) / 2, i == 1);
              for (const Expr i : parallel(4)) when(i == 2, [&] { print("{}", cast(f16, x(0, i))); });
            }),
            "{-1} 100% \"0.5\" 0\n{0} 100% \"2.5\" 1\n3\n");
}

TEST_P(Statements, PrintsTiles) {
  EXPECT_EQ(printed_by([](const Buffer& x, const Buffer& y) {
              auto t = alloc_fragment(i32, {2, 3}, "t");
              copy(x(range(1, 2), range(0, 3)), t);
              print(t);
              print(x(0, all));
            }),
            "t: fragment i32[2, 3]\n 5 6 7\n 9 10 11\nx: global f32[4]\n 1 2 3 4\n");
}

TEST_P(Statements, Checks) {
  EXPECT_EQ(printed_by([](const Buffer& x, const Buffer& y) { check(x(0, 0) == 1, "one"); }), "");
  const std::string line = std::to_string(SourceLocation::current().line() + 2);
  const std::string message = printed_by([](const Buffer& x, const Buffer& y) {
    for (auto [i, j] : parallel(3, 4)) check(x(i, j) != 7, "seven is not allowed");
  });
  EXPECT_TRUE(contains(message, "statements_test.cpp:" + line));
  EXPECT_TRUE(contains(message, "seven is not allowed"));
}

TEST_P(Statements, TheExampleMultiplies) {
  const HostTensor a(f16, {130, 72});
  const HostTensor b(f16, {72, 40});
  const HostTensor c(f16, {130, 40});
  a.fill_random_integers(1, -3, 3);
  b.fill_random_integers(2, -3, 3);
  Parameters parameters;
  compile(matmul_relu(parameters)).run({a, b, c});
  const Numbers left = a.values();
  const Numbers right = b.values();
  Numbers want(c.elements());
  for (size_t at = 0; at < want.size(); ++at) {
    for (size_t n = 0; n < 72; ++n) want[at] += left[(at / 40 * 72) + n] * right[(n * 40) + (at % 40)];
    want[at] = std::max(want[at], 0.0);
  }
  EXPECT_EQ(c.values(), want);
}

TEST(Building, NamesComeFromTheSourceAndUnusedReadsVanish) {
  Kernel k("names");
  k.grid(1);
  auto first = alloc_shared(f32, {4}), second = alloc_shared(f32, {4});  // NOLINT(*-isolate-declaration)
  Var running = 0;
  clear(alloc_fragment(f32, {4}));
  first(0) + second(running);
  const std::string text = k.finish().tile_ir;
  for (const char* name : {"first", "second", "running", "fragment0"})
    EXPECT_TRUE(contains(text, std::string("tl.alloc \"") + name + '"'));
  EXPECT_FALSE(contains(text, "tl.load"));
}

}  // namespace
}  // namespace tl::test
