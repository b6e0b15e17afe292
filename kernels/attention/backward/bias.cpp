// The gradient of attention's bias. A block has a tile of it, and computes the scores' gradients of every
// batch, head and query that share the tile, so the sum has a fixed order and needs no memory.
#include "kernels/attention/backward/problem.h"

namespace tl::kernels {

void sum_for_bias(Kernel& k, const BackwardProblem& problem) {
  const Operands& operands = problem.operands;
  const auto& [config, sizes] = std::tie(operands.config, operands.sizes);
  const Scoring::Bias& bias = problem.scoring.bias().value();
  const bool per_query = config.arguments.bias_per_query;
  const int64_t rows = config.block_m % 64 == 0 ? 64 : config.block_m;
  const int64_t columns = std::min<int64_t>(config.block_n, 64);
  const Buffer d_bias = k.output("d_bias", bias.tensor.dtype(),
                                 {bias.batches, bias.heads, per_query ? sizes.queries : Expr(1), sizes.keys});
  auto [n, m, bias_head, bias_batch] =
      k.grid(ceildiv(sizes.keys, columns), per_query ? ceildiv(sizes.queries, rows) : Expr(1), bias.heads,
             bias.batches);
  const Expr first_key = n * columns;

  auto q = problem.alloc_queries(rows, "q_tile");
  auto d_o = problem.alloc_values(rows, "d_o_tile");
  auto keys = problem.alloc_queries(columns, "k_tile");
  auto values = problem.alloc_values(columns, "v_tile");
  auto terms = problem.alloc_terms(rows);
  const Products products(rows, columns, /*transposed=*/false);
  auto sum = alloc_fragment(f32, {rows, columns}, "sum");

  clear(sum);
  const Expr batches = if_then_else(bias.batches == 1, sizes.batches, 1);
  const Expr heads = if_then_else(bias.heads == 1, sizes.heads, 1);
  for (const Expr b : serial(batches)) {
    for (const Expr h : serial(heads)) {
      const QueryTile sequence = problem.tiles.first_of(bias_batch + b, bias_head + h);
      const auto [first, end] = problem.scoring.queries_seeing(sequence, first_key, columns);
      const Expr first_step = per_query ? max(first / rows, m) : first / rows;
      const Expr end_step = per_query ? min(ceildiv(end, rows), m + 1) : ceildiv(end, rows);
      for (const Expr step : pipelined(first_step, end_step)) {
        const QueryTile tile = sequence.advanced(step * rows);
        problem.load_rows(operands.qkv()[0], tile, q);
        problem.seen_keys.load_keys(tile, first_key, keys);
        gemm(q, keys, products.scores.tile, {.transpose_b = true, .clear = true});
        problem.load_rows(problem.d_o, tile, d_o);
        problem.seen_keys.load_values(tile, first_key, values);
        gemm(d_o, values, products.d_scores.tile, {.transpose_b = true, .clear = true});
        copy(problem.terms_of(tile, rows), terms);
        problem.differentiate(
            products, problem.weigh(tile, first_key, products.scores, terms, BackwardProblem::By::bias),
            terms);
        for (auto [i, j] : parallel(rows, columns)) sum(i, j) += products.d_scores(i, j);
      }
    }
  }
  if (per_query) return copy(sum, d_bias(bias_batch, bias_head, block(m, rows), block(n, columns)));
  auto column_sum = alloc_fragment(f32, {columns}, "column_sum");
  reduce_sum(sum, column_sum, 0);
  copy(column_sum, d_bias(bias_batch, bias_head, 0, block(n, columns)));
}

}  // namespace tl::kernels
