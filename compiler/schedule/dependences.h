// The dependence graph of a loop's statements, and the one checker of schedules.
#pragma once

#include "compiler/analysis/accesses.h"
#include "compiler/tile/placement.h"

namespace tlc {

struct Statement {
  Operation* op;
  // Each buffer that it or the element reads behind its operands access, and whether it writes it.
  llvm::SmallMapVector<Value, bool, 4> buffers;
  Placement placement;
};

struct Violation {
  Operation* first;  // in the program's order
  Operation* second;
  std::string explanation;
};

class DependenceGraph {
 public:
  // Statements start with the placements that are written on them, or in program order at stage 0.
  explicit DependenceGraph(scf::ForOp loop);

  std::vector<Statement> statements;  // in program order

  // Moves the load and release of each channel to its readers, then checks every dependence.
  std::optional<Violation> check();
  // The buffers that an iteration overwrites before the one before it has finished with them. They need a
  // copy for each stage that they live through.
  [[nodiscard]] llvm::SetVector<Value> versioned() const;
  // A buffer that no iteration passes to the next can exist several times over.
  [[nodiscard]] bool can_version(Value buffer) const;
  // The statements as one step of the loop runs them.
  [[nodiscard]] SmallVector<const Statement*> in_order() const;
  // Writes the placements onto the statements.
  void write() const;

 private:
  // Statement `from` must precede `to`: in one iteration, and `to` must precede the next one's `from`.
  struct Edge {
    size_t from;
    size_t to;
    Value buffer;
  };

  std::optional<Violation> follow_readers();
  [[nodiscard]] bool is_overtaken(const Edge& edge) const;

  scf::ForOp loop_;
  std::vector<Edge> edges_;
};

// The values from outside `op` that it or anything in it uses.
llvm::SetVector<Value> inputs_of(Operation* op);

}  // namespace tlc
