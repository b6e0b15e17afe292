#include "compiler/errata/ptx.h"

#include "llvm/ADT/StringExtras.h"

namespace tlc::ptx {
namespace {

// Takes the statement's labels. If it is an instruction, fills that in too.
bool read(StringRef statement, Instruction& instruction) {
  StringRef word;
  while (true) {
    std::tie(word, statement) = llvm::getToken(statement, " \t{}");
    if (word.ends_with(":"))
      instruction.labels.push_back(word.drop_back());
    else if (word.starts_with("@"))
      instruction.is_predicated = true;
    else
      break;
  }
  if (word.empty() || word.starts_with(".")) return false;
  instruction.opcode = word;
  statement = statement.ltrim();
  if (!statement.starts_with("[")) {
    const auto [first, rest] = statement.split(statement.starts_with("{") ? '}' : ',');
    llvm::SplitString(first, instruction.results, " \t,{|");
    statement = rest;
  }
  llvm::SplitString(statement, instruction.operands, " \t,{}");
  return true;
}

}  // namespace

std::vector<Function> functions_of(StringRef text) {
  std::vector<Function> functions;
  for (const StringRef body : llvm::split(text, ".entry ")) {
    Function& function = functions.emplace_back();
    Instruction next;
    for (const StringRef line : llvm::split(body, '\n'))
      for (const StringRef statement : llvm::split(line.split("//").first, ';'))
        if (read(statement, next)) function.push_back(std::exchange(next, {}));
  }
  return functions;
}

}  // namespace tlc::ptx
