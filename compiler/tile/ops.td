// The operations of tile IR that a program is written in.
include "compiler/tile/dialect.td"

def OnHost : HasParent<"ProgramOp">;
def NamedResult : DeclareOpInterfaceMethods<OpAsmOpInterface, ["getAsmResultNames"]>;

def ProgramOp : TileOp<"program", [IsolatedFromAbove, NoTerminator, SingleBlock, NoRegionArguments]> {
  let summary = "arguments, and the kernels that are launched on them in order";
  let description = [{
    The body also holds pure scalar arithmetic on sizes and scalar arguments. `wide` says that a size or
    an extent may exceed `kNarrowSizeLimit`. `version` is that of the text format.
  }];
  let arguments = (ins StrAttr:$name, I64Attr:$version, OptionalAttr<StrAttr>:$target, UnitAttr:$wide);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "$name `version` $version attr-dict-with-keyword $region";
  let hasRegionVerifier = 1;
}

def SizeOp : TileOp<"size", [OnHost, NamedResult]> {
  let summary = "a non-negative size, bound at launch";
  let description = [{
    It takes its value from a tensor that has it as an extent, or by name. `example` is a typical value:
    tools use it when they make up inputs, and the compiler when it weighs clusters and split products.
  }];
  let arguments = (ins StrAttr:$name, OptionalAttr<I64Attr>:$example);
  let results = (outs I64:$result);
  let assemblyFormat = "$name (`example` $example^)? attr-dict";
}

def ScalarOp : TileOp<"scalar", [OnHost, NamedResult]> {
  let summary = "a scalar argument, with the value that it has if a launch gives none";
  let arguments = (ins StrAttr:$name, OptionalAttr<AnyAttr>:$fallback, UnitAttr:$is_unsigned);
  let results = (outs Scalar:$result);
  let assemblyFormat = "$name attr-dict `:` type($result)";
  let hasVerifier = 1;
}

def TensorOp : TileOp<"tensor", [OnHost, NamedResult]> {
  let summary = "a tensor argument with any strides, or a dense workspace that the launch provides";
  let description = [{
    `extents` has the dynamic extents of the type, in order.

    The runtime specialises a program by stating what is true of the tensors of a launch:

    - `contiguous_dim`: the dimension of stride 1 (the last if absent), or -1 if there is none. It is also
      -1 for a tensor that is empty or has a stride that is negative or reaches 2^40 bytes.
    - `alignment`: a power of two up to 16 that divides, in bytes, the address, the contiguous extent
      and the stride of every other dimension whose extent exceeds 1. If absent, that of a dense tensor
      whose dynamic extents are multiples of 16.

    The compiler answers with `wanted_alignment`, the most that it asked for (absent: none). The code suits
    every tensor with the same `contiguous_dim` and the same `min(alignment, wanted_alignment)`. It marks
    as `scratch` a workspace that it adds, which is no argument of the program.
  }];
  let arguments = (ins StrAttr:$name, TensorUse:$use, Variadic<I64>:$extents,
                       OptionalAttr<I64Attr>:$contiguous_dim, OptionalAttr<I64Attr>:$alignment,
                       OptionalAttr<I64Attr>:$wanted_alignment, UnitAttr:$scratch);
  let results = (outs Buffer:$result);
  let assemblyFormat = "$use $name `[` $extents `]` attr-dict `:` qualified(type($result))";
  let hasVerifier = 1;
}

def RequireOp : TileOp<"require", [OnHost]> {
  let summary = "a condition on sizes and integer arguments without which a launch is refused";
  let arguments = (ins I1:$condition, StrAttr:$message);
  let assemblyFormat = "$condition `,` $message attr-dict";
}

