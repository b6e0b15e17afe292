// The types of thread IR.
#ifndef TLC_THREAD_DIALECT
#define TLC_THREAD_DIALECT

include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/EnumAttr.td"
include "mlir/IR/OpAsmInterface.td"
include "mlir/IR/OpBase.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def ThreadDialect : Dialect {
  let name = "thread";
  let cppNamespace = "::tlc::thread";
  let summary = "What one GPU thread runs: an operation for each hardware instruction";
  let description = [{
    The rest of a kernel is `arith`, `math`, and `scf.for`, `scf.while` and `scf.if`, which may carry
    values. An `scf.for` with the integer attribute `thread.unroll` is unrolled that many times, or fully
    if it is 0. One with the unit attribute `thread.opaque_step` passes its step through a `thread.opaque`
    in each turn. Registers are indexed only by values that are constant after full unrolling. Arithmetic on
    floats is in f32: narrower floats are only moved, selected, bitcast and converted to and
    from it.
    Shared-memory addresses are `i32` byte addresses.
  }];
  let useDefaultTypePrinterParser = 1;
  let hasOperationAttrVerify = 1;
}

class ThreadEnum<string name, string summary, list<I32EnumAttrCase> cases> : I32EnumAttr<name, summary, cases> {
  let cppNamespace = "::tlc::thread";
}
class Case<string symbol, int value, string text> : I32EnumAttrCase<symbol, value, text>;

def Special : ThreadEnum<"Special", "a special register; blocks and grids have one dimension", [
  Case<"ThreadIndex", 0, "thread_index">, Case<"BlockIndex", 1, "block_index">,
  Case<"BlockCount", 2, "block_count">, Case<"SharedBase", 3, "shared_base">,
  Case<"BlockRow", 4, "block_row">]>;
def Queue : ThreadEnum<"Queue", "a stream of asynchronous operations that complete in groups, in order", [
  Case<"Wgmma", 0, "wgmma">, Case<"CpAsync", 1, "cp_async">, Case<"TmaStore", 2, "tma_store">]>;
def Fence : ThreadEnum<"Fence", "fence.proxy.async.shared::cta, fence.mbarrier_init or wgmma.fence", [
  Case<"AsyncProxy", 0, "async_proxy">, Case<"MbarrierInit", 1, "mbarrier_init">, Case<"Wgmma", 2, "wgmma">]>;
def Approximation : ThreadEnum<"Approximation", "an .approx.ftz.f32 function of the special function unit", [
  Case<"Exp2", 0, "ex2">, Case<"Log2", 1, "lg2">, Case<"Reciprocal", 2, "rcp">, Case<"Tanh", 3, "tanh">]>;

def PairOperation : ThreadEnum<"PairOperation", "arithmetic on two 16-bit floats at once", [
  Case<"Add", 0, "add">, Case<"Subtract", 1, "sub">, Case<"Multiply", 2, "mul">, Case<"Maximum", 3, "max">,
  Case<"Minimum", 4, "min">]>;

// These two number their cases as tile IR does.
def Atomic : ThreadEnum<"Atomic", "the operation of an atom or red, or an atomic ld", [
  Case<"Add", 0, "add">, Case<"Min", 1, "min">, Case<"Max", 2, "max">, Case<"And", 3, "and">,
  Case<"Or", 4, "or">, Case<"Xor", 5, "xor">, Case<"Exchange", 6, "exch">, Case<"CompareExchange", 7, "cas">,
  Case<"Load", 8, "ld">]>;
def Order : ThreadEnum<"Order", "the memory semantics of an atomic", [
  Case<"Relaxed", 0, "relaxed">, Case<"Acquire", 1, "acquire">, Case<"Release", 2, "release">,
  Case<"AcquireRelease", 3, "acq_rel">]>;

def Pointer : TypeDef<ThreadDialect, "Pointer"> {
  let mnemonic = "pointer";
  let summary = "the address of a tensor or of another allocation in global memory";
}

def TensorMap : TypeDef<ThreadDialect, "TensorMap"> {
  let mnemonic = "tensor_map";
  let summary = "a TMA descriptor, passed to the kernel by value";
}

def Registers : TypeDef<ThreadDialect, "Registers"> {
  let mnemonic = "registers";
  let summary = "an array of one thread's registers";
  let parameters = (ins "int64_t":$count, "mlir::Type":$element);
  let assemblyFormat = "`<` $count `,` $element `>`";
}

#endif
