// Gives the cost model each tiling's workload directly. Building a program for each would take a thousand
// times as long.
#include "tl/dsl/product_plan.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <tuple>

#include "compiler/layout/fragment_layouts.h"
#include "compiler/target/timing.h"

namespace tl {
namespace {

using namespace tlc;

// Two warpgroups can hold this many sums, and for a target that lacks wgmma or is not known, the second.
constexpr int64_t kMostSums = 40960;
constexpr int64_t kMostPortableSums = 32768;
constexpr int64_t kLongestSide = 320;
constexpr int64_t kSideStep = 16;
// These are fitted with the constants of timing.cpp.
constexpr double kSharedBytesPerCycle = 150;
constexpr double kCostOfNarrowLines = 0.038;
constexpr double kCostOfTwoInstructions = 0.051;  // for a side that is longer than wgmma's
constexpr double kCyclesForPiece = 63;            // of a result that a warp stages

int64_t count(int64_t extent, int64_t side) { return std::max<int64_t>((extent - 1) / side + 1, 1); }
double real(int64_t number) { return static_cast<double>(number); }

class Planner {
 public:
  explicit Planner(const ProductShape& shape)
      : shape_(shape),
        target_(find_target(shape.arch) != nullptr ? *find_target(shape.arch) : targets().front()),
        is_portable_(find_target(shape.arch) == nullptr || !target_.has(kWgmma)) {}

  ProductPlan run() {
    if (shape_.dtype == f32) {
      consider(128, 128, 64);
      consider(64, 64, 32);
      return best_;
    }
    for (int64_t m = kLongestSide; m > 0; m -= kSideStep) {
      for (int64_t n = kLongestSide; n > 0; n -= kSideStep)
        if (is_offered(m, n)) consider(m, n, depth_for(m + n));
    }
    return best_;
  }

 private:
  // Small tiles take long steps, but none is much longer than the whole product.
  [[nodiscard]] int64_t depth_for(int64_t sides) const {
    int64_t depth = sides <= 192 ? 128 : 64;
    while (depth > kSideStep && depth / 2 >= shape_.k) depth /= 2;
    return depth;
  }

  [[nodiscard]] bool is_offered(int64_t m, int64_t n) const {
    if (m - kWgmmaRows >= std::max<int64_t>(shape_.m, 1) || n - kWgmmaRows >= std::max<int64_t>(shape_.n, 1))
      return false;
    if (is_portable_)
      return (m == 128 || (m < 128 && 128 % m == 0 && m >= shape_.m)) && n % 32 == 0 && 768 % n == 0 &&
             m * n <= kMostPortableSums;
    if ((m % kWgmmaRows != 0 && n % kWgmmaRows != 0) || m * n > kMostSums) return false;
    // Only two warpgroups have the registers for the largest tiles, and a line of 32 bytes is slow to load.
    if (std::max(m, n) > kWgmmaMaxColumns && (std::min(m, n) != 128 || std::max(m, n) % 32 != 0))
      return false;
    return (!shape_.transpose_a || m % 32 == 0 || m >= shape_.m) && (shape_.transpose_b || n % 32 == 0) &&
           std::max(m, n) % 240 != 0;
  }

  [[nodiscard]] double step_cycles(int64_t m, int64_t n, int64_t k) const {
    const double terms = real(m * n * k);
    // f32 is six products of parts, which the threads first make.
    if (shape_.dtype == f32) return (12 * terms / target_.tensor_flops_per_cycle) + (real((m + n) * k) / 4);
    const bool swaps = m % kWgmmaRows != 0;
    const double tensor = 2 * terms / target_.tensor_flops_per_cycle;
    const double shared = 2 * terms *
                          ((1.0 / kWgmmaRows) + (1 / real(m == kLongestSide ? kWgmmaRows
                                                          : swaps           ? m
                                                                            : n))) /
                          kSharedBytesPerCycle;
    const int64_t line =
        std::gcd(std::gcd(shape_.transpose_a ? m : 0, shape_.transpose_b ? 0 : n), int64_t{64});
    return together(tensor, shared) * (1 + (kCostOfNarrowLines * real((64 / line) - 1))) *
           ((swaps ? m : n) > kWgmmaMaxColumns ? 1 + kCostOfTwoInstructions : 1);
  }

