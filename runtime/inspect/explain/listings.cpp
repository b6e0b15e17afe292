// Finds the source line of each line of printed IR and of PTX.
#include "runtime/inspect/explain/listings.h"

#include "llvm/ADT/StringExtras.h"
#include "mlir/IR/AsmState.h"

namespace tlc::explain {
namespace {

// Of the characters that a line table's paths may have, PTX escapes only those beyond ASCII.
std::string as_in_ptx(StringRef path) {
  std::string text;
  for (const char c : path)
    text += llvm::isPrint(c) ? std::string(1, c) : fmt::format("\\{:03o}", static_cast<unsigned char>(c));
  return text;
}

unsigned take_number(StringRef& text) {
  unsigned number = 0;
  text = text.ltrim();
  text.consumeInteger(10, number);
  return number;
}

unsigned number_at(StringRef text) { return take_number(text); }

// From the lines `.file 1 "path"`.
std::map<unsigned, mlir::StringAttr> file_numbers(StringRef ptx, ArrayRef<mlir::StringAttr> files) {
  llvm::StringMap<mlir::StringAttr> by_path;
  for (const mlir::StringAttr file : files) by_path.try_emplace(as_in_ptx(path_in_line_table(file)), file);
  std::map<unsigned, mlir::StringAttr> numbers;
  for (StringRef line : llvm::split(ptx, '\n')) {
    if (!line.consume_front("\t.file")) continue;
    const unsigned number = take_number(line);
    numbers[number] = by_path.lookup(line.split('"').second.split('"').first);
  }
  return numbers;
}

}  // namespace

Listing list_ir(Operation* op) {
  const auto flags = mlir::OpPrintingFlags().assumeVerified();
  mlir::AsmState::LocationMap places;
  mlir::AsmState state(op, flags, &places);
  std::string text;
  llvm::raw_string_ostream stream(text);
  op->print(stream, state);
  Listing listing;
  listing.add(StringRef(text).rtrim());
  op->walk([&](Operation* inner) {
    if (const auto place = places.find(inner); place != places.end())
      listing.lines.at(place->second.first - 1).origin = origin_of(inner->getLoc());
  });
  return listing;
}

Listing list_ptx(StringRef ptx, ArrayRef<mlir::StringAttr> files) {
  std::map<unsigned, mlir::StringAttr> numbers = file_numbers(ptx, files);
  Listing listing;
  mlir::FileLineColLoc origin;
  for (const StringRef line : llvm::split(ptx, '\n')) {
    StringRef code = line.trim();
    if (code.starts_with(".file")) break;
    if (code.consume_front(".loc\t")) {
      // Code from a wrapper names its caller next.
      if (!numbers[number_at(code)]) code = code.split("inlined_at").second;
      const mlir::StringAttr file = numbers[take_number(code)];
      const unsigned number = take_number(code);
      if (file) origin = number > 0 ? mlir::FileLineColLoc::get(file, number, 0) : nullptr;
    } else if (!code.empty() && !code.starts_with("//")) {
      if (line == "}") origin = nullptr;
      listing.add(line, code.ends_with(":") || code.starts_with(".") ? nullptr : origin);
    }
  }
  return listing;
}

}  // namespace tlc::explain
