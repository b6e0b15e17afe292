#include "kernels/linear/chunks.h"

namespace tl::kernels {

Pieces::Pieces(Kernel& k, const LinearInputs& in, const std::string& name, const Expr& size)
    : in_(in), size_(size) {
  if (!in.cu_seqlens) return;
  constexpr int64_t kAtOnce = 128;
  const Buffer& owners = owners_.emplace(k.workspace(name, i32, {count()}));
  const Expr part = k.grid(ceildiv(count(), kAtOnce));
  for (const Expr i : parallel(kAtOnce)) {
    const Expr number = part * kAtOnce + i;
    owners(number) =
        last_sequence(in.sequences, [&](const Expr& b) { return first_of(in.tokens_of(b)) <= number; });
    in.check_bound(number);
  }
}

Expr Pieces::count() const {
  return in_.cu_seqlens ? in_.rows / size_ + in_.all_sequences() : in_.sequences * of_each_sequence();
}

Expr Pieces::first_of(const Tokens& sequence) const {
  return in_.cu_seqlens ? sequence.first_row / size_ + sequence.sequence
                        : sequence.sequence * of_each_sequence();
}

std::pair<Tokens, Expr> Pieces::find(const Expr& number) const {
  if (!owners_) return {in_.tokens_of(number / of_each_sequence()), number % of_each_sequence()};
  const Tokens sequence = in_.tokens_of(clamp(cast(i64, (*owners_)(number)), 0, in_.all_sequences()));
  return {sequence, clamp(number - first_of(sequence), 0, in_.rows / size_ + 1)};
}

Chunk Chunks::at(const Tokens& sequence, const Expr& place, const Expr& head) const {
  return {sequence.run(place, size_), first_of(sequence) + place, head, (place + 1) * size_ >= sequence.rows};
}

Chunk Chunks::launch(Kernel& k, const Expr& heads, const GridOptions& options) const {
  auto [head, number] = k.grid(heads, count(), options);
  const auto [sequence, place] = find(number);
  return at(sequence, place, head);
}

}  // namespace tl::kernels
