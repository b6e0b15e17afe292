#include "runtime/jit/cache/objects.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/BLAKE3.h"
#include "runtime/jit/compile/build_id.h"
#include "runtime/launcher/dispatch/container.h"
#include "runtime/launcher/support/fail.h"
#include "runtime/launcher/support/files.h"

namespace tlc {
namespace {

namespace fs = std::filesystem;

// The sections are the key and the object, and then the name and the hash of each source.
constexpr ContainerKind kObject{.magic = "TLCOBJCT", .version = 1, .name = "cache entry"};

std::string hash_of(std::string_view text) {
  return llvm::toHex(llvm::BLAKE3::hash(llvm::arrayRefFromStringRef(text)), /*LowerCase=*/true);
}

std::string hash_of_file(const std::string& path) {
  InputFile file(path);
  return hash_of(file.read(file.size()));
}

}  // namespace

ObjectCache::ObjectCache(const std::string& file, const std::vector<std::string>& compiler) {
  std::error_code ignored;
  std::vector<std::string> parts = {build_id(reinterpret_cast<const void*>(&hash_of)), file,
                                    fs::current_path(ignored)};
  if (parts.front().empty()) return;
  for (const char* name : {"PATH", "CPATH", "CPLUS_INCLUDE_PATH"}) {
    const char* value = std::getenv(name);
    parts.emplace_back(value != nullptr ? value : "");
  }
  parts.insert(parts.end(), compiler.begin(), compiler.end());
  key_ = hash_of(pack(kObject, parts));
}

std::optional<CompiledSource> ObjectCache::find() const try {
  const std::optional<std::string> contents =
      folder_.is_on() && !key_.empty() ? folder_.read(key_) : std::nullopt;
  if (!contents) return std::nullopt;
  const std::vector<std::string_view> sections = unpack(kObject, *contents);
  if (sections.size() < 2 || sections[0] != key_) return std::nullopt;
  CompiledSource compiled = {.object = std::string(sections[1])};
  for (size_t place = 2; place + 1 < sections.size(); place += 2)
    if (hash_of_file(compiled.sources.emplace_back(sections[place])) != sections[place + 1])
      return std::nullopt;
  return compiled;
} catch (const tl::Error&) {
  return std::nullopt;
}

void ObjectCache::add(const CompiledSource& compiled) const try {
  if (!folder_.is_on() || key_.empty()) return;
  std::vector<std::string> sections = {key_, compiled.object};
  for (const std::string& source : compiled.sources) {
    sections.insert(sections.end(), {source, hash_of_file(source)});
    // The compiler may have read what it held before.
    if (std::error_code error; fs::last_write_time(source, error) >= start_ || error) return;
  }
  folder_.write(key_, pack(kObject, sections));
} catch (const tl::Error&) {
  return;
}

}  // namespace tlc
