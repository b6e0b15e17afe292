// Keys compiled code, and keeps it in memory and on disk.
#include "runtime/jit/cache/cache.h"

#include <algorithm>
#include <deque>

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/SHA256.h"
#include "runtime/jit/compile/build_id.h"
#include "runtime/jit/compile/nvrtc.h"
#include "runtime/launcher/support/fail.h"

namespace tlc {
namespace {

constexpr size_t kVariantsInMemory = 32;
constexpr size_t kVariantsInEntry = 16;

// The variants that the process has used last, for programs that are built again.
class Recent {
 public:
  SharedBinary find(const std::string& key, const Specialization& wanted) {
    const std::scoped_lock lock(mutex_);
    const auto found = std::ranges::find_if(
        items_, [&](const auto& item) { return item.first == key && wanted.gives(item.second->plan); });
    if (found == items_.end()) return nullptr;
    std::rotate(items_.begin(), found, found + 1);
    return items_.front().second;
  }

  void add(const std::string& key, const SharedBinary& binary) {
    const std::scoped_lock lock(mutex_);
    items_.emplace_front(key, binary);
    if (items_.size() > kVariantsInMemory) items_.pop_back();
  }

 private:
  std::mutex mutex_;
  std::deque<std::pair<std::string, SharedBinary>> items_;
};

// Never destroyed, since a thread may still be compiling at exit.
Recent& recent() {
  static auto* const kRecent = new Recent;
  return *kRecent;
}

std::string own_build() { return build_id(reinterpret_cast<const void*>(&own_build)); }

}  // namespace

std::string cache_key(std::string_view tools, const tl::Program& program,
                      const Specialization& specialization) {
  std::string layouts = specialization.wide ? "wide" : "narrow";
  for (const plan::Facts& facts : specialization.facts) layouts += fmt::format(" {}", facts.contiguous_dim);
  llvm::SHA256 hash;
  for (const std::string_view part : std::initializer_list<std::string_view>{
           tools, specialization.target, layouts, program.origin, program.tile_ir}) {
    hash.update(fmt::format("{}:", part.size()));
    hash.update(part);
  }
  return llvm::toHex(hash.final(), /*LowerCase=*/true);
}

Cache::Cache(const tl::CacheOptions& options) {
  if (options.enabled) folder_.emplace(options);
}

SharedBinary Cache::get(const tl::Program& program, const Specialization& wanted,
                        const std::function<Binary()>& compile) {
  if (!folder_) return counted(&tl::CodeSources::compiler, std::make_shared<Binary>(compile()));
  const std::string key = cache_key(own_build() + " " + nvrtc_identity(), program, wanted);
  // A program that is given another folder expects to fill it.
  const std::string place = (folder_->is_on() ? folder_->path().string() : "") + key;
  if (SharedBinary binary = recent().find(place, wanted))
    return counted(&tl::CodeSources::memory_cache, binary);
  for (const SharedBinary& binary : read(key)) {
    if (!wanted.gives(binary->plan)) continue;
    recent().add(place, binary);
    return counted(&tl::CodeSources::disk_cache, binary);
  }
  const SharedBinary binary = std::make_shared<Binary>(compile());
  recent().add(place, binary);
  write(key, binary);
  return counted(&tl::CodeSources::compiler, binary);
}

CacheEntry Cache::read(const std::string& key) {
  if (!folder_->is_on()) return {};
  try {
    const std::optional<std::string> contents = folder_->read(key);
    return contents ? read_entry(key, *contents) : CacheEntry();
  } catch (const tl::Error& error) {
    warn(error.what());
    return {};
  }
}

// Of two processes that add to an entry at once, one loses its variant, and compiles it again another day.
void Cache::write(const std::string& key, const SharedBinary& binary) {
  if (!folder_->is_on()) return;
  if (own_build().empty()) return warn("tlc was linked without --build-id, so its code could be mistaken");
  const std::scoped_lock lock(writing_);
  CacheEntry entry = {binary};
  for (const SharedBinary& other : read(key))
    if (entry.size() < kVariantsInEntry && other->plan != binary->plan) entry.push_back(other);
  try {
    folder_->write(key, write_entry(key, entry));
  } catch (const tl::Error& error) {
    warn(error.what());
  }
}

void Cache::warn(std::string_view problem) {
  const std::scoped_lock lock(mutex_);
  warnings_ = {{.severity = tl::Diagnostic::Severity::warning,
                .text = fmt::format("warning: compiled code is not kept on disk: {}", problem)}};
}

SharedBinary Cache::counted(int64_t tl::CodeSources::* source, SharedBinary binary) {
  const std::scoped_lock lock(mutex_);
  ++(sources_.*source);
  return binary;
}

std::vector<tl::Diagnostic> Cache::warnings() const {
  const std::scoped_lock lock(mutex_);
  return warnings_;
}

tl::CodeSources Cache::sources() const {
  const std::scoped_lock lock(mutex_);
  return sources_;
}

}  // namespace tlc
