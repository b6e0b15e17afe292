// How a program is declared to `tlc`: a name, a summary and a function of its parameters.
#pragma once

#include <array>
#include <concepts>
#include <cstdint>
#include <cstring>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <source_location>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tl/program.h"
#include "tl/types.h"

namespace tl {

// What may differ between two calls that have the same parameters, and tensors of the same types and ranks.
class CallInfo {
 public:
  virtual ~CallInfo() = default;

  // Nothing if the call has no such tensor.
  [[nodiscard]] virtual std::optional<std::span<const int64_t>> shape(std::string_view tensor) const = 0;
  // A size or a scalar that the call passes to its launch by name.
  [[nodiscard]] virtual std::optional<double> number(std::string_view name) const = 0;
  [[nodiscard]] virtual std::string arch() const = 0;

  // Nothing if the call has no such tensor, or that has no such dimension.
  [[nodiscard]] std::optional<int64_t> extent(std::string_view tensor, int dim) const;
  // A size that the program binds at launch: dimension `dim` of that tensor, or the value given for `name`.
  [[nodiscard]] std::optional<int64_t> size(std::string_view name, std::string_view tensor, int dim) const;

 private:
  // The parameter of that name, if it is given and an integer.
  [[nodiscard]] virtual std::optional<int64_t> integer(std::string_view name) const = 0;
};

// The `-D` values and `--in` tensors that a program is built for. Each getter gives the value of that
// name, or else the fallback, and throws Error for one that it cannot read.
//
// They record what the program reads of its CallInfo. A ProgramCache reuses the program for every call that
// would give it the same answers.
class Parameters {
 public:
  struct Input {
    DType dtype;
    std::vector<int64_t> shape;
    bool has_dtype = true;  // if not, the tensor is of a type that tlc lacks, and no parameter follows that
  };
  // Something that the program has read of its call.
  struct Reading {
    using Answer = std::array<int64_t, 9>;

    std::function<Answer(const CallInfo&)> question;
    Answer answer;
  };
  // One parameter that the program asked for.
  struct Request {
    std::string name;
    std::string accepts;   // "integer", "real", "true|false", "f16|bf16", ...
    std::string fallback;  // empty if a value must be given
    std::string value;
  };
  // A value of a parameter, as `-D` would give it.
  struct Value {
    std::string text;

    Value(std::integral auto number) : text(std::to_string(number)) {}
    Value(bool flag) : text(flag ? "true" : "false") {}
    Value(const char* word) : text(word) {}
  };
  // One parameter that the tuner may vary.
  struct Axis {
    std::string name;
    std::vector<std::string> values;
  };

  Parameters() = default;
  explicit Parameters(std::map<std::string, std::string> values, std::map<std::string, Input> inputs = {});
  // For showing what a program takes: a choice that has no fallback gets its first option.
  static Parameters for_listing();
  // For a program that other calls will use too. `numbers` are the sizes and scalars of this one's launch.
  static Parameters for_cache(std::map<std::string, std::string> values, std::map<std::string, Input> inputs,
                              std::map<std::string, double> numbers);

  int64_t integer(const std::string& name, int64_t fallback);
  double real(const std::string& name, double fallback);
  bool flag(const std::string& name, bool fallback);
  std::string text(const std::string& name, const std::string& fallback = "");
  std::string choice(const std::string& name, const std::vector<std::string>& options,
                     const std::optional<std::string>& fallback = std::nullopt);
  // With `input`, the type of that tensor, if it was given, replaces the fallback.
  DType dtype(const std::string& name, DType fallback, const std::string& input = "");
  // An integer whose fallback is replaced by dimension `dim` of that tensor, if it was given.
  int64_t extent(const std::string& name, int64_t fallback, const std::string& input, int dim);

  // Lets the tuner try these values, beside the fallback, for a parameter that a getter reads. None of them
  // may change what the program computes.
  void candidates(const std::string& name, const std::vector<Value>& values);

