// Sorts tensors into files by their paths, and writes all of the files or none.
#include <algorithm>
#include <filesystem>
#include <list>

#include "runtime/inspect/tensors/formats.h"
#include "runtime/launcher/support/fail.h"
#include "runtime/launcher/tensor/elements.h"

namespace tl {
namespace {

namespace fs = std::filesystem;
using tlc::throw_error;

struct PlannedFile {
  std::vector<SavedTensor> tensors;
  std::string header;
};

// None if there is no such file yet, or it is no tensor file.
Metadata metadata_of(const std::string& path) {
  try {
    return TensorFile(path).metadata();
  } catch (const Error&) {
    return {};
  }
}

// Without `metadata`, a file keeps its own.
std::string header_of(const std::vector<SavedTensor>& tensors, const Metadata* metadata) {
  const auto& [path, name, tensor] = tensors.front();
  const fs::path extension = fs::path(path).extension();
  if (extension == ".safetensors")
    return tlc::safetensors_header(tensors, metadata != nullptr ? *metadata : metadata_of(path));
  if (extension != ".npy" && !extension.empty())
    throw_error("cannot write {}: tensors are saved as .npy or .safetensors", path);
  if (tensors.size() > 1) {
    throw_error("cannot write both {:?} and {:?} to {}: only a .safetensors file holds several tensors", name,
                tensors[1].name, path);
  }
  if (const DType dtype = tensor.dtype(); dtype == bf16 || dtype == e4m3 || dtype == e5m2)
    throw_error("cannot write {}: .npy has no type for {}; name a .safetensors file", path,
                dtype_name(dtype));
  return tlc::npy_header(tensor);
}

std::vector<PlannedFile> plan_files(const std::vector<SavedTensor>& tensors, const Metadata* metadata) {
  std::map<std::string, std::vector<SavedTensor>> by_file;
  for (const SavedTensor& saved : tensors) by_file[tlc::writable_target(saved.path)].push_back(saved);
  std::vector<PlannedFile> files;
  for (auto& [target, group] : by_file) {
    // With the widest elements first, a reader that maps the file finds every tensor aligned.
    std::ranges::sort(group, std::greater(),
                      [](const SavedTensor& saved) { return dtype_bytes(saved.tensor.dtype()); });
    files.push_back({.tensors = group, .header = header_of(group, metadata)});
  }
  return files;
}

void write(const std::vector<PlannedFile>& files) {
  std::list<HostTensor> copies;
  std::vector<tlc::OutputFile> outputs;
  for (const PlannedFile& file : files) {
    outputs.push_back({.path = file.tensors.front().path, .parts = {file.header}});
    for (const SavedTensor& saved : file.tensors) {
      const bool as_it_is = saved.tensor.memory() == Memory::host && tlc::is_dense(saved.tensor);
      const TensorView& dense = as_it_is ? saved.tensor : copies.emplace_back(saved.tensor);
      outputs.back().parts.emplace_back(static_cast<const char*>(dense.data()),
                                        tlc::byte_range(dense).size());
    }
  }
  tlc::write_whole_files(outputs);
}

}  // namespace

void check_saveable(const std::vector<SavedTensor>& tensors) { plan_files(tensors, nullptr); }

void save_tensors(const std::vector<SavedTensor>& tensors, const Metadata& metadata) {
  write(plan_files(tensors, &metadata));
}

void save_tensors(const std::vector<SavedTensor>& tensors) { write(plan_files(tensors, nullptr)); }

}  // namespace tl
