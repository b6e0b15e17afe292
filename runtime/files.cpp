// Reads and writes the user's files.
#include "runtime/files.h"

#include <tl/files.h>

#include <filesystem>
#include <random>

#include "runtime/fail.h"

namespace tlc {
namespace {

namespace fs = std::filesystem;

std::error_code last_error() { return {errno, std::generic_category()}; }

std::error_code write_parts(const fs::path& path, const char* mode,
                            std::initializer_list<std::string_view> parts) {
  FILE* file = std::fopen(path.c_str(), mode);
  if (file == nullptr) return last_error();
  std::error_code error;
  for (const std::string_view part : parts)
    if (!error && !part.empty() && std::fwrite(part.data(), part.size(), 1, file) != 1) error = last_error();
  if (std::fclose(file) != 0 && !error) error = last_error();
  return error;
}

}  // namespace

InputFile::InputFile(std::string path) : path_(std::move(path)) {
  std::error_code error;
  const bool regular = fs::is_regular_file(path_, error);
  if (!error && !regular) throw_error("cannot read {}: it is not a regular file", path_);
  if (!error) remaining_ = static_cast<int64_t>(fs::file_size(path_, error));
  if (!error) file_.reset(std::fopen(path_.c_str(), "rb"));
  if (!file_) throw_error("cannot read {}: {}", path_, (error ? error : last_error()).message());
}

void InputFile::read(void* destination, int64_t bytes) {
  if (bytes > 0 && std::fread(destination, bytes, 1, file_.get()) != 1)
    throw_error("cannot read {}: the file is truncated", path_);
  remaining_ -= bytes;
}

std::string InputFile::read(int64_t bytes) {
  std::string text(bytes, '\0');
  read(text.data(), bytes);
  return text;
}

void write_whole_file(const std::string& path, std::initializer_list<std::string_view> parts) {
  std::error_code error;
  if (fs::exists(path, error) && !fs::is_regular_file(path, error)) {
    error = write_parts(path, "wb", parts);
  } else if (const fs::path target = fs::weakly_canonical(path, error); !error) {
    const fs::path draft = target.parent_path() / fmt::format(".tlc-{:08x}", std::random_device()());
    error = write_parts(draft, "wbx", parts);
    if (!error) fs::rename(draft, target, error);
    if (error) std::remove(draft.c_str());
  }
  if (error) throw_error("cannot write {}: {}", path, error.message());
}

}  // namespace tlc

void tl::save_file(const std::string& path, std::string_view contents) {
  tlc::write_whole_file(path, {contents});
}
