// Overestimates the shared memory and the registers that a sketch needs.
#include <tl/tensor.h>

#include <algorithm>
#include <numeric>

#include "tools/fuzz/validity.h"

namespace tlc::fuzz {
namespace {

constexpr int64_t kWarp = 32;
constexpr int64_t kWarpgroup = 128;
constexpr int64_t kSpareSharedBytes = int64_t{27} * 1024;
constexpr int64_t kRegisterFile = 65536;
constexpr int64_t kScratchRegisters = 56;

// How many copies of each tile a pipeline may keep. With num_stages open, the compiler takes what fits.
std::vector<int64_t> versions(const Sketch& sketch) {
  std::vector<int64_t> counts(sketch.buffers.size(), 1);
  walk(sketch.body, [&](const Statement& loop) {
    if (loop.kind != Kind::kPipelined) return;
    int64_t stages = 1;
    for (const Statement& statement : loop.body)
      if (loop.scheduled) stages = std::max(stages, statement.placement.stage + 1);
    for (const auto& [buffer, access] : accesses(loop)) {
      const bool shared = sketch.buffers[buffer].space == Space::kShared;
      if (access.writes)
        counts[buffer] =
            std::max(counts[buffer] * stages, int64_t{shared ? std::max(loop.num_stages, 2) : 1});
    }
  });
  return counts;
}

// Among how few threads the products may spread a fragment, the rest holding replicas. Layouts pass between
// tiles of one shape, so this goes by the number of elements.
class Holders {
 public:
  Holders(const Sketch& sketch, int64_t threads) : threads_(threads) {
    walk(sketch.body, [&](const Statement& statement) {
      if (statement.kind == Kind::kGemm && suits_tensor_cores(sketch, statement)) add(sketch, statement);
    });
    for (const auto& [id, access] : accesses(sketch.body)) {
      const Buffer& tile = sketch.buffers[id];
      if (tile.space == Space::kFragment && tile.shape.size() > 1) of_rows_.erase(tile.shape.back());
    }
  }

  [[nodiscard]] int64_t registers(const Buffer& tile) const {
    const int64_t count = elements(tile.shape);
    const int64_t words = tl::dtype_bytes(tile.dtype) > 4 ? 2 : 1;
    // A value for each column of a matrix is held by as few as 4 lanes, and one for each row by one in 4.
    if (std::ranges::count(tile.shape, 1) + 1 >= std::ssize(tile.shape))
      return words * tl::ceildiv(count, of_rows_.contains(count) ? of_rows_.at(count) / 4 : 4);
    const int64_t each = tl::ceildiv(count, of_matrix_.contains(count) ? of_matrix_.at(count) : threads_);
    const bool padded = std::ranges::any_of(tile.shape, [](int64_t extent) { return extent % 8 != 0; });
    return words * each * (padded ? 2 : 1);
  }

 private:
  static void lower(std::map<int64_t, int64_t>& holders, int64_t count, int64_t threads) {
    int64_t& least = holders.try_emplace(count, threads).first->second;
    least = std::min(least, threads);
  }

  // A team is a warpgroup or a warp. As many work as the accumulator has blocks for.
  void add(const Sketch& sketch, const Statement& gemm) {
    const Shape c = sketch.shape_of(gemm.views[2]);
    const bool wgmma = sketch.target->has(kWgmma) && sketch.options.wgmma.value_or(true) &&
                       threads_ % kWarpgroup == 0 && c[0] % 64 == 0;
    const int64_t team = wgmma ? kWarpgroup : kWarp;
    const int64_t row_blocks = c[0] / (team / 2);
    const bool by_rows = gemm.gemm.policy ? gemm.gemm.policy == tl::WarpPolicy::full_row : wgmma;
    const int64_t down_rows = team * (by_rows ? std::gcd(threads_ / team, row_blocks) : 1);
    lower(of_rows_, c[0], down_rows);
    const std::array fewest = {down_rows, kWarp, team * std::gcd(threads_ / team, row_blocks * c[1] / 8)};
    for (size_t operand = 0; operand < fewest.size(); ++operand) {
      const Buffer& tile = sketch.buffers[gemm.views[operand].buffer];
      if (tile.space == Space::kFragment) lower(of_matrix_, elements(tile.shape), fewest[operand]);
    }
  }

