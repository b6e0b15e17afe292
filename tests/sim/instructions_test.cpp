// Each instruction computes what the PTX manual says.
#include "runtime/cpu/common/numbers.h"
#include "tests/sim/fixture.h"

namespace tlc {
namespace {

std::string store(std::string_view value, std::string_view type = "i32") {
  return fmt::format("\nthread.store_global %y, %offset, %true, {} : (!P, i64, i1, {}) -> ()\n", value, type);
}

// Fills shared memory from address 2048 on with `count` boxes of x, which lie side by side in it.
std::string load_boxes(int count, int width, int rows) {
  std::string text = fmt::format(R"(scf.if %first {{
    thread.mbarrier_init %shared {{arrivals = 1}}
    thread.fence mbarrier_init
    thread.mbarrier_expect %shared {{bytes = {}}})",
                                 2 * count * width * rows);
  for (int index = 0; index < count; ++index) {
    text += fmt::format(" thread.tma_load %c{}, %xmap, %shared, %c{}, %c0 : (i32, !M, i32, i32, i32) -> ()",
                        2048 + (2 * index * width * rows), index * width);
  }
  return text + "}\n thread.cluster_sync\n thread.mbarrier_wait %shared, %c0\n";
}

// Stores the accumulators %d: register i of thread t is word 16 t + i of y.
constexpr const char* kStoreAccumulators = R"(
  %row = arith.muli %offset, %l16 : i64
  scf.for %i = %c0 to %c16 step %c1 : i32 {
    %v = thread.get %d[%i] : <16, f32>
    %w = arith.extui %i : i32 to i64
    %b = arith.muli %w, %l4 : i64
    %o = arith.addi %row, %b : i64
    thread.store_global %y, %o, %true, %v : (!P, i64, i1, f32) -> ()
  })";

class Products : public Sim {
 protected:
  static float value(int row, int column) {
    return static_cast<float>((((row * 37) + (column * column)) % 13) - 6);
  }

  Products() {
    for (int index = 0; index < kSide * kSide; ++index)
      x[index] = cpu::from_float(value(index / kSide, index % kSide), cpu::Format::F16);
  }

  // Checks the m64n32 accumulator that kStoreAccumulators has stored against the sum over k of `term`.
  void expect_product(int depth, const std::function<float(int, int, int)>& term) {
    for (int thread = 0; thread < 128; ++thread) {
      for (int index = 0; index < 16; ++index) {
        const int m = (thread / 32 * 16) + (thread % 32 / 4) + (index / 2 % 2 * 8);
        const int n = (index / 4 * 8) + (thread % 4 * 2) + (index % 2);
        float sum = 0;
        for (int k = 0; k < depth; ++k) sum += term(m, n, k);
        ASSERT_EQ(cpu::as_float(word((thread * 16) + index)), sum)
            << m << ", " << n << ", swizzle " << swizzle;
      }
    }
  }

  // x goes to shared memory as panels one swizzle wide.
  std::string load_panels(int span) {
    threads = 128;
    swizzle = span;
    box = {span / 2, kSide};
    return load_boxes(2 * kSide / span, span / 2, kSide) + "%d = thread.registers \"d\" : <16, f32>\n";
  }
  int low_word(int line, int column) const {
    const int start =
        2048 + (2 * column / swizzle * kSide * swizzle) + (line * swizzle) + (2 * column % swizzle);
    return start >> 4 | (kSide * swizzle >> 4) << 16;
  }
  std::string attributes(std::string_view flags) const {
    const int64_t high = int64_t{std::countr_zero(256U / swizzle)} << 30 | 8 * swizzle >> 4;
    return fmt::format("{{n = 32, element = f16, a_high = {0}, b_high = {0}{1}}} : <16, f32>\n", high, flags);
  }
  static std::string finish() {
    return std::string("thread.commit wgmma thread.wait wgmma pending 0") + kStoreAccumulators;
  }
};

