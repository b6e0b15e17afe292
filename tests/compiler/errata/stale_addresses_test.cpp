// Which PTX counts as giving ptxas a stale register for a shared address.
#include "compiler/errata/stale_addresses.h"

#include <gtest/gtest.h>

namespace {

constexpr const char* kSum = "add.s32 %r2, %r1, 3;\n";
constexpr const char* kLoop = "$L1:\n add.s32 %r1, %r1, 32;\n @%p1 bra $L1;\n";
constexpr const char* kProduct = "mad.lo.s32 %r3, %r2, 108, %r9;\n";
constexpr const char* kStore = "st.shared.u32 [%r3+4], %r8;\n";

bool is_stale(std::initializer_list<const char*> parts) {
  std::string ptx = ".entry k() {\n ld.shared.v2.u32 {%r0, %r1}, [%r9];\n";
  for (const char* part : parts) ptx += part;
  return tlc::may_use_stale_address(ptx + "ret;\n}\n");
}

TEST(StaleAddresses, ComeOfASumWhoseRegisterChangesBeforeTheProduct) {
  EXPECT_TRUE(is_stale({kSum, kLoop, kProduct, kStore}));
  EXPECT_TRUE(is_stale({kSum, "@%p1 bra $L1;\n mov.u32 %r1, 7;\n$L1:\n", kProduct, kStore}));
  EXPECT_TRUE(is_stale({kSum, kLoop, "shl.b32 %r4, %r2, 2;\n add.s32 %r3, %r4, %r9;\n", kStore}));
  EXPECT_TRUE(is_stale({kSum, kLoop, "mad.lo.s32 %r3, %r9, 4, %r2;\n", kStore}));
  EXPECT_TRUE(
      is_stale({kSum, kLoop, kProduct, "{ .reg .b32 size; cp.async.ca.shared.global [%r3], [%rd1], 4; }\n"}));
}

TEST(StaleAddresses, NeedEachPartOfThat) {
  EXPECT_FALSE(is_stale({kSum, kProduct, kLoop, kStore}));
  EXPECT_FALSE(is_stale({kLoop, kSum, kProduct, kStore}));
  EXPECT_FALSE(is_stale({"$L2:\n", kSum, kProduct, kStore, "add.s32 %r1, %r1, 32;\n @%p1 bra $L2;\n"}));
  EXPECT_FALSE(is_stale({kSum, "@%p1 bra $L2;\n", kLoop, "ret;\n$L2:\n", kProduct, kStore}));
  EXPECT_FALSE(is_stale({kSum, kLoop, "add.s32 %r3, %r2, %r9;\n", kStore}));
  EXPECT_FALSE(is_stale({kSum, kLoop, kProduct, "st.shared.u32 [%r9], %r3;\n"}));
  EXPECT_FALSE(
      is_stale({kSum, kLoop, kProduct, "prmt.b32 %r4, %r3, 0, 0x3210;\n st.shared.u32 [%r4], %r8;\n"}));
}

}  // namespace
