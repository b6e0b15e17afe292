// The sizes and inputs that all forms of linear attention have, and how a run of tokens finds its part of a
// tensor.
#pragma once

#include "kernels/sequences.h"
#include "tl/kernels/linear_attention.h"

namespace tl::kernels {

// Tokens of one sequence that follow each other. The rows after the last packed sequence count as one more,
// which has no tokens: they read as zeros, and so zeros are stored there.
struct Tokens {
  Expr sequence;
  Expr first_row;  // in the tensors
  Expr rows;
  Expr count;
};

class LinearInputs {
 public:
  LinearInputs(Kernel& k, const LinearAttentionConfig& config, int64_t usual_tokens);

  // The shape of a tensor that has these extents for each token.
  [[nodiscard]] std::vector<Operand> for_each_token(std::initializer_list<Operand> extents) const;
  [[nodiscard]] std::vector<Operand> shape_of_gates() const;
  [[nodiscard]] std::vector<Operand> shape_of_state() const {
    return {sequences, heads, config.key_dim, config.value_dim};
  }

  [[nodiscard]] Expr group() const { return config.grouped_heads ? heads / max(key_heads, 1) : Expr(1); }
  [[nodiscard]] Expr key_head(const Expr& head) const { return head / max(group(), 1); }
  // With the one after the last.
  [[nodiscard]] Expr all_sequences() const { return cu_seqlens ? sequences + 1 : sequences; }
  [[nodiscard]] Tokens tokens_of(const Expr& sequence) const;

  // Token t's element, which lies outside the tensor if there is no such row.
  [[nodiscard]] Element at(const Buffer& tensor, const Tokens& tokens, const Expr& t,
                           std::initializer_list<Operand> rest) const;
  // The same, or 0 if there is no such token.
  [[nodiscard]] Expr read(const Buffer& tensor, const Tokens& tokens, const Expr& t,
                          std::initializer_list<Operand> rest) const;
  // Between a head's columns from `column` on and a tile with a row for each token.
  void load(const Buffer& tensor, const Tokens& tokens, const Expr& head, const Expr& column,
            const Buffer& to) const;
  void store(const Buffer& from, const Buffer& tensor, const Tokens& tokens, const Expr& head,
             const Expr& column) const;

  // The natural logarithm of a gate, which is 0 if there is none.
  [[nodiscard]] Expr gate(const Tokens& tokens, const Expr& t, const Expr& head, const Expr& channel) const;
  static void check_gate(const Expr& gate) { check(gate <= 0, "each of 'log_decay' must be 0 or less"); }
  void check_bound(const Expr& index) const;

  // NOLINTBEGIN(*-non-private-member-variables-in-classes): all are constant.
  const LinearAttentionConfig config;
  const Expr bounds;  // sequences + 1
  const Expr sequences;
  const Expr rows;  // the length of each sequence, or the total of packed ones
  const Expr heads;
  const Expr key_heads;
  const Buffer q, keys, v;
  const std::optional<Buffer> log_decay, beta, bonus, cu_seqlens, state;
  const Expr scale;
  // NOLINTEND(*-non-private-member-variables-in-classes)

 private:
  LinearInputs(Kernel& k, const LinearAttentionConfig& config, int64_t usual_tokens, const Expr& first_size);
};

}  // namespace tl::kernels
