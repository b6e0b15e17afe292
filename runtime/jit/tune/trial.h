// One problem that candidates are run on, and the results that they must give.
#pragma once

#include <tl/tuning.h>

namespace tlc::tune {

// A launch without its tensors' memory.
class Problem {
 public:
  // Sizes that `arguments` leaves open take their examples. The arguments must outlive the problem.
  Problem(const tl::CompiledProgram& program, tl::Arguments arguments);

  // The same problem at sizes that ref gets through quickly and that no usual tile divides.
  [[nodiscard]] Problem reduced() const;

  [[nodiscard]] const tl::Signature& signature() const { return program_.signature(); }
  [[nodiscard]] const tl::Shapes& shapes() const { return shapes_; }
  // Every size, and the scalars that were given.
  [[nodiscard]] std::vector<tl::Argument> numbers() const;
  // The caller's tensor if it has the shape that is needed here, and otherwise a random one.
  [[nodiscard]] tl::HostTensor input(const tl::Signature::TensorEntry& tensor, uint64_t seed) const;

 private:
  [[nodiscard]] std::optional<Problem> cut(int64_t length, int64_t count, bool ragged) const;
  [[nodiscard]] double cost() const;

  tl::CompiledProgram program_;
  tl::Shapes shapes_;
  std::vector<tl::Argument> scalars_;
  std::map<std::string_view, tl::TensorView> given_;
};

class Trial {
 public:
  // Takes the results of `authority` as right.
  Trial(Problem problem, const tl::CompiledProgram& authority, const tl::TuneOptions& options);

  // Runs the program on fresh outputs, and throws unless it gives those results.
  void check(const tl::CompiledProgram& program);
  // Starts it on the tensors of the last check.
  void launch(const tl::CompiledProgram& program) const {
    program.launch(arguments_, nullptr, tl::kPooledWorkspace);
  }

 private:
  using Results = std::map<std::string_view, tl::HostTensor>;

  Results run(const tl::CompiledProgram& program);

  Problem problem_;
  double tolerance_ = 0;
  Results inputs_;  // inouts too, as they are before a run
  Results on_host_;
  std::map<std::string_view, tl::GpuTensor> on_gpu_;
  std::vector<tl::Argument> arguments_;
  // The first are the authority's. Comparing is slow, and many candidates agree to the bit.
  std::vector<Results> accepted_;
};

}  // namespace tlc::tune
