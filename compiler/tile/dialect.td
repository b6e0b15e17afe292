// The types and attributes of tile IR.
#ifndef TLC_TILE_DIALECT
#define TLC_TILE_DIALECT

include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/EnumAttr.td"
include "mlir/IR/OpAsmInterface.td"
include "mlir/IR/OpBase.td"
include "mlir/Interfaces/SideEffectInterfaces.td"
include "mlir/Interfaces/ViewLikeInterface.td"

def TileDialect : Dialect {
  let name = "tl";
  let cppNamespace = "::tlc::tile";
  let summary = "Programs over tiles, as one thread block sees them";
  let description = [{
    All state lives in buffers, so `scf.for` and `scf.if` carry no values and a statement can be moved or
    copied whole. Scalars are `arith` and `math` values; sizes and indices are `i64`.
  }];
  let dependentDialects = ["mlir::arith::ArithDialect", "mlir::math::MathDialect", "mlir::scf::SCFDialect"];
  let useDefaultTypePrinterParser = 1;
  let useDefaultAttributePrinterParser = 1;
  let hasOperationAttrVerify = 1;
  let extraClassDeclaration = [{
    void add_program_ops();
    void add_schedule_ops();
  }];
}

class TileEnum<string name, string summary, list<I32EnumAttrCase> cases> : I32EnumAttr<name, summary, cases> {
  let cppNamespace = "::tlc::tile";
}
class Case<string symbol, int value, string text> : I32EnumAttrCase<symbol, value, text>;

def Space : TileEnum<"Space", "where a buffer lives", [
  Case<"Global", 0, "global">, Case<"Shared", 1, "shared">, Case<"Fragment", 2, "fragment">,
  Case<"Variable", 3, "variable">, Case<"Channel", 4, "channel">]>;
def TensorUse : TileEnum<"TensorUse", "what a program does with a tensor", [
  Case<"Input", 0, "input">, Case<"Output", 1, "output">, Case<"InOut", 2, "inout">,
  Case<"Workspace", 3, "workspace">]>;
def WarpPolicy : TileEnum<"WarpPolicy", "how warps divide an accumulator", [
  Case<"Square", 0, "square">, Case<"FullRow", 1, "full_row">, Case<"FullColumn", 2, "full_column">]>;
def Reduction : TileEnum<"Reduction", "how elements combine", [
  Case<"Sum", 0, "sum">, Case<"Max", 1, "max">, Case<"Min", 2, "min">, Case<"AbsSum", 3, "abssum">,
  Case<"AbsMax", 4, "absmax">]>;
def Atomic : TileEnum<"Atomic", "what an atomic does to its element", [
  Case<"Add", 0, "add">, Case<"Min", 1, "min">, Case<"Max", 2, "max">, Case<"And", 3, "and">,
  Case<"Or", 4, "or">, Case<"Xor", 5, "xor">, Case<"Exchange", 6, "exchange">,
  Case<"CompareExchange", 7, "compare_exchange">, Case<"Load", 8, "load">]>;
def Order : TileEnum<"Order", "which other accesses an atomic orders", [
  Case<"Relaxed", 0, "relaxed">, Case<"Acquire", 1, "acquire">, Case<"Release", 2, "release">,
  Case<"AcquireRelease", 3, "acq_rel">]>;
def Persistence : TileEnum<"Persistence", "how grid points are dealt to thread blocks", [
  Case<"Off", 0, "off">, Case<"RoundRobin", 1, "round_robin">, Case<"Queue", 2, "queue">]>;
def GemmUnit : TileEnum<"GemmUnit", "the tensor-core instruction of a product", [
  Case<"Wgmma", 0, "wgmma">, Case<"MmaSync", 1, "mma_sync">]>;
def CopyUnit : TileEnum<"CopyUnit", "the engine of a copy that is no parallel loop", [
  Case<"Tma", 0, "tma">, Case<"CpAsync", 1, "cp_async">, Case<"Splice", 2, "splice">]>;
def Queue : TileEnum<"Queue", "a stream of asynchronous operations that complete in order", [
  Case<"Wgmma", 0, "wgmma">, Case<"CpAsync", 1, "cp_async">, Case<"TmaStore", 2, "tma_store">]>;
def Role : TileEnum<"Role", "a part of the thread block with code of its own", [
  Case<"Consumer", 0, "consumer">, Case<"Producer", 1, "producer">]>;

def Phase : TileEnum<"Phase", "how far the compiler has taken a kernel; see tile/phases.cpp", [
  Case<"Written", 0, "written">, Case<"Normal", 1, "normal">, Case<"Points", 2, "points">,
  Case<"Threads", 3, "threads">, Case<"Products", 4, "products">, Case<"SharedLayouts", 5, "shared_layouts">,
  Case<"Selected", 6, "selected">, Case<"Copies", 7, "copies">, Case<"Checked", 8, "checked">,
  Case<"Planned", 9, "planned">, Case<"Expanded", 10, "expanded">, Case<"Roles", 11, "roles">,
  Case<"Decomposed", 12, "decomposed">, Case<"Inferred", 13, "inferred">, Case<"Resolved", 14, "resolved">,
  Case<"Fitted", 15, "fitted">, Case<"Allocated", 16, "allocated">, Case<"Awaited", 17, "awaited">,
  Case<"Synchronized", 18, "synchronized">, Case<"Lowered", 19, "lowered">]> {
  let genSpecializedAttr = 0;
}
def PhaseAttr : EnumAttr<TileDialect, Phase, "phase"> {
  let assemblyFormat = "`<` $value `>`";
}

