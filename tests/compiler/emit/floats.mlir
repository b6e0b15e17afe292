// Float constants are exact, conversions saturate, and every function of `math` compiles.
// RUN: tlc-opt %s --tl-emit-cuda -o /dev/null > %t.cu
// RUN: FileCheck %s < %t.cu
// RUN: %nvrtc %t.cu > %t.ptx
// RUN: FileCheck %s --check-prefix=PTX --implicit-check-not=warning < %t.ptx

// PTX-DAG: 0f80000000
// PTX-DAG: 0f3DCCCCCD
// PTX-DAG: max.NaN.f32
// PTX-DAG: min.NaN.f32
// PTX-DAG: div.rn.f32
// PTX-DAG: sqrt.rn.f32
// PTX-DAG: cvt.rzi.u64.f32
// PTX-DAG: cvt.rn.bf16x2.f32

// CHECK: TL_INLINE u64 to_u64(float a) {
// CHECK: return a == a ? result : 0;
%one = arith.constant 1 : i64
%real = arith.constant 1.0 : f32
%half = arith.constant 1.0 : f16
%address = arith.constant 0 : i32
thread.kernel "floats" points %one blocks %one arguments %real, %half, %address : f32, f16, i32 attributes
    {names = ["x", "h", "p"], threads = 32, shared_bytes = 0, cluster = 1, blocks_per_sm = 1, checks = []} {
^bb0(%x: f32, %h: f16, %p: i32):
  // CHECK: (p, -0.0f, 0.1f, 3.0f, 1e+30f);
  %zero = arith.constant -0.0 : f32
  %tenth = arith.constant 0.1 : f32
  %three = arith.constant 3.0 : f32
  %large = arith.constant 1.0e30 : f32
  thread.store_shared %p, %zero, %tenth, %three, %large : (i32, f32, f32, f32, f32) -> ()

  // The shortest digits of the last, read as a double, round to its neighbour.
  // CHECK: (p, __uint_as_float(0xff800000u), __uint_as_float(0x7fc00001u), __uint_as_float(0x00000001u), __uint_as_float(0x15ae43fdu));
  %infinity = arith.constant 0xff800000 : f32
  %nan = arith.constant 0x7fc00001 : f32
  %denormal = arith.constant 0x00000001 : f32
  %awkward = arith.constant 0x15ae43fd : f32
  thread.store_shared %p, %infinity, %nan, %denormal, %awkward : (i32, f32, f32, f32, f32) -> ()

  // CHECK: (p, u16(0xbf80), tl::to_bf16(tl::from_f16(h) - (x - -(-x))));
  %minus_one = arith.constant -1.0 : bf16
  %wide = arith.extf %h : f16 to f32
  %negated = arith.negf %x : f32
  %twice = arith.negf %negated : f32
  %inner = arith.subf %x, %twice : f32
  %outer = arith.subf %wide, %inner : f32
  %narrow = arith.truncf %outer : f32 to bf16
  thread.store_shared %p, %minus_one, %narrow : (i32, bf16, bf16) -> ()

  // CHECK: (p, i8(::max(::min(tl::to_i32(x), 127), -128)), u8(::min(tl::to_u32(x), 255u)));
  %signed = arith.fptosi %x : f32 to i8
  %unsigned = arith.fptoui %x : f32 to i8
  thread.store_shared %p, %signed, %unsigned : (i32, i8, i8) -> ()
  %long = arith.fptoui %x : f32 to i64
  thread.store_shared %p, %long : (i32, i64) -> ()

  // CHECK: tl::select<float>(!(x >= 3.0f), tl::maximum(x, 0.1f), tl::minimum(x, 0.1f))
  %below = arith.cmpf ult, %x, %three : f32
  %most = arith.maximumf %x, %tenth : f32
  %least = arith.minimumf %x, %tenth : f32
  %u0 = arith.select %below, %most, %least : f32

  %u1 = math.absf %u0 : f32
  %u2 = math.acos %u1 : f32
  %u3 = math.acosh %u2 : f32
  %u4 = math.asin %u3 : f32
  %u5 = math.asinh %u4 : f32
  %u6 = math.atan %u5 : f32
  %u7 = math.atanh %u6 : f32
  %u8 = math.cbrt %u7 : f32
  %u9 = math.ceil %u8 : f32
  %u10 = math.cos %u9 : f32
  %u11 = math.cosh %u10 : f32
  %u12 = math.erf %u11 : f32
  %u13 = math.erfc %u12 : f32
  %u14 = math.exp %u13 : f32
  %u15 = math.exp2 %u14 : f32
  %u16 = math.expm1 %u15 : f32
  %u17 = math.floor %u16 : f32
  %u18 = math.log %u17 : f32
  %u19 = math.log10 %u18 : f32
  %u20 = math.log1p %u19 : f32
  %u21 = math.log2 %u20 : f32
  %u22 = math.round %u21 : f32
  %u23 = math.roundeven %u22 : f32
  %u24 = math.rsqrt %u23 : f32
  %u25 = math.sin %u24 : f32
  %u26 = math.sinh %u25 : f32
  %u27 = math.sqrt %u26 : f32
  %u28 = math.tan %u27 : f32
  %u29 = math.tanh %u28 : f32
  %u30 = math.trunc %u29 : f32
  %b0 = arith.divf %u30, %x : f32
  %b1 = arith.remf %b0, %x : f32
  %b2 = arith.maxnumf %b1, %x : f32
  %b3 = arith.minnumf %b2, %three : f32
  %b4 = math.atan2 %b3, %x : f32
  %b5 = math.copysign %b4, %x : f32
  %b6 = math.powf %b5, %x : f32
  %b7 = math.fpowi %b6, %p : f32, i32
  %sine, %cosine = math.sincos %b7 : f32
  %b8 = math.fma %sine, %cosine, %x : f32
  %b9 = math.clampf %b8 to [%zero, %three] : f32
  %is_nan = math.isnan %b9 : f32
  %is_infinite = math.isinf %b8 : f32
  %is_finite = math.isfinite %b7 : f32
  %is_normal = math.isnormal %b6 : f32
  %same = arith.cmpf ueq, %b9, %x : f32
  %unordered = arith.cmpf uno, %b9, %x : f32
  %t0 = arith.ori %is_nan, %is_infinite : i1
  %t1 = arith.andi %t0, %is_finite : i1
  %t2 = arith.xori %t1, %is_normal : i1
  %t3 = arith.select %t2, %same, %unordered : i1
  %i0 = arith.select %t3, %long, %long : i64
  %i1 = math.absi %i0 : i64
  %i2 = math.ctlz %i1 : i64
  %i3 = math.cttz %i2 : i64
  %i4 = math.ctpop %i3 : i64
  %i5 = math.ipowi %i4, %i0 : i64
  %low, %high = arith.mului_extended %i5, %i0 : i64
  %sum, %carry = arith.addui_extended %low, %high : i64, i1
  %r0 = arith.uitofp %carry : i1 to f32
  %r1 = arith.uitofp %t3 : i1 to f32
  thread.store_shared %p, %r0, %r1 : (i32, f32, f32) -> ()
}
