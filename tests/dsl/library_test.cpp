// The softmax, the generator and the layouts that the language offers as functions.
#include <tl/dsl.h>

#include "tests/dsl/devices.h"

namespace tl::test {
namespace {

class Library : public OnDevice {};
TL_ON_EVERY_DEVICE(Library);

// The second block overtakes the first by far, and the last row sees nothing.
TEST_P(Library, OnlineSoftmax) {
  Kernel k("online_softmax");
  const Expr scale = k.scalar("scale", f32);
  auto X = k.input("x", f32, {2, 4});
  auto P = k.output("p", f32, {2, 4});
  auto L = k.output("l", f32, {2});
  k.grid(1);
  auto scores = alloc_fragment(f32, {2, 2});
  const OnlineSoftmax softmax(2, scale);
  for (const Expr n : serial(2)) {
    copy(X(all, block(n, 2)), scores);
    softmax.weigh(scores);
  }
  for (auto [i, j] : parallel(2, 4)) P(i, j) = softmax.probability(X(i, j), i);
  for (const Expr i : parallel(2)) L(i) = softmax.log_sum(i);
  const CompiledProgram program = compile(k.finish());
  const HostTensor x(f32, {2, 4}, {0, -infinity, 400, 400, -infinity, -infinity, -infinity, -infinity});
  const HostTensor p(f32, {2, 4});
  const HostTensor l(f32, {2});
  program.run({x, p, l, {"scale", 0.5}});
  EXPECT_TRUE(agrees(p, HostTensor(f32, {2, 4}, {0, 0, 0.5, 0.5, 0, 0, 0, 0})));
  EXPECT_NEAR(l.get({0}), 200.693147, 1e-4);
  EXPECT_EQ(l.get({1}), -infinity);
  EXPECT_TRUE(contains(error_of([&] { program.run({x, p, l, {"scale", 0.0}}); }), "must be positive"));
}

// The known answers that the generator's authors publish with Random123.
TEST_P(Library, Philox) {
  Kernel k("philox");
  auto in = k.input("in", u32, {3, 6});
  auto out = k.output("out", u32, {3, 4});
  k.grid(1);
  for (const Expr i : parallel(3)) {
    const auto words = philox(cast(u64, in(i, 5)) << 32 | in(i, 4), {in(i, 0), in(i, 1), in(i, 2), in(i, 3)});
    for (int word = 0; word < 4; ++word) out(i, word) = words.at(word);
  }
  const HostTensor given(
      u32, {3, 6},
      {0, 0, 0, 0, 0, 0, 0xffffffff, 0xffffffff, 0xffffffff, 0xffffffff, 0xffffffff, 0xffffffff, 0x243f6a88,
       0x85a308d3, 0x13198a2e, 0x03707344, 0xa4093822, 0x299f31d0});
  const HostTensor got(u32, {3, 4});
  compile(k.finish()).run({given, got});
  EXPECT_EQ(got.values(),
            (std::vector<double>{0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8, 0x408f276d, 0x41c83b0e,
                                 0xa20bc7c6, 0x6d5451fd, 0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1}));
}

TEST_P(Library, ALayoutOfDigitsPlacesATileAndNumbersItsElements) {
  Kernel k("digits");
  auto offsets = k.output("offsets", i32, {2, 6});
  auto back = k.output("back", i32, {12});
  k.grid(1);
  const TileLayout layout = make_layout({{3, 1, 1}, {2, 0, 1}, {2, 1, 3}});
  auto tile = alloc_shared(i32, {2, 6});
  annotate_layout(tile, layout);
  for (auto [i, j] : parallel(2, 6)) tile(i, j) = layout.offset({i, j});
  copy(tile, offsets);
  for (const Expr x : parallel(12)) back(x) = tile(layout.index(x, 0), layout.index(x, 1));
  const HostTensor numbered(i32, {2, 6});
  const HostTensor inverse(i32, {12});
  compile(k.finish()).run({numbered, inverse});
  EXPECT_EQ(numbered.values(), (std::vector<double>{0, 1, 2, 6, 7, 8, 3, 4, 5, 9, 10, 11}));
  EXPECT_EQ(inverse.values(), (std::vector<double>{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11}));
}

}  // namespace
}  // namespace tl::test
