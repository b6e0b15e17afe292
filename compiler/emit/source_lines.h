// Generated text that remembers which line of the user's program each of its lines comes from.
#pragma once

#include "compiler/mlir.h"

namespace tlc {

// Null if the location names no line.
inline mlir::FileLineColLoc origin_of(Location location) {
  return location->findInstanceOf<mlir::FileLineColLoc>();
}

using Origins = SmallVector<mlir::FileLineColLoc, 0>;

struct Listing {
  struct Line {
    std::string text;
    mlir::FileLineColLoc origin;  // may be null
    Origins parts;                // of the expressions that are written out in it
  };

  // `text` may have several lines.
  void add(StringRef text, mlir::FileLineColLoc origin = {});

  [[nodiscard]] std::string text() const;
  // With a #line before each line, from which NVRTC makes the line table.
  [[nodiscard]] std::string text_with_directives() const;

  std::vector<Line> lines;
};

// A source file's name in that table.
std::string path_in_line_table(StringRef file);

}  // namespace tlc
