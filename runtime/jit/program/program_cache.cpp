// Finds a call's program by putting to the call the questions that earlier builds have asked.
//
// A program's next question follows from the answers so far, so the calls of one form make a tree:
//
//   dimension 3 of q? -- 64 --- is the sequence short? -- yes -- a program
//                     \                                \- no --- a program
//                      - 128 -- a program
#include <tl/program_cache.h>

#include <algorithm>
#include <bit>

#include "runtime/launcher/binding/names.h"
#include "runtime/launcher/support/append_list.h"
#include "runtime/launcher/support/fail.h"

namespace tl {
namespace {

using Reading = Parameters::Reading;

const TensorView* tensor_of(const Argument& argument) { return std::get_if<TensorView>(&argument.value); }

std::optional<double> number_of(const Argument& argument) {
  if (const auto* real = std::get_if<double>(&argument.value)) return *real;
  if (const auto* integer = std::get_if<int64_t>(&argument.value)) return static_cast<double>(*integer);
  if (const auto* natural = std::get_if<uint64_t>(&argument.value)) return static_cast<double>(*natural);
  return std::nullopt;
}

template <class Entry>
const Entry* find_named(std::span<const Entry> entries, std::string_view name) {
  for (const Entry& entry : entries)
    if (tlc::same_name(entry.name, name)) return &entry;
  return nullptr;
}

// A word at a time, as it was just written: memcmp's wide reads would wait for those writes.
bool same_answer(const Reading::Answer& first, const Reading::Answer& second) {
  return std::ranges::mismatch(first, second).in1 == first.end();
}

std::string text_of(const Setting& setting) {
  return std::visit([](auto value) { return fmt::to_string(value); }, setting.value);
}

class LaunchCall final : public CallInfo {
 public:
  LaunchCall(SettingList settings, Arguments arguments, Device device, const std::string& arch)
      : settings(settings), arguments(arguments), device(device), arch_(arch) {}

  [[nodiscard]] std::optional<std::span<const int64_t>> shape(std::string_view tensor) const override {
    const auto* found = find_named(arguments, tensor);
    const TensorView* view = found != nullptr ? tensor_of(*found) : nullptr;
    return view != nullptr ? std::optional(view->shape()) : std::nullopt;
  }

  [[nodiscard]] std::optional<double> number(std::string_view name) const override {
    const auto* found = find_named(arguments, name);
    return found != nullptr ? number_of(*found) : std::nullopt;
  }

  [[nodiscard]] std::string arch() const override {
    if (!arch_.empty()) return arch_;
    if (device != Device::gpu) return Parameters().arch();
    for (const Argument& argument : arguments)
      if (const TensorView* view = tensor_of(argument); view != nullptr && view->gpu() >= 0)
        return gpu_architecture(view->gpu());
    return gpu_architecture();
  }

  [[nodiscard]] Parameters parameters() const {
    std::map<std::string, std::string> values;
    for (const Setting& setting : settings) values.emplace(setting.name, text_of(setting));
    std::map<std::string, Parameters::Input> inputs;
    std::map<std::string, double> numbers;
    for (const Argument& argument : arguments) {
      if (const TensorView* view = tensor_of(argument))
        inputs.emplace(argument.name,
                       Parameters::Input{view->dtype(), {view->shape().begin(), view->shape().end()}});
      if (const std::optional<double> number = number_of(argument)) numbers.emplace(argument.name, *number);
    }
    Parameters parameters = Parameters::for_cache(values, inputs, numbers);
    parameters.set_arch(arch());
    return parameters;
  }

  SettingList settings;
  Arguments arguments;
  Device device;

 private:
  [[nodiscard]] std::optional<int64_t> integer(std::string_view name) const override {
    const auto* found = find_named(settings, name);
    const auto* value = found != nullptr ? std::get_if<int64_t>(&found->value) : nullptr;
    return value != nullptr ? std::optional(*value) : std::nullopt;
  }

  const std::string& arch_;
};

// Calls `visit(text, bits)` for each part of the call's form, which is what every program may depend on: the
// device, the settings, and the names, types and ranks of the arguments. It stops when that gives false.
template <class Visit>
bool visit_form(const LaunchCall& call, Visit visit) {
  if (!visit("", call.settings.size() << 8 | static_cast<uint64_t>(call.device))) return false;
  for (const auto& [name, value] : call.settings) {
    const auto visit_value = [&]<class Value>(Value given) {
      if constexpr (std::is_same_v<Value, std::string_view>)
        return visit(given, 0);
      else if constexpr (std::is_same_v<Value, bool>)
        return visit("", given ? 1 : 0);
      else
        return visit("", std::bit_cast<uint64_t>(given));
    };
    if (!visit(name, value.index()) || !std::visit(visit_value, value)) return false;
  }
  return std::ranges::all_of(call.arguments, [&](const Argument& argument) {
    const TensorView* view = tensor_of(argument);
    return visit(argument.name,
                 view == nullptr ? 0 : (view->rank() + 1) << 8 | static_cast<int>(view->dtype()));
  });
}

// A program, or else a question and what follows each of its answers.
struct Node {
  Reading::Answer answer;  // to the question before
  const CompiledProgram* program;
  decltype(Reading::question) question;
  tlc::AppendList<Node> next;
};

struct CallForm {
  [[nodiscard]] bool is_that_of(const LaunchCall& call) const {
    auto part = parts.begin();
    const auto is_next = [&](std::string_view text, uint64_t bits) {
      if (part == parts.end() || part->second != bits || !tlc::same_name(part->first, text)) return false;
      ++part;
      return true;
    };
    return visit_form(call, is_next) && part == parts.end();
  }

