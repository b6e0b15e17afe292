#include "kernels/host/parameters.h"

#include <utility>

namespace tl::kernels {
namespace {

std::optional<bool> read_switch(Parameters& parameters, const std::string& name) {
  const std::string value = parameters.choice(name, {"auto", "true", "false"}, "auto");
  return value == "auto" ? std::nullopt : std::optional(value == "true");
}

}  // namespace

int read_count(Parameters& parameters, const std::string& name, int fallback) {
  const int64_t count = parameters.integer(name, fallback);
  if (!std::in_range<int>(count))
    throw Error("parameter " + name + " is out of range: " + std::to_string(count));
  return static_cast<int>(count);
}

LogBase read_base(Parameters& parameters, const std::optional<std::string>& fallback) {
  return parameters.choice("base", {"2", "e"}, fallback) == "2" ? LogBase::two : LogBase::e;
}

GridOptions read_grid(Parameters& parameters) {
  GridOptions grid;
  for (const auto& [name, field] : kGridCounts) grid.*field = read_count(parameters, name);
  if (const int group = read_count(parameters, "group"); group != 0) grid.group = group;
  const std::string persistence =
      parameters.choice("persistence", {"auto", "off", "round_robin", "queue"}, "auto");
  if (persistence == "off") grid.persistence = Persistence::off;
  if (persistence == "round_robin") grid.persistence = Persistence::round_robin;
  if (persistence == "queue") grid.persistence = Persistence::queue;
  for (const auto& [name, field] : kGridSwitches) grid.*field = read_switch(parameters, name);
  return grid;
}

Schedule read_schedule(Parameters& parameters) {
  return {.num_stages = read_count(parameters, "num_stages"), .grid = read_grid(parameters)};
}

int64_t power_of_two_for(int64_t extent, int64_t most) {
  int64_t side = 1;
  while (side < extent && 2 * side <= most) side *= 2;
  return side;
}

void demand_float(const char* program, DType dtype, bool allow_f32) {
  if (dtype == f16 || dtype == bf16 || (dtype == f32 && allow_f32)) return;
  throw Error(std::string(program) + ": dtype, the type of the inputs, must be " +
              (allow_f32 ? "f16, bf16 or f32" : "f16 or bf16"));
}

void demand_float_type(const char* program, const char* parameter, DType dtype) {
  if (dtype == f16 || dtype == bf16 || dtype == f32) return;
  throw Error(std::string(program) + ": " + parameter + " must be f16, bf16 or f32, not " +
              std::string(dtype_name(dtype)));
}

DType index_type(const char* program, const std::string& tensor, DType dtype) {
  if (dtype == i32 || dtype == i64) return dtype;
  throw Error(std::string(program) + ": '" + tensor + "' must be i32 or i64, not " +
              std::string(dtype_name(dtype)));
}

void demand_positive(const char* program, std::initializer_list<std::pair<const char*, int64_t>> values) {
  for (const auto& [name, value] : values) {
    if (value < 1)
      throw Error(std::string(program) + ": " + name + " must be positive, not " + std::to_string(value));
  }
}

}  // namespace tl::kernels
