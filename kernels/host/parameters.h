// The parameters and checks that the shipped programs have in common.
#pragma once

#include <algorithm>
#include <numbers>

#include "tl/dsl.h"
#include "tl/kernels.h"

namespace tl::kernels {

// An integer of 32 bits.
int read_count(Parameters& parameters, const std::string& name, int fallback = 0);

template <class Enum, size_t N>
const char* name_of(Enum value, const std::array<const char*, N>& names) {
  return names.at(static_cast<size_t>(value));
}

// The enumerator whose name, among `names` in their order, the parameter has.
template <class Enum, size_t N>
Enum read_enum(Parameters& parameters, const std::string& name, const std::array<const char*, N>& names,
               Enum fallback = {}) {
  const std::string chosen = parameters.choice(name, {names.begin(), names.end()}, name_of(fallback, names));
  return static_cast<Enum>(std::ranges::find(names, chosen) - names.begin());
}

inline std::string_view name_of(LogBase base) { return base == LogBase::two ? "2" : "e"; }
inline Expr in_base(const Expr& natural_logarithm, LogBase base) {
  return base == LogBase::e ? natural_logarithm : natural_logarithm * std::numbers::log2e;
}
// Without a fallback, `base` must be given.
LogBase read_base(Parameters& parameters, const std::optional<std::string>& fallback = std::nullopt);
GridOptions read_grid(Parameters& parameters);
Schedule read_schedule(Parameters& parameters);

// Tile sides: the least power of two that covers `extent`, up to `most`, and the least multiple that does.
int64_t power_of_two_for(int64_t extent, int64_t most);
inline int64_t round_up(int64_t extent, int64_t step) { return ceildiv(extent, step) * step; }

// Some targets have 99 KiB, and the others 163 or more.
inline bool has_little_shared_memory(const std::string& arch) { return max_shared_bytes(arch) < 128 << 10; }

// These throw an Error that names the program and the parameter.
void demand_float(const char* program, DType dtype, bool allow_f32);
void demand_float_type(const char* program, const char* parameter, DType dtype);
// Gives back a type that is i32 or i64.
DType index_type(const char* program, const std::string& tensor, DType dtype);
void demand_positive(const char* program, std::initializer_list<std::pair<const char*, int64_t>> values);

}  // namespace tl::kernels