  std::vector<std::pair<std::string, uint64_t>> parts;
  Node root;
};

}  // namespace

class ProgramCache::State {
 public:
  State(ProgramSource source, CompileOptions options)
      : source_(std::move(source)), options_(std::move(options)) {}

  const CompiledProgram& get(SettingList settings, Arguments arguments, Device device) {
    const LaunchCall call(settings, arguments, device, options_.arch);
    const CallForm* form = forms_.find([&](const CallForm& other) { return other.is_that_of(call); });
    const Node* node = form != nullptr ? &form->root : nullptr;
    while (node != nullptr && node->program == nullptr) {
      const Reading::Answer answer = node->question(call);
      node = node->next.find([&](const Node& next) { return same_answer(next.answer, answer); });
    }
    return node != nullptr ? *node->program : add(call);
  }

  [[nodiscard]] int64_t builds() const { return builds_; }

 private:
  struct Built {
    Device device;
    std::string tile_ir;
    CompiledProgram program;
  };

  // Threads that miss at once each build the program, which is quick. They then share it, and its code.
  const CompiledProgram& add(const LaunchCall& call) {
    if (find_named(call.arguments, "") != nullptr)
      tlc::throw_error("{}: a ProgramCache needs the name of every argument", source_.name);
    Parameters parameters = call.parameters();
    const CompiledProgram& program = compiled(source_.build(parameters), call.device);
    ++builds_;
    refuse_unused(source_.name, parameters, program.signature());

    const std::vector<Reading>& readings = parameters.readings();
    const auto node_after = [&](size_t count) {
      const bool is_last = count == readings.size();
      return Node{.answer = count == 0 ? Reading::Answer() : readings[count - 1].answer,
                  .program = is_last ? &program : nullptr,
                  .question = is_last ? nullptr : readings[count].question};
    };
    const auto new_form = [&] {
      decltype(CallForm::parts) parts;
      visit_form(call, [&](std::string_view text, uint64_t bits) {
        parts.emplace_back(text, bits);
        return true;
      });
      return CallForm{.parts = parts, .root = node_after(0)};
    };
    Node* node =
        &forms_.find_or_add([&](const CallForm& form) { return form.is_that_of(call); }, new_form).root;
    for (size_t count = 1; count <= readings.size() && node->program == nullptr; ++count) {
      node =
          &node->next.find_or_add([&](const Node& next) { return next.answer == readings[count - 1].answer; },
                                  [&] { return node_after(count); });
    }
    if (node->program == nullptr)
      tlc::throw_error("{}: a program in a ProgramCache may depend on nothing but its Parameters",
                       source_.name);
    return *node->program;
  }

  // Calls that differ may yet come to the same program.
  const CompiledProgram& compiled(const Program& program, Device device) {
    CompileOptions options = options_;
    options.device = device;
    const auto is_same = [&](const Built& built) {
      return built.device == device && built.tile_ir == program.tile_ir;
    };
    return programs_
        .find_or_add(is_same,
                     [&] { return Built{device, program.tile_ir, CompiledProgram(program, options)}; })
        .program;
  }

  const ProgramSource source_;
  const CompileOptions options_;
  tlc::AppendList<Built> programs_;
  tlc::AppendList<CallForm> forms_;
  std::atomic<int64_t> builds_ = 0;
};

ProgramCache::ProgramCache(ProgramSource source, CompileOptions options)
    : state_(std::make_unique<State>(std::move(source), std::move(options))) {}

ProgramCache::~ProgramCache() = default;

const CompiledProgram& ProgramCache::get(SettingList settings, Arguments arguments, Device device) {
  return state_->get(settings, arguments, device);
}

int64_t ProgramCache::builds() const { return state_->builds(); }

void refuse_unused(const std::string& program, const Parameters& parameters, const Signature& signature) {
  std::map<std::string, std::string> unused = parameters.unused();
  for (const Signature::SizeEntry& size : signature.sizes) unused.erase(size.name);
  if (unused.empty()) return;
  std::vector<std::string> known;
  for (const Parameters::Request& request : parameters.requests()) known.push_back(request.name);
  tlc::throw_error("{} has no parameter '{}' (it has [{}]); sizes and scalars are arguments of a call",
                   program, unused.begin()->first, fmt::join(known, ", "));
}

}  // namespace tl
