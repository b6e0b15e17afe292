// Each misuse of the language gives an Error with its line and its cause, and leaves the program usable.
#include <tl/dsl.h>

#include <functional>
#include <thread>

#include "tests/dsl/devices.h"

namespace tl::test {
namespace {

struct Report {
  std::string message;
  std::string place;

  void says(const std::string& cause, SourceLocation where = SourceLocation::current()) const {
    const testing::ScopedTrace trace(where.file_name(), static_cast<int>(where.line()), cause);
    EXPECT_TRUE(contains(message, place));
    EXPECT_TRUE(contains(message, cause));
  }
};

// The fault of `action` is so many lines below the call.
Report misuse(Extent lines_below, const std::function<void()>& action) {
  const int64_t line = lines_below.where.line() + lines_below.value;
  return {error_of(action), "misuse_test.cpp:" + std::to_string(line) + ": error: "};
}

class BeforeGrid : public testing::Test {
 protected:
  Kernel k{"misuse"};
  Expr n = k.dims("N");
  Expr real = k.scalar("real", f32);
  Buffer x = k.input("x", f16, {n, 64});
  Buffer y = k.output("y", f16, {n, 64});
};

class InKernel : public BeforeGrid {
 protected:
  void TearDown() override { EXPECT_NO_THROW(CompiledProgram(k.finish(), {.device = Device::ref})); }

