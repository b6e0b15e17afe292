// Measures MLIR text in one pass over its tokens.
#include "runtime/jit/compile/text_limits.h"

#include <tl/runtime.h>

#include <algorithm>
#include <unordered_map>

#include "runtime/launcher/support/fail.h"

namespace tlc {
namespace {

constexpr size_t kMaxNumberLength = 128;
constexpr std::string_view kOpeners = "([{<";
constexpr std::string_view kClosers = ")]}>";
// Their parsers recurse without brackets, or allocate what the text asks for.
constexpr auto kForeignKeywords =
    std::to_array<std::string_view>({"affine_map", "affine_set", "dense", "dense_resource", "sparse"});

bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }

bool is_word(char letter) {
  return is_digit(letter) || (letter >= 'a' && letter <= 'z') || (letter >= 'A' && letter <= 'Z') ||
         letter == '_' || letter == '.' || letter == '$';
}

class Scanner {
 public:
  Scanner(std::string_view text, std::string_view origin) : text_(text), origin_(origin) {}

  void scan() {
    while (position_ < text_.size()) {
      const size_t start = position_;
      const std::string_view token = next();
      if (token == "\n") {
        if (brackets_.empty() && defining_ != nullptr && has_value_) defining_ = nullptr;
      } else if (token != " " && token != "=" && !token.starts_with("//")) {
        has_value_ = token != "->";
        measure(token, start);
      }
    }
  }

 private:
  // An alias with the aliases in it expanded.
  struct Expansion {
    size_t depth = 0;
    int64_t bytes = 0;
  };

  std::string_view next() {
    const size_t start = position_++;
    const char first = text_[start];
    if (first == '"') {
      while (position_ < text_.size() && text_[position_] != '"' && text_[position_] != '\n')
        position_ += text_[position_] == '\\' ? 2 : 1;
      ++position_;
    } else if (text_.substr(start, 2) == "//") {
      position_ = text_.find_first_of("\r\n", start);
    } else if (text_.substr(start, 2) == "->") {
      ++position_;
    } else if (is_word(first) || first == '#' || first == '!' || first == '%') {
      while (position_ < text_.size() && is_word(text_[position_])) ++position_;
    }
    position_ = std::min(position_, text_.size());
    return text_.substr(start, position_ - start);
  }

  void measure(std::string_view token, size_t start) {
    Expansion expansion{.bytes = std::ssize(token)};
    if (kOpeners.find(token[0]) != std::string_view::npos) {
      brackets_.push_back(kClosers[kOpeners.find(token[0])]);
    } else if (!brackets_.empty() && token[0] == brackets_.back()) {
      brackets_.pop_back();
    } else if (token[0] == '#' || token[0] == '!') {
      const size_t after = text_.find_first_not_of(" \t\r\n", position_);
      if (brackets_.empty() && after != std::string_view::npos && text_[after] == '=') {
        defining_ = &aliases_[token];
        has_value_ = false;
        return;
      }
      if (const auto alias = aliases_.find(token); alias != aliases_.end()) expansion = alias->second;
    } else if (is_digit(token[0]) && token.size() > kMaxNumberLength) {
      refuse(start, fmt::format("a number has {} digits; the limit is {}", token.size(), kMaxNumberLength));
    } else if (std::ranges::find(kForeignKeywords, token) != kForeignKeywords.end()) {
      refuse(start, fmt::format("tile IR has no '{}' attributes", token));
    }
    const size_t depth = brackets_.size() + expansion.depth;
    if (depth > tl::kMaxTileIrNesting)
      refuse(start, fmt::format("the text nests deeper than the limit of {}", tl::kMaxTileIrNesting));
    if (defining_ == nullptr) return;
    *defining_ = {.depth = std::max(defining_->depth, depth), .bytes = defining_->bytes + expansion.bytes};
    if (defining_->bytes > tl::kMaxTileIrBytes)
      refuse(start, fmt::format("an alias expands past the limit of {} MiB", tl::kMaxTileIrBytes >> 20));
  }

  [[noreturn]] void refuse(size_t position, const std::string& problem) const {
    throw_error("{}:{}: error: {}", origin_, 1 + std::ranges::count(text_.substr(0, position), '\n'),
                problem);
  }

  std::string_view text_;
  std::string_view origin_;
  size_t position_ = 0;
  std::string brackets_;  // the closer of each open one
  std::unordered_map<std::string_view, Expansion> aliases_;
  Expansion* defining_ = nullptr;
  bool has_value_ = false;  // whether the definition could end here
};

}  // namespace

void check_text_size(int64_t bytes, std::string_view origin) {
  if (bytes > tl::kMaxTileIrBytes) {
    throw_error("{}: error: the tile IR has {} bytes; the limit is {} MiB", origin, bytes,
                tl::kMaxTileIrBytes >> 20);
  }
}

void check_text_limits(std::string_view text, std::string_view origin) {
  check_text_size(std::ssize(text), origin);
  if (text.starts_with("ML\xefR") || text.find('\0') != std::string_view::npos)
    throw_error("{}: error: this is not UTF-8 text; tlc reads tile IR as text, not as bytecode", origin);
  Scanner(text, origin).scan();
}

}  // namespace tlc
