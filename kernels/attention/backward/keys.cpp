// The launches of attention's backward pass in which a block has a tile of keys. One walks over the queries
// that see them. Its scores are transposed, so that the weights and their gradients stay in registers as the
// first factors of d_v = p^T d_o and d_k = scale d_s^T q. If the block also adds its share of
// d_q = scale d_s k, the gradients go through a shared tile for that.
#include "kernels/attention/backward/problem.h"
#include "kernels/attention/host/configuration.h"
#include "kernels/attention/options/visible_blocks.h"
#include "kernels/attention/tiling/key_tiling.h"
#include "kernels/host/parameters.h"

namespace tl::kernels {
namespace {

constexpr int64_t kTilesAtOnce = 128;
constexpr int64_t kCachedBytes = int64_t{16} << 20;
constexpr int64_t kNarrowestBand = 4;
constexpr int64_t kWideBand = 16;

struct KeyTile {
  Expr batch;  // 0 for packed sequences
  Expr head;
  Expr index;
  Expr sequence;
  Expr first_key;
  Expr stored_keys;  // of the sequence, padding included
  Expr part = 0;     // of the queries
  Expr parts = 1;
};

// Packed sequences are dealt as their queries are, by a launch that finds the sequence of each tile.
class KeyTiles {
 public:
  KeyTiles(Kernel& k, const BackwardProblem& problem)
      : problem_(problem),
        sizes_(problem.operands.sizes),
        keys_(problem.config.block_keys),
        tiling_{keys_, sizes_, problem.tiles.key_bounds()},
        count_(tiling_.count()) {
    if (tiling_.bounds) find_owners(k);
    if (problem.scoring.has_free_mask() && !problem.config.few_keys) list_queries(k);
  }

  // The steps of queries that may see a tile. The only tile of keys has all of d_q, and must also reach the
  // queries that see nothing.
  [[nodiscard]] Walk queries_of(const KeyTile& at, const QueryTile& sequence) const {
    const int64_t step = problem_.config.step_queries;
    if (lists_) return lists_->walk(at.batch, sequence.key_head, at.index, ceildiv(sequence.queries, step));
    const auto [first, end] = problem_.scoring.queries_seeing(sequence, at.first_key, keys_);
    const Expr is_alone = problem_.has_one_key_tile();
    const Walk whole = Walk::over(if_then_else(is_alone, 0, first) / step,
                                  ceildiv(if_then_else(is_alone, sequence.queries, end), step));
    return problem_.config.few_keys ? whole.part(at.part, at.parts) : Walk{max(whole.steps, 0), whole.at};
  }

  // Under a causal mask the first keys have the most queries, and start first in a band of heads.
  [[nodiscard]] KeyTile launch(Kernel& k, const Expr& heads) const {
    const AttentionConfig& config = problem_.operands.config;
    const Expr bytes = 4 * (config.head_dim + config.value_dim) * max(sizes_.query_rows, 1);
    GridOptions options = problem_.config.schedule.grid;
    // If the cache holds only a few heads, a wide band's even end is worth more than their reuse.
    const Expr band = if_then_else(kCachedBytes / bytes >= kNarrowestBand, kCachedBytes / bytes, kWideBand);
    const bool is_even = config.options.causal == Causal::none && !config.hooks.mask;
    if (!options.group) options.group.emplace(is_even ? Expr(1) : band);
    auto [pair, index] = k.grid(problem_.tiles.batches() * heads, count_, options);
    return at(pair / heads, pair % heads, index);
  }

  // The number of parts of the queries with which the blocks end soonest. Each costs about two more steps.
  [[nodiscard]] Expr best_parts() const {
    constexpr int64_t kMostParts = 128;
    const Expr tiles = problem_.tiles.batches() * sizes_.heads * count_;
    const Expr steps = ceildiv(sizes_.query_rows, problem_.config.step_queries);
    const int64_t at_once = multiprocessors(problem_.operands.config.arch);
    std::vector<Expr> best;
    for (const int64_t parts : {1, 2, 3, 4, 6, 8, 12, 16, 32, 64}) {
      const Expr time = ceildiv(tiles * parts, at_once) * (ceildiv(steps, parts) + 2);
      best.push_back(best.empty() ? time * kMostParts + parts : min(best.back(), time * kMostParts + parts));
    }
    return max(best.back() % kMostParts, 1);
  }

