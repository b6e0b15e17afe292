// Deletes each barrier, wait and fence of a program in turn, and expects the simulator to object. That shows
// that it can fail, and that the compiler emits none of them in vain.
#pragma once

#include <gtest/gtest.h>
#include <tl/kernels.h>

namespace tlc {

namespace kernels = tl::kernels;

struct Inputs {
  std::vector<tl::Argument> sizes;
  double deviation = 1;
  int64_t lengths = 0;  // what every integer tensor holds
  std::function<void(std::string_view tensor, std::vector<double>& values)> change = {};
};

// The start of the text of operations whose deletion must go unreported. docs/simulator.md lists them.
struct Exception {
  std::string_view start;
  int count = 1;

  constexpr Exception operator*(int times) const { return {start, count * times}; }
};

// Precautions against what the hardware does not document, and the simulator therefore cannot see.
// The first warpgroup takes the last turn of a ping-pong, so that no barrier is left half full at exit.
inline constexpr Exception kLastTurn = {"thread.barrier"};
// A thread does not exit before its own cp.async have landed, even if others have waited for them.
inline constexpr Exception kLastCopyCommit = {"thread.commit cp_async"};
inline constexpr Exception kLastCopyWait = {"thread.wait cp_async pending 0"};

// ptxas needs a fence before each product, and a wait before a loop that carries an accumulator.
inline constexpr Exception kProductFence = {"thread.fence wgmma"};
inline constexpr Exception kIdleWait = {"thread.wait wgmma pending 0"};

// The threads learn whether one of them has failed a check. These inputs pass every check.
inline constexpr Exception kCheckVote = {"thread.barrier"};

// Stores at computed places might hit the same element.
inline constexpr Exception kScatters = {"thread.barrier"};

// A later commit of the same thread takes in these stores too.
inline constexpr Exception kEarlyStoreCommit = {"thread.commit tma_store"};

// Handing a slot back and handing a tile to the tensor cores each take a fence and a meeting of threads.
// Where one follows the other, either's would do.
inline constexpr Exception kTwinFence = {"thread.fence async_proxy"};
inline constexpr Exception kTwinWarpSync = {"thread.sync_warp"};
inline constexpr Exception kTwinBarrier = {"thread.barrier"};

// Between them, the inputs must wrap every ring, give persistent blocks several tiles, and take every path.
// The simulator has 4 multiprocessors. `elsewhere` numbers the launches that another test has.
void delete_each(const tl::Program& program, const std::vector<Inputs>& all_inputs,
                 std::vector<Exception> exceptions = {}, const std::vector<int>& elsewhere = {});

}  // namespace tlc
