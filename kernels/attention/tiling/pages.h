// How a sequence finds its keys in a cache of pages.
#pragma once

#include "tl/dsl.h"

namespace tl::kernels {

struct Pages {
  // The page of a key, and its place there.
  [[nodiscard]] std::pair<Expr, Expr> locate(const Expr& sequence, const Expr& key) const {
    return {number(sequence, key / size), key % size};
  }
  [[nodiscard]] Expr number(const Expr& sequence, const Expr& entry) const {
    return starts ? table((*starts)(sequence) + entry) : table(sequence, entry);
  }
  // Fails the launch unless the pages of these keys exist. Several points may each take a share of them.
  void check_keys(const Expr& sequence, const Expr& first, const Expr& end, const Expr& share = 0,
                  const Expr& shares = 1) const;

  static constexpr int64_t kCheckedAtOnce = 1024;

  int64_t size;
  Expr count;
  Buffer table;  // [sequences, entries]; or all entries in a row, and where each sequence's start
  std::optional<Buffer> starts;
};

}  // namespace tl::kernels