  [[nodiscard]] KeyTile launch_parts(Kernel& k, const Expr& parts) const {
    auto [head, part, index, batch] =
        k.grid(sizes_.heads, parts, count_, problem_.tiles.batches(), problem_.config.schedule.grid);
    return at(batch, head, index, part, parts);
  }

  // For elementwise work.
  [[nodiscard]] KeyTile launch_plainly(Kernel& k) const {
    auto [head, index, batch] = k.grid(sizes_.key_heads, count_, problem_.tiles.batches());
    return at(batch, head, index);
  }

  [[nodiscard]] Buffer declare_sums(Kernel& k, const std::string& name, int64_t dim) const {
    return k.workspace(name, f32,
                       {problem_.tiles.batches(), sizes_.key_heads, count_ * keys_, tile_width(dim)});
  }

  [[nodiscard]] Buffer declare_parts(Kernel& k, const std::string& name, const Expr& parts,
                                     int64_t dim) const {
    return k.workspace(name, f32,
                       {problem_.tiles.batches(), sizes_.heads * parts,
                        tiling_.bounds ? count_ * keys_ : sizes_.key_rows, tile_width(dim)});
  }

 private:
  void find_owners(Kernel& k) {
    const Buffer& owners = owners_.emplace(k.workspace("key_owners", i32, {count_}));
    const Expr part = k.grid(ceildiv(count_, kTilesAtOnce));
    for (const Expr i : parallel(kTilesAtOnce)) {
      const Expr index = part * kTilesAtOnce + i;
      owners(index) = tiling_.owner(index);
    }
  }

  void list_queries(Kernel& k) {
    const Operands& operands = problem_.operands;
    const int64_t step = problem_.config.step_queries;
    lists_.emplace(k, "visible_queries", operands, problem_.scoring, problem_.tiles.batches(),
                   sizes_.key_heads, count_);
    lists_->survey(
        k, ceildiv(sizes_.query_rows, step), [&](const Expr& batch, const Expr& key_head, const Expr& index) {
          const KeyTile tile = at(batch, key_head, index);
          const QueryTile sequence = problem_.tiles.first_of(tile.sequence, key_head * operands.group());
          const auto [first, end] = problem_.scoring.queries_seeing(sequence, tile.first_key, keys_);
          const AttentionHooks& hooks = operands.config.hooks;
          return BlockLists::Row{.first = first / step,
                                 .end = ceildiv(end, step),
                                 .count = ceildiv(sequence.queries, step),
                                 .queries = step,
                                 .keys = keys_,
                                 .sharers = hooks.mask && hooks.mask_per_head ? operands.group() : Expr(1),
                                 .corner = [=](const Expr& block, const Expr& sharer) {
                                   return std::pair(sequence.advanced(block * step, sharer), tile.first_key);
                                 }};
        });
  }

  [[nodiscard]] KeyTile at(const Expr& batch, const Expr& head, const Expr& index, const Expr& part = 0,
                           const Expr& parts = 1) const {
    const Expr b = owners_ ? max(cast(i64, (*owners_)(index)), 0) : batch;
    const auto [first_key, stored_keys] = tiling_.place(index, b);
    return {batch, head, index, b, first_key, stored_keys, part, parts};
  }

