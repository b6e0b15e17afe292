// The cached keys and values that decoding reads, and how a sequence finds its own.
#pragma once

#include "tl/kernels/decode.h"

namespace tl::kernels {

class Cache {
 public:
  Cache(Kernel& k, const DecodeConfig& config, const Expr& batches, const Expr& key_heads);

  // The most keys that one sequence can have.
  [[nodiscard]] const Expr& capacity() const { return *capacity_; }
  // Those that it has. A wrong number fails the launch.
  [[nodiscard]] Expr length(const Expr& b) const;
  // Fails the launch unless the pages of these keys exist.
  void check_pages(const Expr& b, const Expr& first, const Expr& end) const;

  // What lies from `end` on may be anything, and is not read as a value.
  void load_keys(const Expr& b, const Expr& head, const Expr& first, const Expr& end, const Buffer& to) const;
  void load_values(const Expr& b, const Expr& head, const Expr& first, const Expr& end,
                   const Buffer& to) const;

 private:
  [[nodiscard]] bool is_paged() const { return config_.paging >= Paging::table; }
  [[nodiscard]] Expr page(const Expr& b, const Expr& index) const;
  void load(const Buffer& cache, bool is_box, const Expr& b, const Expr& head, const Expr& first,
            const Expr& end, const Buffer& to) const;

  const DecodeConfig& config_;
  Expr pages_;
  Expr page_size_;
  Buffer keys_;
  Buffer values_;
  std::optional<Expr> capacity_;
  std::optional<Buffer> lengths_, table_, indptr_;
};

}  // namespace tl::kernels
