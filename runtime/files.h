// Reads and writes the user's files, with errors that name them.
#pragma once

#include <cstdint>
#include <cstdio>
#include <initializer_list>
#include <memory>
#include <string>
#include <string_view>

namespace tlc {

// A regular file, whose size is known before any of it is read.
class InputFile {
 public:
  explicit InputFile(std::string path);

  [[nodiscard]] int64_t remaining() const { return remaining_; }
  void read(void* destination, int64_t bytes);
  std::string read(int64_t bytes);

 private:
  std::string path_;
  std::unique_ptr<FILE, int (*)(FILE*)> file_{nullptr, std::fclose};
  int64_t remaining_ = 0;
};

// A regular file appears whole or not at all. A device or a pipe is written in place.
void write_whole_file(const std::string& path, std::initializer_list<std::string_view> parts);

}  // namespace tlc
