// A program as the compiler leaves it, with every kind of kernel argument.
#pragma once

#include "compiler/driver/pipeline.h"
#include "compiler/plan/extract.h"
#include "mlir/Parser/Parser.h"

namespace tlc {

inline plan::Plan example_plan() {
  constexpr std::string_view kText = R"mlir(
tl.program "example" version 1 attributes {target = "sm_90a"} {
  %B = tl.size "B"
  %M = tl.size "M" example 512
  %alpha = tl.scalar "alpha" {fallback = 0.5 : f32} : f32
  %flag = tl.scalar "flag" {fallback = true} : i1
  %x = tl.tensor input "x" [%B, %M] {contiguous_dim = 2, alignment = 16, wanted_alignment = 16}
      : !tl.buffer<?x?x64xf16, global>
  %w = tl.tensor workspace "w" [%M] {contiguous_dim = 0, alignment = 4} : !tl.buffer<?xf32, global>
  %c128 = arith.constant 128 : i64
  %points = arith.ceildivsi %M, %c128 : i64
  %sms = thread.multiprocessors
  %blocks = arith.minsi %points, %sms : i64
  %m = arith.trunci %M : i64 to i32
  %stride = thread.stride %x {dim = 1} : (!tl.buffer<?x?x64xf16, global>) -> i64
  %map = thread.make_tensor_map %x {dims = array<i64: 2, 1, 0>, box = array<i64: 64, 128, 1>, swizzle = 128}
      : (!tl.buffer<?x?x64xf16, global>) -> !thread.tensor_map
  %address = thread.address %w : (!tl.buffer<?xf32, global>) -> !thread.pointer
  %counter = thread.counter
  %status = thread.status
  thread.kernel "example" points %points blocks %blocks
      arguments %m, %alpha, %flag, %stride, %map, %address, %counter, %status
      : i32, f32, i1, i64, !thread.tensor_map, !thread.pointer, !thread.pointer, !thread.pointer
      attributes {names = ["m", "alpha", "flag", "stride", "map", "w", "counter", "status"], threads = 384,
                  shared_bytes = 100000, cluster = 2, blocks_per_sm = 1, entry_registers = 168,
                  checks = ["user.cpp:9: error: check failed"]} {
  ^bb0(%0: i32, %1: f32, %2: i1, %3: i64, %4: !thread.tensor_map, %5: !thread.pointer, %6: !thread.pointer,
       %7: !thread.pointer):
  } loc("user.cpp":5:1)
})mlir";
  mlir::MLIRContext context(dialects(), mlir::MLIRContext::Threading::DISABLED);
  auto module = mlir::parseSourceString<mlir::ModuleOp>(kText, &context);
  if (!module) throw std::runtime_error("the example does not parse");
  const std::optional<plan::Plan> plan =
      plan::extract_plan(cast<tile::ProgramOp>(module->getBody()->front()));
  return plan.value_or(plan::Plan());
}

}  // namespace tlc
