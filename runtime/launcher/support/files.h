// Reads and writes the user's files, with errors that name them.
#pragma once

#include <cstdint>
#include <cstdio>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace tlc {

// A regular file, whose size is known before any of it is read.
class InputFile {
 public:
  explicit InputFile(std::string path);

  [[nodiscard]] const std::string& path() const { return path_; }
  [[nodiscard]] int64_t size() const { return size_; }
  [[nodiscard]] int64_t remaining() const { return size_ - position_; }
  void seek(int64_t position);
  void read(void* destination, int64_t bytes);
  std::string read(int64_t bytes);

 private:
  std::string path_;
  std::unique_ptr<FILE, int (*)(FILE*)> file_{nullptr, std::fclose};
  int64_t size_ = 0;
  int64_t position_ = 0;
};

// The file that a write to `path` would reach, with links resolved. Throws if it plainly cannot be written.
std::string writable_target(const std::string& path);

struct OutputFile {
  std::string path;
  std::vector<std::string_view> parts;
};

// Regular files are replaced only once every file has been written, and keep their permissions. A device, a
// pipe or standard output is written in place.
void write_whole_files(const std::vector<OutputFile>& files);
inline void write_whole_file(const std::string& path, std::vector<std::string_view> parts) {
  write_whole_files({{.path = path, .parts = std::move(parts)}});
}

}  // namespace tlc
