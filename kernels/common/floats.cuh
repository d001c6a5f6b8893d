// Floating-point values by their bits.
//
// CuPy compiles with -ftz=true, under which float32 subnormals read as zero. So no kernel computes
// in float32: such values are loaded as bits, and widened to float64, which is never flushed.
#pragma once
#include "common/common.cuh"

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

// The largest float32 that is not above a number.
DEVICE Float32 round_down(double value) {
  constexpr int DROPPED_BITS = 52 - 23;
  constexpr u64 EXPONENT_SHIFT = u64(1023 - 127) << 23;
  constexpr u32 LARGEST = 0x7f7fffffu;
  const double magnitude = value < 0 ? -value : value;
  Float32 toward_zero;
  if (magnitude < 0x1p-126) {
    toward_zero.bits = u32(magnitude * 0x1p149);
  } else if (magnitude < 0x1p128) {
    toward_zero.bits = u32((u64(__double_as_longlong(magnitude)) >> DROPPED_BITS) - EXPONENT_SHIFT);
  } else {
    toward_zero.bits = LARGEST + (magnitude == infinity());
  }
  if (value >= 0) return toward_zero;
  return {(toward_zero.bits + (widen(toward_zero) < magnitude)) | 1u << 31};
}

DEVICE bool is_nan(Float32 value) { return value.bits << 1 > 0xff000000u; }

// Compares two numbers that are not NaN, by their signed magnitudes.
DEVICE bool operator>(Float32 a, Float32 b) {
  const auto rank = [](u32 bits) { return bits >> 31 ? -int(bits & 0x7fffffffu) : int(bits); };
  return rank(a.bits) > rank(b.bits);
}

// An integer that sorts as the number does.
DEVICE u64 ordered_key(double value) {
  const u64 bits = __double_as_longlong(value);
  return bits & SIGN_BIT ? ~bits : bits | SIGN_BIT;
}

DEVICE double value_of_key(u64 key) {
  return __longlong_as_double(key & SIGN_BIT ? key ^ SIGN_BIT : ~key);
}
