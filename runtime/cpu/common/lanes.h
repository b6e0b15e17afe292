// A value in each of 32 lanes, which are a warp's threads or a batch of a parallel loop's iterations.
#pragma once

#include <array>
#include <bit>
#include <cstdint>

namespace tlc::cpu {

inline constexpr int kLanes = 32;
using Mask = uint32_t;
inline constexpr Mask kAllLanes = ~Mask{0};

constexpr Mask lane_bit(int lane) { return Mask{1} << lane; }

// The lanes of a mask, for a range-based loop.
struct LanesOf {
  Mask mask;

  LanesOf begin() const { return *this; }
  static LanesOf end() { return {0}; }
  int operator*() const { return std::countr_zero(mask); }
  void operator++() { mask &= mask - 1; }
  bool operator==(const LanesOf&) const = default;
};

// Which bytes of a value are undefined, and the number of the instruction that first produced them.
class Poison {
 public:
  static constexpr uint32_t kAllBytes = 0xff;
  // The origin of storage that nothing has written or read.
  static constexpr uint32_t kUnread = 0xffffff;

  constexpr Poison() = default;
  constexpr explicit Poison(uint32_t origin, uint32_t bytes = kAllBytes)
      : word_((bytes & kAllBytes) == 0 ? 0 : origin << 8 | (bytes & kAllBytes)) {}

  explicit operator bool() const { return word_ != 0; }
  uint32_t origin() const { return word_ >> 8; }
  uint32_t bytes() const { return word_ & kAllBytes; }

  Poison read_by(uint32_t instruction) const {
    return origin() == kUnread ? Poison(instruction, bytes()) : *this;
  }
  // That of the `size` bytes from `first` on.
  Poison part(int first, int size) const { return Poison(origin(), bytes() >> first & ((1U << size) - 1)); }
  Poison moved_to(int first) const { return Poison(origin(), bytes() << first); }
  Poison spread() const { return *this ? Poison(origin()) : Poison(); }
  Poison operator|(Poison other) const { return *this ? Poison(origin(), bytes() | other.bytes()) : other; }

 private:
  uint32_t word_ = 0;
};

// The bits of a value of any type, zero-extended.
struct Element {
  uint64_t bits = 0;
  Poison poison;
};

struct Lanes {
  std::array<uint64_t, kLanes> bits{};
  Mask poisoned = 0;
  std::array<Poison, kLanes> poisons;  // meaningful only in poisoned lanes

  Poison poison(int lane) const { return (poisoned & lane_bit(lane)) != 0 ? poisons[lane] : Poison(); }
  Element get(int lane) const { return {bits[lane], poison(lane)}; }

  void set_poison(int lane, Poison poison) {
    poisons[lane] = poison;
    poisoned = poison ? poisoned | lane_bit(lane) : poisoned & ~lane_bit(lane);
  }
  void set(int lane, Element element) {
    bits[lane] = element.bits;
    set_poison(lane, element.poison);
  }
  void fill(Element element) {
    bits.fill(element.bits);
    poisoned = element.poison ? kAllLanes : 0;
    if (element.poison) poisons.fill(element.poison);
  }
  void assign(const Lanes& other, Mask mask) {
    if (mask != kAllLanes) {
      for (const int lane : LanesOf{mask}) set(lane, other.get(lane));
      return;
    }
    bits = other.bits;
    poisoned = other.poisoned;
    if (poisoned != 0) poisons = other.poisons;
  }
  Mask nonzero() const {
    Mask mask = 0;
    for (int lane = 0; lane < kLanes; ++lane) mask |= static_cast<Mask>(bits[lane] != 0) << lane;
    return mask;
  }
};

}  // namespace tlc::cpu
