// Reads, publishes and evicts the files of the disk cache.
#include "runtime/jit/cache/folder.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <cstring>

#include "runtime/launcher/support/fail.h"
#include "runtime/launcher/support/files.h"

namespace tlc {
namespace {

namespace fs = std::filesystem;

// An entry is KEY.tlc, and is written as KEY.tlc.XXXXXX.
constexpr size_t kKeyDigits = 64;
constexpr std::string_view kExtension = ".tlc";
constexpr std::string_view kDraftSuffix = ".XXXXXX";
// A draft this old has lost its writer.
constexpr std::chrono::minutes kDraftLifetime(10);

std::string last_error() { return std::generic_category().message(errno); }

fs::path default_folder() {
  for (const auto& [variable, rest] :
       {std::pair{"TLC_CACHE_DIR", ""}, {"XDG_CACHE_HOME", "/tlc"}, {"HOME", "/.cache/tlc"}}) {
    const char* value = std::getenv(variable);
    if (value != nullptr && *value != '\0') return std::string(value) + rest;
  }
  return {};
}

int64_t default_max_bytes() {
  const char* text = std::getenv("TLC_CACHE_MB");
  if (text == nullptr || *text == '\0') return tl::kDefaultCacheBytes;
  uint32_t mebibytes = 0;
  const auto [end, error] = std::from_chars(text, text + std::strlen(text), mebibytes);
  if (error != std::errc() || *end != '\0')
    throw_error("TLC_CACHE_MB is '{}'; expected a whole number of mebibytes, or 0 for no disk cache", text);
  return int64_t{mebibytes} << 20;
}

// Its contents will run on the user's GPU.
bool is_private(const struct stat& file) {
  return file.st_uid == geteuid() && (file.st_mode & (S_IWGRP | S_IWOTH)) == 0;
}

bool write_all(int descriptor, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = ::write(descriptor, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) return false;
    bytes.remove_prefix(std::max<ssize_t>(written, 0));
  }
  return true;
}

}  // namespace

CacheFolder::CacheFolder(const tl::CacheOptions& options)
    : path_(options.folder.empty() ? default_folder() : fs::path(options.folder)),
      max_bytes_(options.max_bytes ? *options.max_bytes : default_max_bytes()) {
  if (max_bytes_ < 0) throw_error("the cache's max_bytes is {}; expected 0 or more", max_bytes_);
  // The process may change its working folder.
  std::error_code ignored;
  if (!path_.empty()) path_ = (fs::absolute(path_, ignored) / "").parent_path();
}

bool CacheFolder::check_private() const {
  struct stat folder{};
  if (stat(path_.c_str(), &folder) != 0) {
    if (errno == ENOENT) return false;
    throw_error("cannot open {}: {}", path_.string(), last_error());
  }
  if (!S_ISDIR(folder.st_mode)) throw_error("{} is not a folder", path_.string());
  if (folder.st_uid != geteuid())
    throw_error("{} belongs to another user; set TLC_CACHE_DIR", path_.string());
  if (!is_private(folder)) throw_error("other users can write to {}; chmod 700 it", path_.string());
  return true;
}

std::optional<std::string> CacheFolder::read(const std::string& key) const {
  const fs::path entry = (path_ / key).concat(kExtension);
  struct stat file{};
  if (!check_private() || lstat(entry.c_str(), &file) != 0 || !S_ISREG(file.st_mode) || !is_private(file) ||
      file.st_size > max_bytes_)
    return std::nullopt;
  utimensat(AT_FDCWD, entry.c_str(), nullptr, 0);
  try {
    InputFile input(entry);
    return input.read(input.remaining());
  } catch (const tl::Error&) {
    return std::nullopt;  // another process has just evicted or replaced it
  }
}

void CacheFolder::write(const std::string& key, std::string_view contents) const {
  if (std::ssize(contents) > max_bytes_) return;
  if (std::error_code ignored; !check_private()) {
    fs::create_directories(path_.parent_path(), ignored);
    if (mkdir(path_.c_str(), S_IRWXU) != 0 && errno != EEXIST)
      throw_error("cannot create {}: {}", path_.string(), last_error());
    std::ignore = check_private();
  }
  const std::string entry = (path_ / key).concat(kExtension);
  std::string draft = entry + std::string(kDraftSuffix);
  const int descriptor = mkostemp(draft.data(), O_CLOEXEC);
  if (descriptor == -1) throw_error("cannot write to {}: {}", path_.string(), last_error());
  // There is no fsync: the checksum finds an entry that a power cut has torn.
  std::string fault = write_all(descriptor, contents) ? "" : last_error();
  if (close(descriptor) != 0 && fault.empty()) fault = last_error();
  // A draft that is gone was cleared or evicted.
  if (fault.empty() && std::rename(draft.c_str(), entry.c_str()) != 0 && errno != ENOENT)
    fault = last_error();
  if (!fault.empty()) unlink(draft.c_str());
  trim();
  if (!fault.empty()) throw_error("cannot write to {}: {}", path_.string(), fault);
}

std::vector<CacheFolder::File> CacheFolder::files() const {
  std::vector<File> files;
  std::error_code error;
  for (fs::directory_iterator next(path_, error); !error && next != fs::end(next); next.increment(error)) {
    const std::string name = next->path().filename();
    if (name.find_first_not_of("0123456789abcdef") != kKeyDigits) continue;
    const std::string_view rest = std::string_view(name).substr(kKeyDigits);
    const bool is_draft =
        rest.starts_with(kExtension) && rest.size() == kExtension.size() + kDraftSuffix.size();
    if (rest != kExtension && !is_draft) continue;
    std::error_code no_size;
    std::error_code no_time;
    File file{.path = next->path(),
              .bytes = static_cast<int64_t>(next->file_size(no_size)),
              .used = next->last_write_time(no_time),
              .is_draft = is_draft};
    if (!no_size && !no_time) files.push_back(std::move(file));
  }
  if (error && error != std::errc::no_such_file_or_directory)
    throw_error("cannot list {}: {}", path_.string(), error.message());
  std::ranges::sort(files, std::greater(), &File::used);
  return files;
}

void CacheFolder::trim() const {
  const auto abandoned = fs::file_time_type::clock::now() - kDraftLifetime;
  int64_t room = max_bytes_;
  for (const File& file : files()) {
    const bool is_abandoned = file.is_draft && file.used < abandoned;
    if (!is_abandoned) room -= file.bytes;
    if (is_abandoned || room < 0) unlink(file.path.c_str());
  }
}

void CacheFolder::clear() const {
  if (path_.empty()) return;
  for (const File& file : files()) {
    if (unlink(file.path.c_str()) != 0 && errno != ENOENT)
      throw_error("cannot remove {}: {}", file.path.string(), last_error());
  }
}

tl::CacheStatus CacheFolder::status() const {
  tl::CacheStatus status{.folder = path_, .max_bytes = max_bytes_};
  try {
    if (path_.empty()) throw_error("there is no home folder; set TLC_CACHE_DIR");
    for (const File& file : files()) {
      status.entries += file.is_draft ? 0 : 1;
      status.bytes += file.bytes;
    }
    if (max_bytes_ == 0) throw_error("its limit is 0");
    std::ignore = check_private();
  } catch (const tl::Error& error) {
    status.problem = error.what();
  }
  return status;
}

}  // namespace tlc

tl::CacheStatus tl::cache_status(const CacheOptions& options) { return tlc::CacheFolder(options).status(); }

void tl::clear_cache(const CacheOptions& options) { tlc::CacheFolder(options).clear(); }
