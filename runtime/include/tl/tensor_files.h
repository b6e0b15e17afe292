// Reads and writes tensors as NumPy's .npy files and as .safetensors files.
//
//   HostTensor w = load_tensor("model.safetensors", "layers.0.weight");
//   save_tensors({{"out.safetensors", "o", o}, {"out.safetensors", "lse", lse}, {"p.npy", "p", p}});
#pragma once

#include <tl/tensor.h>

#include <map>

namespace tl {

inline constexpr int64_t kMaxNpyHeaderBytes = int64_t{64} << 10;
inline constexpr int64_t kMaxSafetensorsHeaderBytes = int64_t{16} << 20;
inline constexpr int64_t kMaxLoadedTensorBytes = int64_t{64} << 30;

// The free text in the header of a .safetensors file.
using Metadata = std::map<std::string, std::string>;

// A tensor as its file's header describes it.
struct StoredTensor {
  std::string name;            // empty in a .npy file
  std::string type;            // "float16", "float64"
  std::optional<DType> dtype;  // nothing if tlc has no such type
  std::vector<int64_t> shape;
};

// An open file of either format, whatever its name. Only the tensors that are asked for are read.
class TensorFile {
 public:
  explicit TensorFile(const std::string& path);

  [[nodiscard]] std::vector<StoredTensor> tensors() const;
  [[nodiscard]] const Metadata& metadata() const;
  // No name stands for the file's only tensor.
  [[nodiscard]] const StoredTensor& find(std::string_view name = {}) const;
  [[nodiscard]] HostTensor load(std::string_view name = {});

 private:
  struct State;
  std::shared_ptr<State> state_;
};

inline HostTensor load_tensor(const std::string& path, std::string_view name = {}) {
  return TensorFile(path).load(name);
}

struct SavedTensor {
  std::string path;  // ends in .safetensors, in .npy, or like a device in neither
  std::string name;
  TensorView tensor;
};

// Tensors with the same path share a .safetensors file. Each such file gets the metadata, or without any
// keeps what it had. Files are replaced only once all of them have been written.
void save_tensors(const std::vector<SavedTensor>& tensors, const Metadata& metadata);
void save_tensors(const std::vector<SavedTensor>& tensors);
// Throws what `save_tensors` would for these paths, names and types. It reads no element and writes nothing.
void check_saveable(const std::vector<SavedTensor>& tensors);

}  // namespace tl
