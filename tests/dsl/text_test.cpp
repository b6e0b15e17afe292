// The verifiers refuse tile IR that the language cannot produce but a file can hold.
#include "tests/dsl/devices.h"

namespace tl::test {
namespace {

std::string fault_in_program(const std::string& body, const std::string& version = "1") {
  const std::string text = "!T = !tl.buffer<8xf32, shared>\ntl.program \"p\" version " + version +
                           " {\n%one = arith.constant 1 : i64\n%yes = arith.constant true\n" + body + "\n}";
  return error_of([&] { CompiledProgram({text}, {.device = Device::ref}); });
}

std::string fault_in_kernel(const std::string& body) {
  return fault_in_program("tl.kernel grid[%one] {\n^bb0(%m: i64):\n%t = tl.alloc \"t\" : !T\n" + body +
                          "\n}");
}

TEST(Text, TheFrameIsValid) { EXPECT_EQ(fault_in_kernel("%v = tl.load %t[%m] : !T"), "no error"); }

TEST(Text, ProgramLevel) {
  EXPECT_TRUE(contains(fault_in_program("", "2"), "version 2"));
  const std::vector<std::pair<std::string, std::string>> cases = {
      {R"(%x = tl.tensor input "x" [] : !tl.buffer<?xf32, global>)", "an operand for each of its 1 dynamic"},
      {R"(%x = tl.tensor input "x" [] : !T)", "tensor 'x' must be global"},
      {R"(%x = tl.tensor input "x" [] {alignment = 3} : !tl.buffer<8xf32, global>)", "a power of two"},
      {R"(%x = tl.tensor input "x" [] {contiguous_dim = 1} : !tl.buffer<8xf32, global>)", "no dimension 1"},
      {R"(%s = tl.scalar "s" {fallback = "one"} : f32)", "must be a number of type f32"},
      {R"(%s = tl.scalar "s" {is_unsigned} : f32)", "cannot be unsigned"},
      {"%d = arith.constant 1.0 : f64", "f64"},
      {"scf.if %yes {}", "a branch must stand in a kernel"},
      {"tl.kernel grid[%one] {\n^bb0(%m: i32):\n}", "takes 1 indices of type i64"},
      {R"(tl.program "q" version 1 { %n = tl.size "n" })", "tl.program must stand in a kernel"},
  };
  for (const auto& [body, cause] : cases) EXPECT_TRUE(contains(fault_in_program(body), cause));
}

TEST(Text, KernelLevel) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"%u = arith.select %yes, %t, %t : !T", "a buffer cannot pass through arith.select"},
      {"%u = arith.select %yes, %t, %t : !T\n%v = tl.load %u[%m] : !T", "must come straight from"},
      {"%u = tl.slice %u[%m] [8] : !T to !T", "slices of slices nest more than"},
      {"%u = tl.slice %t[%m] [4] : !T to !T", "do not make a shared f32[8]"},
      {"%u = tl.slice %t[%m] [8, 8] : !T to !T", "1 offsets and 2 sizes"},
      {"%u = scf.if %yes -> i64 { scf.yield %m : i64 } else { scf.yield %m : i64 }", "cannot have results"},
      {"scf.while : () -> () { scf.condition(%yes) } do { scf.yield }", "scf.while"},
      {"scf.for %i = %one to %m step %m : i64 {}", "the step of a loop must be a constant"},
      {"%c = arith.constant 1 : i32\nscf.for %i = %c to %c step %c : i32 {}", "counts in signed i64"},
      {"%v = arith.index_cast %m : i64 to index", "index"},
      {"tl.barrier", "tl.barrier"},
      {"tl.copy %t, %t by tma : !T, !T", "for the compiler to fill in"},
      {R"(%g = tl.alloc "g" : !tl.buffer<8xf32, global>)", "declare a workspace"},
      {"tl.annotate_layout %t : !T as #tl.layout<offset = [4:d0*1]>", "covers 4 places of dimension 0"},
      {"tl.parallel [4, 4] {\n^bb0(%i: i64):\n}", "takes 2 indices"},
      {"tl.print []", "print needs a text"},
  };
  for (const auto& [body, cause] : cases) EXPECT_TRUE(contains(fault_in_kernel(body), cause));
}

}  // namespace
}  // namespace tl::test
