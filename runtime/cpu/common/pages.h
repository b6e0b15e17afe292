// A sparse array, for what a device records about the parts of a tensor that a program touches.
#pragma once

#include <array>
#include <cstdint>
#include <unordered_map>

namespace tlc::cpu {

template <class Entry>
class Pages {
 public:
  // An aligned run of this many entries is contiguous.
  static constexpr uint64_t kPageSize = 1024;

  Entry& operator[](uint64_t index) {
    if (index / kPageSize != last_number_) {
      last_number_ = index / kPageSize;
      last_ = pages_[last_number_].data();
    }
    return last_[index % kPageSize];
  }

  template <class Visit>
  void for_each(Visit visit) {
    for (auto& [number, page] : pages_)
      for (Entry& entry : page) visit(entry);
  }

 private:
  std::unordered_map<uint64_t, std::array<Entry, kPageSize>> pages_;
  uint64_t last_number_ = ~uint64_t{0};
  Entry* last_ = nullptr;
};

}  // namespace tlc::cpu
