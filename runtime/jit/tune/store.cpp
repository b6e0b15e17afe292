// Reads and merges the JSON file of tuning results.
#include "runtime/jit/tune/store.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cmath>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "llvm/Support/xxhash.h"
#include "runtime/jit/compile/module.h"
#include "runtime/launcher/support/fail.h"
#include "runtime/launcher/support/files.h"

namespace tlc::tune {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Record, program, fixed, gpu, shape_class, arch, winner, sizes, ms,
                                   default_ms)

namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;

constexpr int kVersion = 1;
constexpr std::string_view kFormat = "tlc tuning";
constexpr int kMaxNesting = 16;
// Rows of a multiple of this many elements are 16-byte aligned in every type of two bytes or more.
constexpr int64_t kAlignedElements = 8;

[[noreturn]] void refuse(const std::string& path, std::string_view fault) {
  throw_error("{} {}; it is left as it is: move it away, or set TLC_TUNING_FILE to another file", path,
              fault);
}

Record record_of(const Json& result) {
  auto record = result.get<Record>();
  record.fingerprint = result.value("fingerprint", "");
  return record;
}

// The whole document, so that a merge keeps the fields that this release does not know.
Json read_document(const std::string& path) {
  if (std::error_code ignored; fs::status(path, ignored).type() == fs::file_type::not_found)
    return {{"format", kFormat}, {"version", kVersion}, {"results", Json::array()}};
  InputFile file(path);
  if (file.remaining() > tl::kMaxTuningFileBytes)
    refuse(path, fmt::format("is over the limit of {} MiB", tl::kMaxTuningFileBytes >> 20));
  try {
    Json document = Json::parse(file.read(file.remaining()), [&](int depth, Json::parse_event_t, Json&) {
      if (depth > kMaxNesting) refuse(path, "is nested too deeply to hold tuning results");
      return true;
    });
    if (!document.contains("format") || document["format"] != kFormat)
      refuse(path, "does not hold tlc's tuning results");
    const Json& version = document.at("version");
    if (!version.is_number_unsigned() || version == 0) refuse(path, "is damaged (its version is no count)");
    if (version > kVersion) {
      refuse(path, fmt::format("is from a later tlc (it has version {}, and this one reads up to {})",
                               version.dump(), kVersion));
    }
    std::ranges::for_each(document.at("results").get_ref<Json::array_t&>(), record_of);
    return document;
  } catch (const Json::exception& error) {
    const std::string_view what = error.what();
    refuse(path, fmt::format("is damaged ({:.200})", what.substr(what.find(' ') + 1)));
  }
}

// Keeps other writers out. It is on a file of its own, since storing replaces the other.
class WriteLock {
 public:
  explicit WriteLock(const std::string& path) {
    std::error_code error;
    const fs::path target = fs::weakly_canonical(fs::absolute(path), error);
    if (!error) fs::create_directories(target.parent_path(), error);
    if (error) throw_error("cannot write {}: {}", path, error.message());
    descriptor_ = open((target.string() + ".lock").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    while (descriptor_ != -1 && flock(descriptor_, LOCK_EX) != 0)
      if (errno != EINTR) fail(path);
    if (descriptor_ == -1) fail(path);
  }
  WriteLock(const WriteLock&) = delete;
  WriteLock& operator=(const WriteLock&) = delete;
  ~WriteLock() { close(descriptor_); }

 private:
  [[noreturn]] void fail(const std::string& path) const {
    const std::string reason = std::generic_category().message(errno);
    if (descriptor_ != -1) close(descriptor_);
    throw_error("cannot lock {} for writing: {}", path, reason);
  }

  int descriptor_ = -1;
};

bool replaces(const Record& fresh, const Record& old) {
  return (old.fingerprint.empty() ? old.program == fresh.program : old.fingerprint == fresh.fingerprint) &&
         std::tie(old.fixed, old.gpu, old.shape_class) == std::tie(fresh.fixed, fresh.gpu, fresh.shape_class);
}

}  // namespace

std::string program_key(const tl::ProgramSource& source) {
  return source.file.empty() ? source.name : fs::path(source.file).filename().string() + ":" + source.name;
}

std::string program_fingerprint(const tl::ProgramSource& source, const tl::Settings& fixed) {
  if (source.file.empty() &&
      llvm::is_contained(llvm::map_range(tl::shipped_programs(), std::mem_fn(&tl::ProgramSource::name)),
                         source.name))
    return "";
  try {
    tl::Parameters parameters(fixed);
    std::string text;
    llvm::raw_string_ostream stream(text);
    ParsedModule(source.build(parameters)).program().print(stream);
    return fmt::format("{:016x}", llvm::xxh3_64bits(text));
  } catch (const tl::Error&) {
    return "";
  }
}

std::string gpu_key(tl::Device device) {
  return device == tl::Device::gpu ? tl::gpu_name() : std::string(tl::device_name(device));
}

std::string shape_class(const tl::Shapes& shapes) {
  std::vector<std::string> classes;
  for (const auto& [name, size] : shapes.sizes) {
    const bool ragged = size > kAlignedElements && size % kAlignedElements != 0;
    classes.push_back(
        fmt::format("{}~{:.0f}{}", name, std::exp2(std::round(std::log2(size))), ragged ? "/ragged" : ""));
  }
  return fmt::to_string(fmt::join(classes, " "));
}

std::vector<Record> read_records(const std::string& path) {
  std::vector<Record> records;
  std::ranges::transform(read_document(path).at("results"), std::back_inserter(records), record_of);
  return records;
}

void check_storable(const std::string& path) {
  if (path.empty()) throw_error("there is no home folder for tuning results; set TLC_TUNING_FILE");
  read_document(path);
  const WriteLock lock(path);
}

void store_record(const std::string& path, const Record& record) {
  const WriteLock lock(path);
  Json document = read_document(path);
  auto& results = document["results"].get_ref<Json::array_t&>();
  std::erase_if(results, [&](const Json& other) { return replaces(record, record_of(other)); });
  results.emplace_back(record);
  if (!record.fingerprint.empty()) results.back()["fingerprint"] = record.fingerprint;
  const std::string text = document.dump(1, ' ', false, Json::error_handler_t::replace) + "\n";
  if (std::ssize(text) > tl::kMaxTuningFileBytes) refuse(path, "is full");
  write_whole_file(path, {text});
}

}  // namespace tlc::tune

std::string tl::default_tuning_file() {
  for (const auto& [variable, rest] : {std::pair{"TLC_TUNING_FILE", ""},
                                       {"XDG_DATA_HOME", "/tlc/tuning.json"},
                                       {"HOME", "/.local/share/tlc/tuning.json"}}) {
    const char* value = std::getenv(variable);
    if (value != nullptr && *value != '\0') return std::string(value) + rest;
  }
  return "";
}