TEST_F(Sim, RunsLoopsAndBranchesThatDifferByLane) {
  ASSERT_TRUE(passes(R"(
    %fibonacci:2 = scf.for %i = %c0 to %lane step %c1 iter_args(%a = %c0, %b = %c1) -> (i32, i32) : i32 {
      %sum = arith.addi %a, %b : i32
      scf.yield %b, %sum : i32, i32
    }
    %power = scf.while (%p = %c1) : (i32) -> i32 {
      %less = arith.cmpi slt, %p, %fibonacci#0 : i32
      scf.condition(%less) %p : i32
    } do { ^again(%q: i32):
      %twice = arith.muli %q, %c2 : i32
      scf.yield %twice : i32
    }
    %odd = arith.trunci %lane : i32 to i1
    %v = scf.if %odd -> i32 { scf.yield %power : i32 } else { scf.yield %fibonacci#0 : i32 })" +
                     store("%v")));
  for (uint32_t lane = 0, a = 0, b = 1; lane < 32; ++lane, a = std::exchange(b, a + b))
    EXPECT_EQ(word(lane), lane % 2 != 0 ? std::bit_ceil(a) : a);
}

TEST_F(Sim, ShufflesVotesAndElects) {
  ASSERT_TRUE(passes("%v = thread.shuffle %tid, %c5 {butterfly} : (i32, i32) -> i32" + store("%v")));
  for (int lane = 0; lane < 32; ++lane) EXPECT_EQ(word(lane), lane ^ 5);
  threads = 64;
  ASSERT_TRUE(passes("%v = thread.shuffle %tid, %c5 : (i32, i32) -> i32" + store("%v")));
  for (int thread = 0; thread < 64; ++thread) EXPECT_EQ(word(thread), thread < 32 ? 5 : 37);
  ASSERT_TRUE(passes("%any = thread.vote_any %first\n %v = arith.extui %any : i1 to i32" + store("%v")));
  for (int thread = 0; thread < 64; ++thread) EXPECT_EQ(word(thread), thread < 32 ? 1 : 0);
  ASSERT_TRUE(passes("%e = thread.elect\n scf.if %e { thread.print {text = [\"once \"]} : () -> () }"));
  EXPECT_EQ(printed, "once once ");
}

TEST_F(Sim, PacksRoundsAndApproximates) {
  ASSERT_TRUE(passes(R"(%f = arith.sitofp %tid : i32 to f32
                        %e = thread.approximate ex2 %f
                        %pair = thread.round_pair %f, %e {element = bf16}
                        %low = thread.unpack %pair {index = 0} : (i32) -> bf16
                        %high = thread.unpack %pair {index = 1} : (i32) -> bf16
                        %v = thread.pack %high, %low : (bf16, bf16) -> i32)" +
                     store("%v")));
  for (size_t lane = 0; lane < 32; ++lane) {
    EXPECT_EQ(cpu::to_float(y[2 * lane], cpu::Format::BF16), static_cast<float>(1U << lane));
    EXPECT_EQ(cpu::to_float(y[(2 * lane) + 1], cpu::Format::BF16), static_cast<float>(lane));
  }
}

TEST_F(Sim, TicketsWrapAndChecksLeaveTheirCode) {
  blocks = 7;
  ASSERT_TRUE(passes(R"(scf.if %first {
    %t = thread.take_ticket %y, %c4
    %w = arith.extui %t : i32 to i64
    thread.print %w {text = ["", ""]} : (i64) -> ()
  })"));
  EXPECT_EQ(printed, "0123401");
  ASSERT_TRUE(
      passes("thread.check %true, %y {code = 2}\n thread.check %first, %y {code = 3}\n"
             "thread.check %true, %y {code = 4}"));
  EXPECT_EQ(word(0), 3);
}

TEST_F(Sim, InactiveLoadsAndCopiesGiveZeros) {
  const std::string few = "%few = arith.cmpi ult, %tid, %c3 : i32\n";
  for (const char* load : {"%v = thread.load_global %x, %offset, %few : (!P, i64, i1) -> i32",
                           R"(thread.cp_async %mine, %x, %offset, %few {bytes = 4}
                              thread.commit cp_async
                              thread.wait cp_async pending 0
                              %v = thread.load_shared %mine : (i32) -> i32)"}) {
    ASSERT_TRUE(passes(few + load + store("%v")));
    for (int index = 0; index < 64; ++index) EXPECT_EQ(y[index], index < 6 ? index : 0);
  }
}

TEST_F(Sim, TmaSwizzlesOnAddressBits) {
  for (const int span : {32, 64, 128}) {
    swizzle = span;
    box = {span / 2, 8};
    threads = 2 * span;
    ASSERT_TRUE(passes(load_boxes(1, span / 2, 8) + R"(%at = arith.addi %mine, %c1024 : i32
                                                       %v = thread.load_shared %at : (i32) -> i32)" +
                       store("%v")));
    for (int row = 0; row < 8; ++row) {
      for (int column = 0; column < span / 2; ++column) {
        const int chunk = (column / 8) ^ (row * span / 128);
        ASSERT_EQ(y[(row * span / 2) + (chunk * 8) + (column % 8)], (row * kSide) + column);
      }
    }
  }
}

TEST_F(Sim, TmaFillsWithZerosAndClips) {
  swizzle = 128;
  x_tensor.shape = {5, 20};
  ASSERT_TRUE(passes(load_boxes(1, kSide, 8) + R"(scf.if %first {
    thread.tma_store %c2048, %ymap, %c8, %c60 : (i32, !M, i32, i32) -> ()
    thread.commit tma_store
    thread.wait tma_store pending 0
  })"));
  for (int index = 0; index < kSide * kSide; ++index) {
    const int row = (index / kSide) - 60;
    const int column = (index % kSide) - 8;
    ASSERT_EQ(y[index], row >= 0 && column >= 0 && column < 20 ? (row * kSide) + column : 0);
  }
}