def KernelOp : TileOp<"kernel", [OnHost, NoTerminator, SingleBlock, AttrSizedOperandSegments]> {
  let summary = "runs its body once for each point of a grid, in no order";
  let description = [{
    The block arguments are the point. No attribute changes the result; an absent one is the compiler's
    choice. Points start with the first axis fastest, or, given `group`, in bands of that many values of
    the first axis: a band covers the whole second axis before the next begins. If the compiler names an
    `uneven_axis`, that takes the place of the second, from its end if `descends`, and all the others together
    take the place of the first.

    The compiler fills in `phase`; `points_per_block` if each warp of a block has a point to itself;
    `persistent_by_choice` if it may give the persistence up again; `derived` if it has made the kernel out of
    the last one that is not; and `takes_tickets` if each block takes a ticket for its point.
  }];
  let arguments = (ins Variadic<I64>:$grid, Optional<I64>:$group,
                       OptionalAttr<I64Attr>:$threads, OptionalAttr<I64Attr>:$blocks_per_sm,
                       OptionalAttr<I64Attr>:$cluster, OptionalAttr<I64Attr>:$split_k,
                       OptionalAttr<I64Attr>:$blocks_per_point, OptionalAttr<I64Attr>:$points_per_block,
                       OptionalAttr<I64Attr>:$workspace_splits, OptionalAttr<Persistence>:$persistence,
                       OptionalAttr<BoolAttr>:$warp_specialize, OptionalAttr<BoolAttr>:$overlap,
                       OptionalAttr<BoolAttr>:$ping_pong, OptionalAttr<BoolAttr>:$tma,
                       OptionalAttr<BoolAttr>:$wgmma, OptionalAttr<BoolAttr>:$register_operands,
                       OptionalAttr<BoolAttr>:$guard_masks, OptionalAttr<BoolAttr>:$vote,
                       OptionalAttr<BoolAttr>:$defer_sums, OptionalAttr<BoolAttr>:$defer_stores,
                       OptionalAttr<BoolAttr>:$fused_math, OptionalAttr<BoolAttr>:$narrow_indices,
                       OptionalAttr<PhaseAttr>:$phase, UnitAttr:$persistent_by_choice, UnitAttr:$takes_tickets,
                       OptionalAttr<I64Attr>:$uneven_axis, UnitAttr:$descends, UnitAttr:$derived);
  let builders = [OpBuilder<(ins "mlir::ValueRange":$grid, "mlir::Value":$group,
                                 "llvm::ArrayRef<mlir::NamedAttribute>":$options)>];
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "`grid` `[` $grid `]` (`group` $group^)? attr-dict-with-keyword $region";
  let hasRegionVerifier = 1;
}

def AllocOp : TileOp<"alloc", [NamedResult]> {
  let summary = "a shared tile, a fragment or a variable, whose contents start undefined";
  let description = [{
    A variable inside a parallel loop is private to an iteration. The compiler fills in `layout`, `reason`
    (why that layout), `slots` (a ring of that many tiles) and `offset` (in shared memory), and these:

    - `origin`: the user's tile or tensor on whose behalf the compiler has added this one.
    - `multicast`: the blocks of a cluster share this channel's loads.
    - `exchanged`: the warpgroups that fill this ring need not wait for each other until they read it.
    - `posted`: a ring of two through which the warps of a cluster combine a reduction. Every warp has a part in
      filling a slot, by stores that count at an mbarrier of each block, and its readers wait only for that.
    - `outlives_point`: this fragment or variable keeps its contents from one grid point to the next.
  }];
  let arguments = (ins StrAttr:$name, OptionalAttr<LayoutAttr>:$layout, OptionalAttr<StrAttr>:$reason,
                       OptionalAttr<I64Attr>:$slots, OptionalAttr<I64Attr>:$offset,
                       OptionalAttr<StrAttr>:$origin, UnitAttr:$multicast, UnitAttr:$exchanged,
                       UnitAttr:$posted, UnitAttr:$outlives_point);
  let results = (outs Res<Buffer, "", [MemAlloc]>:$result);
  let builders = [OpBuilder<(ins "BufferType":$type, "llvm::StringRef":$name), [{
    $_state.addTypes(type);
    $_state.getOrAddProperties<Properties>().name = $_builder.getStringAttr(name);
  }]>];
  let assemblyFormat = "$name attr-dict `:` qualified(type($result))";
  let hasVerifier = 1;
}

def AnnotateLayoutOp : TileOp<"annotate_layout"> {
  let summary = "fixes the layout of a whole tile for all of its life";
  let arguments = (ins Buffer:$tile, LayoutAttr:$layout);
  let assemblyFormat = "$tile `:` qualified(type($tile)) `as` qualified($layout) attr-dict";
  let hasVerifier = 1;
}

def SliceOp : ViewOp<"slice"> {
  let summary = "a box of a tensor or tile";
  let description = [{
    There is an offset and a size for each dimension of the source. A size of 0 picks one index and drops
    the dimension. A slice of a tensor may overhang it; a slice of a tile or of a slice may not.
  }];
  let arguments = (ins Buffer:$source, Variadic<I64>:$offsets, DenseI64ArrayAttr:$sizes);
  let results = (outs Buffer:$result);
  let builders = [OpBuilder<(ins "mlir::Value":$source, "mlir::ValueRange":$offsets,
                                 "llvm::ArrayRef<int64_t>":$sizes)>];
  let assemblyFormat = [{
    $source `[` $offsets `]` $sizes attr-dict `:` qualified(type($source)) `to` qualified(type($result))
  }];
  let hasVerifier = 1;
}

