// RWKV-5 time mixing of one token. Its time is that of reading the matrices, so it is two launches that each
// stream theirs from the start: one takes every head from x to its group norm, and the other applies wo.
#include <algorithm>

#include "kernels/host/parameters.h"
#include "kernels/rwkv/layer.h"

namespace tl::kernels {
namespace {

constexpr int64_t kSharedBytes = int64_t{176} << 10;  // for the vectors and the rings
constexpr int64_t kOtherBytes = int64_t{16} << 10;
constexpr int64_t kRows = 16;  // the fewest that the tensor cores take; all hold the same vector

// Blocks of a cluster share the rows of the matrices, until there is one for each multiprocessor.
Schedule spread(const RwkvConfig& config, int64_t points, int64_t steps, int64_t step_bytes,
                int64_t vector_bytes) {
  Schedule schedule = config.schedule;
  int& split = schedule.grid.split_k;
  if (split == 0) {
    const int64_t fitting = std::max(std::min<int64_t>(multiprocessors(config.arch) / points, 2),
                                     multiprocessors(config.arch, 4) / points);
    split = static_cast<int>(std::clamp<int64_t>(std::min(fitting, steps / 4), 1, 4));
  }
  // Deep rings keep the matrices coming while the vectors are prepared.
  if (schedule.num_stages == 0 && points * split <= multiprocessors(config.arch))
    schedule.num_stages =
        static_cast<int>(std::clamp<int64_t>((kSharedBytes - vector_bytes) / step_bytes, 1, 8));
  return schedule;
}

// Element c of vector z, which is 0 past its end.
using Vectors = std::function<Expr(size_t z, const Expr& c)>;

// Some columns of each vector's product with its matrix.
std::vector<Buffer> multiply(const Vectors& vectors, const std::vector<Buffer>& matrices,
                             const Range& columns, int64_t depth, int num_stages) {
  const DType dtype = matrices.front().dtype();
  std::vector<Buffer> sums;
  for (size_t z = 0; z < matrices.size(); ++z)
    clear(sums.emplace_back(alloc_fragment(f32, {kRows, *columns.size}, "sums")));
  for (const Expr step : pipelined(ceildiv(matrices.front().shape()[0], depth), {.num_stages = num_stages})) {
    for (size_t z = 0; z < matrices.size(); ++z) {
      auto vector = alloc_fragment(dtype, {kRows, depth}, "vector");
      auto weights = alloc_shared(dtype, {depth, *columns.size}, "weights");
      for (auto [i, c] : parallel(kRows, depth)) vector(i, c) = vectors(z, step * depth + c);
      copy(matrices[z](block(step, depth), columns), weights);
      gemm(vector, weights, sums[z]);
    }
  }
  std::vector<Buffer> products;
  for (const Buffer& sum : sums) {
    auto product = alloc_shared(f32, sum.shape(), "product");
    copy(sum, product);
    products.push_back(product(0, all));
  }
  return products;
}

// The mixes of xx and sx are made once if shared memory has room for all of them, and otherwise as they are
// used.
Vectors mix_inputs(const RwkvLayer& layer, const Buffer& xx, const RwkvConfig& config) {
  const int64_t C = config.heads * config.head_size;
  const int64_t padded = round_up(C, config.block_k);
  const int64_t count = std::ssize(layer.projections);
  const bool has_room =
      2 * count * (padded + config.block_k * config.head_size) < max_shared_bytes(config.arch) - kOtherBytes;
  auto inputs = alloc_shared(config.dtype, {has_room ? count : 1, padded}, "inputs");
  if (padded > C) clear(inputs);
  if (!has_room) {
    copy(xx, inputs(0, range(0, C)));
    return [=](size_t z, const Expr& c) { return layer.mixed(z, c, inputs(0, c), layer.Sx(c)); };
  }
  for (const Expr c : parallel(C)) {
    const Expr before = layer.Sx(c);
    for (int64_t z = 0; z < count; ++z) inputs(z, c) = layer.mixed(z, c, xx(c), before);
  }
  return [=](size_t z, const Expr& c) { return Expr(inputs(z, c)); };
}

void mix_heads(Kernel& k, const RwkvLayer& layer, const Buffer& Y, const RwkvConfig& config) {
  const int64_t N = config.head_size;
  const int64_t C = config.heads * N;
  const int64_t padded = round_up(C, config.block_k);
  const int64_t count = std::ssize(layer.projections);
  const Schedule schedule =
      spread(config, config.heads, padded / config.block_k, 2 * count * config.block_k * N, 2 * count * C);
  GridOptions grid = rounding_each_step(schedule.grid);
  if (grid.threads == 0 && N > 64) grid.threads = 256;  // to hold the state
  const Expr h = k.grid(config.heads, grid);

  const Buffer xx = layer.layer_norm(layer.X);
  const Vectors inputs = mix_inputs(layer, xx, config);

  // These arrive while the matrices do.
  auto state = alloc_fragment(f32, {N, N}, "state");
  auto gamma = alloc_fragment(f32, {N}, "gamma");
  auto beta = alloc_fragment(f32, {N}, "beta");
  copy(layer.State(h, all, all), state);
  copy(layer.GnW(block(h, N)), gamma);
  copy(layer.GnB(block(h, N)), beta);
  auto decay = alloc_fragment(f32, {N}, "decay");
  auto bonus = alloc_fragment(f32, {N}, "bonus");
  for (const Expr i : parallel(N)) decay(i) = of_key(layer.Decay, h, i);
  for (const Expr i : parallel(N)) bonus(i) = of_key(layer.Bonus, h, i);

  std::vector<Buffer> matrices;
  for (const RwkvLayer::Matrix& projection : layer.projections) matrices.push_back(projection.weights);
  const std::vector<Buffer> z = multiply(inputs, matrices, block(h, N), config.block_k, schedule.num_stages);

  auto terms = alloc_fragment(f32, {N, N}, "terms");
  auto y = alloc_fragment(f32, {1, N}, "y");
  for (auto [i, j] : parallel(N, N)) {
    const Expr a = z[kKey](i) * z[kValue](j);
    terms(i, j) = z[kReceptance](i) * fma(bonus(i), a, state(i, j));
    layer.NewState(h, i, j) = fma(decay(i), state(i, j), a);
  }
  reduce_sum(terms, y, 0);
  standardize(y, layer.eps);
  for (const Expr j : parallel(N))
    Y(h * N + j) = layer.gated(y(0, j) * gamma(j) + beta(j),
                               layer.is_gated() ? std::optional<Expr>(z[kGate](j)) : std::nullopt);
  when(h == 0, [&] { copy(xx, layer.Xx); });
}

void add_output(Kernel& k, const RwkvLayer& layer, const Buffer& Y, const RwkvConfig& config) {
  const int64_t C = config.heads * config.head_size;
  const int64_t columns = config.block_n;
  // One matrix takes a deeper step to keep as many bytes in flight.
  const int64_t depth = 2 * config.block_k;
  const Schedule schedule =
      spread(config, ceildiv(C, columns), ceildiv(C, depth), 2 * depth * columns, 2 * C);
  const Expr n = k.grid(ceildiv(C, columns), schedule.grid);

  auto x = alloc_fragment(config.dtype, {columns}, "x_tile");
  auto y = alloc_shared(config.dtype, {1, round_up(C, depth)}, "y_tile");
  copy(layer.X(block(n, columns)), x);
  for (const Expr c : parallel(round_up(C, depth))) y(0, c) = Y(c);
  const Vectors of_y = [&](size_t, const Expr& c) { return Expr(y(0, c)); };
  const Buffer product = multiply(of_y, {layer.Wo}, block(n, columns), depth, schedule.num_stages).front();
  for (const Expr j : parallel(columns)) layer.Out(n * columns + j) = x(j) + cast(config.dtype, product(j));
}

}  // namespace

Program rwkv5_step(const RwkvConfig& config) {
  demand_valid("rwkv5_step", config);
  Kernel k("rwkv5_step");
  const RwkvLayer layer = RwkvLayer::declare(k, config);
  const Buffer Y = k.workspace("y", config.dtype, {config.heads * config.head_size});
  mix_heads(k, layer, Y, config);
  add_output(k, layer, Y, config);
  return k.finish();
}

}  // namespace tl::kernels
