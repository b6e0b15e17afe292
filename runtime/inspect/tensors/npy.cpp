// The header of NumPy's .npy files, versions 1 to 3.
#include <algorithm>
#include <charconv>

#include "runtime/inspect/tensors/formats.h"
#include "runtime/launcher/support/fail.h"

namespace tlc {
namespace {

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

// NumPy's code for a type, without the byte order: "f2".
std::string type_code(tl::DType dtype) {
  return fmt::format("{}{}", tl::dtype_name(dtype)[0], tl::dtype_bytes(dtype));
}

std::optional<tl::DType> dtype_of(std::string_view code) {
  using enum tl::DType;
  for (const tl::DType dtype : {boolean, i8, u8, i16, u16, i32, u32, i64, u64, f16, f32})
    if (code == type_code(dtype)) return dtype;
  return std::nullopt;
}

std::string type_name(std::string_view code) {
  static const std::map<char, std::string_view> kKinds = {
      {'i', "int"}, {'u', "uint"}, {'f', "float"}, {'c', "complex"}};
  if (code == "b1") return "bool";
  if (code == "O") return "Python objects";
  // What np.save makes of the types that ml_dtypes adds.
  if (code == "V2") return "raw 2-byte elements, perhaps bf16 (which needs a .safetensors file)";
  if (code == "V1" || code == "f1")
    return "raw 1-byte elements, perhaps fp8 (which needs a .safetensors file)";
  uint8_t bytes = 0;
  if (code.empty() || !kKinds.contains(code[0]) ||
      std::from_chars(code.data() + 1, code.data() + code.size(), bytes).ec != std::errc())
    return fmt::format("elements of type {:?}", code.substr(0, 32));
  return fmt::format("{}{}", kKinds.at(code[0]), 8 * bytes);
}

Header parse_header(InputFile& file) {
  const int version = static_cast<uint8_t>(file.read(kNpyMagic.size() + 2)[kNpyMagic.size()]);
  if (version < 1 || version > 3)
    throw_error("{} has .npy version {}; tlc reads 1 to 3", file.path(), version);
  int64_t length = 0;
  file.read(&length, version == 1 ? 2 : 4);
  if (length > tl::kMaxNpyHeaderBytes) {
    throw_error("{} has a header of {} bytes; the limit is {} KiB", file.path(), length,
                tl::kMaxNpyHeaderBytes >> 10);
  }
  return HeaderParser(file.read(length), file.path()).parse();
}

}  // namespace

FileIndex read_npy_header(InputFile& file) {
  const Header header = parse_header(file);
  std::string_view code = *header.descr;
  if (code.find_first_of("<>|=") == 0) code.remove_prefix(1);
  const FileEntry entry{.tensor = {.type = type_name(code), .dtype = dtype_of(code), .shape = *header.shape},
                        .offset = file.size() - file.remaining(),
                        .bytes = file.remaining(),
                        .column_major = *header.fortran_order,
                        .big_endian = header.descr->starts_with('>')};
  if (const std::optional<tl::DType> dtype = entry.tensor.dtype) {
    const double bytes = element_count(entry.tensor.shape) * tl::dtype_bytes(*dtype);
    if (const auto present = static_cast<double>(entry.bytes); present != bytes) {
      throw_error("{} {}: {}[{}] takes {} bytes, and the file has {}", file.path(),
                  present < bytes ? "is truncated" : "has data after its array", tl::dtype_name(*dtype),
                  fmt::join(entry.tensor.shape, ", "), bytes, present);
    }
  }
  return {.entries = {entry}};
}

std::string npy_header(const tl::TensorView& tensor) {
  std::string text = fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}{}), }}",
                                 tl::dtype_bytes(tensor.dtype()) == 1 ? '|' : '<', type_code(tensor.dtype()),
                                 fmt::join(tensor.shape(), ", "), tensor.rank() == 1 ? "," : "");
  const std::string start = std::string(kNpyMagic) + '\1' + '\0';
  while ((start.size() + sizeof(uint16_t) + text.size() + 1) % kDataAlignment != 0) text += ' ';
  text += '\n';
  const auto length = static_cast<uint16_t>(text.size());
  return start + std::string(reinterpret_cast<const char*>(&length), sizeof length) + text;
}

}  // namespace tlc
