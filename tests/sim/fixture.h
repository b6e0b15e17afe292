// Runs short kernels in thread IR on the simulator.
#pragma once

#include "runtime/cpu/sim/simulator.h"
#include "tests/ref/host_tensor.h"

namespace tlc {

// A kernel's body starts on line 100. It has the input %x and the output %y, both [64, 64] of 16 bits, their
// tensor maps %xmap and %ymap, the i32 constants %cN and the i64 constants %lN, and these values:
//   %tid, %lane, %warp, %block;  %first (thread 0), %lane0, %warp0, %block0, %true, %false;
//   %mine, a word of shared memory for each thread, and %offset, one of a tensor.
class Sim : public testing::Test {
 protected:
  static constexpr int kSide = 64;

  Sim();

  // The report, or nothing.
  std::string run(const std::string& body, uint64_t seed = 0);
  // Whether every seed tried passes, or gives a report with all of `parts` in it.
  testing::AssertionResult passes(const std::string& body);
  testing::AssertionResult reports(const std::string& body, std::initializer_list<StringRef> parts);

  // `body` with the first `from` replaced.
  static std::string with(std::string body, std::string_view from, std::string_view to);
  static std::string without(const std::string& body, std::string_view part) { return with(body, part, ""); }

  uint32_t word(size_t index) const { return y[2 * index] | uint32_t{y[(2 * index) + 1]} << 16; }

  int threads = 32;
  int blocks = 1;
  int cluster = 1;
  int entry_registers = 128;
  std::vector<int64_t> box = {kSide, 8};
  int swizzle = 0;
  std::vector<uint16_t> x, y;  // x[i] starts as i
  BoundTensor x_tensor, y_tensor;
  std::string printed;
};

}  // namespace tlc
