// The header of a .safetensors file: its length in 8 bytes, then JSON that places each tensor in the rest.
#include <algorithm>
#include <nlohmann/json.hpp>

#include "runtime/inspect/tensors/formats.h"
#include "runtime/launcher/support/fail.h"

namespace tlc {
namespace {

using Json = nlohmann::json;

constexpr const char* kMetadataKey = "__metadata__";
constexpr size_t kDataAlignment = 8;

struct ElementType {
  std::string_view code;
  std::string_view name;
  std::optional<tl::DType> dtype;
};

constexpr std::array kTypes = std::to_array<ElementType>({
    {"BOOL", "bool", tl::boolean},
    {"I8", "int8", tl::i8},
    {"U8", "uint8", tl::u8},
    {"I16", "int16", tl::i16},
    {"U16", "uint16", tl::u16},
    {"I32", "int32", tl::i32},
    {"U32", "uint32", tl::u32},
    {"I64", "int64", tl::i64},
    {"U64", "uint64", tl::u64},
    {"F16", "float16", tl::f16},
    {"BF16", "bfloat16", tl::bf16},
    {"F32", "float32", tl::f32},
    {"F64", "float64", {}},
    {"F8_E4M3", "float8_e4m3fn", tl::e4m3},
    {"F8_E5M2", "float8_e5m2", tl::e5m2},
    {"F8_E8M0", "fp8 (float8_e8m0fnu)", {}},
    {"C64", "complex64", {}},
});

class HeaderReader {
 public:
  explicit HeaderReader(InputFile& file) : file_(file) {}

  FileIndex read() {
    const Json header = read_json();
    const int64_t start = file_.size() - file_.remaining();
    FileIndex index;
    for (const auto& [name, description] : header.items()) {
      if (name == kMetadataKey)
        index.metadata = metadata(description);
      else
        index.entries.push_back(entry(name, description, start));
    }
    check_coverage(index.entries, start);
    return index;
  }

 private:
  [[noreturn]] void refuse(const std::string& fault) const {
    throw_error("{} has a malformed .safetensors header: {}", file_.path(), fault);
  }

  Json read_json() {
    uint64_t length = 0;
    file_.read(&length, sizeof length);
    if (length > tl::kMaxSafetensorsHeaderBytes) {
      throw_error("{} has a header of {} bytes; the limit is {} MiB", file_.path(), length,
                  tl::kMaxSafetensorsHeaderBytes >> 20);
    }
    try {
      return Json::parse(file_.read(static_cast<int64_t>(length)));
    } catch (const Json::exception&) {
      refuse("it is not JSON");
    }
  }

  [[nodiscard]] tl::Metadata metadata(const Json& description) const {
    if (description.is_null()) return {};
    if (!description.is_object() || !std::all_of(description.begin(), description.end(),
                                                 [](const Json& value) { return value.is_string(); }))
      refuse("the metadata is not a map of strings");
    return description.get<tl::Metadata>();
  }

  [[nodiscard]] std::vector<int64_t> counts(const std::string& name, const Json& description,
                                            const char* key) const {
    const auto list = description.find(key);
    const auto is_count = [](const Json& number) {
      return number.is_number_unsigned() && number.get<uint64_t>() < (uint64_t{1} << 62);
    };
    if (list == description.end() || !list->is_array() || !std::all_of(list->begin(), list->end(), is_count))
      refuse(fmt::format("{:?} needs a list of whole numbers as its {}", name, key));
    return list->get<std::vector<int64_t>>();
  }

  [[nodiscard]] FileEntry entry(const std::string& name, const Json& description, int64_t start) const {
    const auto code = description.find("dtype");
    if (code == description.end() || !code->is_string()) refuse(fmt::format("{:?} has no dtype", name));
    const std::vector<int64_t> range = counts(name, description, "data_offsets");
    if (range.size() != 2 || range[0] > range[1])
      refuse(fmt::format("the data_offsets of {:?} are not a start and an end", name));
    FileEntry entry{.tensor = {.name = name, .shape = counts(name, description, "shape")},
                    .offset = start + range[0],
                    .bytes = range[1] - range[0]};
    // A type that tlc lacks is no obstacle to reading the file's other tensors.
    const auto* type = std::ranges::find(kTypes, code->get<std::string>(), &ElementType::code);
    if (type == kTypes.end()) {
      entry.tensor.type = fmt::format("elements of type {:?}", code->get<std::string>().substr(0, 32));
      return entry;
    }
    entry.tensor.type = type->name;
    entry.tensor.dtype = type->dtype;
    if (type->dtype &&
        element_count(entry.tensor.shape) * tl::dtype_bytes(*type->dtype) != static_cast<double>(entry.bytes))
      refuse(fmt::format("the shape of {:?} does not match its {} bytes", name, entry.bytes));
    return entry;
  }

  // The format allows neither gaps nor overlaps, so a name that is given twice shows as a gap.
  void check_coverage(std::vector<FileEntry>& entries, int64_t end) const {
    std::ranges::sort(entries, {}, [](const FileEntry& at) { return std::pair(at.offset, at.bytes); });
    for (const FileEntry& entry : entries) {
      if (entry.offset != end)
        refuse(fmt::format("{:?} does not start where the tensor before it ends", entry.tensor.name));
      end += entry.bytes;
    }
    if (end != file_.size()) {
      throw_error("{} {}: it should have {} bytes, and has {}", file_.path(),
                  end > file_.size() ? "is truncated" : "has data after its tensors", end, file_.size());
    }
  }

  InputFile& file_;
};

}  // namespace

FileIndex read_safetensors_header(InputFile& file) { return HeaderReader(file).read(); }

std::string safetensors_header(std::span<const tl::SavedTensor> tensors, const tl::Metadata& metadata) {
  Json header = Json::object();
  if (!metadata.empty()) header[kMetadataKey] = metadata;
  int64_t offset = 0;
  for (const auto& [path, name, tensor] : tensors) {
    if (name == kMetadataKey) throw_error("cannot write {}: the format reserves the name {}", path, name);
    if (header.contains(name)) throw_error("cannot write {}: two tensors are named {:?}", path, name);
    const int64_t end = offset + (tensor.elements() * tl::dtype_bytes(tensor.dtype()));
    header[name] = {{"dtype", std::ranges::find(kTypes, tensor.dtype(), &ElementType::dtype)->code},
                    {"shape", std::vector(tensor.shape().begin(), tensor.shape().end())},
                    {"data_offsets", {offset, end}}};
    offset = end;
  }
  std::string text;
  try {
    text = header.dump();
  } catch (const Json::exception&) {
    throw_error("cannot write {}: names and metadata must be UTF-8", tensors.front().path);
  }
  if (text.size() > tl::kMaxSafetensorsHeaderBytes) {
    throw_error("cannot write {}: the header would have {} bytes; the limit is {} MiB", tensors.front().path,
                text.size(), tl::kMaxSafetensorsHeaderBytes >> 20);
  }
  while (text.size() % kDataAlignment != 0) text += ' ';
  const uint64_t length = text.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof length) + text;
}

}  // namespace tlc
