// Draws the loops that real kernels are made of. The compiler's best techniques each need several statements
// that fit together, which independent draws would almost never give. Every part of an idiom may be left out
// or varied, and any other statement may come between two of them.
#pragma once

#include "tools/fuzz/operations.h"

namespace tlc::fuzz {

class Idioms : protected Operations {
 public:
  virtual ~Idioms() = default;

 protected:
  using Operations::Operations;

  // Products summed over a loop, then a few steps on the sum and its store.
  void product_loop();
  // Scores, a mask, row statistics that rescale what has been summed, and a product of the weights.
  void attention_loop();

  // Work on pairs or fours of neighbours in tensors, as in a rotary embedding.
  void interleaved_loop();

  // Formulas, a softmax, a norm or a running sum, for a sketch that rounds.
  void rounding_idiom();

  virtual void any_statement() = 0;
  // A loop of at most `most` trips around what `body` emits.
  virtual void repeat(int64_t most, int pipelined_chance, const std::function<void()>& body) = 0;

 private:
  using Formula = std::function<Term(const Iterations&)>;
  struct Rows;

  // Now and then, a statement of any kind.
  void stir(int chance = 4);
  Term own(const Place& place, const Iterations& loop) const;
  // Assigns each element, where `guard` holds if there is one.
  bool assign(const Place& to, const Formula& value, const Formula& guard = {});
  Place filled(const Shape& shape, const Term& value);
  // A box whose first two dimensions make the rows of `shape`.
  Place new_patch(DType dtype, const Shape& shape, bool writable);
  bool reshape(const Place& from, const Place& to);
  Place loaded(DType dtype, const Shape& shape, int in_registers = 3);
  tl::GemmOptions any_gemm_options(int transpose_a);
  void multiply(const Place& a, const Place& b, const Place& c, const tl::GemmOptions& options);
  void reduce_rows(Reduction reduction, const Place& from, const Place& to, bool accumulate);

  Term lowest_score();
  Term weight_of(const Term& score, const Term& top, const Rows& rows);
  void apply_mask(const Place& scores);
  void follow_maximum(const Place& scores, const Rows& rows);
  Place weigh(const Place& scores, const Rows& rows, DType dtype);
  void rescale(const Place& sum, const Place& factor);
  void change_half(const Place& sum);
  bool store_with_residual(const Place& sum, DType dtype);
  void finish(Place sum);

  // For sketches that round.
  Shape rows_shape();
  // A box of a tensor, or a tile that was loaded from one.
  Place real_operand(DType dtype, const Shape& shape);
  Term own_real(const Place& place, const Iterations& loop) const;
  Place computed(const Shape& shape, const Formula& value);
  Place reduced(Reduction reduction, const Place& from);
  // Stores a value in a new tensor.
  void give(const Shape& shape, const Formula& value);
  Term normalized(const Term& value, const Term& total);
  Term score_scale();
  void formula_loops();
  void softmax();
  void norm();
  Term summand(const Term& x);
  Term decay(const Term& x);
  void running_sum();
};

}  // namespace tlc::fuzz
