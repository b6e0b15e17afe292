// Tells a tensor file's format from its first bytes, and reads its tensors.
#include <algorithm>

#include "runtime/inspect/tensors/formats.h"
#include "runtime/launcher/support/fail.h"
#include "runtime/launcher/tensor/elements.h"

namespace tl {
namespace {

using tlc::FileEntry;
using tlc::throw_error;

tlc::FileIndex read_header(tlc::InputFile& file) {
  const std::string start = file.read(std::min<int64_t>(file.size(), 32));
  file.seek(0);
  if (start.starts_with(tlc::kNpyMagic)) return tlc::read_npy_header(file);
  // The length of a .safetensors header is far below 2^56.
  if (start.size() > 8 && start[7] == '\0' && start[8] == '{') return tlc::read_safetensors_header(file);
  if (start.empty()) throw_error("{} is empty", file.path());
  if (start.starts_with("PK")) {
    throw_error(
        "{} is a zip archive, as np.savez and torch.save write; use np.save or safetensors' save_file",
        file.path());
  }
  if (start.starts_with("version https://git-lfs"))
    throw_error("{} is a Git LFS pointer; `git lfs pull` fetches the file itself", file.path());
  throw_error("{} is neither a .npy nor a .safetensors file", file.path());
}

std::string names_of(const std::vector<FileEntry>& entries) {
  constexpr size_t kListed = 8;
  std::vector<std::string> names;
  for (const FileEntry& entry : std::span(entries).first(std::min(kListed, entries.size())))
    names.push_back(fmt::format("{:?}", entry.tensor.name));
  return fmt::format("{}{}", fmt::join(names, ", "),
                     entries.size() > kListed ? fmt::format(" and {} more", entries.size() - kListed) : "");
}

}  // namespace

struct TensorFile::State {
  explicit State(const std::string& path) : file(path), index(read_header(file)) {}

  [[nodiscard]] const FileEntry& find(std::string_view name) const {
    const std::vector<FileEntry>& entries = index.entries;
    if (entries.empty()) throw_error("{} holds no tensor", file.path());
    if (name.empty() && entries.size() == 1) return entries[0];
    for (const FileEntry& entry : entries)
      if (entry.tensor.name == name) return entry;
    if (name.empty()) throw_error("{} holds several tensors; name one of {}", file.path(), names_of(entries));
    throw_error("{} has no tensor {:?}; it has {}", file.path(), name,
                entries[0].tensor.name.empty() ? "one without a name" : names_of(entries));
  }

  tlc::InputFile file;
  tlc::FileIndex index;
};

TensorFile::TensorFile(const std::string& path) : state_(std::make_shared<State>(path)) {}

std::vector<StoredTensor> TensorFile::tensors() const {
  std::vector<StoredTensor> tensors;
  for (const FileEntry& entry : state_->index.entries) tensors.push_back(entry.tensor);
  return tensors;
}

const Metadata& TensorFile::metadata() const { return state_->index.metadata; }

const StoredTensor& TensorFile::find(std::string_view name) const { return state_->find(name).tensor; }

HostTensor TensorFile::load(std::string_view name) {
  const FileEntry& entry = state_->find(name);
  const std::string& path = state_->file.path();
  const std::string where =
      entry.tensor.name.empty() ? path : fmt::format("{:?} in {}", entry.tensor.name, path);
  if (!entry.tensor.dtype) {
    throw_error("{} holds {}; tlc reads bool, integers, float16, bfloat16 and float32", where,
                entry.tensor.type);
  }
  std::vector<int64_t> shape = entry.tensor.shape;
  if (shape.size() > TensorView::kMaxRank)
    throw_error("{} has {} dimensions; the limit is {}", where, shape.size(), TensorView::kMaxRank);
  if (entry.bytes > kMaxLoadedTensorBytes)
    throw_error("{} has {} bytes; the limit is {} GiB", where, entry.bytes, kMaxLoadedTensorBytes >> 30);

  if (entry.column_major) std::ranges::reverse(shape);
  HostTensor stored(*entry.tensor.dtype, shape);
  state_->file.seek(entry.offset);
  state_->file.read(stored.data(), entry.bytes);
  if (entry.big_endian) {
    const int bytes = dtype_bytes(stored.dtype());
    tlc::for_each_element(stored, [&](std::byte* at, int64_t) { std::reverse(at, at + bytes); });
  }
  // NumPy takes any nonzero byte as true, and kernels only 1.
  if (stored.dtype() == boolean)
    tlc::for_each_element(stored, [](std::byte* flag, int64_t) { *flag = std::min(*flag, std::byte{1}); });
  if (!entry.column_major) return stored;
  TensorView view = stored;
  for (int dim = 0; dim < view.rank() / 2; ++dim) view = view.transposed(dim, view.rank() - 1 - dim);
  return HostTensor(view);
}

}  // namespace tl
