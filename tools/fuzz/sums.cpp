#include "tools/fuzz/sums.h"

#include <algorithm>
#include <bit>

namespace tlc::fuzz {
namespace {

// A factor's finite elements as centres and radii, in which a product is a few multiplications.
struct Line {
  struct Element {
    double centre = 0;
    double radius = 0;
    double magnitude = 0;
    double weight = 0;
  };
  std::vector<Element> finite;  // zeros in the place of the others
  std::vector<int64_t> others;
  std::span<const Enclosure> elements;
};

// Tensor cores align a product by its factors' exponents, and a subnormal's is that of the least normal
// number.
std::vector<Line> lines_of(const Factor& factor, double least_weight) {
  std::vector<Line> lines(factor.elements.size() / factor.depth);
  for (size_t index = 0; index < lines.size(); ++index) {
    Line& line = lines[index];
    line.elements = std::span(factor.elements).subspan(index * factor.depth, factor.depth);
    line.finite.resize(factor.depth);
    for (int64_t k = 0; k < factor.depth; ++k) {
      const Enclosure& x = line.elements[k];
      if (x.is_finite())
        line.finite[k] = {(x.low + x.high) / 2, (x.high - x.low) / 2, x.magnitude(),
                          std::max(x.magnitude(), least_weight)};
      else
        line.others.push_back(k);
    }
  }
  return lines;
}

void add_products(const Line& a, const Line& b, Sum& sum) {
  int64_t count = std::ssize(a.finite);
  const auto add_other = [&](int64_t k) {
    if (!sum.is_nan()) sum.add(image(std::multiplies(), a.elements[k], b.elements[k]));
    --count;
  };
  for (const int64_t k : a.others) add_other(k);
  for (const int64_t k : b.others)
    if (a.elements[k].is_finite()) add_other(k);

  double centre = 0;
  double radius = 0;
  double mass = 0;
  double weight = 0;
  for (size_t k = 0; k < a.finite.size(); ++k) {
    const Line::Element& x = a.finite[k];
    const Line::Element& y = b.finite[k];
    centre += x.centre * y.centre;
    radius += x.radius * y.magnitude + std::abs(x.centre) * y.radius;
    mass += x.magnitude * y.magnitude;
    weight += x.weight * y.weight;
  }
  sum.add({centre - radius, centre + radius, mass, mass == 0 ? 0 : weight}, count);
}

double as_tf32(double x) {
  constexpr uint32_t kDropped = (1U << 13) - 1;
  return std::bit_cast<float>(std::bit_cast<uint32_t>(static_cast<float>(x)) & ~kDropped);
}

}  // namespace

Adder Adder::of(DType dtype) { return {dtype, is_float(dtype) ? format_of(dtype).epsilon() / 2 : 0}; }

void Sum::add(const Enclosure& term, double weight) {
  if (term.nan) others_.add(NAN);
  for (const double infinity : {-INFINITY, INFINITY})
    if (term.contains(infinity)) others_.add(infinity);
  never_positive_ |= term.high == -INFINITY;
  never_negative_ |= term.low == INFINITY;
  // Towards an infinite end the total is unbounded anyway, and the other end bounds it the other way.
  const double low = std::isfinite(term.low) ? term.low : std::isfinite(term.high) ? term.high : 0;
  const double high = std::isfinite(term.high) ? term.high : low;
  add({low, high, term.magnitude(), std::max(term.magnitude(), weight)}, 1);
}

void Sum::add(const Totals& terms, int64_t count) {
  finite_.low += terms.low;
  finite_.high += terms.high;
  finite_.mass += terms.mass;
  finite_.weight += terms.weight;
  count_ += count;
}

Enclosure Sum::total(const Adder& adder) const {
  const auto [low, high, mass, weight] = finite_;
  if (!is_float(adder.dtype))
    return mass < 0x1p52 ? fitted({low, high}, adder.dtype) : Enclosure::anything(adder.dtype);
  if (is_nan()) return Enclosure::of(NAN);

  constexpr double kOwnErrors = 1 + 0x1p-20;  // of these doubles
  const auto additions = static_cast<double>(count_ - 1);
  const double growth = kOwnErrors * std::expm1(additions * std::log1p(adder.relative));
  // A product that is fused into the sum may be finer than the least subnormal.
  const double least = adder.absolute + double{FLT_TRUE_MIN} / 2;
  const double error = weight == 0 ? 0 : growth * weight + (1 + growth) * additions * least;

  // The greatest partial sum has all the positive terms and no other. A hair of the mass covers what the
  // doubles lose when it cancels.
  const double greatest = format_of(adder.dtype).greatest;
  const auto overflows = [&](double signed_sum) {
    const double own = ((1 + 0x1p-40) * finite_.mass + signed_sum) / 2;
    return (adder.regroups ? finite_.weight : own) * (1 + growth) > greatest;
  };
  const bool reaches_up = others_.high == INFINITY || overflows(high);
  const bool reaches_down = others_.low == -INFINITY || overflows(-low);
  Enclosure result = {.nan = others_.nan || (reaches_up && reaches_down)};
  if (reaches_up && !never_positive_) result.add(INFINITY);
  if (reaches_down && !never_negative_) result.add(-INFINITY);
  if (never_positive_ || never_negative_) return result;
  // An adder that truncates may stop at the greatest number.
  result.add(fitted({std::min(low - error, greatest), std::max(high + error, -greatest)}, adder.dtype));
  if (result.low <= 0 && result.high >= 0) result.add({-0.0, 0.0});
  return result;
}

Adder add_products(Factor a, Factor b, DType dtype, bool tf32, bool on_tensor_cores, std::span<Sum> sums) {
  if (tf32) {
    for (Factor* factor : {&a, &b})
      for (Enclosure& x : factor->elements) x = image(as_tf32, x);
  }
  const double least_weight = on_tensor_cores && is_float(dtype) ? format_of(dtype).least_normal() : 0;
  const std::vector<Line> columns = lines_of(b, least_weight);
  auto sum = sums.begin();
  for (const Line& row : lines_of(a, least_weight))
    for (const Line& column : columns) add_products(row, column, *sum++);

  if (!is_float(dtype)) return Adder::of(tl::i32);
  // Tensor cores cut each term of a group at the last place of the greatest, and then the group's sum. They
  // keep 13 bits of fraction for 8-bit floats. Ordinary arithmetic rounds a product and a sum.
  constexpr double kCutsPerTerm = 1.5;
  const double last_place = on_tensor_cores && is_fp8(dtype) ? 0x1p-13 : FLT_EPSILON;
  return {tl::f32, on_tensor_cores ? kCutsPerTerm * last_place : last_place,
          kCutsPerTerm * last_place * FLT_MIN};
}

}  // namespace tlc::fuzz