  int64_t threads_;
  std::map<int64_t, int64_t> of_matrix_;
  std::map<int64_t, int64_t> of_rows_;
};

bool fits_with(const Sketch& sketch, int64_t threads) {
  // A fragment lives from the first outermost statement that touches it to the last.
  std::map<int64_t, std::pair<size_t, size_t>> lives;
  for (size_t position = 0; position < sketch.body.size(); ++position)
    for (const auto& [buffer, access] : accesses(sketch.body[position]))
      lives.try_emplace(buffer, position, position).first->second.second = position;

  const std::vector<int64_t> copies = versions(sketch);
  const Holders holders(sketch, threads);
  std::vector<int64_t> pressure(sketch.body.size());
  int64_t shared = 0;
  int64_t largest = 0;
  for (const auto& [id, life] : lives) {
    const Buffer& tile = sketch.buffers[id];
    if (tile.space != Space::kShared && tile.space != Space::kFragment) continue;
    const int64_t bytes = tl::ceildiv(elements(tile.shape) * tl::dtype_bytes(tile.dtype), 1024) * 1024;
    largest = std::max(largest, bytes);
    if (tile.space == Space::kShared) shared += bytes * copies[id];
    if (tile.space != Space::kFragment) continue;
    for (size_t position = life.first; position <= life.second; ++position)
      pressure[position] += holders.registers(tile) * copies[id];
  }
  // Scans and the like have tiles of their own.
  for (size_t position = 0; position < sketch.body.size(); ++position) {
    const std::span outermost(&sketch.body[position], 1);
    walk(outermost, [&](const Statement& statement) {
      const bool is_composed = statement.kind == Kind::kScan || statement.kind == Kind::kSort ||
                               statement.kind == Kind::kInvert || statement.kind == Kind::kNarrow ||
                               (statement.kind == Kind::kReduce && statement.reduction >= Reduction::kArgMax);
      for (const View& view : statement.views) {
        const bool is_first = &view == statement.views.data();
        if (!(is_composed && is_first) && view.disguise == Disguise::kNone && statement.batches == 0)
          continue;
        const Buffer hidden = {Space::kFragment, tl::i64, sketch.shape_of(view)};
        shared += (statement.kind == Kind::kInvert ? 64 : 16) * elements(hidden.shape);
        pressure[position] += holders.registers(hidden) * std::max<int64_t>(statement.batches, 1);
      }
    });
  }
  // A producer warpgroup may take its share of the registers, and a statement may pass three tiles through
  // shared memory.
  const int64_t warpgroups = tl::ceildiv(threads, kWarpgroup) + 1;
  const int64_t registers = std::min<int64_t>(kRegisterFile / (warpgroups * kWarpgroup), 232);
  const int64_t budget = registers - std::min(kScratchRegisters, registers * 2 / 5);
  return shared + 3 * largest <= sketch.target->shared_bytes - kSpareSharedBytes &&
         std::ranges::all_of(pressure, [&](int64_t n) { return n <= budget; });
}

}  // namespace

bool suits_tensor_cores(const Sketch& sketch, const Statement& gemm) {
  const DType dtype = sketch.buffers[gemm.views[0].buffer].dtype;
  const Shape a = sketch.shape_of(gemm.views[0]);
  const int bytes = tl::dtype_bytes(dtype);
  const bool has_type = is_float(dtype) ? dtype != tl::f32 || gemm.gemm.tf32 : bytes == 1;
  const size_t depth = gemm.gemm.transpose_a ? 0 : 1;
  return has_type && a[1 - depth] % 16 == 0 && a[depth] * bytes % 32 == 0 &&
         sketch.shape_of(gemm.views[2])[1] % 8 == 0;
}

// Left to itself, the compiler must do as well as with one warpgroup.
bool fits_hardware(const Sketch& sketch) {
  return fits_with(sketch, sketch.options.threads != 0 ? sketch.options.threads : kWarpgroup);
}

}  // namespace tlc::fuzz