def Buffer : TypeDef<TileDialect, "Buffer"> {
  let mnemonic = "buffer";
  let summary = "a tensor, a tile, a slice of either, or a mutable scalar";
  let description = [{
    `!tl.buffer<?x128xf16, global>`. Only a tensor has dynamic extents, and only a variable or a tensor has rank 0.
    Elements are f8E4M3FN, f8E5M2, f16, bf16, f32, i1, or integers of 8 to 64 bits: `i32` is signed and
    `ui32` unsigned. Either is loaded as a signless `i32`.

    A buffer in the space `channel` is a ring of shared tiles that the producer fills and the consumers read.
    Only whole copies from tensors write it.
  }];
  let parameters = (ins ArrayRefParameter<"int64_t">:$shape, "mlir::Type":$element, "Space":$space);
  let builders = [TypeBuilderWithInferredContext<
      (ins "llvm::ArrayRef<int64_t>":$shape, "mlir::Type":$element, "Space":$space),
      [{ return $_get(element.getContext(), shape, element, space); }]>];
  let hasCustomAssemblyFormat = 1;
  let genVerifyDecl = 1;
  let extraClassDeclaration = [{
    int rank() const { return static_cast<int>(getShape().size()); }
    bool is_static() const { return !mlir::ShapedType::isDynamicShape(getShape()); }
    int64_t elements() const { return mlir::ShapedType::getNumElements(getShape()); }
    // A bool takes a byte.
    int element_bytes() const { return static_cast<int>(getElement().getIntOrFloatBitWidth() + 7) / 8; }
  }];
}

class BufferIn<string space, string summary> : Type<And<[Buffer.predicate,
    CPred<"::llvm::cast<::tlc::tile::BufferType>($_self).getSpace() == ::tlc::tile::Space::" # space>]>,
    summary, "::tlc::tile::BufferType">;
def Tensor : BufferIn<"Global", "a tensor">;
def SharedTile : BufferIn<"Shared", "a shared tile">;
def Fragment : BufferIn<"Fragment", "a fragment">;
def Channel : BufferIn<"Channel", "a channel">;

def Token : TypeDef<TileDialect, "Token"> {
  let mnemonic = "token";
  let summary = "a committed group of the asynchronous operations of one queue";
  let parameters = (ins EnumParameter<Queue>:$queue);
  let assemblyFormat = "`<` $queue `>`";
}

def Scalar : AnyTypeOf<[I1, I8, I16, I32, I64, F8E4M3FN, F8E5M2, F16, BF16, F32]>;

def LayoutAttr : AttrDef<TileDialect, "Layout"> {
  let mnemonic = "layout";
  let summary = "a value of the layout algebra";
  let description = [{ `#tl.layout<offset = [64:d1*1, 128:d0*1], swizzle = 128>`; see `Layout`. }];
  let parameters = (ins "::tlc::Layout":$value);
  let hasCustomAssemblyFormat = 1;
}

def PipelineAttr : AttrDef<TileDialect, "Pipeline"> {
  let mnemonic = "pipeline";
  let summary = "the schedule of a pipelined loop";
  let description = [{
    Stands on an `scf.for` as `tl.pipeline`. `num_stages` is the number of shared slots between a load and
    its readers; 0 leaves it to the compiler. `order` and `stage` have an entry for each group of
    statements, and are absent if the compiler is to plan. `group` is an array of `array<i64>` that lists
    each group's statements; without it every statement is a group.
  }];
  let parameters = (ins DefaultValuedParameter<"int64_t", "0">:$num_stages,
                        OptionalParameter<"mlir::DenseI64ArrayAttr">:$order,
                        OptionalParameter<"mlir::DenseI64ArrayAttr">:$stage,
                        OptionalParameter<"mlir::ArrayAttr">:$group);
  let assemblyFormat = "`<` struct(params) `>`";
  let genVerifyDecl = 1;
}

def PlacementAttr : AttrDef<TileDialect, "Placement"> {
  let mnemonic = "placement";
  let summary = "the stage and the order of a statement in its pipelined loop";
  let description = [{ Stands on the statement as `tl.placement`. Both are -1 for a load of the producer's. }];
  let parameters = (ins "int64_t":$stage, "int64_t":$order);
  let assemblyFormat = "`<` $stage `,` $order `>`";
  let genVerifyDecl = 1;
}

def BoxesAttr : AttrDef<TileDialect, "Boxes"> {
  let mnemonic = "boxes";
  let summary = "what one instruction moves of a copy: a box for TMA, and a run for cp.async or a splice";
  let description = [{
    `extents` follow the dimensions of the shared tile. `inner` is the one along which elements are neighbours
    in the tensor, and `split` the slowest of the others, or -1.
  }];
  let parameters = (ins ArrayRefParameter<"int64_t">:$extents, "int":$inner, "int":$split);
  let assemblyFormat = "`<` `[` $extents `]` `inner` $inner `split` $split `>`";
  let genVerifyDecl = 1;
}

def AsynchronousOpInterface : OpInterface<"AsynchronousOpInterface"> {
  let cppNamespace = "::tlc::tile";
  let description = [{ An operation that the threads may only start, and that other hardware then finishes. }];
  let methods = [InterfaceMethod<"The hardware that runs it.", "const ::tlc::tile::Engine&", "engine">];
}
def Asynchronous : DeclareOpInterfaceMethods<AsynchronousOpInterface>;

class TileOp<string mnemonic, list<Trait> traits = []> : Op<TileDialect, mnemonic, traits>;

// An operation whose result is a view of its first operand.
class ViewOp<string mnemonic, list<Trait> traits = []> : TileOp<mnemonic, traits # [Pure, ViewLikeOpInterface]> {
  let extraClassDeclaration = "mlir::Value getViewSource() { return getOperation()->getOperand(0); }";
}

#endif