  [[nodiscard]] Workload workload(int64_t m, int64_t n, int64_t k) const {
    const double bytes = shape_.dtype == f32 ? 4 : 2;
    const double steps = real(count(shape_.k, k));
    const int64_t rows = count(shape_.m, m);
    const int64_t columns = count(shape_.n, n);
    const int64_t points = std::min(rows, kMaxGridBlocks) * std::min(columns, kMaxGridBlocks);
    const auto outside = [&](int64_t extent, int64_t side, int64_t tiles) {
      return real((side - (extent % side)) % side) *
             std::max(real(count(points, target_.multiprocessors)) / real(tiles), 1.0);
    };
    const double pieces = real(m * n) / real(kMmaRows * std::gcd<int64_t>(m % kWgmmaRows != 0 ? m : n, 64));
    return {.points = points,
            .first_extent = rows,
            .cut_extent = std::min(rows, kMaxGridBlocks),
            .steps = steps,
            .loop_cycles = steps * step_cycles(m, n, k),
            .loop_bytes = steps * real((m + n) * k) * bytes,
            .shared_bytes = steps * real(n * k) * bytes,
            .sum_bytes = real(m * n) * sizeof(float),
            .outside_bytes =
                steps * real(k) * bytes * std::max(outside(shape_.m, m, rows), outside(shape_.n, n, columns)),
            .other_cycles = (kCyclesForPiece * pieces / 8) + (real(m * n) * bytes / kStoredBytesPerCycle),
            // A larger result has no registers to wait in.
            .hides_others = m * n <= kMostPortableSums,
            .memory_bytes = bytes * ((real(shape_.m) + real(shape_.n)) * real(shape_.k) +
                                     (real(shape_.m) * real(shape_.n)))};
  }

  void consider(int64_t m, int64_t n, int64_t k) {
    const Workload work = workload(m, n, k);
    // The model need not be asked about a tiling whose products alone take too long.
    if (real(work.points) * work.loop_cycles * target_.cycle_ns / target_.multiprocessors > least_) return;
    const bool has_room = shape_.dtype != f32;
    const Deal deal = best_deal(work,
                                {.parts = has_room ? kMaxClusterBlocks : 2,
                                 .sharers = n % 16 == 0 && has_room ? 2 : 1,
                                 .splits = is_portable_ ? 1 : target_.multiprocessors},
                                target_);
    const double ns = timing_of(work, deal, target_).ns;
    if (ns >= least_) return;
    least_ = ns;
    const bool chooses = !is_portable_ && (has_room || deal.splits > 1);
    best_ = {m,
             n,
             k,
             deal.splits,
             chooses ? deal.parts : 0,
             chooses && deal.parts == 1 ? deal.sharers : 0,
             count(work.points * deal.parts, target_.multiprocessors)};
  }

  const ProductShape& shape_;
  const Target& target_;
  bool is_portable_;
  ProductPlan best_{};
  double least_ = INFINITY;
};

}  // namespace

// A launch may ask, so recent answers are kept.
ProductPlan plan_product(const ProductShape& shape) {
  using Key = std::tuple<DType, int64_t, int64_t, int64_t, bool, bool, const Target*>;
  constexpr size_t kKept = 509;
  thread_local std::vector<std::pair<Key, ProductPlan>> kept(kKept);
  const Key key(shape.dtype, shape.m, shape.n, shape.k, shape.transpose_a, shape.transpose_b,
                find_target(shape.arch));
  const auto mixed = [](uint64_t hash, uint64_t more) { return (hash * 31) + more; };
  auto& [known, plan] =
      kept[mixed(mixed(mixed(mixed(shape.m, shape.n), shape.k), shape.transpose_a), shape.transpose_b) %
           kKept];
  if (plan.block_m == 0 || known != key) std::tie(known, plan) = std::pair(key, Planner(shape).run());
  return plan;
}

}  // namespace tl