TEST_F(Sim, MatricesMoveWithAndWithoutTransposition) {
  const std::string load = load_boxes(1, kSide, 8) + R"(
    %line = arith.muli %lane, %c128 : i32
    %rows = arith.addi %line, %c2048 : i32
    %v = thread.ldmatrix %rows : (i32) -> i32
  )";
  const std::string round_trip = load + R"(
    %packed = arith.muli %lane, %c16 : i32
    %to = arith.addi %packed, %c4096 : i32
    thread.stmatrix %to, %v : (i32, i32) -> ()
    thread.sync_warp
    %from = arith.addi %bytes, %c4096 : i32
    %w = thread.load_shared %from : (i32) -> i32)";
  const auto expect_matrix = [&](const std::string& body, bool transposed) {
    ASSERT_TRUE(passes(body));
    for (int row = 0; row < 8; ++row)
      for (int column = 0; column < 8; ++column)
        ASSERT_EQ(y[(row * 8) + column], transposed ? (column * kSide) + row : (row * kSide) + column);
  };
  expect_matrix(load + store("%v"), false);
  expect_matrix(with(load, "ldmatrix %rows", "ldmatrix %rows {transpose}") + store("%v"), true);
  expect_matrix(round_trip + store("%w"), false);
  expect_matrix(with(round_trip, "%to, %v", "%to, %v {transpose}") + store("%w"), true);
}

// Lane l addresses row 16 warp + l % 16 and column l / 16 * 8 of x in a swizzle of 128 bytes.
constexpr const char* kLoadFragment = R"(
  %r = arith.remui %lane, %c16 : i32
  %top = arith.muli %warp, %c16 : i32
  %line = arith.addi %r, %top : i32
  %half = arith.divui %lane, %c16 : i32
  %down = arith.muli %line, %c128 : i32
  %eighth = arith.remui %r, %c8 : i32
  %chunk = arith.xori %half, %eighth : i32
  %across = arith.muli %chunk, %c16 : i32
  %inner = arith.addi %down, %across : i32
  %rows = arith.addi %inner, %c2048 : i32
  %a:4 = thread.ldmatrix %rows : (i32) -> (i32, i32, i32, i32)
)";

TEST_F(Products, MmaSync) {
  std::string body = load_panels(128) + kLoadFragment + R"(
    %own = arith.muli %warp, %c2048 : i32
    %common = arith.subi %rows, %own : i32
    %one_f = arith.constant 1.0 : f32
  )";
  for (int block = 0; block < 4; ++block) {
    body += fmt::format(R"(
      %at{0} = arith.addi %common, %c{1} : i32
      %b{0}:4 = thread.ldmatrix %at{0} : (i32) -> (i32, i32, i32, i32)
      %s{0}:4 = thread.mma_sync %a#0, %a#1, %a#2, %a#3, %b{0}#0, %b{0}#2, %one_f, %one_f, %one_f, %one_f {{element = f16}}
          : (i32, i32, i32, i32, i32, i32, f32, f32, f32, f32) -> (f32, f32, f32, f32)
    )",
                        block, block * 1024);
    for (int index = 0; index < 4; ++index)
      body += fmt::format("thread.set %s{}#{}, %d[%c{}] : <16, f32>\n", block, index, (4 * block) + index);
  }
  ASSERT_TRUE(passes(body + kStoreAccumulators));
  expect_product(16,
                 [](int m, int n, int k) { return (value(m, k) * value(n, k)) + (k == 0 ? 1.0F : 0.0F); });
}

TEST_F(Products, WgmmaInEverySwizzleAndOrientation) {
  for (const int span : {32, 64, 128}) {
    for (const int flags : {0, 1, 2, 3}) {
      const bool transpose_a = (flags & 1) != 0;
      const bool transpose_b = (flags & 2) != 0;
      std::string body = load_panels(span) + "thread.fence wgmma\n";
      for (int k = 0; k < kSide; k += 16) {
        body += fmt::format("thread.wgmma %d[%c0] a %c{} b %c{} accumulate %{} ",
                            transpose_a ? low_word(k, 0) : low_word(0, k),
                            transpose_b ? low_word(k, 32) : low_word(32, k), k > 0) +
                attributes(std::string(transpose_a ? ", transpose_a" : "") +
                           (transpose_b ? ", transpose_b" : ""));
      }
      ASSERT_EQ(run(body + finish()), "");
      expect_product(kSide, [&](int m, int n, int k) {
        return (transpose_a ? value(k, m) : value(m, k)) *
               (transpose_b ? value(k, 32 + n) : value(32 + n, k));
      });
    }
  }
}

TEST_F(Products, WgmmaTakesAFromRegisters) {
  std::string body = load_panels(128) + kLoadFragment + "%p = thread.registers \"p\" : <4, i32>\n";
  for (int index = 0; index < 4; ++index)
    body += fmt::format("thread.set %a#{0}, %p[%c{0}] : <4, i32>\n", index);
  body += fmt::format(
              "thread.fence wgmma thread.wgmma %d[%c0] a_registers %p[%c0] : !thread.registers<4, i32> "
              "b %c{} accumulate %false ",
              low_word(8, 16)) +
          attributes("");
  ASSERT_TRUE(passes(body + finish()));
  expect_product(16, [](int m, int n, int k) { return value(m, k) * value(8 + n, 16 + k); });
  EXPECT_TRUE(
      reports(body + "thread.set %c0, %p[%c1] : <4, i32>\n" + finish(), {"race on the registers of p"}));
}

}  // namespace
}  // namespace tlc