class HoldsScalar<string value> : TypesMatchWith<"the value has the buffer's element type", "buffer", value,
    "scalar_type(llvm::cast<BufferType>($_self).getElement())">;

def LoadOp : TileOp<"load", [HoldsScalar<"result">]> {
  let summary = "reads one element; outside a tensor it is zero";
  let arguments = (ins Arg<Buffer, "", [MemRead]>:$buffer, Variadic<I64>:$indices);
  let results = (outs Scalar:$result);
  let assemblyFormat = "$buffer `[` $indices `]` attr-dict `:` qualified(type($buffer))";
  let hasVerifier = 1;
}

def StoreOp : TileOp<"store", [HoldsScalar<"value">]> {
  let summary = "writes one element; outside a tensor it is dropped";
  let arguments = (ins Scalar:$value, Arg<Buffer, "", [MemWrite]>:$buffer, Variadic<I64>:$indices);
  let assemblyFormat = "$value `,` $buffer `[` $indices `]` attr-dict `:` qualified(type($buffer))";
  let hasVerifier = 1;
}

def AtomicOp : TileOp<"atomic", [AttrSizedOperandSegments, DeclareOpInterfaceMethods<MemoryEffectsOpInterface>]> {
  let summary = "updates one element of a tensor or shared tile in one indivisible step";
  let description = [{
    `values` has the operand, after the expected value if there is one. The variable `old` receives what the
    element held; outside a tensor that is zero, and nothing is written.

    The compiler fills in `ordered`: every tensor that the kernel writes, unless the order is relaxed. It may
    also replace `old` with a shared tile of one element.
  }];
  let arguments = (ins Atomic:$kind, Order:$order, Buffer:$buffer, Variadic<Scalar>:$values,
                       Variadic<I64>:$indices, Optional<Buffer>:$old, Variadic<Buffer>:$ordered);
  let assemblyFormat = [{
    $kind $order $buffer `[` $indices `]` `:` qualified(type($buffer)) (`with` $values^ `:` type($values))?
    (`old` $old^ `:` qualified(type($old)))? (`ordered` $ordered^ `:` type($ordered))? attr-dict
  }];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    // Whether several of these give the same result in any order, rounding apart.
    bool commutes() { return !getOld() && getOrder() == Order::Relaxed && getKind() < Atomic::Exchange; }
  }];
}

def CopyOp : TileOp<"copy", [Asynchronous]> {
  let summary = "copies between boxes of one shape, converting the elements";
  let description = [{
    The whole source is read before anything is written. With `add`, each element of a tile is added
    atomically to that of a tensor.

    The compiler fills in `unit` and `boxes` for a copy that runs asynchronously, or that the producer splices
    from words; and `early` for a load outside loops that no write of its tensor precedes.
  }];
  let arguments = (ins Arg<Buffer, "", [MemRead]>:$source, Arg<Buffer, "", [MemWrite]>:$destination,
                       OptionalAttr<CopyUnit>:$unit, OptionalAttr<BoxesAttr>:$boxes, UnitAttr:$add,
                       UnitAttr:$early);
  let builders = [OpBuilder<(ins "mlir::Value":$source, "mlir::Value":$destination), [{
    build($_builder, $_state, source, destination, nullptr, nullptr);
  }]>];
  let assemblyFormat = [{
    $source `,` $destination (`by` $unit^)? attr-dict `:` qualified(type($source)) `,`
    qualified(type($destination))
  }];
  let hasVerifier = 1;
}

def FillOp : TileOp<"fill", [HoldsScalar<"value">]> {
  let summary = "sets every element of a box";
  let arguments = (ins Scalar:$value, Arg<Buffer, "", [MemWrite]>:$buffer);
  let assemblyFormat = "$value `,` $buffer attr-dict `:` qualified(type($buffer))";
  let hasVerifier = 1;
}

