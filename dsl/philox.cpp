// The counter-based generator of Salmon, Moraes, Dror and Shaw (2011), in the language's own integers.
#include "dsl/typing.h"

namespace tl {
namespace {

constexpr int kRounds = 10;
constexpr std::array<uint32_t, 2> kMultipliers = {0xD2511F53, 0xCD9E8D57};
constexpr std::array<uint32_t, 2> kKeySteps = {0x9E3779B9, 0xBB67AE85};

}  // namespace

std::array<Expr, 4> philox(const Operand& key, const std::array<Operand, 4>& counter) {
  const auto here = [&](const Expr& value) { return Operand(value, key.where()); };
  const auto integer = [&](DType dtype, const Operand& value) {
    if (detail::is_float(value.node()->dtype))
      detail::fail(key.where(), "philox needs an integer key and counters");
    return cast(dtype, value);
  };
  const auto low = [&](const Expr& wide) { return cast(u32, here(wide)); };
  const auto high = [&](const Expr& wide) { return low(here(wide) >> 32); };
  const Expr wide_key = integer(u64, key);
  const std::array<Expr, 2> keys = {low(wide_key), high(wide_key)};

  std::vector<Expr> words;
  words.reserve(counter.size());
  for (const Operand& word : counter) words.push_back(integer(u32, word));
  for (uint32_t round = 0; round < kRounds; ++round) {
    std::vector<Expr> next;
    for (const size_t half : {0, 1}) {
      const size_t other = 1 - half;
      const Expr product = here(cast(u64, here(words[2 * other]))) * kMultipliers[other];
      const Expr round_key = here(keys[half]) + round * kKeySteps[half];
      next.push_back(here(here(high(product)) ^ words[(2 * half) + 1]) ^ round_key);
      next.push_back(low(product));
    }
    words.swap(next);
  }
  return {words[0], words[1], words[2], words[3]};
}

}  // namespace tl
