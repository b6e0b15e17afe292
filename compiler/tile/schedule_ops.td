// The operations that the compiler adds to tile IR to say who runs a statement and when.
include "compiler/tile/dialect.td"

class BufferOp<string mnemonic> : TileOp<mnemonic> {
  let arguments = (ins Buffer:$tile);
  let assemblyFormat = "$tile attr-dict `:` qualified(type($tile))";
}

def RoleOp : TileOp<"role", [NoTerminator, SingleBlock, NoRegionArguments]> {
  let summary = "code that only `threads` threads of the block run, beside the other role's";
  let arguments = (ins Role:$role, I64Attr:$threads, OptionalAttr<I64Attr>:$registers);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "$role `threads` $threads (`registers` $registers^)? attr-dict-with-keyword $region";
}

def GatherOp : TileOp<"gather", [Pure, SingleBlock]> {
  let summary = "a view of a tensor that the kernel does not write, whose body finds each element";
  let description = [{
    The block arguments are an element's indices in the view. `inputs` lists all that the body uses from
    outside. Along `run_dim` (-1: none), each aligned `run` of elements is an aligned run of the tensor.
  }];
  let arguments = (ins Buffer:$tensor, Variadic<AnyType>:$inputs, SI64Attr:$run_dim, I64Attr:$run);
  let results = (outs Buffer:$result);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = [{
    $tensor `[` $inputs `]` attr-dict `:` functional-type(operands, results) $region
  }];
}

def ElementOp : TileOp<"element", [Pure, Terminator, HasParent<"GatherOp">]> {
  let summary = "the tensor's element at `indices` if it is `wanted`, and otherwise zero";
  let arguments = (ins Variadic<I64>:$indices, I1:$wanted);
  let assemblyFormat = "`[` $indices `]` `if` $wanted attr-dict";
}

def ClipOp : TileOp<"clip", [Pure, AllTypesMatch<["slice", "result"]>]> {
  let summary = "a slice of a tensor that TMA loads, with zeros where index `dim` is outside [start, end)";
  let description = [{ Both bounds are formulas that the launch evaluates, so a tensor map can end there. }];
  let arguments = (ins Buffer:$slice, I64Attr:$dim, I64:$start, I64:$end);
  let results = (outs Buffer:$result);
  let assemblyFormat = "$slice `dim` $dim `from` $start `to` $end attr-dict `:` qualified(type($slice))";
}

def NoPointFailedOp : TileOp<"no_point_failed"> {
  let summary = "whether no point of the kernel has failed a check so far, as one thread sees it";
  let results = (outs I1:$result);
  let assemblyFormat = "attr-dict";
}

def RotateOp : BufferOp<"rotate"> {
  let summary = "makes the next slot of a ring the current one";
}

def SlotOp : TileOp<"slot", [Pure, AllTypesMatch<["tile", "result"]>]> {
  let summary = "the slot of a ring that was current `age` rotations before each use of the result";
  let arguments = (ins Buffer:$tile, I64Attr:$age);
  let results = (outs Buffer:$result);
  let assemblyFormat = "$tile `age` $age attr-dict `:` qualified(type($tile))";
}

def AcquireOp : BufferOp<"channel_acquire"> {
  let summary = "the producer rotates a channel and waits until the consumers have released that slot";
}
def PublishOp : BufferOp<"channel_commit"> {
  let summary = "the producer hands over the current slot, once its writes have landed";
}
def ReceiveOp : BufferOp<"channel_wait"> {
  let summary = "the consumers rotate a channel and wait until the producer has committed that slot";
}
def ReleaseOp : BufferOp<"channel_release"> {
  let summary = "the consumers hand a slot back";
}

def CommitOp : TileOp<"commit"> {
  let summary = "makes one token of the asynchronous operations issued since the last";
  let arguments = (ins Queue:$queue);
  let assemblyFormat = "$queue attr-dict";
}

def AwaitOp : TileOp<"await"> {
  let summary = "waits for all but the `pending` newest tokens of a queue, which frees `fragments`";
  let arguments = (ins Queue:$queue, I64Attr:$pending, Variadic<Buffer>:$fragments);
  let assemblyFormat = "$queue `pending` $pending (`frees` $fragments^ `:` type($fragments))? attr-dict";
}

