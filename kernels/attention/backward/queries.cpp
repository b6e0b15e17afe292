// The launches of attention's backward pass that give d_q. A block has a tile of queries.
#include "kernels/attention/backward/problem.h"
#include "kernels/attention/options/visible_blocks.h"

namespace tl::kernels {
namespace {

std::vector<Gradient> declare_gradients(Kernel& k, const BackwardProblem& problem) {
  std::vector<Gradient> gradients;
  for (const auto& [place, name] : problem.config.d_tensors) {
    if (place >= problem.scoring.user_tensors().size())
      throw Error("attention_backward: the hook `declare` gives no tensor for '" + name + "'");
    const Buffer& tensor = problem.scoring.user_tensors()[place];
    std::vector<Operand> shape;
    for (size_t dim = 0; dim < tensor.shape().size(); ++dim) shape.emplace_back(tensor.extent(dim));
    gradients.push_back({tensor, k.output(name, f32, shape, {.zeroed = true})});
  }
  return gradients;
}

}  // namespace

void store_d_q(const BackwardProblem& problem, const QueryTile& tile, const Buffer& d_q) {
  for (auto [i, d] : parallel(d_q.shape()[0], d_q.shape()[1])) d_q(i, d) *= problem.scoring.scale();
  problem.operands.store_rows(d_q, problem.d_qkv[0], tile.batch, tile.query_start + tile.first_query,
                              tile.head, tile.queries - tile.first_query);
}

// Once every tile of keys has added its share.
void round_d_q(Kernel& k, const BackwardProblem& problem) {
  const Operands& operands = problem.operands;
  auto [h, index, from_end] = k.grid(operands.sizes.heads, problem.tiles.count(), problem.tiles.batches());
  const Expr b = problem.tiles.batches() - 1 - from_end;  // the last sums are still in L2
  const QueryTile tile = problem.tiles.at(b, h, index);
  const Buffer sums = problem.d_q_sums.value()(b, h, block(index, operands.config.block_m), all);
  auto d_q = alloc_fragment(f32, sums.shape(), "d_q");
  copy(sums, d_q);
  store_d_q(problem, tile, d_q);
}

// d_q = scale d_s k, and the gradients of the hook's tensors.
void walk_keys(Kernel& k, const BackwardProblem& problem) {
  const Operands& operands = problem.operands;
  const AttentionConfig& config = operands.config;
  const int64_t block_m = config.block_m;
  const int64_t block_n = config.block_n;
  const std::vector<Gradient> gradients = declare_gradients(k, problem);
  const KeyBlocks key_blocks(k, operands, problem.tiles, problem.scoring);
  const QueryTile tile = problem.tiles.launch(k, /*is_idle=*/problem.has_one_key_tile());
  const Expr first_row = tile.query_start + tile.first_query;

  auto q = problem.alloc_queries(block_m, "q_tile");
  auto d_o = problem.alloc_values(block_m, "d_o_tile");
  auto keys = problem.alloc_queries(block_n, "k_tile");
  auto values = problem.alloc_values(block_n, "v_tile");
  auto terms = problem.alloc_terms(block_m);
  const Products products(block_m, block_n, /*transposed=*/false);
  auto d_s = alloc_fragment(config.dtype, {block_m, block_n}, "d_s");
  auto d_q = alloc_fragment(f32, q.shape(), "d_q");

  operands.load_queries(tile, q);
  copy(problem.d_o.box(tile.batch, first_row, tile.head, d_o), d_o);
  copy(problem.terms_of(tile, block_m), terms);
  clear(d_q);
  const Walk walk = key_blocks.walk(tile);
  for (const Expr step : pipelined(walk.steps, {.num_stages = config.schedule.num_stages})) {
    const auto [block, is_full] = walk.at(step);
    const Expr first_key = block * block_n;
    problem.seen_keys.load_keys(tile, first_key, keys);
    gemm(q, keys, products.scores.tile, {.transpose_b = true, .clear = true});
    problem.seen_keys.load_values(tile, first_key, values);
    gemm(d_o, values, products.d_scores.tile, {.transpose_b = true, .clear = true});
    auto unchanged = alloc_fragment(f32, {block_m, block_n}, "products");
    if (!gradients.empty()) copy(products.scores.tile, unchanged);
    const auto add_to_gradients = [&](const Expr& i, const Expr& j, const Expr& d_score) {
      problem.scoring.add_to_gradients(tile, i, first_key + j, unchanged(i, j), d_score, gradients);
    };
    const auto slopes =
        problem.weigh(tile, first_key, products.scores, terms, BackwardProblem::By::product, is_full);
    problem.differentiate(products, slopes, terms,
                          gradients.empty() ? BackwardProblem::OfScore() : add_to_gradients);
    copy(products.d_scores.tile, d_s);
    gemm(d_s, keys, d_q);
  }
  store_d_q(problem, tile, d_q);
}

}  // namespace tl::kernels
