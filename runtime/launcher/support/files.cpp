// Reads and writes the user's files.
#include "runtime/launcher/support/files.h"

#include <sys/stat.h>
#include <tl/files.h>
#include <unistd.h>

#include <filesystem>
#include <list>
#include <random>

#include "runtime/launcher/support/fail.h"

namespace tlc {
namespace {

namespace fs = std::filesystem;

std::error_code last_error() { return {errno, std::generic_category()}; }

void check_write(const std::string& path, std::error_code error) {
  if (error) throw_error("cannot write {}: {}", path, error.message());
}

bool is_written_in_place(const std::string& path) {
  std::error_code ignored;
  return fs::is_other(path, ignored) || tl::is_standard_output(path);
}

// Closes the stream.
void write_parts(FILE* stream, const OutputFile& file) {
  std::error_code error;
  for (const std::string_view part : file.parts)
    if (!error && !part.empty() && std::fwrite(part.data(), part.size(), 1, stream) != 1)
      error = last_error();
  if (std::fclose(stream) != 0 && !error) error = last_error();
  check_write(file.path, error);
}

FILE* open_for(const OutputFile& file, const fs::path& path, const char* mode) {
  FILE* stream = std::fopen(path.c_str(), mode);
  if (stream == nullptr) check_write(file.path, last_error());
  return stream;
}

// To open standard output anew would truncate a file that it appends to, and fails for a socket.
FILE* open_in_place(const OutputFile& file) {
  if (!tl::is_standard_output(file.path)) return open_for(file, file.path, "wb");
  std::fflush(stdout);
  FILE* stream = fdopen(dup(STDOUT_FILENO), "wb");
  if (stream == nullptr) check_write(file.path, last_error());
  return stream;
}

// A file beside its target, which goes away unless it takes the target's place.
class Draft {
 public:
  explicit Draft(const OutputFile& file) : file_(file), target_(writable_target(file.path)) {}
  Draft(const Draft&) = delete;
  Draft& operator=(const Draft&) = delete;
  ~Draft() {
    if (!path_.empty()) std::remove(path_.c_str());
  }

  void write() {
    const fs::path path = target_.parent_path() / fmt::format(".tlc-{:08x}", std::random_device()());
    FILE* stream = open_for(file_, path, "wbx");
    path_ = path;
    std::error_code ignored;
    if (const fs::file_status old = fs::status(target_, ignored); fs::exists(old))
      fs::permissions(path_, old.permissions() & fs::perms::all, ignored);
    write_parts(stream, file_);
  }

  void publish() {
    std::error_code error;
    fs::rename(path_, target_, error);
    check_write(file_.path, error);
    path_.clear();
  }

 private:
  const OutputFile& file_;
  fs::path target_;
  fs::path path_;
};

}  // namespace

InputFile::InputFile(std::string path) : path_(std::move(path)) {
  std::error_code error;
  const bool regular = fs::is_regular_file(path_, error);
  if (!error && !regular) throw_error("cannot read {}: it is not a regular file", path_);
  if (!error) size_ = static_cast<int64_t>(fs::file_size(path_, error));
  if (!error) file_.reset(std::fopen(path_.c_str(), "rb"));
  if (!file_) throw_error("cannot read {}: {}", path_, (error ? error : last_error()).message());
}

void InputFile::seek(int64_t position) {
  if (fseeko(file_.get(), position, SEEK_SET) != 0)
    throw_error("cannot read {}: {}", path_, last_error().message());
  position_ = position;
}

void InputFile::read(void* destination, int64_t bytes) {
  if (bytes > 0 && std::fread(destination, bytes, 1, file_.get()) != 1)
    throw_error("cannot read {}: the file is truncated", path_);
  position_ += bytes;
}

std::string InputFile::read(int64_t bytes) {
  std::string text(bytes, '\0');
  read(text.data(), bytes);
  return text;
}

std::string writable_target(const std::string& path) {
  if (tl::is_standard_output(path)) return "/dev/stdout";
  if (is_written_in_place(path)) return path;
  std::error_code error;
  const fs::path target = fs::weakly_canonical(fs::current_path(error) / path, error);
  check_write(path, error);
  if (fs::is_directory(target, error)) check_write(path, std::make_error_code(std::errc::is_a_directory));
  // Renaming would replace even a file that its owner has protected.
  if (access(target.c_str(), W_OK) != 0 && errno != ENOENT) check_write(path, last_error());
  if (access(target.parent_path().c_str(), W_OK) != 0) check_write(path, last_error());
  return target;
}

void write_whole_files(const std::vector<OutputFile>& files) {
  std::list<Draft> drafts;
  for (const OutputFile& file : files)
    if (!is_written_in_place(file.path)) drafts.emplace_back(file).write();
  for (const OutputFile& file : files)
    if (is_written_in_place(file.path)) write_parts(open_in_place(file), file);
  for (Draft& draft : drafts) draft.publish();
}

}  // namespace tlc

bool tl::is_standard_output(const std::string& path) {
  // If it is closed, that name is a link to nothing, which a draft must not replace.
  if (path == "/dev/stdout") return true;
  // std::filesystem::equivalent refuses to compare pipes and devices.
  struct stat named{};
  struct stat output{};
  return stat(path.c_str(), &named) == 0 && fstat(STDOUT_FILENO, &output) == 0 &&
         named.st_dev == output.st_dev && named.st_ino == output.st_ino;
}

void tl::save_file(const std::string& path, std::string_view contents) {
  tlc::write_whole_file(path, {contents});
}
