#include "compiler/analysis/chunks.h"

#include "compiler/analysis/folding.h"
#include "compiler/analysis/linear.h"
#include "compiler/analysis/resources.h"
#include "compiler/analysis/subscripts.h"
#include "compiler/analysis/views.h"
#include "compiler/layout/fragment_layouts.h"

namespace tlc {
namespace {

constexpr int kMatrixElements = 8;  // of one thread, in a 16 x 16 block
constexpr int64_t kWidest = 128;

// The widths that a chunk can have, each a multiple of the one before.
SmallVector<int> possible_widths(const Layout& layout) {
  SmallVector<int> widths = {1};
  for (const Digit& digit : layout.digits(Axis::Register)) {
    for (int64_t rest = digit.extent; rest > 1;) {
      const int64_t factor = rest % 2 == 0 ? 2 : rest;
      if (widths.back() * factor > kWidest) return widths;
      widths.push_back(static_cast<int>(widths.back() * factor));
      rest /= factor;
    }
  }
  return widths;
}

// Cuts pieces, which are sorted by their offsets from a multiple of `longest`, into aligned runs.
void cut_into_runs(ArrayRef<Run::Piece> pieces, int64_t longest, SmallVector<Run>& runs) {
  while (!pieces.empty()) {
    const int64_t first = pieces.front().position;
    int64_t reached = first;
    for (const Run::Piece& piece : pieces)
      if (piece.position == reached) ++reached;
    int64_t length = longest;
    while (first % length != 0 || first + length > reached) length /= 2;
    Run& run = runs.emplace_back();
    for (; !pieces.empty() && pieces.front().position < first + length; pieces = pieces.drop_front())
      run.pieces.emplace_back(pieces.front()).position -= first;
  }
}

int64_t longest_of(ArrayRef<Run> runs) {
  int64_t longest = 1;
  for (const Run& run : runs) longest = std::max(longest, run.length());
  return longest;
}

}  // namespace

Digits matrix_address_lanes(int row_dim, int column_dim, bool transposed, int element_bytes) {
  return {{8, transposed ? column_dim : row_dim, 1},
          {2, row_dim, 8},
          {2, column_dim, kVectorBytes / element_bytes}};
}

Chunks::Chunks(tile::ParallelOp loop, Layout layout)
    : body_(loop.getBody()),
      extents_(loop.getExtents()),
      layout_(std::move(layout)),
      rank_(static_cast<int>(extents_.size())) {
  bool holds_fragments = false;
  bool loads_tensors = false;
  for (const Access& access : accesses(loop)) {
    holds_fragments |= is_fragment(access.root) && !folding_of(access.root);
    loads_tensors |= is_global(access.root) && !access.writes;
    width_ = std::max(width_, width_for(access));
  }
  if (loads_tensors && !holds_fragments && !contains<scf::IfOp, scf::ForOp>(loop)) width_ = batch_width();
  if (contains<tile::PrefetchOp>(loop)) width_ = static_cast<int>(run_length());
  for (int64_t first = 0; first < layout_.size(Axis::Register); first += width_) starts_.push_back(at(first));
}

int64_t Chunks::run_length() const {
  const Digits& registers = layout_.digits(Axis::Register);
  return registers.empty() || registers[0].stride != 1 ? 1
                                                       : std::gcd<int64_t>(registers[0].extent, kVectorBytes);
}

// Whether dividing a coordinate is dividing each of its digits, which then never carry.
bool Chunks::divides_digits(Quotient quotient) const {
  const int64_t divisor = quotient.divisor;
  return llvm::all_of(kAxes, [&](Axis axis) {
    return llvm::all_of(layout_.digits(axis), [&](const Digit& digit) {
      const int64_t reach = digit.stride * digit.extent;
      return digit.dim != quotient.dim || digit.stride % divisor == 0 || divisor % reach == 0 ||
             (divisor % digit.stride == 0 && reach % divisor == 0);
    });
  });
}

std::optional<Quotient> Chunks::as_quotient(Value value) const {
  auto division = value.getDefiningOp<arith::FloorDivSIOp>();
  auto dividend = dyn_cast<mlir::BlockArgument>(division ? division.getLhs() : value);
  if (!dividend || dividend.getOwner() != body_) return std::nullopt;
  const Quotient found{static_cast<int>(dividend.getArgNumber()),
                       division ? mlir::getConstantIntValue(division.getRhs()).value_or(0) : 1};
  return found.divisor >= 1 && divides_digits(found) ? std::optional(found) : std::nullopt;
}

// A chunk may cut a digit anywhere, so that its start and an element's distance from that carry.
bool Chunks::never_carries(Quotient quotient, int width) const {
  if (quotient.divisor == 1) return true;
  const auto greatest_remainder = [&](int64_t end, int64_t step) {
    int64_t greatest = 0;
    for (int64_t place = 0; place < end; place += step)
      greatest = std::max(greatest, at(place)[quotient.dim] % quotient.divisor);
    return greatest;
  };
  return greatest_remainder(layout_.size(Axis::Register), width) + greatest_remainder(width, 1) <
         quotient.divisor;
}

std::optional<PlainIndices> Chunks::plain_indices(Operation* access) const {
  PlainIndices plain;
  for (const Value position : indices_of(access)) {
    const Linear form = Linear::of(position);
    std::optional<Quotient> term = Quotient();
    if (!form.terms.empty()) {
      term = form.terms.size() == 1 && form.terms.front().second == 1 ? as_quotient(form.terms.front().first)
                                                                      : std::nullopt;
      if (!term || llvm::is_contained(plain.map, term->dim)) return std::nullopt;
    }
    if (form.constant < 0) return std::nullopt;
    plain.map.push_back(term->dim);
    plain.divisors.push_back(term->divisor);
    plain.offsets.push_back(form.constant);
  }
  return plain;
}

std::optional<bool> Chunks::matrix_form(const Access& access) const {
  const std::optional<MatrixDims> dims = matrix_dims(layout_);
  if (!dims || !is_shared(access.root) || element_bytes(access.root) != 2 || access.op->getBlock() != body_ ||
      isa<tile::AtomicOp>(access.op) ||
      llvm::any_of(llvm::seq(rank_), [&](int dim) { return is_padded(dim); }))
    return std::nullopt;
  if (access.writes &&
      (!target_of(access.op).has(kStoreMatrix) || blocks_per_point(kernel_of(access.op)) > 1))
    return std::nullopt;
  const std::optional<PlainIndices> plain = plain_indices(access.op);
  if (!plain || llvm::any_of(plain->divisors, [](int64_t divisor) { return divisor > 1; }) ||
      neighbours_of(access).members.size() > 1)
    return std::nullopt;
  for (const int dim : {dims->column, dims->row})
    if (vector_width(access, index(dim), kMatrixElements) == kMatrixElements) return dim == dims->row;
  return std::nullopt;
}

SmallVector<Run> Chunks::runs(const Access& access, ArrayRef<int> elements, int64_t longest) const {
  const int64_t possible = longest_of(runs(access, elements, longest, width_));
  return runs(access, elements, vector_limit(access.root, possible), width_);
}

SmallVector<Run> Chunks::runs(const Access& access, ArrayRef<int> elements, int64_t longest,
                              int width) const {
  const Neighbours neighbours = neighbours_of(access);
  if (neighbours.place != access.op) return {};
  const int inner = contiguous_dim(access.root);
  if (inner == kNoDim) longest = 1;

  // An element's line is what sets its address apart, other than a constant along the contiguous dimension.
  SmallVector<Coordinates> lines(elements.size());
  SmallVector<int64_t> offsets(elements.size());
  const auto deltas = llvm::map_to_vector(elements, [&](int element) { return at(element); });
  for (const auto [dim, subscript] : llvm::enumerate(indices_of(access.op))) {
    const bool is_inner = std::cmp_equal(dim, inner);
    const Linear form = Linear::of(subscript);
    Linear unknown;
    SmallVector<int64_t> known(elements.size(), form.constant);
    for (const auto& [term, factor] : form.terms) {
      const std::optional<Quotient> quotient = as_quotient(term);
      if (!quotient || !never_carries(*quotient, width)) {
        unknown.terms[term] = factor;
        for (int loop_dim = 0; loop_dim < rank_; ++loop_dim)
          if (depends_on(term, index(loop_dim)))
            for (auto [line, delta] : llvm::zip_equal(lines, deltas)) line.push_back(delta[loop_dim]);
        continue;
      }
      const auto moved = [&](const Coordinates& by) {
        return factor * (by[quotient->dim] / quotient->divisor);
      };
      for (auto [sum, delta] : llvm::zip_equal(known, deltas)) sum += moved(delta);
      for (const Axis axis : {Axis::Register, Axis::Lane, Axis::Warp}) {
        const int64_t step = axis == Axis::Register ? width : 1;
        for (int64_t place = step; is_inner && place < layout_.size(axis); place += step)
          longest = std::gcd(longest, moved(layout_.coordinates(axis, place, rank_)));
      }
    }
    if (is_inner) {
      longest = std::gcd(longest, unknown.divisor());
      offsets = known;
    } else {
      for (auto [line, sum] : llvm::zip_equal(lines, known)) line.push_back(sum);
    }
  }

  SmallVector<Run> found;
  for (size_t first = 0; first < elements.size(); ++first) {
    if (llvm::is_contained(ArrayRef(lines).take_front(first), lines[first])) continue;
    SmallVector<Run::Piece> pieces;
    for (const auto& [op, distance] : neighbours.members)
      for (const auto [element, line, offset] : llvm::zip_equal(elements, lines, offsets))
        if (line == lines[first]) pieces.push_back({op, element, offset + distance, distance});
    llvm::stable_sort(pieces,
                      [](const Run::Piece& a, const Run::Piece& b) { return a.position < b.position; });
    // Atomics on one address are all done.
    if (isa<tile::AtomicOp>(access.op) &&
        std::ranges::adjacent_find(pieces, {}, &Run::Piece::position) != pieces.end()) {
      for (const Run::Piece& piece : pieces) cut_into_runs(piece, 1, found);
      continue;
    }
    cut_into_runs(pieces, longest, found);
  }
  return found;
}

int Chunks::width_for(const Access& access) const {
  const SmallVector<int> widths = possible_widths(layout_);
  if (!is_in_memory(access.root)) {
    if (!is_fragment(access.root) || !has_layout(access.root) || !is_packed(access.root)) return 1;
    // A chunk has whole words, and each of its elements is the same part of a word in every chunk.
    const int count = packing(access.root);
    const std::optional<Subscripts> subscripts =
        subscripts_of(access, cast<tile::ParallelOp>(body_->getParentOp()));
    const auto places =
        subscripts ? own_places(layout_of(access.root), layout_, *subscripts, false) : std::nullopt;
    const auto same_part = [&](int64_t a, int64_t b) { return a % count == b % count; };
    for (const int width : widths)
      if (places && width <= 4 * count &&
          std::equal(places->begin() + width, places->end(), places->begin(), same_part))
        return width;
    return *std::ranges::max_element(widths, {}, [&](int width) { return count % width == 0 ? width : 0; });
  }
  if (matrix_form(access)) return kMatrixElements;
  const auto longest_at = [&](int width, int64_t limit) {
    return longest_of(runs(access, llvm::to_vector(llvm::seq(width)), limit, width));
  };
  const int64_t longest = vector_limit(access.root, longest_at(widths.back(), kVectorBytes));
  return *std::find_if(widths.begin(), widths.end() - 1,
                       [&](int width) { return longest_at(width, longest) == longest; });
}

// A chunk issues all of its loads before it stores anything, so a wide one hides their latency.
int Chunks::batch_width() const {
  constexpr int64_t kElements = 32;
  int64_t width = 1;
  for (const Digit& digit : layout_.digits(Axis::Register)) {
    // A block that spans several digits is a chunk by itself.
    if (width == 1 && (digit.extent % width_ != 0 || width_ > kElements)) return width_;
    int64_t factor = std::min(digit.extent, kElements / width);
    while (digit.extent % factor != 0 || (width == 1 && factor % width_ != 0)) --factor;
    width *= factor;
    if (factor < digit.extent) break;
  }
  return static_cast<int>(width);
}

}  // namespace tlc
