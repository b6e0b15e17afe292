// The tensors of attention in each of their layouts, and how a tile of queries finds its part of them.
#pragma once

#include "kernels/attention/tiling/pages.h"
#include "tl/kernels/attention.h"

namespace tl::kernels {

// The work of one block: block_m rows of one sequence. A row is a query of one head, or of one of `packed`
// heads.
struct QueryTile {
  // The queries of the same sequence from `first` on, `heads` heads further within the group.
  [[nodiscard]] QueryTile advanced(const Expr& first, const Expr& heads = 0) const {
    return {batch, head + heads, key_head, index, first, query_start, key_start, queries, keys, packed};
  }
  // Counted from the tile's first query.
  [[nodiscard]] Expr step_of(const Expr& row) const { return packed > 1 ? row / packed : row; }
  [[nodiscard]] Expr query_of(const Expr& row) const { return first_query + step_of(row); }
  [[nodiscard]] Expr head_of(const Expr& row) const { return packed > 1 ? head + row % packed : head; }

  Expr batch;
  Expr head;
  Expr key_head;
  Expr index;        // among the tiles of a head, over all sequences if they are packed
  Expr first_query;  // in its sequence
  // The rows at which the sequence starts in q and in k, and its lengths.
  Expr query_start;
  Expr key_start;
  Expr queries;
  Expr keys;
  int64_t packed = 1;
};

// A tensor with a vector for each batch, row and head.
struct HeadTensor {
  [[nodiscard]] Buffer box(const Expr& batch, const Expr& first_row, const Expr& head,
                           const Buffer& tile) const;
  [[nodiscard]] Element element(const Expr& batch, const Expr& row, const Expr& head,
                                const Expr& column) const;

  Buffer tensor;
  std::string axes;  // a letter of "bsn3h" for each dimension
  int64_t slot = 0;  // along the axis of 3
};

// Sizes that a program does not take by themselves are equal to those that stand for them.
struct AttentionSizes {
  Expr bounds;  // batches + 1, the extent of cu_seqlens
  Expr batches;
  Expr heads;
  Expr key_heads;
  Expr query_rows;  // of q and k: the length of each sequence, or the total of packed ones
  Expr key_rows;
  Expr queries;  // the extents of tensors that have a matrix for each sequence
  Expr keys;
  std::optional<Expr> entries;  // of each sequence in a page table
};

// q, k and v, or tensors like them. A packed layout has one tensor for all three, and latent attention one
// for k and v.
using Declare = std::function<Buffer(const std::string& name, const std::vector<Operand>& shape)>;
std::vector<HeadTensor> declare_like_qkv(const AttentionConfig& config, const AttentionSizes& sizes,
                                         const Declare& declare,
                                         const std::optional<Expr>& pages = std::nullopt);
HeadTensor declare_like_o(const AttentionConfig& config, const AttentionSizes& sizes, const Declare& declare);
std::vector<Operand> shape_of_lse(const AttentionConfig& config, const AttentionSizes& sizes);

// Going backward, o and lse are inputs.
enum class Pass : uint8_t { forward, backward };

// A sequence's number of keys, which is within the tensors whatever they hold, and the check of what they
// hold.
struct Length {
  Expr keys;
  std::function<void()> check;
};

// The tensors that every form of attention has, or that a program declares in a form of its own.
struct OperandTensors {
  AttentionSizes sizes;
  std::vector<HeadTensor> qkv;
  HeadTensor o;
  std::optional<HeadTensor> lse;
  std::optional<Pages> pages;
  std::optional<Buffer> slopes;
  std::function<Length(const Expr& sequence)> length;  // its keys, in place of `key_lengths`
};

class Operands {
 public:
  Operands(Kernel& k, const AttentionConfig& config, Pass pass = Pass::forward);
  // Every launch of such a program has a window.
  Operands(const AttentionConfig& config, const OperandTensors& own)
      : config(config), tensors(own), sizes(own.sizes), has_own_tensors(true) {}

  [[nodiscard]] const std::vector<HeadTensor>& qkv() const { return tensors.qkv; }
  [[nodiscard]] const HeadTensor& o() const { return tensors.o; }
  // The heads that share a key head.
  [[nodiscard]] Expr group() const {
    return config.arguments.grouped_heads ? sizes.heads / max(sizes.key_heads, 1) : Expr(1);
  }
  // Of k or v.
  [[nodiscard]] Element key_element(const HeadTensor& from, const QueryTile& tile, const Expr& key,
                                    const Expr& column) const;

  void load_queries(const QueryTile& tile, const Buffer& to) const;
  // As they are, which is enough for scores that the masks replace.
  void load_keys(const QueryTile& tile, const Expr& first_key, const Buffer& to) const;
  // False where `key_mask` says so.
  [[nodiscard]] Expr is_unmasked(const QueryTile& tile, const Expr& key) const;

  void store_output(const QueryTile& tile, const Buffer& acc) const;
  // The first `rows` of a tile, where that is not all of it and the tensor goes on with another sequence.
  void store_rows(const Buffer& from, const HeadTensor& to, const Expr& batch, const Expr& first_row,
                  const Expr& head, const Expr& rows) const;
  void store_lse(const QueryTile& tile, const Buffer& lse) const;
  void store_probability(const QueryTile& tile, const Expr& row, const Expr& key, const Expr& value) const;

  // NOLINTBEGIN(*-non-private-member-variables-in-classes): all are constant.
  const AttentionConfig config;
  const OperandTensors tensors;
  const AttentionSizes sizes;
  const bool has_own_tensors = false;
  // NOLINTEND(*-non-private-member-variables-in-classes)

 private:
  std::optional<Buffer> probs_, key_mask_;
};

}  // namespace tl::kernels
