// A grid point holds its rows from summing them to storing them, so x is read once. A long row is spread over
// a cluster. Only one that is longer still is read twice.
#include "kernels/norm/normalize.h"

#include "kernels/host/parameters.h"
#include "kernels/norm/host/setup.h"

namespace tl::kernels {
namespace {

using Reader = std::function<Expr(const Index&)>;

Expr declare_eps(Kernel& k) {
  const Expr eps = k.scalar("eps", f32, kNormEps);
  k.require(bitcast(i32, eps) >= 0, "eps must not be negative");
  return eps;
}

// The mean and the variance of each row of tile `m`. Both come from one pass, which sums the deviations from
// a guess at the mean.
struct Moments {
  Moments(const Tiling& tiling, const Expr& m, bool has_mean)
      : tiling(tiling),
        m(m),
        has_mean(has_mean),
        guess(tiling.for_each_row("guess")),
        sum(tiling.for_each_row("sum")),
        squares(tiling.for_each_row("squares")) {}

  [[nodiscard]] Expr shift(const Expr& r) const { return has_mean ? sum(r) * tiling.share() : Expr(0.0); }
  [[nodiscard]] Expr mean(const Expr& r) const { return has_mean ? guess(r) + shift(r) : Expr(0.0); }
  [[nodiscard]] Expr variance(const Expr& r) const {
    return max(squares(r) * tiling.share() - shift(r) * shift(r), 0);
  }

  // `pass` goes through the parts of the rows, and calls `add` for each.
  void find(const Reader& read, const std::function<void()>& pass) const {
    const auto add_up = [&] {
      clear(sum);
      clear(squares);
      pass();
    };
    if (!has_mean) return add_up();
    // The median of three elements follows any offset, ignores an outlier, and is exact for a constant row.
    const Rows& rows = tiling.rows;
    for (const Expr r : parallel(tiling.tile.rows)) {
      const auto sample = [&](const Expr& line, const Expr& column) {
        return read(rows.locate(m * tiling.tile.rows + r, line, column).element);
      };
      const Expr first = sample(0, 0);
      const Expr last = sample(rows.lines - 1, rows.width - 1);
      guess(r) = clamp(sample(rows.lines / 2, rows.width / 2), min(first, last), max(first, last));
    }
    add_up();
    // A guess that is this far off costs the variance four bits.
    auto is_off = alloc_fragment(i32, {1}, "is_off");
    reduce_max(computed(i32, {tiling.tile.rows},
                        [&](const Expr& r) { return shift(r) * shift(r) > 15 * variance(r); }),
               is_off, 0);
    when_rare(is_off(0) != 0, [&] {
      for (const Expr r : parallel(tiling.tile.rows)) guess(r) = mean(r);
      add_up();
    });
  }

  // `also` gets each deviation, in the same loop.
  void add(const Expr& part, const Buffer& x,
           const std::function<void(const Spot&, const Expr&)>& also = nullptr) const {
    const Buffer terms = tiling.fragment(f32, "terms");
    const Buffer square_terms = tiling.fragment(f32, "square_terms");
    tiling.each(m, part, [&](const Spot& at) {
      const Expr value = cast(f32, x.element(at.held));
      // Past the end of a row x is 0, and so must the term be. Each factor is shared by many elements.
      const Expr term =
          has_mean ? value - cast(f32, at.has_line) * if_then_else(at.has_column, guess(at.row), 0) : value;
      if (also) also(at, term);
      if (has_mean) terms.element(at.held) = term;
      square_terms.element(at.held) = term * term;
    });
    if (has_mean) reduce_sum(terms, sum, {1, 2}, {.clear = false});
    reduce_sum(square_terms, squares, {1, 2}, {.clear = false});
  }

