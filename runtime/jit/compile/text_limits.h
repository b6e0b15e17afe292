// Refuses text that would exhaust the stack, the memory or the patience of MLIR's recursive parser.
#pragma once

#include <cstdint>
#include <string_view>

namespace tlc {

void check_text_size(int64_t bytes, std::string_view origin);
// Size and nesting, both counted with aliases expanded, and constructs that tile IR has no use for.
void check_text_limits(std::string_view text, std::string_view origin);

}  // namespace tlc
