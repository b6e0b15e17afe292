// What the tests of the two CPU devices share: tensors in host memory, and parsing.
#pragma once

#include <gtest/gtest.h>

#include "compiler/driver/pipeline.h"
#include "dsl/include/tl/types.h"
#include "mlir/Parser/Parser.h"
#include "runtime/launcher/binding/arguments.h"

namespace tlc {

// A dense tensor over `values`.
template <class Number>
BoundTensor host_tensor(std::string name, std::vector<Number>& values, std::vector<int64_t> shape,
                        bool writable) {
  std::vector<int64_t> strides(shape.size(), 1);
  for (size_t dim = shape.size() - 1; dim > 0; --dim) strides[dim - 1] = strides[dim] * shape[dim];
  return {.name = std::move(name),
          .data = reinterpret_cast<std::byte*>(values.data()),
          .element_bytes = sizeof(Number),
          .shape = std::move(shape),
          .strides = std::move(strides),
          .writable = writable,
          .initialized = !writable};
}

inline mlir::OwningOpRef<mlir::ModuleOp> parse_module(const std::string& text) {
  static mlir::MLIRContext context(dialects(), mlir::MLIRContext::Threading::DISABLED);
  auto module = mlir::parseSourceString<mlir::ModuleOp>(text, &context, "test");
  if (!module) throw std::logic_error("the test's IR is malformed");
  return module;
}

// The message of the tl::Error that `run` throws, or nothing.
template <class Run>
std::string error_of(Run run) {
  try {
    run();
  } catch (const tl::Error& error) {
    return error.what();
  }
  return "";
}

inline testing::AssertionResult mentions(const std::string& message, std::initializer_list<StringRef> parts) {
  for (const StringRef part : parts)
    if (!StringRef(message).contains(part))
      return testing::AssertionFailure() << '"' << part.str() << "\" is not in \"" << message << '"';
  return testing::AssertionSuccess();
}

}  // namespace tlc
