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

def FenceOp : TileOp<"fence"> {
  let summary = "orders the threads' shared-memory accesses before later ones by TMA or wgmma";
  let assemblyFormat = "attr-dict";
}