  const BackwardProblem& problem_;
  const AttentionSizes& sizes_;
  int64_t keys_;
  KeyTiling tiling_;
  Expr count_;
  std::optional<Buffer> owners_;
  std::optional<BlockLists> lists_;
};

struct Wanted {
  bool d_k;
  bool d_v;
};

// In f32, and before their factors.
struct Sums {
  Buffer d_k;
  Buffer d_v;
};

// Over the queries of `sharers` heads, from that of `sequence` on.
Sums walk(const BackwardProblem& problem, const KeyTiles& tiles, const KeyTile& at, const QueryTile& sequence,
          const std::optional<Expr>& sharers, Wanted wanted) {
  const Operands& operands = problem.operands;
  const AttentionConfig& config = operands.config;
  const int64_t block_keys = problem.config.block_keys;
  const int64_t step_queries = problem.config.step_queries;

  auto keys = problem.alloc_queries(block_keys, "k_tile");
  auto values = problem.alloc_values(block_keys, "v_tile");
  auto q = problem.alloc_queries(step_queries, "q_tile");
  auto d_o = problem.alloc_values(step_queries, "d_o_tile");
  auto terms = problem.alloc_terms(step_queries);
  const Products products(step_queries, block_keys, /*transposed=*/true);
  auto p = alloc_fragment(config.dtype, {block_keys, step_queries}, "weights");
  auto d_s = alloc_fragment(config.dtype, {block_keys, step_queries}, "d_s");
  auto shared_d_s = alloc_shared(config.dtype, d_s.shape(), "d_s_tile");
  auto d_q = alloc_fragment(f32, q.shape(), "d_q");
  auto d_k = alloc_fragment(f32, keys.shape(), "d_k");
  auto d_v = alloc_fragment(f32, values.shape(), "d_v");

  const bool wants_d_q = problem.d_q_sums || may_store_d_q(problem.config);
  const Walk queries = tiles.queries_of(at, sequence);
  const Expr steps = queries.steps;

  problem.seen_keys.load_keys(sequence, at.first_key, keys);
  if (wanted.d_k) {
    problem.seen_keys.load_values(sequence, at.first_key, values);
    clear(d_k);
  }
  if (wanted.d_v) clear(d_v);
  // One loop takes the heads that share the keys in turn, so its pipeline never drains between them.
  for (const Expr turn :
       pipelined(sharers ? steps * *sharers : steps, {.num_stages = problem.config.schedule.num_stages})) {
    const Expr step = sharers ? min(cast(i64, cast(u32, turn) / cast(u32, *sharers)), steps) : turn;
    const Expr sharer = sharers ? clamp(turn - step * *sharers, 0, *sharers) : Expr(0);
    const auto [block, is_full] = queries.at(step);
    const QueryTile tile = sequence.advanced(block * step_queries, sharer);
    problem.load_rows(operands.qkv()[0], tile, q);
    gemm(keys, q, products.scores.tile, {.transpose_b = true, .clear = true});
    problem.load_rows(problem.d_o, tile, d_o);
    if (wanted.d_k) gemm(values, d_o, products.d_scores.tile, {.transpose_b = true, .clear = true});
    copy(problem.terms_of(tile, step_queries), terms);
    const auto slopes =
        problem.weigh(tile, at.first_key, products.scores, terms, BackwardProblem::By::product, is_full);
    if (wanted.d_k) problem.differentiate(products, slopes, terms);
    if (wanted.d_v) {
      for (auto [j, i] : parallel(block_keys, step_queries)) {
        const Expr weight = products.scores(i, j);
        p(j, i) = has_dropout(config) ? max(weight, 0) : weight;
      }
    }
    if (wanted.d_k) copy(products.d_scores.tile, d_s);
    if (wanted.d_v) gemm(p, d_o, d_v);
    if (wants_d_q) copy(d_s, shared_d_s);
    if (wanted.d_k) gemm(d_s, q, d_k);
    if (wants_d_q) gemm(shared_d_s, keys, d_q, {.transpose_a = true, .clear = true});
    if (problem.d_q_sums) atomic_add(problem.sums_of(tile, step_queries), d_q);
    when(problem.has_one_key_tile(), [&] { store_d_q(problem, tile, d_q); });
  }
  return {d_k, d_v};
}

void store(const BackwardProblem& problem, const KeyTile& at, const Sums& sums, Wanted wanted) {
  const Expr first_row = problem.tiles.first_of(at.sequence, 0).key_start + at.first_key;
  const auto store_one = [&](const Buffer& from, const Expr& factor, const HeadTensor& to) {
    for (auto [j, d] : parallel(from.shape()[0], from.shape()[1])) from(j, d) *= factor;
    problem.operands.store_rows(from, to, at.sequence, first_row, at.head, at.stored_keys - at.first_key);
  };
  if (wanted.d_v) store_one(sums.d_v, problem.dropout.gain(), problem.d_qkv[2]);
  if (wanted.d_k) store_one(sums.d_k, problem.scoring.scale(), problem.d_qkv[1]);
}

// A block has one key head, with all the heads that read it.
void walk_by_key_heads(Kernel& k, const BackwardProblem& problem, const KeyTiles& tiles, Wanted wanted) {
  const auto& [config, sizes] = std::tie(problem.operands.config, problem.operands.sizes);
  const KeyTile at = tiles.launch(k, sizes.key_heads);
  const auto sharers =
      config.arguments.grouped_heads ? std::optional(sizes.heads / max(sizes.key_heads, 1)) : std::nullopt;
  const QueryTile sequence = problem.tiles.first_of(at.sequence, sharers ? at.head * *sharers : at.head);
  store(problem, at, walk(problem, tiles, at, sequence, sharers, wanted), wanted);
}

// Each head of a group has blocks of its own, which add up d_k and d_v. A few key heads then fill the GPU.
void walk_by_heads(Kernel& k, const BackwardProblem& problem, const KeyTiles& tiles) {
  const auto& [config, sizes] = std::tie(problem.operands.config, problem.operands.sizes);
  constexpr Wanted kBoth = {.d_k = true, .d_v = true};
  const Buffer d_k_sums = tiles.declare_sums(k, "d_k_sums", config.head_dim);
  const Buffer d_v_sums = tiles.declare_sums(k, "d_v_sums", config.value_dim);
  const auto totals_of = [&](const KeyTile& at, const Expr& key_head) {
    const Range keys = block(at.index, problem.config.block_keys);
    return Sums{d_k_sums(at.batch, key_head, keys, all), d_v_sums(at.batch, key_head, keys, all)};
  };
  {
    const KeyTile at = tiles.launch_plainly(k);
    const Sums totals = totals_of(at, at.head);
    clear(totals.d_k);
    clear(totals.d_v);
  }
  {
    const KeyTile at = tiles.launch(k, sizes.heads);
    const QueryTile sequence = problem.tiles.first_of(at.sequence, at.head);
    const Sums own = walk(problem, tiles, at, sequence, std::nullopt, kBoth);
    const Sums totals = totals_of(at, sequence.key_head);
    atomic_add(totals.d_v, own.d_v);
    atomic_add(totals.d_k, own.d_k);
  }
  const KeyTile at = tiles.launch_plainly(k);
  const Sums totals = totals_of(at, at.head);
  auto d_k = alloc_fragment(f32, totals.d_k.shape(), "d_k");
  auto d_v = alloc_fragment(f32, totals.d_v.shape(), "d_v");
  copy(totals.d_v, d_v);
  store(problem, at, {d_k, d_v}, {.d_k = false, .d_v = true});
  copy(totals.d_k, d_k);
  store(problem, at, {d_k, d_v}, {.d_k = true, .d_v = false});
}

// Each head and each part of its queries has blocks of its own. A last launch adds them up in a fixed order.
void walk_by_parts(Kernel& k, const BackwardProblem& problem, const KeyTiles& tiles) {
  const AttentionConfig& config = problem.operands.config;
  constexpr Wanted kBoth = {.d_k = true, .d_v = true};
  const Expr parts = tiles.best_parts();
  const Sums stored = {tiles.declare_parts(k, "d_k_parts", parts, config.head_dim),
                       tiles.declare_parts(k, "d_v_parts", parts, config.value_dim)};
  const auto part_of = [&](const Buffer& sums, const KeyTile& at, const Expr& number) {
    return sums(at.batch, number, block(at.index, problem.config.block_keys), all);
  };
  {
    const KeyTile at = tiles.launch_parts(k, parts);
    const Sums own =
        walk(problem, tiles, at, problem.tiles.first_of(at.sequence, at.head), std::nullopt, kBoth);
    copy(own.d_v, part_of(stored.d_v, at, at.head * parts + at.part));
    copy(own.d_k, part_of(stored.d_k, at, at.head * parts + at.part));
  }
  const KeyTile at = tiles.launch_plainly(k);
  const Expr count = problem.operands.group() * parts;
  const auto total = [&](const Buffer& from) {
    auto sum = alloc_fragment(f32, part_of(from, at, 0).shape(), "sum");
    clear(sum);
    for (const Expr n : serial(count)) {
      const Buffer part = part_of(from, at, at.head * count + n);
      for (auto [j, d] : parallel(sum.shape()[0], sum.shape()[1])) sum(j, d) += part(j, d);
    }
    return sum;
  };
  const Buffer d_v = total(stored.d_v);
  store(problem, at, {d_v, d_v}, {.d_k = false, .d_v = true});
  const Buffer d_k = total(stored.d_k);
  store(problem, at, {d_k, d_k}, {.d_k = true, .d_v = false});
}

}  // namespace

void walk_queries(Kernel& k, const BackwardProblem& problem) {
  const AttentionConfig& config = problem.operands.config;
  const KeyTiles tiles(k, problem);
  if (problem.config.few_keys) return walk_by_parts(k, problem, tiles);
  if (problem.d_q_sums && config.arguments.grouped_heads) return walk_by_heads(k, problem, tiles);
  if (has_narrow_heads(config)) return walk_by_key_heads(k, problem, tiles, {.d_k = true, .d_v = true});
  walk_by_key_heads(k, problem, tiles, {.d_k = true, .d_v = false});
  walk_by_key_heads(k, problem, tiles, {.d_k = false, .d_v = true});
}

}  // namespace tl::kernels
