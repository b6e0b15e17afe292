// The softmax of rows whose scores arrive a block at a time.
#pragma once

#include "tl/kernels/common.h"

namespace tl::kernels {

class OnlineSoftmax {
 public:
  // The scores are still to be multiplied by `scale`, which is positive.
  OnlineSoftmax(int64_t rows, const Expr& scale);

  // Turns a block of scores into weights, and adds them to the rows' sums.
  void weigh(const Buffer& scores) const;
  // Brings a weighted sum of the earlier blocks to the unit of this block's weights.
  void rescale(const Buffer& acc) const;

  // After the last block. A row that has seen no key gives 0, and -inf as the logarithm.
  void normalize(const Buffer& acc, const Expr& gain = 1.0) const;
  [[nodiscard]] Expr log_sum(const Expr& row, LogBase base) const;
  [[nodiscard]] Expr probability(const Expr& score, const Expr& row) const;

 private:
  [[nodiscard]] Expr weight(const Expr& score, const Expr& row) const;

  int64_t rows_;
  Expr scale_;
  Buffer row_max_, block_max_, row_sum_, slope_, shift_, rescale_;
};

}  // namespace tl::kernels
