// Reads the tensors of --in and writes those of --out.
#include "tools/tlc/tensor_options.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <csignal>
#include <filesystem>

#include "tools/tlc/invocation.h"

namespace tlc::cli {
namespace {

struct Place {
  std::string file;
  std::optional<std::string> key;
};

// A key may hold colons, and so may the folders of a file that is given without one.
std::map<std::string, Place> places(const std::vector<std::string>& pairs, std::string_view option) {
  constexpr std::string_view kExtension = ".safetensors";
  std::map<std::string, Place> found;
  for (const auto& [name, text] : split_pairs(pairs, option)) {
    const size_t extension = text.find(std::string(kExtension) + ":");
    if (extension == std::string::npos) {
      found[name] = {.file = option == "--out" ? path_of(text) : text};
      continue;
    }
    const size_t colon = extension + kExtension.size();
    if (colon + 1 == text.size())
      throw UsageError(fmt::format("{} {}={}: expected a tensor's name after the colon", option, name, text));
    found[name] = {.file = text.substr(0, colon), .key = text.substr(colon + 1)};
  }
  return found;
}

// A file is replaced whole. That is no surprise unless the command line treats it as a collection, or reads
// it. An input may only be updated: it keeps its format, and each of its tensors keeps its name, type and
// shape.
void check_nothing_is_lost(const CommandLine& line, const std::string& name, const Place& output,
                           const std::vector<tl::SavedTensor>& saved) {
  namespace fs = std::filesystem;
  const bool is_read = std::ranges::any_of(
      files_of(line.inputs, "--in"), [&](const std::string& input) { return same_file(input, output.file); });
  if (!is_read && !(output.key && fs::is_regular_file(output.file) && !fs::is_empty(output.file))) return;
  const bool has_names = fs::path(output.file).extension() == ".safetensors";
  for (const tl::StoredTensor& old : tl::TensorFile(output.file).tensors()) {
    // Another hard link to the file becomes a file of its own.
    const auto update = std::ranges::find_if(saved, [&](const tl::SavedTensor& tensor) {
      return (has_names ? tensor.name : "") == old.name &&
             fs::weakly_canonical(tensor.path) == fs::canonical(output.file);
    });
    if (update == saved.end()) {
      throw tl::Error(fmt::format("--out {}: replacing {} would lose its {}; name another file", name,
                                  output.file,
                                  old.name.empty() ? "array" : fmt::format("tensor {:?}", old.name)));
    }
    const tl::TensorView& tensor = update->tensor;
    if (is_read && (old.dtype != tensor.dtype() || !std::ranges::equal(old.shape, tensor.shape()))) {
      throw tl::Error(
          fmt::format("--out {}: {} is an input, whose {}[{}] this would replace with {}; name another file",
                      name, output.file, old.dtype ? tl::dtype_name(*old.dtype) : old.type,
                      fmt::join(old.shape, ", "), tensor.describe()));
    }
  }
}

}  // namespace

std::vector<std::string> files_of(const std::vector<std::string>& pairs, std::string_view option) {
  std::vector<std::string> files;
  for (const auto& [name, place] : places(pairs, option)) files.push_back(place.file);
  return files;
}

Inputs read_inputs(const CommandLine& line) {
  Inputs inputs;
  for (const auto& [name, place] : places(line.inputs, "--in")) {
    tl::TensorFile file(place.file);
    const std::vector<tl::StoredTensor> stored = file.tensors();
    const bool named = std::ranges::find(stored, name, &tl::StoredTensor::name) != stored.end();
    if (!place.key && !named && stored.size() > 1) {
      throw tl::Error(fmt::format(
          "--in {0}: {1} holds {2} tensors and none named {0:?}; choose one as in --in {0}={1}:{3}", name,
          place.file, stored.size(), stored[0].name));
    }
    const std::string key = place.key.value_or(named ? name : "");
    if (file.find(key).dtype) {
      inputs.tensors.emplace(name, file.load(key));
    } else {
      inputs.unusable[name] = {.file = place.file, .stored = file.find(key)};
    }
  }
  return inputs;
}

void refuse_type(const tl::Signature::TensorEntry& declared, const Inputs::Unusable& input) {
  const std::string_view wanted = tl::dtype_name(declared.dtype);
  const std::map<char, std::string_view> kinds = {{'i', "int"}, {'u', "uint"}, {'f', "float"}};
  std::string python(wanted);
  if (kinds.contains(wanted[0])) python.replace(0, 1, kinds.at(wanted[0]));
  const std::map<tl::DType, std::string_view> only_in_torch = {
      {tl::bf16, "bfloat16"}, {tl::e4m3, "float8_e4m3fn"}, {tl::e5m2, "float8_e5m2"}};
  if (only_in_torch.contains(declared.dtype)) python = only_in_torch.at(declared.dtype);
  const std::string cure = !input.stored.name.empty() ? fmt::format(".to(torch.{})", python)
                           : only_in_torch.contains(declared.dtype)
                               ? fmt::format(".to(torch.{}) in a .safetensors file", python)
                               : fmt::format(".astype(np.{})", python);
  throw tl::Error(
      fmt::format("--in {0}: {1} holds {2}, which tlc does not read; '{0}' is {3}, so save it with {4}",
                  declared.name, input.file, input.stored.type, wanted, cure));
}

void check_outputs(const CommandLine& line, const tl::ProgramSource& program, const tl::Signature& signature,
                   const tl::Shapes& shapes) {
  const std::map<std::string, Place> outputs = places(line.outputs, "--out");
  std::vector<tl::SavedTensor> saved;
  for (const auto& [name, place] : outputs) {
    refuse_to_replace(fmt::format("--out {}=", name), place.file, line, program, {});
    const tl::DType dtype =
        std::ranges::find(signature.tensors, name, &tl::Signature::TensorEntry::name)->dtype;
    saved.push_back(
        {.path = place.file,
         .name = place.key.value_or(name),
         .tensor = {tl::Memory::host, static_cast<void*>(nullptr), dtype, shapes.tensors.at(name)}});
  }
  tl::check_saveable(saved);
  for (const auto& [name, place] : outputs) check_nothing_is_lost(line, name, place, saved);
}

void save_outputs(const CommandLine& line, const Tensors& tensors) {
  std::vector<tl::SavedTensor> saved;
  for (const auto& [name, place] : places(line.outputs, "--out"))
    saved.push_back({.path = place.file, .name = place.key.value_or(name), .tensor = tensors.at(name)});
  // Either signal would end the process with drafts on the disk. Ignored, it becomes a failed write.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  tl::save_tensors(saved);
}

}  // namespace tlc::cli
