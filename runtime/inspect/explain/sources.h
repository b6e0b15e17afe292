// The user's files that an explanation refers to.
#pragma once

#include <nlohmann/json.hpp>

#include "compiler/emit/source_lines.h"

namespace tlc::explain {

using Json = nlohmann::json;

// llvm::is_contained would call Json::contains, which looks for a key.
inline bool has(const Json& list, const Json& entry) { return llvm::find(list, entry) != list.end(); }
inline void add_once(Json& list, Json entry) {
  if (!has(list, entry)) list.push_back(std::move(entry));
}

// The lines of the file that a location names. Throws tl::Error, with the reason, if it may not be quoted.
std::vector<std::string> read_source(const std::string& name);

class Sources {
 public:
  // [number of the file, line], or null.
  Json at(mlir::FileLineColLoc origin);
  Json at(Operation* op) { return at(origin_of(op->getLoc())); }

  [[nodiscard]] ArrayRef<mlir::StringAttr> names() const { return names_.getArrayRef(); }
  // Each file's path, and its lines or why they are missing.
  [[nodiscard]] Json quote() const;

 private:
  llvm::SetVector<mlir::StringAttr> names_;
};

}  // namespace tlc::explain
