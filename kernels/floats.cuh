// Floating-point values by their bits.
//
// CuPy compiles with -ftz=true, under which float32 subnormals read as zero. So no kernel computes
// in float32: such values are loaded as bits, and widened to float64, which is never flushed.
#pragma once
#include "common.cuh"

constexpr u64 SIGN_BIT = 1ull << 63;

struct Float32 {
  u32 bits;
};

DEVICE double infinity() { return __longlong_as_double(0x7ff0000000000000ll); }
DEVICE bool is_nan(double value) { return value != value; }

DEVICE double widen(double value) { return value; }

DEVICE double widen(Float32 value) {
  constexpr u32 EXPONENT = 0x7f800000u;
  constexpr u32 FRACTION = 0x007fffffu;
  if ((value.bits & EXPONENT) != 0) return __uint_as_float(value.bits);
  const double magnitude = (value.bits & FRACTION) * 0x1p-149;
  return value.bits >> 31 ? -magnitude : magnitude;
}

// An integer that sorts as the number does.
DEVICE u64 ordered_key(double value) {
  const u64 bits = __double_as_longlong(value);
  return bits & SIGN_BIT ? ~bits : bits | SIGN_BIT;
}

DEVICE double value_of_key(u64 key) {
  return __longlong_as_double(key & SIGN_BIT ? key ^ SIGN_BIT : ~key);
}