def BarrierOp : TileOp<"barrier"> {
  let summary = "the consumer threads meet";
  let assemblyFormat = "attr-dict";
}

def ClusterBarrierOp : TileOp<"cluster_barrier"> {
  let summary = "the blocks of a cluster meet, once in a kernel and after the producer's last load";
  let assemblyFormat = "attr-dict";
}

def ClusterRankOp : TileOp<"cluster_rank", [Pure]> {
  let summary = "this block's place in its cluster";
  let results = (outs I64:$result);
  let assemblyFormat = "attr-dict";
}

def PeerOp : TileOp<"peer", [Pure, AllTypesMatch<["tile", "result"]>]> {
  let summary = "a shared tile as block `rank` of the cluster has it, for reading";
  let arguments = (ins Buffer:$tile, I64Attr:$rank);
  let results = (outs Buffer:$result);
  let assemblyFormat = "$tile `rank` $rank attr-dict `:` qualified(type($tile))";
}

def BoundaryOp : TileOp<"boundary"> {
  let summary = "keeps ptxas from moving a later wait above the work that computes `fragments`";
  let arguments = (ins Variadic<Buffer>:$fragments);
  let assemblyFormat = "$fragments attr-dict `:` type($fragments)";
}

def FenceOp : TileOp<"fence"> {
  let summary = "orders the threads' shared-memory accesses before later ones by TMA or wgmma";
  let assemblyFormat = "attr-dict";
}

def PointsOp : TileOp<"points", [NoTerminator, SingleBlock, RecursiveMemoryEffects]> {
  let summary = "runs its body for each point of the kernel's grid that falls to this thread block";
  let description = [{
    The block arguments are the point. Tiles hold nothing when a point begins, but channels keep counting.
  }];
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "attr-dict-with-keyword $region";
}

def TurnOp : TileOp<"turn"> {
  let summary = "a warpgroup waits for the one turn that circles among the consumers, or with `pass` hands it on";
  let arguments = (ins UnitAttr:$pass);
  let assemblyFormat = "attr-dict";
}

def PartialReduceOp : TileOp<"partial_reduce"> {
  let summary = "reduces within each warp, or each lane; `axis` of the destination counts those that share it";
  let description = [{ With `factors`, which are laid out as the source is, it adds up products. }];
  let arguments = (ins Reduction:$kind, Arg<Buffer, "", [MemRead]>:$source,
                       Arg<Buffer, "", [MemWrite]>:$destination, I64Attr:$axis,
                       Arg<Optional<Buffer>, "", [MemRead]>:$factors);
  let builders = [OpBuilder<(ins "Reduction":$kind, "mlir::Value":$source, "mlir::Value":$destination,
                                 "uint64_t":$axis), [{
    build($_builder, $_state, kind, source, destination, axis, nullptr);
  }]>];
  let assemblyFormat = [{
    $kind $source (`times` $factors^ `:` qualified(type($factors)))? `,` $destination `axis` $axis attr-dict `:`
    qualified(type($source)) `,` qualified(type($destination))
  }];
}

def WarpAnyOp : TileOp<"warp_any"> {
  let summary = "whether any element that this warp holds of a bool fragment is true";
  let arguments = (ins Arg<Buffer, "", [MemRead]>:$flags);
  let results = (outs I1:$result);
  let assemblyFormat = "$flags attr-dict `:` qualified(type($flags))";
}

def StagedStoreOp : TileOp<"staged_store"> {
  let summary = "copies a fragment to a tensor by TMA, each warp through its own rows of `staging`";
  let description = [{
    A warp stores its rows in pieces as wide as `staging`: all of them, or only number `piece`. Registers
    have no run-time index, so that one is taken from the front of the fragment, and the rest move up. The
    stores may still be reading `staging` afterwards, in the `tma_store` queue. `add` is as on `tl.copy`.
  }];
  let arguments = (ins Arg<Buffer, "", [MemRead]>:$source, Arg<Buffer, "", [MemWrite]>:$staging,
                       Arg<Buffer, "", [MemWrite]>:$destination, Optional<I64>:$piece, UnitAttr:$add);
  let assemblyFormat = [{
    $source `through` $staging `,` $destination (`piece` $piece^)? attr-dict `:`
    qualified(type($source)) `,`
    qualified(type($staging)) `,` qualified(type($destination))
  }];
}
