// The formulas of `gputrees/arithmetic`, operation for operation, under the same names.
// They give the same bits only under --fmad=false.
#pragma once
#include "common/common.cuh"

// hashing.py

constexpr u64 CHILD = 0;
constexpr u64 FEATURE_SUBSET = 1ull << 32;
constexpr u64 FEATURE_PRIORITY = 2ull << 32;
constexpr u64 RANDOM_CUT = 3ull << 32;
constexpr u64 ROW_SAMPLE = 4ull << 32;
constexpr u64 TREE = 7ull << 32;

DEVICE u64 draw(u64 key, u64 counter) {
  u64 bits = key + (counter + 1) * 0x9e3779b97f4a7c15ull;
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9ull;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111ebull;
  return bits ^ bits >> 31;
}

DEVICE int below(u64 bits, int limit) { return int(__umul64hi(bits, u32(limit))); }
DEVICE double uniform(u64 bits) { return double(bits >> 11) * 0x1p-53; }

// elementary.py

constexpr double LN2 = 0.6931471805599453;

DEVICE double portable_log(double value) {
  constexpr double SQRT_HALF = 0.7071067811865476;
  int exponent;
  double mantissa = frexp(value, &exponent);
  if (mantissa < SQRT_HALF) {
    mantissa += mantissa;
    exponent -= 1;
  }
  const double ratio = (mantissa - 1.0) / (mantissa + 1.0);
  const double square = ratio * ratio;
  double series = 1.0 / 19;
#pragma unroll
  for (int odd = 17; odd > 0; odd -= 2) series = series * square + 1.0 / odd;
  return exponent * LN2 + (ratio + ratio) * series;
}

// For values that are at most 700.
DEVICE double portable_exp(double value) {
  constexpr double LN2_HIGH = 0.6931471803691238;
  constexpr double LN2_LOW = 1.9082149292705877e-10;
  constexpr double SMALLEST_EXPONENT = -700.0;
  value = greater(value, SMALLEST_EXPONENT);
  const double halvings = rint(value / LN2);
  const double rest = (value - halvings * LN2_HIGH) - halvings * LN2_LOW;
  int factorial = 479001600;  // of 12
  double series = 1.0 / factorial;
#pragma unroll
  for (int power = 12; power > 0; --power) {
    factorial /= power;
    series = series * rest + 1.0 / factorial;
  }
  return ldexp(series, int(halvings));
}

// criteria.py

constexpr double NO_SPLIT = -1.0;
constexpr double LEAF_IMPURITY_SCALE = 0x1p60;

constexpr int QUADRATIC = 0;
constexpr int LOGARITHMIC = 1;

DEVICE double quadratic_term(double left, double right, double left_weight, double right_weight) {
  const double difference = left * right_weight - right * left_weight;
  return difference * difference;
}

DEVICE double logarithmic_term(double part, double part_weight, double total, double weight) {
  return part > 0.0 ? part * portable_log((part * weight) / (part_weight * total)) : 0.0;
}

DEVICE double channel_term(int formula, double left, double right, double total,
                           double left_weight, double right_weight, double weight) {
  if (formula == QUADRATIC) return quadratic_term(left, right, left_weight, right_weight);
  const double left_term = logarithmic_term(left, left_weight, total, weight);
  return left_term + logarithmic_term(right, right_weight, total, weight);
}

DEVICE double split_gain(int formula, double terms, double left_weight, double right_weight,
                         double weight) {
  return formula == QUADRATIC ? terms / (left_weight * right_weight * weight) : terms;
}

DEVICE double loss_bound(int formula, double spread) {
  return formula == QUADRATIC ? spread * spread : spread;
}

DEVICE double loss_fraction(int formula, double value, double mean, double spread) {
  if (formula == QUADRATIC) {
    const double deviation = (value - mean) / spread;
    return deviation * deviation;
  }
  return (logarithmic_term(value, 1.0, mean, 1.0) - value + mean) / spread;
}

DEVICE bool keeps_monotonic(double left, double right, int direction, double low, double high) {
  const bool in_order = (right - left) * direction >= 0.0;
  return in_order && left >= low && left <= high && right >= low && right <= high;
}

// reweighting.py

constexpr double TOTAL_WEIGHT = 0x1p61;
constexpr double LEAST_WEIGHT = 0x1p9;

DEVICE i64 rescaled(i64 weight, double factor) {
  return weight > 0 ? i64(greater(double(weight) * factor, LEAST_WEIGHT)) : 0;
}

DEVICE bool beats_chance(double missed, double hit, int n_classes) {
  return hit * (n_classes - 1.0) > missed;
}

DEVICE double samme_vote(double missed, double hit, int n_classes, double learning_rate) {
  return learning_rate * portable_log(hit * (n_classes - 1.0) / missed);
}

struct Factors {
  double missed;
  double hit;
};

DEVICE Factors samme_factors(double missed, double hit, double vote) {
  const double shrink = portable_exp(-vote);
  const double missed_factor = TOTAL_WEIGHT / (missed + hit * shrink);
  return {missed_factor, missed_factor * shrink};
}

// thresholds.py

DEVICE double nearest_finite(double value) {
  constexpr double LARGEST = 0x1.fffffffffffffp1023;
  return lesser(greater(value, -LARGEST), LARGEST);
}

DEVICE double midpoint(double low, double high) {
  const double middle = nearest_finite(low) * 0.5 + nearest_finite(high) * 0.5;
  return middle >= low && middle < high ? middle : low;
}

DEVICE double point_between(double low, double high, double fraction) {
  return nearest_finite(low) * (1.0 - fraction) + nearest_finite(high) * fraction;
}

DEVICE double last_of_same_float32(double value) {
  constexpr int EXTRA_BITS = 29;
  constexpr u64 HALF_STEP = 1ull << (EXTRA_BITS - 1);
  const u64 bits = __double_as_longlong(value);
  const u64 kept = (bits + (HALF_STEP - 1) + (bits >> EXTRA_BITS & 1)) >> EXTRA_BITS;
  const u64 reach = HALF_STEP - (kept & 1);
  const bool is_negative = bits >> 63;
  return __longlong_as_double((kept << EXTRA_BITS) + (is_negative ? -reach : reach));
}

DEVICE double within_gap(double point, double gap_start, double gap_end) {
  constexpr double NUDGE = 0x1p-40;
  constexpr double MOST_NUDGE = 0x1p-10;
  if (!(point >= gap_start && point < gap_end)) point = midpoint(gap_start, gap_end);
  const double share_of_gap = gap_end * MOST_NUDGE - gap_start * MOST_NUDGE;
  const double nudge = share_of_gap < NUDGE ? share_of_gap : NUDGE;
  const double raised = last_of_same_float32(point + nudge);
  if (raised < gap_end) return raised;
  const double first = last_of_same_float32(gap_start + nudge);
  return first < gap_end ? first : point;
}

// backends/numpy/forest/scan.py

struct Threshold {
  int bin;  // the last that goes left
  double value;
};

// The cut nearest to `point`, between bins `low` and `high` of a feature with these bounds.
DEVICE Threshold snap(const double* lower, const double* upper, double point, int low, int high) {
  const int first_right =
      first_where(low + 1, high, [&](int bin) { return midpoint(lower[bin], upper[bin]) > point; });
  return {first_right - 1, within_gap(point, upper[first_right - 1], lower[first_right])};
}
