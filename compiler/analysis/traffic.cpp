#include "compiler/analysis/traffic.h"

#include "compiler/analysis/chunks.h"
#include "compiler/analysis/subscripts.h"
#include "compiler/analysis/views.h"
#include "compiler/layout/fragment_layouts.h"

namespace tlc {
namespace {

constexpr int64_t kBankBytes = 4;
constexpr int64_t kLineBytes = 128;
constexpr int64_t kSectorBytes = 32;

std::optional<std::vector<Coordinates>> starts_of(Operation* access, tile::ParallelOp loop,
                                                  const Digits& lanes, const Coordinates& first) {
  const Layout threads = Layout::fragment({}, lanes, {});
  std::vector<Coordinates> iterations;
  for (int lane = 0; lane < kWarpSize; ++lane) {
    Coordinates& at =
        iterations.emplace_back(threads.coordinates(Axis::Lane, lane, static_cast<int>(first.size())));
    for (auto [index, offset, extent] : llvm::zip_equal(at, first, loop.getExtents()))
      index = index + offset < extent ? index + offset : offset;
  }
  std::vector<Coordinates> starts(kWarpSize);
  for (const Value subscript : indices_of(access)) {
    const std::optional<std::vector<int64_t>> values = evaluate(subscript, loop, iterations, 0);
    if (!values) return std::nullopt;
    for (auto [start, value] : llvm::zip_equal(starts, *values)) start.push_back(std::max<int64_t>(value, 0));
  }
  return starts;
}

int64_t lanes_served_together(const WarpAccess& access) {
  return kLineBytes / std::max(access.elements * element_bytes(access.root), kBankBytes);
}

int64_t pieces_of_tensor(const WarpAccess& access, int64_t piece_bytes) {
  std::set<Coordinates> pieces;
  for (Coordinates start : access.lanes) {
    if (const int dim = contiguous_dim(access.root); dim != kNoDim)
      start[dim] /= piece_bytes / element_bytes(access.root);
    pieces.insert(start);
  }
  return std::ssize(pieces);
}

}  // namespace

SmallVector<WarpAccess> warp_accesses(tile::ParallelOp loop, const Layout& layout) {
  const Chunks chunks(loop, layout);
  SmallVector<WarpAccess> found;
  const auto add = [&](Value root, Operation* op, int64_t elements, const Digits& lanes, int element) {
    if (std::optional<std::vector<Coordinates>> starts = starts_of(op, loop, lanes, chunks.at(element)))
      found.push_back({root, elements, std::move(*starts), std::ssize(chunks.starts())});
  };
  for (const Access& access : accesses(loop)) {
    if (!is_in_memory(access.root)) continue;
    if (const std::optional<bool> transposed = chunks.matrix_form(access)) {
      const MatrixDims dims = matrix_dims(layout).value_or(MatrixDims());
      add(access.root, access.op, kVectorBytes / 2, matrix_address_lanes(dims.row, dims.column, *transposed),
          0);
      continue;
    }
    for (const Run& run : chunks.runs(access, llvm::to_vector(llvm::seq(chunks.width()))))
      add(access.root, run.pieces.front().op, run.length(), layout.digits(Axis::Lane),
          run.pieces.front().element);
  }
  return found;
}

int64_t least_wavefronts(const WarpAccess& access) { return kWarpSize / lanes_served_together(access); }

int64_t wavefronts(const WarpAccess& access, const Layout& tile) {
  const int64_t together = lanes_served_together(access);
  // The lanes' accesses are aligned and equally long, so two of them share all of their banks or none.
  const int64_t unit = kLineBytes / together;
  int64_t total = 0;
  for (int64_t first = 0; first < kWarpSize; first += together) {
    SmallVector<int64_t, kWarpSize> seen;
    std::array<int64_t, kWarpSize> in_bank{};
    for (const Coordinates& start : ArrayRef(access.lanes).slice(first, together)) {
      const int64_t word = tile.byte_offset(start, element_bytes(access.root)) / unit;
      if (!llvm::is_contained(seen, word)) ++in_bank.at(seen.emplace_back(word) % together);
    }
    total += std::ranges::max(in_bank);
  }
  return total;
}

bool has_free_layout(Value tile) {
  return alloc_of(tile).getReason() != "annotated" &&
         llvm::none_of(tile.getUsers(), llvm::IsaPred<tile::PeerOp>) &&
         llvm::all_of(accesses_to(tile), [](const Access& access) {
           auto copy = dyn_cast<tile::CopyOp>(access.op);
           return copy ? copy.getUnit() == tile::CopyUnit::CpAsync : !isa<tile::GemmOp>(access.op);
         });
}

int64_t traffic(tile::ParallelOp loop, const Layout& layout) {
  int64_t cycles = 0;
  for (const WarpAccess& access : warp_accesses(loop, layout)) {
    cycles += access.count * (is_global(access.root)         ? pieces_of_tensor(access, kLineBytes) +
                                                                   pieces_of_tensor(access, kSectorBytes)
                              : has_free_layout(access.root) ? least_wavefronts(access)
                                                             : wavefronts(access, layout_of(access.root)));
  }
  return cycles;
}

}  // namespace tlc