  const Tiling& tiling;
  Expr m;
  bool has_mean;
  Buffer guess, sum, squares;
};

// The way back starts with the part that is still loaded, and finds the next ones in L2.
void go_back(const Tiling& tiling, const std::function<void(const Expr&)>& load,
             const std::function<void(const Expr&)>& use) {
  for (const Expr done : serial(tiling.parts())) {
    const Expr part = tiling.parts() - 1 - done;
    when(done > 0 || !tiling.tile.in_registers, [&] { load(part); });
    use(part);
  }
}

}  // namespace

void normalize(Kernel& k, const Tiling& tiling, const NormTensors& t) {
  const Expr eps = declare_eps(k);
  const Expr m = k.grid(tiling.row_tiles(), tiling.grid);
  const Buffer x = tiling.fragment(t.x.dtype(), "x_tile");
  const Reader read = [&](const Index& at) -> Expr {
    return t.residual ? t.x.element(at) + t.residual->element(at) : t.x.element(at);
  };
  const auto load = [&](const Expr& part) {
    tiling.each(m, part, [&](const Spot& at) { x.element(at.held) = read(at.element); });
  };

  const Moments moments(tiling, m, t.beta.has_value());
  moments.find(read, [&] {
    for (const Expr part : serial(tiling.parts())) {
      load(part);
      moments.add(part, x);
    }
  });
  const Buffer mean = tiling.for_each_row("mean");
  const Buffer scale = tiling.for_each_row("scale");
  for (const Expr r : parallel(tiling.tile.rows)) {
    mean(r) = moments.mean(r);
    scale(r) = rsqrt(moments.variance(r) + eps);
  }
  go_back(tiling, load, [&](const Expr& part) {
    tiling.each(m, part, [&](const Spot& at) {
      const Expr normal = (x.element(at.held) - mean(at.row)) * scale(at.row);
      t.y.element(at.element) = t.beta ? normal * t.gamma.element(at.weight) + t.beta->element(at.weight)
                                       : normal * t.gamma.element(at.weight);
      if (t.h) t.h->element(at.element) = x.element(at.held);
    });
  });
}

// With g = d_y gamma, and n for the normalised row:  d_x = (g - mean(g) - n mean(g n)) / deviation.
// Each point takes many rows, and keeps its own sums for d_gamma and d_beta. A second launch adds those up.
void differentiate(Kernel& k, const Tiling& tiling, const NormGradients& t, std::string_view arch) {
  const Expr eps = declare_eps(k);
  const auto& [rows, tile, grid] = tiling;
  const int64_t most_points = resident_points(grid, arch);
  const Expr points = min(tiling.row_tiles(), most_points);
  const bool has_parts = !fits(tile, t.gamma.shape());
  std::vector<Buffer> results = {t.d_gamma};
  if (t.d_beta) results.push_back(*t.d_beta);
  const Buffer partial = k.workspace("partial", f32, {std::ssize(results), points, rows.lines, rows.width},
                                     {.zeroed = has_parts});

  const Expr point = k.grid(points, grid);
  const Buffer x = tiling.fragment(t.x.dtype(), "x_tile");
  const Buffer d_y = tiling.fragment(t.x.dtype(), "d_y_tile");
  std::vector<Buffer> sums = {tiling.fragment(f32, "d_gamma_sums")};
  if (t.d_beta) sums.push_back(tiling.fragment(f32, "d_beta_sums"));
  const auto post_sums = [&](const Expr& part) {
    for (int64_t which = 0; which < std::ssize(sums); ++which) {
      const Buffer total = alloc_fragment(f32, {tile.lines, tile.columns}, "total");
      const Expr across = ceildiv(rows.width, tile.columns);
      const Buffer place =
          partial(which, point, block(part / across, tile.lines), block(part % across, tile.columns));
      if (has_parts) copy(place, total);
      reduce_sum(sums[which], total, 0, {.clear = !has_parts});
      copy(total, place);
      clear(sums[which]);
    }
  };
  for (const Buffer& sum : sums) clear(sum);
  for (const Expr turn : pipelined(ceildiv(tiling.row_tiles() - point, points))) {
    const Expr m = turn * points + point;
    const auto load = [&](const Expr& part) {
      tiling.each(m, part, [&](const Spot& at) {
        x.element(at.held) = t.x.element(at.element);
        d_y.element(at.held) = t.d_y.element(at.element);
      });
    };
    const auto g = [&](const Spot& at) {
      return cast(f32, d_y.element(at.held)) * t.gamma.element(at.weight);
    };

    const Moments moments(tiling, m, t.d_beta.has_value());
    const Buffer g_sum = tiling.for_each_row("g_sum");
    const Buffer product_sum = tiling.for_each_row("product_sum");
    moments.find([&](const Index& at) -> Expr { return t.x.element(at); },
                 [&] {
                   clear(g_sum);
                   clear(product_sum);
                   for (const Expr part : serial(tiling.parts())) {
                     load(part);
                     const Buffer g_terms = tiling.fragment(f32, "g_terms");
                     const Buffer products = tiling.fragment(f32, "products");
                     moments.add(part, x, [&](const Spot& at, const Expr& deviation) {
                       const Expr term = g(at);
                       if (t.d_beta) g_terms.element(at.held) = term;
                       products.element(at.held) = term * deviation;
                     });
                     if (t.d_beta) reduce_sum(g_terms, g_sum, {1, 2}, {.clear = false});
                     reduce_sum(products, product_sum, {1, 2}, {.clear = false});
                   }
                 });
    go_back(tiling, load, [&](const Expr& part) {
      tiling.each(m, part, [&](const Spot& at) {
        const Expr r = at.row;
        // With an eps of 0, a row past the end would give NaN.
        const Expr scale = if_then_else(m * tile.rows + r < rows.count, rsqrt(moments.variance(r) + eps), 0);
        const Expr normal = (x.element(at.held) - moments.mean(r)) * scale;
        const Expr slope = (product_sum(r) - moments.shift(r) * g_sum(r)) * scale * tiling.share();
        const Expr d_x = (g(at) - g_sum(r) * tiling.share() - normal * slope) * scale;
        t.d_x.element(at.element) = t.d_h ? d_x + t.d_h->element(at.element) : d_x;
        sums[0].element(at.held) += d_y.element(at.held) * normal;
        if (t.d_beta) sums[1].element(at.held) += d_y.element(at.held);
      });
      if (has_parts) post_sums(part);
    });
  }
  if (!has_parts) post_sums(0);

  const int64_t columns = std::max<int64_t>(power_of_two_for(8192 / most_points, 1024), 8);
  auto [n, line, which] = k.grid(ceildiv(rows.width, columns), rows.lines, std::ssize(results));
  const Buffer total = alloc_fragment(f32, {columns}, "total");
  const Buffer terms = alloc_fragment(f32, {most_points, columns}, "terms");
  copy(partial(which, range(0, most_points), line, block(n, columns)), terms);
  reduce_sum(terms, total, 0);
  for (int64_t result = 0; result < std::ssize(results); ++result) {
    when(which == result, [&] {
      for (const Expr j : parallel(columns))
        results[result].element(rows.locate(0, line, n * columns + j).weight) = total(j);
    });
  }
}

}  // namespace tl::kernels
