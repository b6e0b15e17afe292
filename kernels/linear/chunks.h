// Cuts sequences into chunks, which a block takes in one step, and into segments, which blocks take side by
// side.
#pragma once

#include "kernels/linear/inputs.h"

namespace tl::kernels {

// The pieces of `size` tokens of all sequences, with a number for each. Packed sequence b has the numbers
// from start / size + b on, which leaves each enough, and some without tokens.
class Pieces {
 public:
  // For packed sequences, this adds a launch that checks their bounds and finds the sequence of each piece.
  Pieces(Kernel& k, const LinearInputs& in, const std::string& name, const Expr& size);

  [[nodiscard]] Expr count() const;
  [[nodiscard]] Expr first_of(const Tokens& sequence) const;
  // A piece's sequence, and its place there.
  [[nodiscard]] std::pair<Tokens, Expr> find(const Expr& number) const;

 private:
  [[nodiscard]] Expr of_each_sequence() const { return max(ceildiv(in_.rows, size_), 1); }

  const LinearInputs& in_;
  Expr size_;
  std::optional<Buffer> owners_;
};

struct Chunk {
  Tokens tokens;
  Expr number;  // its place in workspaces
  Expr head;
  Expr is_last;  // of its sequence
};

class Chunks : public Pieces {
 public:
  Chunks(Kernel& k, const LinearInputs& in) : Pieces(k, in, "chunk_owners", in.chunk), size_(in.chunk) {}

  [[nodiscard]] Chunk at(const Tokens& sequence, const Expr& place, const Expr& head) const;
  // Begins a launch with a point for each chunk and head.
  [[nodiscard]] Chunk launch(Kernel& k, const Expr& heads, const GridOptions& options) const;

 private:
  int64_t size_;
};

}  // namespace tl::kernels
