// The parameters and checks that the shipped programs have in common.
#pragma once

#include "tl/dsl.h"
#include "tl/kernels.h"

namespace tl::kernels {

GridOptions read_grid(Parameters& parameters);
Schedule read_schedule(Parameters& parameters);
RetentionConfig read_retention(Parameters& parameters);

// These throw an Error that names the program and the parameter.
void demand_float(const char* program, DType dtype, bool allow_f32);
void demand_positive(const char* program, std::initializer_list<std::pair<const char*, int64_t>> values);
void demand_valid(const char* program, const RetentionConfig& config);

}  // namespace tl::kernels
