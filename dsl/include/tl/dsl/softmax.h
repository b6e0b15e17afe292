// The online softmax (Milakov and Gimelshein, 2018), for rows whose scores arrive a block at a time.
#pragma once

#include "tl/dsl/tiles.h"

namespace tl {

// The softmax of `scale` times the scores, which are f32 fragments of `rows` rows. A score of -infinity hides
// its element.
class OnlineSoftmax {
 public:
  // The scale must be positive. Here it costs nothing. Weights that will be `rounded_to` 8 bits are kept near
  // the top of that range.
  explicit OnlineSoftmax(Extent rows, const Operand& scale = 1.0, DType rounded_to = f32);

  // Turns a block of scores into weights of at most 448, and adds them to the rows' sums.
  void weigh(const Buffer& scores, SourceLocation where = SourceLocation::current()) const;
  // Brings a weighted sum of the earlier blocks to the unit of this block's weights.
  void rescale(const Buffer& sum, SourceLocation where = SourceLocation::current()) const;

  // After the last block. A row whose scores were all hidden gives 0, and -infinity as the logarithm.
  void normalize(const Buffer& sum, const Operand& gain = 1.0,
                 SourceLocation where = SourceLocation::current()) const;
  [[nodiscard]] Expr log_sum(const Operand& row) const;
  [[nodiscard]] Expr probability(const Operand& score, const Operand& row) const;

 private:
  [[nodiscard]] Expr weight(const Operand& score, const Operand& row) const;

  int64_t rows_;
  Expr scale_;
  bool is_narrow_;
  Buffer row_max_, block_max_, row_sum_, slope_, shift_, rescale_;
};

}  // namespace tl
