// The generator and the layouts that the language offers as functions.
#include <tl/dsl.h>

#include "tests/dsl/devices.h"

namespace tl::test {
namespace {

class Library : public OnDevice {};
TL_ON_EVERY_DEVICE(Library);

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