def GemmOp : TileOp<"gemm", [Asynchronous, DeclareOpInterfaceMethods<MemoryEffectsOpInterface>]> {
  let summary = "c += a b, or c = a b with `clear`";
  let description = [{
    The matrices are the last two dimensions. Those before them count products, and a factor that lacks them
    serves all. `a` and `b` are shared tiles or fragments of one type, or both of 8 bits, and `c` is a fragment: f32 for floats, i32 for
    integers. With `tf32`, f32 factors lose their low 13 bits. The compiler fills in `unit` and `layout`, the
    accumulator layout that the unit works in; `swapped` if the unit computes the transpose, with `b` as its
    first factor; and `versioned_operand` if the next shared A is written while this product runs.
  }];
  let arguments = (ins Buffer:$a, Buffer:$b, Buffer:$c, UnitAttr:$transpose_a, UnitAttr:$transpose_b,
                       UnitAttr:$clear, UnitAttr:$tf32, OptionalAttr<WarpPolicy>:$policy, OptionalAttr<GemmUnit>:$unit,
                       OptionalAttr<LayoutAttr>:$layout, UnitAttr:$swapped, UnitAttr:$versioned_operand);
  let assemblyFormat = [{
    $a `,` $b `,` $c (`policy` $policy^)? (`by` $unit^)? attr-dict `:` qualified(type($a)) `,`
    qualified(type($b)) `,` qualified(type($c))
  }];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    llvm::ArrayRef<int64_t> batch_shape() { return getC().getType().getShape().drop_back(2); }
    int64_t batches() { return mlir::ShapedType::getNumElements(batch_shape()); }
    int64_t m() { return getC().getType().getShape().take_back(2)[0]; }
    int64_t n() { return getC().getType().getShape().back(); }
    int64_t k() { return getA().getType().getShape().take_back(2)[getTransposeA() ? 0 : 1]; }
  }];
}

def ReduceOp : TileOp<"reduce", [DeclareOpInterfaceMethods<MemoryEffectsOpInterface>]> {
  let summary = "combines the elements of a tile along one axis";
  let description = [{
    The destination has the source's shape without `axis`, or with extent 1 there. In the second form,
    every other dimension that has extent 1 in the destination is reduced too. Elements are converted
    to the destination's type and combined in it (in f32 for f16 and bf16). With `accumulate` the old
    destination is combined in once, as it is. A NaN wins a maximum or minimum.
  }];
  let arguments = (ins Reduction:$kind, Buffer:$source, Buffer:$destination, I64Attr:$axis,
                       UnitAttr:$accumulate);
  let assemblyFormat = [{
    $kind $source `,` $destination `axis` $axis attr-dict `:` qualified(type($source)) `,`
    qualified(type($destination))
  }];
  let hasVerifier = 1;
}

def ParallelOp : TileOp<"parallel", [NoTerminator, SingleBlock, RecursiveMemoryEffects]> {
  let summary = "runs its body for each point of a box, in no order";
  let description = [{
    No iteration may write an element that another reads or writes. The body holds scalar work: loads,
    stores, variables, loops and branches. The compiler fills in `layout`: who runs each iteration.
  }];
  let arguments = (ins DenseI64ArrayAttr:$extents, OptionalAttr<LayoutAttr>:$layout);
  let regions = (region SizedRegion<1>:$region);
  let skipDefaultBuilders = 1;
  let builders = [OpBuilder<(ins "llvm::ArrayRef<int64_t>":$extents)>];
  let assemblyFormat = "$extents attr-dict-with-keyword $region";
  let hasRegionVerifier = 1;
}

def RepeatIfOp : TileOp<"repeat_if"> {
  let summary = "unless the condition holds, this iteration of a serial loop is its last";
  let description = [{
    The rest of the iteration still runs, so to every analysis the loop is one of an unknown length. A while
    loop is an endless `scf.for` that holds its condition, this, and its body under an `scf.if` on the
    result, which is the condition.
  }];
  let arguments = (ins I1:$condition);
  let results = (outs I1:$result);
  let assemblyFormat = "$condition attr-dict";
  let hasVerifier = 1;
}

def InlinePtxOp : TileOp<"inline_ptx", [NoMemoryEffect, AllTypesMatch<["stand_in", "result"]>]> {
  let summary = "PTX that computes $0 from the inputs $1, $2, ...; on the CPU, `stand_in`";
  let description = [{ It stays as it is in thread IR. }];
  let arguments = (ins StrAttr:$ptx, Scalar:$stand_in, Variadic<Scalar>:$inputs);
  let results = (outs Scalar:$result);
  let assemblyFormat = "$ptx (`with` $inputs^ `:` type($inputs))? `or` $stand_in attr-dict `:` type($result)";
  let hasVerifier = 1;
}

def PrintOp : TileOp<"print"> {
  let summary = "prints text[0], values[0], text[1], ...: once a grid point, or once a parallel iteration";
  let description = [{ Integers print as by `%lld` and floats as by `%g`. No newline is added. }];
  let arguments = (ins StrArrayAttr:$text, Variadic<AnyTypeOf<[I64, F32]>>:$values);
  let assemblyFormat = "$text (`,` $values^ `:` type($values))? attr-dict";
  let hasVerifier = 1;
}

def CheckOp : TileOp<"check"> {
  let summary = "fails the launch with a message unless the condition holds";
  let arguments = (ins I1:$condition, StrAttr:$message);
  let assemblyFormat = "$condition `,` $message attr-dict";
}
