#include "kernels/linear/inputs.h"

#include <cmath>

namespace tl::kernels {
namespace {

std::optional<Buffer> input_if(bool is_taken, Kernel& k, const char* name, DType dtype,
                               const std::vector<Operand>& shape) {
  return is_taken ? std::optional(k.input(name, dtype, shape)) : std::nullopt;
}

Element element_of(const Buffer& tensor, const std::optional<Expr>& batch, const Expr& row,
                   std::initializer_list<Operand> rest) {
  std::vector<Operand> indices;
  if (batch) indices.emplace_back(*batch);
  indices.emplace_back(row);
  for (const Operand& index : rest) indices.push_back(index);
  return tensor.element(indices);
}

}  // namespace

LinearInputs::LinearInputs(Kernel& k, const LinearAttentionConfig& config, int64_t usual_tokens)
    : LinearInputs(k, config, usual_tokens, k.dims(config.cu_seqlens ? Size{"bounds", 5} : Size{"B", 4})) {}

LinearInputs::LinearInputs(Kernel& k, const LinearAttentionConfig& config, int64_t usual_tokens,
                           const Expr& first_size)
    : config(config),
      bounds(config.cu_seqlens ? first_size : first_size + 1),
      sequences(config.cu_seqlens ? first_size - 1 : first_size),
      rows(k.dims(config.cu_seqlens ? Size{"T", 4 * usual_tokens} : Size{"S", usual_tokens})),
      heads(k.dims(Size{"H", 16})),
      key_heads(config.grouped_heads ? k.dims(Size{"Hk", 2}) : heads),
      q(k.input("q", config.dtype, for_each_token({key_heads, config.key_dim}))),
      keys(k.input("k", config.dtype, for_each_token({key_heads, config.key_dim}))),
      v(k.input("v", config.dtype, for_each_token({heads, config.value_dim}))),
      log_decay(input_if(config.gating != Gating::none, k, "log_decay", f32, shape_of_gates())),
      beta(input_if(config.beta, k, "beta", f32, for_each_token({heads}))),
      bonus(input_if(config.bonus, k, "bonus", f32, {heads, config.key_dim})),
      cu_seqlens(input_if(config.cu_seqlens, k, "cu_seqlens", config.index_dtype, {bounds})),
      state(input_if(config.state_in, k, "state", f32, shape_of_state())),
      scale(k.scalar("scale", f32, 1 / std::sqrt(config.key_dim))) {
  if (config.cu_seqlens) k.require(sequences >= 0, "'cu_seqlens' must hold at least its first 0");
  if (config.grouped_heads)
    k.require(heads == group() * key_heads, "the heads of 'q' and 'k' must divide those of 'v'");
}

std::vector<Operand> LinearInputs::for_each_token(std::initializer_list<Operand> extents) const {
  std::vector<Operand> shape;
  if (!config.cu_seqlens) shape.emplace_back(sequences);
  shape.emplace_back(rows);
  for (const Operand& extent : extents) shape.push_back(extent);
  return shape;
}

std::vector<Operand> LinearInputs::shape_of_gates() const {
  if (config.gating == Gating::head) return {heads};
  return config.gating == Gating::channel ? for_each_token({heads, config.key_dim}) : for_each_token({heads});
}

Tokens LinearInputs::tokens_of(const Expr& sequence) const {
  if (!cu_seqlens) return {sequence, 0, rows, rows};
  const auto [start, count] = rows_of(*cu_seqlens, sequence, sequences, rows);
  return {sequence, start, count, if_then_else(sequence < sequences, count, 0)};
}

Element LinearInputs::at(const Buffer& tensor, const Tokens& tokens, const Expr& t,
                         std::initializer_list<Operand> rest) const {
  if (!cu_seqlens) return element_of(tensor, tokens.sequence, tokens.first_row + t, rest);
  return element_of(tensor, std::nullopt, if_then_else(t < tokens.rows, tokens.first_row + t, -1), rest);
}

Expr LinearInputs::read(const Buffer& tensor, const Tokens& tokens, const Expr& t,
                        std::initializer_list<Operand> rest) const {
  if (!cu_seqlens) return at(tensor, tokens, t, rest);
  return if_then_else(t < tokens.count, element_of(tensor, std::nullopt, tokens.first_row + t, rest), 0);
}

void LinearInputs::load(const Buffer& tensor, const Tokens& tokens, const Expr& head, const Expr& column,
                        const Buffer& to) const {
  const auto [count, columns] = std::pair(to.shape()[0], to.shape()[1]);
  if (!cu_seqlens)
    return copy(tensor(tokens.sequence, range(tokens.first_row, count), head, range(column, columns)), to);
  for (auto [t, d] : parallel(count, columns)) to(t, d) = read(tensor, tokens, t, {head, column + d});
}

void LinearInputs::store(const Buffer& from, const Buffer& tensor, const Tokens& tokens, const Expr& head,
                         const Expr& column) const {
  const auto [count, columns] = std::pair(from.shape()[0], from.shape()[1]);
  if (!cu_seqlens)
    return copy(from, tensor(tokens.sequence, range(tokens.first_row, count), head, range(column, columns)));
  for (auto [t, d] : parallel(count, columns)) at(tensor, tokens, t, {head, column + d}) = from(t, d);
}

Expr LinearInputs::gate(const Tokens& tokens, const Expr& t, const Expr& head, const Expr& channel) const {
  if (!log_decay) return cast(f32, 0);
  if (config.gating == Gating::head) return if_then_else(t < tokens.count, (*log_decay)(head), 0);
  return config.gating == Gating::token ? read(*log_decay, tokens, t, {head})
                                        : read(*log_decay, tokens, t, {head, channel});
}

void LinearInputs::check_bound(const Expr& index) const {
  if (cu_seqlens) check_bounds("cu_seqlens", *cu_seqlens, index, sequences, rows, rows);
}

}  // namespace tl::kernels
