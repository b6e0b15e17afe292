// NumPy's .npy files, versions 1 to 3.
#include <algorithm>
#include <charconv>

#include "runtime/fail.h"
#include "runtime/files.h"
#include "runtime/tensor/elements.h"

namespace tl {
namespace {

using tlc::throw_error;

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr size_t kDataAlignment = 64;

struct Header {
  std::optional<std::string> descr;
  std::optional<bool> fortran_order;
  std::optional<std::vector<int64_t>> shape;
};

// Reads the Python literal {'descr': '<f2', 'fortran_order': False, 'shape': (3, 4), }.
class HeaderParser {
 public:
  HeaderParser(std::string_view text, const std::string& path) : text_(text), path_(path) {}

  Header parse() {
    Header header;
    expect("{");
    while (!take("}")) {
      const std::string key = quoted();
      expect(":");
      if (key == "descr") {
        if (take("[")) throw_error("{} holds a structured array; save one field of it", path_);
        header.descr = quoted();
      } else if (key == "fortran_order") {
        header.fortran_order = take("True");
        if (!*header.fortran_order) expect("False");
      } else if (key == "shape") {
        header.shape = tuple();
      } else {
        refuse("descr, fortran_order or shape");
      }
      take(",");
    }
    if (!header.descr || !header.fortran_order || !header.shape) refuse("descr, fortran_order and shape");
    return header;
  }

 private:
  [[noreturn]] void refuse(std::string_view expected) const {
    throw_error("{} has a malformed .npy header: expected {}", path_, expected);
  }

  void skip_space() { text_.remove_prefix(std::min(text_.find_first_not_of(" \t\n"), text_.size())); }

  bool take(std::string_view token) {
    skip_space();
    if (!text_.starts_with(token)) return false;
    text_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!take(token)) refuse(token);
  }

  std::string quoted() {
    const char quote = take("\"") ? '"' : '\'';
    if (quote == '\'' && !take("'")) refuse("a string");
    const size_t end = text_.find(quote);
    if (end == std::string_view::npos) refuse("the end of a string");
    std::string text(text_.substr(0, end));
    text_.remove_prefix(end + 1);
    return text;
  }

  std::vector<int64_t> tuple() {
    std::vector<int64_t> values;
    expect("(");
    while (!take(")")) {
      const auto [end, error] =
          std::from_chars(text_.data(), text_.data() + text_.size(), values.emplace_back());
      if (error != std::errc() || values.back() < 0) refuse("an extent");
      text_.remove_prefix(end - text_.data());
      take("L");  // Python 2 wrote long integers so
      take(",");
    }
    return values;
  }

  std::string_view text_;
  const std::string& path_;
};

// NumPy's name for a type, without the byte order: "f2".
std::string type_code(DType dtype) { return fmt::format("{}{}", dtype_name(dtype)[0], dtype_bytes(dtype)); }

DType dtype_of(const std::string& descr, const std::string& path) {
  const std::string code = descr.empty() ? "" : descr.substr(1);
  if (code == "f8") {
    throw_error(
        "{} holds float64, which tlc does not compute in; save it with .astype(np.float16) or "
        ".astype(np.float32)",
        path);
  }
  if (code == "V2")
    throw_error("{} holds raw 2-byte elements, perhaps bf16, for which .npy has no type", path);
  for (const DType dtype : {boolean, i8, u8, i16, u16, i32, u32, i64, u64, f16, f32}) {
    if (code != type_code(dtype) || std::string_view("<>|=").find(descr[0]) == std::string_view::npos)
      continue;
    if (descr[0] == '>' && dtype_bytes(dtype) > 1)
      throw_error("{} is big-endian; save it with .astype('<{}')", path, code);
    return dtype;
  }
  throw_error("{} holds elements of type {:?}; tlc reads bool, integers, float16 and float32", path,
              descr.substr(0, 32));
}

Header read_header(tlc::InputFile& file, const std::string& path) {
  const std::string magic = file.read(std::min<int64_t>(file.remaining(), kMagic.size()));
  if (magic.starts_with("PK"))
    throw_error("{} is a zip archive such as .npz; save one array with np.save", path);
  if (magic != kMagic) throw_error("{} is not a .npy file", path);
  const int version = static_cast<uint8_t>(file.read(2)[0]);
  if (version < 1 || version > 3) throw_error("{} has .npy version {}; tlc reads 1 to 3", path, version);
  int64_t length = 0;
  file.read(&length, version == 1 ? 2 : 4);
  if (length > kMaxNpyHeaderBytes)
    throw_error("{} has a header of {} bytes; the limit is {}", path, length, kMaxNpyHeaderBytes);
  return HeaderParser(file.read(length), path).parse();
}

}  // namespace

HostTensor load_npy(const std::string& path) {
  tlc::InputFile file(path);
  const Header header = read_header(file, path);
  const DType dtype = dtype_of(*header.descr, path);
  std::vector<int64_t> shape = *header.shape;
  if (shape.size() > TensorView::kMaxRank)
    throw_error("{} has {} dimensions; the limit is {}", path, shape.size(), TensorView::kMaxRank);
  const std::string described = fmt::format("{}[{}]", dtype_name(dtype), fmt::join(shape, ", "));
  double bytes = dtype_bytes(dtype);
  for (const int64_t extent : shape) bytes *= static_cast<double>(extent);
  if (bytes > kMaxNpyBytes)
    throw_error("{} holds {}, which is over the limit of {} GiB", path, described, kMaxNpyBytes >> 30);
  if (const auto present = static_cast<double>(file.remaining()); present != bytes) {
    throw_error("{} {}: {} takes {} bytes, and the file has {}", path,
                present < bytes ? "is truncated" : "has data after its array", described, bytes, present);
  }
  if (*header.fortran_order) std::ranges::reverse(shape);
  HostTensor stored(dtype, shape);
  file.read(stored.data(), file.remaining());
  // NumPy takes any nonzero byte as true, and kernels only 1.
  if (dtype == boolean)
    tlc::for_each_element(stored, [](std::byte* flag, int64_t) { *flag = std::min(*flag, std::byte{1}); });
  if (!*header.fortran_order) return stored;
  TensorView view = stored;
  for (int dim = 0; dim < view.rank() / 2; ++dim) view = view.transposed(dim, view.rank() - 1 - dim);
  return HostTensor(view);
}

void save_npy(const std::string& path, const TensorView& tensor) {
  if (tensor.dtype() == bf16) throw_error("cannot write {}: .npy has no type for bf16; use f16 or f32", path);
  if (tensor.memory() != Memory::host || !tlc::is_dense(tensor)) {
    save_npy(path, HostTensor(tensor));
    return;
  }
  std::string header = fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}{}), }}",
                                   dtype_bytes(tensor.dtype()) == 1 ? '|' : '<', type_code(tensor.dtype()),
                                   fmt::join(tensor.shape(), ", "), tensor.rank() == 1 ? "," : "");
  std::string version_and_length = {1, 0, 0, 0};
  while ((kMagic.size() + version_and_length.size() + header.size() + 1) % kDataAlignment != 0) header += ' ';
  header += '\n';
  const auto length = static_cast<uint16_t>(header.size());
  std::memcpy(&version_and_length[2], &length, sizeof length);
  const std::string_view data(static_cast<const char*>(tensor.data()), tlc::byte_range(tensor).size());
  tlc::write_whole_file(path, {kMagic, version_and_length, header, data});
}

}  // namespace tl
