// The parameters and checks that the shipped programs have in common.
#pragma once

#include <algorithm>

#include "tl/dsl.h"
#include "tl/kernels.h"

namespace tl::kernels {

// An integer of 32 bits.
int read_count(Parameters& parameters, const std::string& name, int fallback = 0);

// The enumerator whose name, among `names` in their order, the parameter has.
template <class Enum>
Enum read_enum(Parameters& parameters, const std::string& name, const std::vector<std::string>& names,
               Enum fallback = {}) {
  const std::string chosen = parameters.choice(name, names, names.at(static_cast<size_t>(fallback)));
  return static_cast<Enum>(std::ranges::find(names, chosen) - names.begin());
}

GridOptions read_grid(Parameters& parameters);
Schedule read_schedule(Parameters& parameters);
RetentionConfig read_retention(Parameters& parameters);

// These throw an Error that names the program and the parameter.
void demand_float(const char* program, DType dtype, bool allow_f32);
void demand_positive(const char* program, std::initializer_list<std::pair<const char*, int64_t>> values);
void demand_valid(const char* program, const RetentionConfig& config);

}  // namespace tl::kernels