  Expr m = k.grid(n);
  Buffer a = alloc_shared(f16, {16, 32}, "a");
  Buffer b = alloc_shared(f16, {32, 8}, "b");
  Buffer c = alloc_fragment(f32, {16, 8}, "c");
  Buffer row = alloc_fragment(f32, {16}, "row");
};

TEST_F(InKernel, Softmax) {
  misuse(0, [&] { OnlineSoftmax(16, -1.0); }).says("the scale of a softmax must be positive");
  const OnlineSoftmax softmax(16);
  misuse(0, [&] { softmax.weigh(a); }).says("weigh needs a matrix of f32 with the softmax's 16 rows");
  misuse(0, [&] { softmax.rescale(row); }).says("rescale needs a matrix of f32");
}

TEST_F(InKernel, Views) {
  const Buffer twice = computed(f32, {16}, [&](const Expr& i) { return 2 * row(i); });
  misuse(0, [&] { twice(0) = 1; }).says("a computed tile cannot be written");
  misuse(0, [&] { a.transposed()(1) = 1; }).says("takes 2 subscripts, not 1");
  misuse(0, [&] { annotate_layout(a.transposed(), make_linear_layout(a)); }).says("is a view");
  misuse(0, [&] { reduce_sum(c, row, {1, 1}); }).says("axis 1 twice");
  misuse(0, [&] { reduce_sum(c, row, {0, 1}); }).says("along axes 0, 1 gives [1]");
  misuse(0, [&] { alloc_shared(i4, {4, 3}); }).says("the last extent must be even");
  const Buffer nibbles = alloc_shared(u4, {8}, "nibbles");
  misuse(0, [&] { nibbles(1) = 1; }).says("one cannot be written alone");
}

TEST_F(InKernel, SortsAndTriangles) {
  misuse(0, [&] { sort(a, b, 1); }).says("sort needs the shape [16, 32] here, not 'b'");
  misuse(0, [&] { sort(a, a, 2); }).says("has no axis 2");
  misuse(0, [&] { sort(a, a, a, 1); }).says("sort gives integers up to 31");
  misuse(0, [&] { invert_triangular(a, a); }).says("needs square matrices");
}

TEST_F(InKernel, Atomics) {
  const Buffer bins = alloc_shared(i32, {16}, "bins");
  misuse(0, [&] { atomic_add(row(0), 1); }).says("works on a tensor or a shared tile, not on 'row'");
  misuse(0, [&] { atomic_add(x(0, 0), 1); }).says("'x' is an input and cannot be written");
  misuse(0, [&] { atomic_max(y(0, 0), 1); }).says("atomic_max works on integers of 32 or 64 bits and f32");
  misuse(0, [&] { atomic_or(a(0, 0), 1); }).says("atomic_or works on integers of 32 or 64 bits, not on 'a'");
  misuse(0, [&] { atomic_add(bins(16), 1); }).says("index 16 is outside dimension 0 of 'bins'");
  misuse(0, [&] { atomic_store(bins(0), 1); }).says("must be on a tensor and outside parallel loops");
  misuse(0, [&] { atomic_load(bins(0), MemoryOrder::release); }).says("atomic_load cannot release");
  misuse(0, [&] { atomic_add(y(range(0, 16), all), a); }).says("cannot add 'a' (shared f16[16, 32]) to");
  misuse(0, [&] { atomic_min(bins, c); }).says("atomic_min needs the shape [16, 8] here, not 'bins'");
  misuse(0, [&] { atomic_add(bins, bins); }).says("'bins' cannot be both the source and the destination");
}

TEST_F(InKernel, RearrangementsAndFolds) {
  const auto sum = [](const Tuple& p, const Tuple& q) { return Tuple{p[0] + q[0]}; };
  misuse(0, [&] { transpose(a, b); }).says("transpose needs the shape [32, 16] here, not 'b'");
  misuse(0, [&] { transpose(row, b); }).says("transpose needs two dimensions");
  misuse(0, [&] { permute(a, b, {1, 1}); }).says("[1, 1] is no order of the dimensions of 'a'");
  misuse(0, [&] { reshape(a, b); }).says("they differ in size");
  misuse(0, [&] { reshape(x, b); }).says("reshape needs a constant shape");
  misuse(0, [&] { cumsum(c, c, 2); }).says("has no axis 2");
  misuse(0, [&] { cumsum(c, row, 0); }).says("cumsum needs the shape [16, 8] here");
  misuse(0, [&] { reduce_argmax(c, row, 1); }).says("gives integers up to 7, which 'row'");
  misuse(0, [&] { scan({c, c}, {c}, 0, sum); }).says("needs a destination for each of its sources");
  misuse(0, [&] { scan({c, c}, {c, c}, 0, sum); }).says("the function of this scan gives 1 values, not 2");
}

TEST_F(InKernel, BitsAndLayouts) {
  const Expr word = cast(i32, m);
  misuse(0, [&] { unpack(f16, real, 0); }).says("unpack needs integers, not f32");
  misuse(0, [&] { unpack(f16, word, 0, 3); }).says("fields of 1, 2, 4 or 8 bits");
  misuse(0, [&] { cast(e4m3, real) + Var(e4m3, 1000); }).says("1000 does not fit e4m3");
  misuse(0, [&] { gemm(a, b, c, {.tf32 = true}); }).says("tf32 is for factors of f32");
  misuse(0, [&] { row(0) = inline_ptx("mov.b32 $0, $2;", {word}, word); }).says("names $2, but there are 1");
  misuse(0, [&] { row(0) = inline_ptx("trap;", {}, word); }).says("must write its result to $0");
  misuse(0, [&] { row(0) = inline_ptx("mov.b32 $0, $1;", {m > 0}, word); }).says("16, 32 or 64 bits");
  misuse(0, [&] { inline_ptx("mov.b32 $0, $1;", {1}, word); }).says("needs a type");
  misuse(0, [&] { make_fragment_layout({}, {{16, 0, 1}}, {}); }).says("count 16 lanes, not 32");
  misuse(0, [&] { make_layout({replica(2)}); }).says("only lanes and warps can be replicas");
  misuse(0, [&] { make_layout({{64, 0, 1}}, 48); }).says("a swizzle spans 32, 64 or 128 bytes");
}

TEST_F(BeforeGrid, Arguments) {
  misuse(0, [&] { k.scalar("s", e4m3); }).says("'s' cannot be e4m3; pass it as f32");
  misuse(0, [&] { k.dims("N"); }).says("'N' is already the name of a size, scalar or tensor");
  misuse(0, [&] { k.input("real", f32, {4}); }).says("'real' is already the name");
  misuse(0, [&] { k.scalar("", f32); }).says("needs a name");
  misuse(0, [&] { k.dims(Size{"M", -3}); }).says("the example of size 'M' is -3");
  misuse(0, [&] { k.scalar("s", u8, 256); }).says("256 does not fit u8");
  misuse(0, [&] { k.scalar("s", i64, n); }).says("the default of 's' must be a C++ number");
  misuse(0, [&] { k.input("t", f32, {n, -2}); }).says("'t' has the negative extent -2");
  misuse(0, [&] { k.input("t", f32, {1, 1, 1, 1, 1, 1, 1, 1, 1}); }).says("rank 9 is over the limit of 8");
  misuse(0, [&] { k.input("t", f32, {1L << 40, 1L << 40}); }).says("more than 2^56 elements");
  misuse(0, [&] { k.input("t", f32, {real}); }).says("an extent of 't' must be an integer, not f32");
  misuse(0, [&] { k.input("t", f32, {cast(i64, real)}); }).says("may use only integer arithmetic");
  misuse(0, [&] { k.require(real > 0, "positive"); }).says("a requirement may use only integer arithmetic");
}

TEST_F(BeforeGrid, Grids) {
  misuse(0, [&] { k.grid(n, {.threads = 100}); }).says("threads is 100; it must be a multiple of 32");
  misuse(0, [&] { k.grid(n, {.threads = 2048}); }).says("up to 1024");
  misuse(0, [&] { k.grid(n, {.blocks_per_sm = -1}); }).says("blocks_per_sm is -1");
  misuse(0, [&] { k.grid(n, {.cluster = 64}); }).says("cluster is 64; it must be from 1 to 8");
  misuse(0, [&] { k.grid(n, {.group = 8}); }).says("group needs a grid of at least two axes");
  misuse(0, [&] { k.grid(n, n, {.group = 0}); }).says("group is 0");
  misuse(0, [&] { k.grid(-4); }).says("the grid has the negative extent -4");
  misuse(0, [&] { k.grid(n / 2.0); }).says("an extent of a grid must be an integer, not f32");
  misuse(0, [&] { k.grid({n, n, n, n, n, n, n, n, n}); }).says("a grid has 1 to 8 axes, not 9");
}

TEST_F(BeforeGrid, Statements) {
  misuse(0, [&] { alloc_shared(f16, {8}, "t"); }).says("the tile 't' must stand in a kernel; call grid");
  misuse(0, [&] { y(0, 0) = 1; }).says("only in a kernel; call grid first");
  misuse(0, [&] { clear(y(0, all)); }).says("must stand in a kernel");
  misuse(0, [&] { when(n > 0, [] {}); }).says("a branch must stand in a kernel");
  misuse(0, [&] { (void)k.finish(); }).says("the program launches nothing");
}

TEST_F(InKernel, Tiles) {
  misuse(0, [&] { alloc_shared(f16, {0, 4}); }).says("the extents of a tile must be positive");
  misuse(0, [&] { alloc_fragment(f32, {4096, 4096}); }).says("a tile has at most 1048576 elements");
  misuse(0, [&] { copy(a, b); }).says("cannot copy 'a' (shared f16[16, 32]) to 'b' (shared f16[32, 8])");
  misuse(0, [&] { copy(x, a); }).says("that of 'x' (global f16[?, 64]) is bound at launch; slice it");
  misuse(0, [&] { copy(a, x(block(m, 16), block(0, 32))); }).says("'x' is an input and cannot be written");
  misuse(0, [&] { x(0, 0) = 1; }).says("'x' is an input and cannot be written");
  misuse(0, [&] { clear(x(0, all)); }).says("'x' is an input");
  misuse(0, [&] { clear(y); }).says("fill needs a constant shape");
  misuse(0, [&] { fill(a, 1e6); }).says("1000000 does not fit f16");
}

TEST_F(InKernel, Subscripts) {
  misuse(0, [&] { a(1) = 0; }).says("'a' (shared f16[16, 32]) takes 2 subscripts, not 1");
  misuse(0, [&] { row(0) = x(1, 2, 3); }).says("takes 2 subscripts, not 3");
  misuse(0, [&] { clear(a(all, all, all)); }).says("takes 2 subscripts, not 3");
  misuse(0, [&] { a(16, 0) = 0; }).says("index 16 is outside dimension 0 of 'a'");
  misuse(0, [&] { row(0) = a(0, -1); }).says("index -1 is outside dimension 1 of 'a'");
  misuse(0, [&] { clear(a(all, block(2, 16))); }).says("index 47 is outside dimension 1");
  misuse(0, [&] { clear(a(range(m, 17), 0)); }).says("a slice of 17 elements does not fit dimension 0");
  misuse(0, [&] { y(m, range(0, 8))(8) = 0; }).says("index 8 is outside dimension 0 of a slice of 'y'");
  misuse(0, [&] { x(all, 0); }).says("`all` needs a constant extent, and dimension 0 of 'x'");
  misuse(0, [&] { a(range(0, 0), 0); }).says("the size of a slice must be positive, not 0");
  misuse(0, [&] { clear(y(range(0, 1 << 20), all)); }).says("a slice has at most 1048576 elements");
  misuse(0, [&] { a(real, 0) = 0; }).says("an index must be an integer, not f32");
  misuse(0, [&] { a(m < 2, 0) = 0; }).says("an index must be an integer, not bool");
  misuse(0, [&] { block(0.5, 8); }).says("a block index must be an integer");
  misuse(1, [&] {
    for (auto [i, j] : parallel(16, 32)) c(i, j) = 0;
  }).says("index 31 is outside dimension 1 of 'c'");
  misuse(1, [&] {
    for (const Expr i : serial(16)) row(i) = row(i + 1);
  }).says("index 16 is outside dimension 0 of 'row'");
}

TEST_F(InKernel, Products) {
  const Buffer other = alloc_shared(bf16, {32, 8}, "other");
  const Buffer half = alloc_fragment(f16, {16, 8}, "half");
  const Buffer square = alloc_fragment(f32, {8, 8}, "square");
  const Buffer flags = alloc_shared(boolean, {8, 8}, "flags");
  const Buffer bytes = alloc_shared(i8, {8, 8}, "bytes");
  misuse(0, [&] { gemm(a, a, c); }).says("has 32 columns but 'a' (shared f16[16, 32]) has 16 rows");
  misuse(0, [&] { gemm(a, b, c, {.transpose_b = true}); }).says("transposed has 8 rows");
  misuse(0, [&] { gemm(a, b, square); }).says("is 16 x 8, which does not match 'square'");
  misuse(0, [&] { gemm(a, other, c); }).says("the factors of gemm differ in type");
  misuse(0, [&] { gemm(a, b, half); }).says("a product of f16 accumulates in f32, not in 'half'");
  misuse(0, [&] { gemm(bytes, bytes, square); }).says("a product of i8 accumulates in i32");
  misuse(0, [&] { gemm(flags, flags, square); }).says("gemm cannot multiply 'flags'");
  misuse(0, [&] { gemm(a, b, other); }).says("the accumulator of gemm must be a fragment");
  misuse(0, [&] { gemm(a, x(block(0, 32), block(0, 8)), c); }).says("copy a slice of 'x'");
  misuse(0, [&] { gemm(row, b, c); }).says("gemm needs two dimensions, not 'row'");
  misuse(0, [&] { gemm(c, square, c); }).says("'c' cannot be both a factor and the accumulator");
}

TEST_F(InKernel, Reductions) {
  const Buffer flags = alloc_fragment(boolean, {16}, "flags");
  misuse(0, [&] { reduce_sum(c, row, 0); }).says("along axis 0 gives [8], which does not match 'row'");
  misuse(0, [&] { reduce_max(c, row, 2); }).says("'c' (fragment f32[16, 8]) has no axis 2");
  misuse(0, [&] { reduce_min(c, row, -1); }).says("has no axis -1");
  misuse(0, [&] { reduce_abssum(c, c(all, 0), 1); }).says("both the source and the destination");
  misuse(0, [&] { reduce_absmax(x(block(m, 16), all), row, 1); }).says("works on shared tiles and fragments");
  misuse(0, [&] { reduce_sum(c, flags, 1); }).says("cannot reduce into 'flags'");
}

TEST_F(InKernel, Layouts) {
  const TileLayout swizzled = make_swizzled_layout(a);
  misuse(0, [&] { make_swizzled_layout(c); }).says("a layout for a shared tile, and 'c' is fragment");
  misuse(0, [&] { annotate_layout(b, swizzled); }).says("the layout does not suit 'b'");
  misuse(0, [&] { annotate_layout(c, swizzled); }).says("it is a layout for a shared tile");
  misuse(0, [&] { annotate_layout(a(all, all), swizzled); }).says("only a whole shared tile or fragment");
  misuse(0, [&] { annotate_layout(a, {}); }).says("the layout is empty");
  misuse(0, [&] { make_layout({{4, 0, 1}, {4, 0, 2}}); }).says("overlap");
  misuse(0, [&] { make_layout({{4, -1, 1}}); }).says("{4, -1, 1} is no digit");
  misuse(0, [&] { (void)swizzled.index(m, 0); }).says("a swizzled layout has no offsets");
  misuse(0, [&] { (void)make_linear_layout(a).offset({m}); }).says("needs more than 1 indices");
  misuse(0, [&] { philox(real, {0, 0, 0, 0}); }).says("philox needs an integer key");
  annotate_layout(a, swizzled);
  misuse(0, [&] { annotate_layout(a, make_linear_layout(a)); }).says("two different layouts");
}

TEST_F(InKernel, Scalars) {
  misuse(0, [&] { cast(u8, m) + 300; }).says("300 does not fit u8");
  misuse(0, [&] { max(cast(u32, m), -1); }).says("-1 does not fit u32");
  misuse(0, [&] { a(0, 0) * 1e-10; }).says("1e-10 does not fit f16");
  misuse(0, [&] { Var(i32, 0.5); }).says("0.5 does not fit i32");
  misuse(0, [&] { cast(u64, m) + m; }).says("u64 and i64 have no common type");
  misuse(0, [&] { m / 0; }).says("integer division by zero");
  misuse(0, [&] { real % 2; }).says("% needs integers, not f32");
  misuse(0, [&] { ceildiv(m, real); }).says("ceildiv needs integers");
  misuse(0, [&] { real ^ m; }).says("^ needs integers");
  misuse(0, [&] { ~real; }).says("~ needs integers");
  misuse(0, [&] { m << real; }).says("<< needs integers");
  misuse(0, [&] { cast(i32, m) >> 32; }).says("cannot shift i32 by 32");
  misuse(0, [&] { bitcast(f16, real); }).says("cannot bitcast f32 to f16");
  misuse(0, [&] { if_then_else(real, 1, 2); }).says("a condition must be a bool or an integer, not f32");
  misuse(0, [&] { (void)(real && m); }).says("a condition must be a bool or an integer");
}

TEST_F(InKernel, Loops) {
  const auto enter = [](const auto& loop) { (void)loop.begin(); };
  misuse(0, [&] { enter(serial(0, n, 0)); }).says("the step of a loop must be positive, not 0");
  misuse(0, [&] { enter(serial(real)); }).says("the end of a loop must be an integer");
  misuse(0, [&] { enter(parallel(4, 0)); }).says("the extents of a parallel loop must be positive, not 0");
  misuse(0, [&] { enter(parallel(4096, 4096)); }).says("at most 1048576 iterations, not 4096 x 4096");
  misuse(0, [&] { enter(pipelined(n, {.num_stages = 99})); }).says("num_stages is 99");
  misuse(0, [&] { enter(pipelined(n, {.order = {0}})); }).says("needs both order and stage");
  misuse(0, [&] { enter(pipelined(n, {.order = {0, 1}, .stage = {0}})); }).says("order has 2 entries");
  for (const Expr i : parallel(16)) {
    misuse(0, [&] { copy(c, c); }).says("copy cannot stand in a parallel loop");
    misuse(0, [&] { gemm(a, b, c); }).says("gemm cannot stand in a parallel loop");
    misuse(0, [&] { when(i == 0, [&] { reduce_sum(c, row, 1); }); }).says("a reduction cannot stand in");
    misuse(0, [&] { alloc_shared(f32, {4}, "t"); }).says("the tile 't' cannot stand in a parallel loop");
    misuse(0, [&] { enter(parallel(8)); }).says("use one loop of more dimensions");
    misuse(0, [&] { enter(pipelined(8)); }).says("a pipelined loop cannot stand in a parallel loop");
    misuse(0, [&] { print(c); }).says("a tile cannot be printed in a parallel loop");
  }
}

TEST_F(InKernel, Printing) {
  misuse(0, [&] { print("{} {}", m); }).says("print has 2 placeholders and 1 values");
  misuse(0, [&] { print("{:x}", m); }).says("print knows only {}");
  misuse(0, [&] { print(x); }).says("the shape of 'x' is bound at launch; print a slice");
  Var sum = 0;
  Var copied = sum;
  misuse(0, [&] { sum += x(0, 0); }).says("start it from 0.0, or cast the value");
  misuse(0, [&] { sum *= 0.5; }).says("would lose the fraction of an f32");
  misuse(0, [&] { copied = real; }).says("start it from 0.0");
  Var declared(i32, 0);
  declared = real;
  sum += cast(i64, real);
  misuse(0, [&] { check(real, "nonzero"); }).says("a condition must be a bool or an integer");
}

TEST_F(InKernel, LeavingALoop) {
  misuse(1, [&] {
    for (const Expr i : serial(4)) {
      row(i) = 0;
      break;
    }
  }).says("break or return left this staged loop");
  misuse(1, [&] {
    for ([[maybe_unused]] const Expr i : parallel(4)) return;
  }).says("break or return left this staged loop");
}

TEST_F(InKernel, LeavingARegion) {
  std::vector<Expr> values;
  std::optional<Buffer> tile;
  std::optional<Var> variable;
  for (const Expr i : serial(4)) values.push_back(i + 1);
  when(m > 0, [&] { tile.emplace(alloc_shared(f32, {4})); });
  when(m > 0, [&] { variable.emplace(1); });
  misuse(0, [&] { row(0) = values[0]; }).says("is used outside the loop of line");
  misuse(0, [&] { values[0] * 2; }).says("declare a Var before it to carry a value out");
  misuse(0, [&] { clear(*tile); }).says("is used outside the branch of line");
  misuse(0, [&] { *variable += 1; }).says("is used outside the branch");
  const auto leak = [&] { values.push_back(row(0)); };
  misuse(0, [&] { when(m > 0, leak, [&] { row(1) = values[1]; }); }).says("is used outside the branch");
  misuse(0, [&] { k.input("t", f32, {m}); }).says("may use only sizes, scalar arguments and constants");
  misuse(0, [&] { k.require(m > 0, "no"); }).says("a requirement is computed before the launch");
  misuse(0, [&] { when(m > 0, [&] { k.require(n > 0, "no"); }); }).says("cannot stand in a staged loop");
  misuse(0, [&] { when(m > 0, [&] { k.grid(1); }); }).says("grid concerns the whole program");
  misuse(0, [&] { when(m > 0, [&] { (void)k.finish(); }); }).says("finish concerns the whole program");
  k.grid(1);
  misuse(0, [&] { clear(a); }).says("pass data between launches in a workspace tensor");
}

TEST_F(InKernel, OtherPrograms) {
  std::thread([&] { misuse(0, [&] { clear(a); }).says("no program is being built on this thread"); }).join();
  Kernel inner("inner");
  inner.grid(1);
  misuse(0, [&] { print("{}", n); }).says("belongs to another program");
  misuse(0, [&] { k.dims("M"); }).says("a later one is still being built");
  (void)inner.finish();
  misuse(0, [&] { inner.dims("M"); }).says("this tl::Kernel is finished");
  misuse(0, [&] { Kernel(""); }).says("a program needs a name");
}

TEST_F(InKernel, ThroughTheStandardLibrary) {
  std::vector<Operand> indices;
  misuse(1, [&] {
    indices.emplace_back(real * 2);
    row.element(indices) = 0;
  }).says("note: the standard library made this call, at that line or after it");
  misuse(0, [&] { std::bit_and<>()(real * 2, m); }).says("at that line or after it");
}

TEST(Locations, NoneIsInTheStandardLibrary) {
  Kernel k("library");
  auto y = k.output("y", i32, {1});
  k.grid(1);
  std::vector<Var> terms;
  for (int term = 1; term <= 3; ++term) terms.emplace_back(i32, term);
  y(0) = std::plus<>()(terms[0], std::multiplies<>()(terms[1], terms[2]));
  const std::string text = k.finish().tile_ir;
  EXPECT_TRUE(contains(text, "arith.muli"));
  EXPECT_EQ(text.find("/include/"), std::string::npos) << text;
}

void nest(const Expr& condition, int depth) {
  if (depth > 0) when(condition, [&] { nest(condition, depth - 1); });
}

TEST_F(InKernel, Limits) {
  EXPECT_TRUE(contains(error_of([&] { nest(m > 0, 40); }), "loops and branches nest more than 32 deep"));
  misuse(2, [&] {
    std::vector<Expr> sums = {m};
    for (int i = 0; i < 100'000; ++i) sums.push_back(sums.back() + m);
  }).says("an expression is more than 2000 operations deep");
}

TEST_F(BeforeGrid, TooManyOperations) {
  const Expr m = k.grid(n);
  misuse(1, [&] {
    for (int i = 0; i < 1'000'000; ++i) y(m, m) = real;
  }).says("the program has more than 100000 operations");
}

}  // namespace
}  // namespace tl::test
