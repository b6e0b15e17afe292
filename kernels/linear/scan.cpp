#include "kernels/linear/scan.h"

#include <numeric>

#include "kernels/host/parameters.h"
#include "kernels/linear/factors.h"

namespace tl::kernels {
namespace {

constexpr int64_t kShortestSegment = 1024;
constexpr int64_t kFewestSegments = 3;  // that pay for the two launches before the last

Expr segment_length(const LinearInputs& in, int64_t parts) {
  if (in.config.segment_tokens > 0) return in.config.segment_tokens;
  const int64_t at_once = multiprocessors(in.config.arch);
  const Expr blocks = max(in.heads * parts, 1);
  const Expr room = at_once / max(blocks * in.sequences, 1);
  // One packed sequence may have most of the tokens, and is cut if it has twice a block's share.
  const Expr share = ceildiv(in.rows * blocks, at_once);
  const Expr length = in.cu_seqlens
                          ? if_then_else(room >= kFewestSegments, share, 2 * share)
                          : ceildiv(in.rows, if_then_else(room >= kFewestSegments, max(room, 1), 1));
  return ceildiv(clamp(length, kShortestSegment, in.rows + kShortestSegment), in.chunk) * in.chunk;
}

}  // namespace

StateAt states_in(const std::optional<Buffer>& tensor) {
  if (!tensor) return nullptr;
  return [states = *tensor](const auto&... indices) { return states(indices...); };
}

struct Scans::Segment {
  Tokens sequence;
  Expr place;
  Expr exists;
  Direction direction;
  // The cuts through which the state enters and leaves, or -1 at the ends of the sequence.
  Expr entrance;
  Expr exit;
};

Scans::Scans(Kernel& k, const LinearInputs& in, const Chunks& chunks)
    : in_(in),
      chunks_(chunks),
      terms_(k, in, chunks),
      columns_(in.config.block_values),
      all_columns_(round_up(in.config.value_dim, columns_)),
      depth_(in.depth),
      length_(segment_length(in, all_columns_ / columns_)),
      segments_(k, in, "segment_owners", length_),
      functions_(k.workspace(in.name + "segment_functions", f32,
                             {cuts(), in.heads, all_columns_ + matrix_rows(), depth_})),
      starts_(k.workspace(in.name + "segment_starts", f32, {cuts(), in.heads, all_columns_, depth_})) {}

Expr Scans::cuts() const {
  const Expr in_all_rows = max(ceildiv(in_.rows, length_) - 1, 0);
  return in_.cu_seqlens ? in_all_rows : in_.sequences * in_all_rows;
}

// The segment before a cut is whole, so its first row tells it from all others.
Expr Scans::cut_after(const Tokens& sequence, const Expr& place) const {
  return if_then_else(place >= 0 && place + 1 < segments_of(sequence),
                      segments_.first_of(sequence) - sequence.sequence + place, -1);
}

Scans::Segment Scans::segment_at(const Expr& number, Direction direction) const {
  const auto [sequence, place] = segments_.find(number);
  const bool is_forward = direction == Direction::forward;
  return {sequence,
          place,
          place < segments_of(sequence),
          direction,
          cut_after(sequence, is_forward ? place - 1 : place),
          cut_after(sequence, is_forward ? place : place - 1)};
}

void Scans::walk(const Segment& segment, const Expr& head, const Expr& is_wanted,
                 const std::function<void(ChunkTerms&)>& body) const {
  const std::optional<SteadyDecays> steady = terms_.steady_decays(head);
  const Expr all = ceildiv(segment.sequence.rows, in_.chunk);
  const Expr first = min(segment.place * (length_ / in_.chunk), all);
  const Expr steps = if_then_else(is_wanted, min(all - first, length_ / in_.chunk), 0);
  for (const Expr step : pipelined(steps, {.num_stages = in_.config.schedule.num_stages})) {
    const Expr place = segment.direction == Direction::forward ? first + step : first + steps - 1 - step;
    ChunkTerms at(terms_, steady, chunks_.at(segment.sequence, place, head));
    body(at);
  }
}

void Scans::find_functions(Kernel& k, Direction direction, const ScanStep& step) const {
  // There are more blocks than in the last launch, and they have less to hold.
  GridOptions options = in_.config.schedule.grid;
  if (options.blocks_per_sm == 0 && options.threads == 0 && in_.config.arch == "sm_90a" &&
      columns_ * depth_ <= 64 * 128 && !in_.config.beta)
    options.blocks_per_sm = 2;
  auto [part, head, number] = k.grid(ceildiv(all_columns_ + matrix_rows(), columns_), in_.heads,
                                     if_then_else(cuts() > 0, segments_.count(), 0), options);
  const Segment segment = segment_at(number, direction);
  const Expr column = part * columns_;
  const Buffer state = filled(columns_, depth_, [&](const Expr& j, const Expr& d) {
    return cast(f32, column + j == all_columns_ + (in_.config.beta ? d : Expr(0)));
  });
  walk(segment, head, segment.exit >= 0, [&](ChunkTerms& at) { step(at, column, state, false); });
  when(segment.exit >= 0,
       [&] { copy(state, functions_(max(segment.exit, 0), head, block(part, columns_), all)); });
}

void Scans::apply_functions(Kernel& k, Direction direction, const StateAt& first) const {
  constexpr int64_t kColumns = 16;
  const int64_t rows = std::gcd<int64_t>(depth_, depth_ > 128 ? 16 : 32);
  auto [part, head, b] =
      k.grid(ceildiv(all_columns_, kColumns), in_.heads, if_then_else(cuts() > 0, in_.all_sequences(), 0));
  const Tokens sequence = in_.tokens_of(b);
  const Expr count = segments_of(sequence) - 1;
  auto before = alloc_shared(f32, {kColumns, depth_}, "state_before");
  auto matrix = alloc_shared(f32, {rows, depth_}, "matrix");
  auto after = alloc_fragment(f32, before.shape(), "state_after");
  for (auto [j, d] : parallel(kColumns, depth_))
    before(j, d) = first ? Expr(first(b, head, d, part * kColumns + j)) : Expr(0.0);
  for (const Expr n : serial(count)) {
    const Expr cut = max(cut_after(sequence, direction == Direction::forward ? n : count - 1 - n), 0);
    copy(functions_(cut, head, block(part, kColumns), all), after);
    if (in_.config.beta) {
      for (const Expr m : pipelined(depth_ / rows)) {
        copy(functions_(cut, head, range(all_columns_ + m * rows, rows), all), matrix);
        gemm(before(all, block(m, rows)), matrix, after);
      }
    } else {
      for (auto [j, d] : parallel(kColumns, depth_))
        after(j, d) += before(j, d) * functions_(cut, head, all_columns_, d);
    }
    copy(after, before);
    copy(after, starts_(cut, head, block(part, kColumns), all));
  }
}

void Scans::run(Kernel& k, Direction direction, const StateAt& first, const StateAt& last,
                const ScanStep& step) const {
  find_functions(k, direction, step);
  apply_functions(k, direction, first);

  GridOptions options = in_.config.schedule.grid;
  if (options.threads == 0 && has_one_warpgroup(in_)) options.threads = 128;
  auto [part, head, number] = k.grid(all_columns_ / columns_, in_.heads, segments_.count(), options);
  const Segment segment = segment_at(number, direction);
  const Expr column = part * columns_;
  const Expr b = segment.sequence.sequence;
  if (in_.config.gating == Gating::head) in_.check_gate(in_.steady_gate(head, 0));
  const Buffer state = filled(columns_, depth_, [&](const Expr& j, const Expr& d) {
    const Expr of_segment = starts_(segment.entrance, head, column + j, d);
    return first ? of_segment + first(b, if_then_else(segment.entrance < 0, head, -1), d, column + j)
                 : of_segment;
  });
  walk(segment, head, true, [&](ChunkTerms& at) { step(at, column, state, true); });
  if (!last) return;
  when(segment.exists && segment.exit < 0, [&] {
    for (auto [j, d] : parallel(columns_, depth_)) last(b, head, d, column + j) = state(j, d);
  });
}

}  // namespace tl::kernels
