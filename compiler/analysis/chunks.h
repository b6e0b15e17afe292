// How a thread walks its iterations of a parallel loop: in chunks of neighbouring registers, whose accesses
// to consecutive addresses become one vector access, and those to a 16 x 16 block ldmatrix or stmatrix.
#pragma once

#include "compiler/analysis/vectors.h"
#include "compiler/target/target.h"

namespace tlc {

// A loop whose chunks all use the same registers is unrolled up to this many elements of a thread.
inline constexpr int kUnrolledElements = 32;

// One of the loop's indices over a constant.
struct Quotient {
  int dim = kNoDim;
  int64_t divisor = 1;
};

// The indices of an access, where each is a constant or a quotient plus a constant.
struct PlainIndices {
  DimMap map;
  Coordinates divisors;
  Coordinates offsets;
};

// One aligned access to memory.
struct Run {
  // One load or store of one element of the chunk.
  struct Piece {
    Operation* op;
    int element;
    int64_t position;  // in the run
    int64_t distance;  // of `op` from the access at which the run is done
  };
  SmallVector<Piece> pieces;  // by position; several loads may share one
  [[nodiscard]] int64_t length() const { return pieces.back().position + 1; }
};

class Chunks {
 public:
  Chunks(tile::ParallelOp loop, Layout layout);

  [[nodiscard]] const Layout& layout() const { return layout_; }
  [[nodiscard]] int width() const { return width_; }
  // How many consecutive registers hold consecutive elements, as a power of two.
  [[nodiscard]] int64_t run_length() const;
  // These leave out the thread's part of the coordinates.
  [[nodiscard]] ArrayRef<Coordinates> starts() const { return starts_; }
  [[nodiscard]] Coordinates at(int64_t place) const {
    return layout_.coordinates(Axis::Register, place, rank_);
  }
  [[nodiscard]] bool is_padded(int dim) const { return layout_.extent(dim) > extents_[dim]; }

  [[nodiscard]] std::optional<Quotient> as_quotient(Value value) const;
  // Whether an element's quotient is that of its chunk's start plus that of its distance from there.
  [[nodiscard]] bool never_carries(Quotient quotient) const { return never_carries(quotient, width_); }
  [[nodiscard]] std::optional<PlainIndices> plain_indices(Operation* access) const;

  // Whether an access is an ldmatrix or stmatrix, and if so whether a transposing one.
  [[nodiscard]] std::optional<bool> matrix_form(const Access& access) const;
  // Otherwise: those of these elements, and of at most `longest`. An access has none if a neighbour does
  // them.
  [[nodiscard]] SmallVector<Run> runs(const Access& access, ArrayRef<int> elements,
                                      int64_t longest = kVectorBytes) const;

 private:
  [[nodiscard]] Value index(int dim) const { return body_->getArgument(dim); }
  [[nodiscard]] bool divides_digits(Quotient quotient) const;
  [[nodiscard]] bool never_carries(Quotient quotient, int width) const;
  [[nodiscard]] SmallVector<Run> runs(const Access& access, ArrayRef<int> elements, int64_t longest,
                                      int width) const;
  [[nodiscard]] int width_for(const Access& access) const;
  [[nodiscard]] int batch_width() const;

  Block* body_;
  ArrayRef<int64_t> extents_;
  Layout layout_;
  int rank_;
  int width_ = 1;
  std::vector<Coordinates> starts_;
};

// The lanes' part in an ldmatrix or stmatrix of 16 rows of 32 bytes. With `transposed`, memory runs along
// rows.
Digits matrix_address_lanes(int row_dim, int column_dim, bool transposed, int element_bytes = 2);

}  // namespace tlc
