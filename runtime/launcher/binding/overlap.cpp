// Whether tensors share memory.
#include "runtime/launcher/binding/overlap.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "runtime/launcher/tensor/elements.h"

namespace tlc {
namespace {

constexpr int kMaxSearchSteps = 100'000;

// Decides whether a number is a sum of strides, each used at most its count of times. That is a knapsack
// problem, but nested strides leave one or two choices at each level.
class SumSearch {
 public:
  void add(int64_t stride, int64_t count) {
    if (stride != 0 && count > 0) counts_[std::abs(stride)] += count;
  }

  bool may_reach(int64_t sum) {
    Level below;
    for (const auto& [stride, count] : counts_) {
      below = {.stride = stride,
               .count = count,
               .reach = below.reach + (stride * count),
               .divisor = std::gcd(below.divisor, stride)};
      levels_.push_back(below);
    }
    return search(sum, levels_.size());
  }

 private:
  struct Level {
    int64_t stride = 0;
    int64_t count = 0;
    // Of this level and all below it.
    int64_t reach = 0;
    int64_t divisor = 0;
  };

  bool search(int64_t sum, size_t levels) {
    if (levels == 0) return sum == 0;
    const Level& level = levels_[levels - 1];
    if (sum % level.divisor != 0) return false;
    const int64_t reach_below = level.reach - (level.stride * level.count);
    for (int64_t uses = std::min(level.count, sum / level.stride);
         uses >= 0 && sum - (uses * level.stride) <= reach_below; --uses) {
      if (++steps_ > kMaxSearchSteps || search(sum - (uses * level.stride), levels - 1)) return true;
    }
    return false;
  }

  std::map<int64_t, int64_t> counts_;
  std::vector<Level> levels_;
  int steps_ = 0;
};

}  // namespace

bool may_overlap_itself(const tl::TensorView& tensor) {
  if (is_dense(tensor) || tensor.elements() == 0) return false;
  // Each stride must step over all that the smaller ones cover.
  for (int dim = 0; dim < tensor.rank(); ++dim) {
    if (tensor.shape()[dim] == 1) continue;
    const int64_t stride = std::abs(tensor.strides()[dim]);
    int64_t covered = 0;
    for (int other = 0; other < tensor.rank(); ++other) {
      if (other == dim || tensor.shape()[other] == 1) continue;
      const int64_t smaller = std::abs(tensor.strides()[other]);
      if (smaller <= stride) covered += smaller * (tensor.shape()[other] - 1);
    }
    if (stride <= covered) return true;
  }
  return false;
}

bool may_overlap(const tl::TensorView& first, const tl::TensorView& second) {
  const ByteRange first_range = byte_range(first);
  const ByteRange second_range = byte_range(second);
  if (first.memory() != second.memory() || first_range.size() == 0 || second_range.size() == 0) return false;
  // A shared byte is some steps up from the first tensor's lowest and some down from the second's highest.
  const int64_t distance = (reinterpret_cast<intptr_t>(second.data()) + second_range.end - 1) -
                           (reinterpret_cast<intptr_t>(first.data()) + first_range.begin);
  if (distance < 0 || distance > first_range.size() + second_range.size() - 2) return false;
  SumSearch search;
  for (const tl::TensorView* tensor : {&first, &second}) {
    const int64_t bytes = tl::dtype_bytes(tensor->dtype());
    search.add(1, bytes - 1);
    for (int dim = 0; dim < tensor->rank(); ++dim)
      if (tensor->shape()[dim] > 1) search.add(tensor->strides()[dim] * bytes, tensor->shape()[dim] - 1);
  }
  return search.may_reach(distance);
}

}  // namespace tlc
