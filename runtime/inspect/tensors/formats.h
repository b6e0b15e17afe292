// The headers of the two formats of tensor files. The elements follow the header in both.
#pragma once

#include <tl/tensor_files.h>

#include "runtime/launcher/support/files.h"

namespace tlc {

struct FileEntry {
  tl::StoredTensor tensor;
  int64_t offset = 0;  // in the file
  int64_t bytes = 0;
  bool column_major = false;
  bool big_endian = false;
};

struct FileIndex {
  std::vector<FileEntry> entries;
  tl::Metadata metadata;
};

// In floating point, since a damaged header can hold any shape.
inline double element_count(const std::vector<int64_t>& shape) {
  double count = 1;
  for (const int64_t extent : shape) count = extent == 0 ? 0 : count * static_cast<double>(extent);
  return count;
}

inline constexpr std::string_view kNpyMagic = "\x93NUMPY";

// Each reads from the start of the file, and checks that the file is as long as its header says.
FileIndex read_npy_header(InputFile& file);
FileIndex read_safetensors_header(InputFile& file);

std::string npy_header(const tl::TensorView& tensor);
// For elements that follow in this order.
std::string safetensors_header(std::span<const tl::SavedTensor> tensors, const tl::Metadata& metadata);

}  // namespace tlc
