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
  // Fails the launch unless the page exists or is not `needed`.
  void check_number(const Expr& number, const Expr& needed) const;
  // The same for the pages of these keys.
  void check_keys(const Expr& sequence, const Expr& first, const Expr& end) const;

  int64_t size;
  Expr count;
  Buffer table;  // [sequences, entries]; or all entries in a row, and where each sequence's start
  std::optional<Buffer> starts;
};

}  // namespace tl::kernels
