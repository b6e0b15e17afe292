#include "kernels/linear/inputs.h"

#include <cmath>

namespace tl::kernels {
namespace {

std::vector<Operand> joined(std::vector<Operand> first, std::initializer_list<Operand> rest) {
  for (const Operand& operand : rest) first.push_back(operand);
  return first;
}

}  // namespace

LinearInputs LinearInputs::declare(Kernel& k, const LinearAttentionConfig& config, int64_t usual_tokens) {
  const bool packed = config.cu_seqlens;
  const Expr first_size = k.dims(packed ? Size{"bounds", 5} : Size{"B", 4});
  const Expr rows = k.dims(packed ? Size{"T", 4 * usual_tokens} : Size{"S", usual_tokens});
  const Expr heads = k.dims(Size{"H", 16});
  const Expr key_heads = config.grouped_heads ? k.dims(Size{"Hk", 2}) : heads;
  const auto tokens = packed ? std::vector<Operand>{rows} : std::vector<Operand>{first_size, rows};
  LinearInputs in = {.config = config,
                     .sequences = packed ? first_size - 1 : first_size,
                     .rows = rows,
                     .heads = heads,
                     .key_heads = key_heads,
                     .q = k.input("q", config.dtype, joined(tokens, {key_heads, config.key_dim})),
                     .keys = k.input("k", config.dtype, joined(tokens, {key_heads, config.key_dim})),
                     .v = k.input("v", config.dtype, joined(tokens, {heads, config.value_dim})),
                     .scale = k.scalar("scale", f32, 1 / std::sqrt(config.key_dim))};
  if (config.gating != Gating::none) {
    const Buffer gates = k.input("log_decay", f32, in.shape_of_gates());
    in.gate_error = kPositiveGate;
    if (config.gating == Gating::head)
      in.steady_gate = [gates](const Expr& head, const Expr&) { return Expr(gates(head)); };
    else
      in.log_decay.emplace(gates);
  }
  if (config.beta) {
    in.strength = [beta = k.input("beta", f32, in.for_each_token({heads}))](
                      const LinearInputs& self, const Tokens& of, const Expr& t, const Expr& head) {
      return self.read(beta, of, t, {head});
    };
  }
  if (config.bonus) {
    in.bonus = [bonus = k.input("bonus", f32, {heads, config.key_dim})](const Expr& head, const Expr& d) {
      return Expr(bonus(head, d));
    };
  }
  if (packed) {
    in.cu_seqlens.emplace(k.input("cu_seqlens", config.index_dtype, {first_size}));
    k.require(in.sequences >= 0, "'cu_seqlens' must hold at least its first 0");
  }
  if (config.state_in) in.state.emplace(k.input("state", f32, in.shape_of_state()));
  if (config.grouped_heads)
    k.require(heads == in.group() * key_heads, "the heads of 'q' and 'k' must divide those of 'v'");
  return in;
}

std::vector<Operand> LinearInputs::for_each_token(std::initializer_list<Operand> extents) const {
  return has_batch_axis() ? joined({sequences, rows}, extents) : joined({rows}, extents);
}

std::vector<Operand> LinearInputs::shape_of_gates() const {
  if (config.gating == Gating::head) return {heads};
  return config.gating == Gating::channel ? for_each_token({heads, config.key_dim}) : for_each_token({heads});
}

Tokens LinearInputs::tokens_of(const Expr& sequence) const {
  if (!cu_seqlens) return {sequence, has_batch_axis() ? Expr(0) : sequence * rows, rows, rows};
  const auto [start, count] = rows_of(*cu_seqlens, sequence, sequences, rows);
  return {sequence, start, count, if_then_else(sequence < sequences, count, 0)};
}

Element LinearInputs::at(const Buffer& tensor, const Tokens& tokens, const Expr& t,
                         std::initializer_list<Operand> rest) const {
  if (has_batch_axis()) return tensor.element(joined({tokens.sequence, tokens.first_row + t}, rest));
  return tensor.element(joined({if_then_else(t < tokens.rows, tokens.first_row + t, -1)}, rest));
}

Expr LinearInputs::read(const Buffer& tensor, const Tokens& tokens, const Expr& t,
                        std::initializer_list<Operand> rest) const {
  if (has_batch_axis()) return at(tensor, tokens, t, rest);
  return if_then_else(t < tokens.count, tensor.element(joined({tokens.first_row + t}, rest)), 0);
}

void LinearInputs::load(const Buffer& tensor, const Tokens& tokens, const Expr& head, const Expr& column,
                        const Buffer& to) const {
  const auto [count, columns] = std::pair(to.shape()[0], to.shape()[1]);
  if (has_batch_axis())
    return copy(tensor(tokens.sequence, range(tokens.first_row, count), head, range(column, columns)), to);
  for (auto [t, d] : parallel(count, columns)) to(t, d) = read(tensor, tokens, t, {head, column + d});
}

void LinearInputs::store(const Buffer& from, const Buffer& tensor, const Tokens& tokens, const Expr& head,
                         const Expr& column) const {
  const auto [count, columns] = std::pair(from.shape()[0], from.shape()[1]);
  if (has_batch_axis())
    return copy(from, tensor(tokens.sequence, range(tokens.first_row, count), head, range(column, columns)));
  for (auto [t, d] : parallel(count, columns)) at(tensor, tokens, t, {head, column + d}) = from(t, d);
}

Expr LinearInputs::gate(const Tokens& tokens, const Expr& t, const Expr& head, const Expr& channel) const {
  if (steady_gate) return if_then_else(t < tokens.count, steady_gate(head, channel), 0);
  if (!log_decay) return cast(f32, 0);
  return config.gating == Gating::token ? read(*log_decay, tokens, t, {head})
                                        : read(*log_decay, tokens, t, {head, channel});
}

void LinearInputs::check_gate(const Expr& gate) const {
  if (!gate_error.empty()) check(gate <= 0, gate_error);
}

void LinearInputs::check_bound(const Expr& index) const {
  if (cu_seqlens) check_bounds("cu_seqlens", *cu_seqlens, index, sequences, rows, rows);
}

}  // namespace tl::kernels