  // The answer of `question`, a function of nothing but a `const CallInfo&` and what it has captured by
  // value. The program depends on that answer, and not on all that the question has looked at:
  //
  //   bool is_short = parameters.read([](const CallInfo& call) { return call.size("S", "x", 0) <= 1024; });
  template <class Question>
  auto read(Question question) const {
    using Result = std::invoke_result_t<const Question&, const CallInfo&>;
    static_assert(
        std::has_unique_object_representations_v<Result> && sizeof(Result) <= sizeof(Reading::Answer),
        "an answer is a bool, an integer, an enumerator, or a struct or array of up to 9 int64_t");
    const Reading::Answer answer = record([question = std::move(question)](const CallInfo& call) {
      const Result result = question(call);
      Reading::Answer bytes{};
      std::memcpy(bytes.data(), &result, sizeof result);
      return bytes;
    });
    Result result{};
    std::memcpy(static_cast<void*>(&result), answer.data(), sizeof result);
    return result;
  }
  // Whether other calls will use the program too, so that it pays to round the sizes that it is planned for.
  [[nodiscard]] bool is_for_cache() const { return for_cache_; }

  // Reads CallInfo::size, which is for choosing among schedules. Each value makes another program.
  [[nodiscard]] std::optional<int64_t> size(const std::string& name, const std::string& input, int dim) const;

  // Whether a tensor of that name was given, and its number of dimensions.
  [[nodiscard]] bool has(const std::string& input) const { return inputs_.contains(input); }
  [[nodiscard]] std::optional<int> rank(const std::string& input) const;
  // Null if it was not given. This reads its whole shape.
  [[nodiscard]] const Input* input(const std::string& name) const;

  // Whether the caller wants that output, which lets a program leave out one that is optional.
  [[nodiscard]] bool wants(const std::string& output) const { return wanted_.contains(output); }
  void want(const std::string& output) { wanted_.insert(output); }

  // The target that the program is built for. It is for choosing tiles: the program must be right on any.
  [[nodiscard]] const std::string& arch() const;
  void set_arch(std::string name) { arch_ = std::move(name); }

  // What has been read of the call so far, in order.
  [[nodiscard]] const std::vector<Reading>& readings() const { return readings_; }
  // What has been asked for so far, in order.
  [[nodiscard]] const std::vector<Request>& requests() const { return requests_; }
  // The values that nothing has asked for: sizes, scalar arguments or mistakes.
  [[nodiscard]] std::map<std::string, std::string> unused() const;
  // What `candidates` has declared so far, in order.
  [[nodiscard]] const std::vector<Axis>& space() const { return space_; }
  [[nodiscard]] bool given(const std::string& name) const { return values_.contains(name); }
  // For another build: the same inputs and values, and these for the names that have none.
  [[nodiscard]] Parameters with(const std::map<std::string, std::string>& values) const;

 private:
  class OwnCall;

  Request ask(const std::string& name, const std::string& accepts, const std::string& fallback);
  Reading::Answer record(std::function<Reading::Answer(const CallInfo&)> question) const;

  std::map<std::string, std::string> values_;
  std::map<std::string, Input> inputs_;
  std::map<std::string, double> numbers_;
  std::set<std::string> wanted_;
  std::string arch_ = "sm_90a";
  std::vector<Request> requests_;
  std::vector<Axis> space_;
  mutable std::vector<Reading> readings_;
  bool listing_ = false;
  bool for_cache_ = false;
};

struct ProgramEntry {
  std::string name;
  std::string summary;
  Program (*build)(Parameters&);
  std::string file;  // that declares it
};

// Every TL_PROGRAM of this process in the order of loading: the shipped ones, then those of each object
// that is opened later. Two files may use one name.
std::vector<ProgramEntry> registered_programs();

namespace detail {

// Keeps an entry registered for as long as its code is loaded.
class Registration {
 public:
  Registration(const char* name, const char* summary, Program (*build)(Parameters&),
               std::source_location where = std::source_location::current()) noexcept;
  Registration(const Registration&) = delete;
  Registration& operator=(const Registration&) = delete;
  ~Registration();

  [[nodiscard]] ProgramEntry entry() const { return {name_, summary_, build_, file_}; }

 private:
  const char* name_;
  const char* summary_;
  Program (*build_)(Parameters&);
  const char* file_;
};

inline Program build(Program (*function)(Parameters&), Parameters& parameters) {
  return function(parameters);
}
inline Program build(Program (*function)(), Parameters& /*parameters*/) { return function(); }

}  // namespace detail
}  // namespace tl

// At namespace scope: `TL_PROGRAM(name, "summary", function);`, where the function returns a tl::Program
// and takes a `tl::Parameters&` or nothing.
#define TL_PROGRAM(name, summary, function)                  \
  static const ::tl::detail::Registration tl_program_##name( \
      #name, summary,                                        \
      [](::tl::Parameters& parameters) { return ::tl::detail::build(function, parameters); })
