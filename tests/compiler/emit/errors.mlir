// What the emitter cannot print is an error at its location.
// RUN: tlc-opt %s --tl-emit-cuda --split-input-file --verify-diagnostics

%one = arith.constant 1 : i64
thread.kernel "k" points %one blocks %one attributes
    {names = [], threads = 32, shared_bytes = 0, cluster = 1, blocks_per_sm = 1, checks = []} {
  %0 = thread.special thread_index
  // expected-error @below {{'thread.assume' op cannot be printed as CUDA}}
  %1 = thread.assume %0 {low = 0, high = 31} : (i32) -> i32
}

// -----

%one = arith.constant 1 : i64
thread.kernel "k" points %one blocks %one attributes
    {names = [], threads = 32, shared_bytes = 0, cluster = 1, blocks_per_sm = 1, checks = []} {
  // expected-error @below {{gives a value of type 'f64', which CUDA cannot hold}}
  %0 = arith.constant 1.0 : f64
}

// -----

%one = arith.constant 1 : i64
thread.kernel "k" points %one blocks %one attributes
    {names = [], threads = 32, shared_bytes = 0, cluster = 1, blocks_per_sm = 1, checks = []} {
  %0 = arith.constant 1.0 : f32
  // expected-error @below {{'arith.truncf' op cannot be printed as CUDA}}
  %1 = arith.truncf %0 upward : f32 to f16
}

// -----

%one = arith.constant 1 : i64
thread.kernel "k" points %one blocks %one attributes
    {names = [], threads = 32, shared_bytes = 0, cluster = 1, blocks_per_sm = 1, checks = []} {
  %0 = thread.special shared_base
  // expected-error @below {{must move 1, 2 or 4 values of one type, at most 16 bytes}}
  %1:4 = thread.load_shared %0 : (i32) -> (i64, i64, i64, i64)
}

// -----

%one = arith.constant 1 : i64
thread.kernel "k" points %one blocks %one attributes
    {names = [], threads = 32, shared_bytes = 0, cluster = 1, blocks_per_sm = 1, checks = []} {
  %0 = thread.registers "r" : !thread.registers<2, f16>
  // expected-error @below {{needs 32-bit registers}}
  thread.pin %0 : (!thread.registers<2, f16>) -> ()
}

// -----

%one = arith.constant 1 : i64
// expected-error @below {{needs a C identifier as its name}}
thread.kernel "f(); g" points %one blocks %one attributes
    {names = [], threads = 32, shared_bytes = 0, cluster = 1, blocks_per_sm = 1, checks = []} {
  thread.sync_warp
}
