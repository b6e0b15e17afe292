// The sizes and inputs that all forms of linear attention have, and how a run of tokens finds its part of a
// tensor. Retention and RWKV fill them with tensors and formulas of their own.
#pragma once

#include "kernels/linear/host/configuration.h"
#include "kernels/sequences.h"

namespace tl::kernels {

// Tokens of one sequence that follow each other. The rows after the last packed sequence count as one more,
// which has no tokens: they read as zeros, and so zeros are stored there.
struct Tokens {
  // The n-th run of `size` of them.
  [[nodiscard]] Tokens run(const Expr& n, int64_t size) const {
    return {sequence, first_row + n * size, clamp(rows - n * size, 0, size),
            clamp(count - n * size, 0, size)};
  }

  Expr sequence;
  Expr first_row;  // in the tensors
  Expr rows;
  Expr count;
};

// NOLINTBEGIN(readability-redundant-member-init): keeps -Wextra quiet about fields that a caller omits.
struct LinearInputs {
  using OfChannel = std::function<Expr(const Expr& head, const Expr& channel)>;
  using OfRow =
      std::function<Expr(const LinearInputs& in, const Tokens& tokens, const Expr& t, const Expr& head)>;

  // As the arguments of linear_attention.
  static LinearInputs declare(Kernel& k, const LinearAttentionConfig& config, int64_t usual_tokens);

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
  // Without it, the sequences follow each other.
  [[nodiscard]] bool has_batch_axis() const { return q.shape().size() == 4; }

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
  [[nodiscard]] Expr strength_of(const Tokens& tokens, const Expr& t, const Expr& head) const {
    return strength ? strength(*this, tokens, t, head) : Expr(1.0);
  }
  void check_gate(const Expr& gate) const;
  void check_bound(const Expr& index) const;

  LinearAttentionConfig config;
  Expr sequences;
  Expr rows;  // the length of each sequence, or the total of packed ones
  Expr heads;
  Expr key_heads = heads;
  Buffer q, keys, v;
  // The gates: a tensor for each token, or a formula that all tokens share.
  std::optional<Buffer> log_decay = std::nullopt;
  OfChannel steady_gate = nullptr;
  std::string gate_error = {};  // for a positive gate; empty if there can be none
  // A factor of what each token writes to the state, and 0 where there is no token. The delta rule's is beta.
  OfRow strength = nullptr;
  OfChannel bonus = nullptr;
  std::optional<Buffer> cu_seqlens = std::nullopt;
  std::optional<Buffer> state = std::nullopt;
  Expr scale;
  int64_t chunk = kChunk;               // any other needs a steady gate for each head, and no more
  int64_t depth = key_columns(config);  // of the tiles of q and k
  std::string name = {};                // starts those of workspaces, if a program has several of these
};
// NOLINTEND(readability-redundant-member-init)

inline constexpr const char* kPositiveGate = "each of 'log_decay' must be 0 or less";

}  // namespace tl::kernels
