// Bins and splits, as `gputrees/data/bins.py` and `gputrees/model/forest.py` lay them out.
#pragma once
#include "floats.cuh"

constexpr int MISSING_BIN = 0;
constexpr int MAX_SUBSET_LEVELS = 64;

struct Bins {
  const double* lower;    // the smallest training value in each bin of each feature
  const double* upper;    // the largest
  const i64* starts;      // (features,): where each one's bins start in those two
  const int* counts;      // (features,): bins in use, the missing one included
  const u8* categorical;  // (features,)
  int n_features;
  int width;  // at least any feature's count

  DEVICE const double* lower_of(int feature) const { return lower + starts[feature]; }
  DEVICE const double* upper_of(int feature) const { return upper + starts[feature]; }
};

constexpr int MISSING_LEFT = 1;
constexpr int CATEGORICAL = 2;
constexpr int FLAG_BITS = 2;

// Aligned so that a split is one 16-byte load.
struct __align__(16) Split {
  u64 operand;    // a float64 threshold, or a mask of the category codes that go left
  int test;       // feature << FLAG_BITS | flags
  int left_size;  // splits in the left subtree

  DEVICE int feature() const { return test >> FLAG_BITS; }

  // `value` is a number, a category code or NaN.
  DEVICE bool sends_left(double value) const {
    if (is_nan(value)) return test & MISSING_LEFT;
    if (!(test & CATEGORICAL)) return value <= __longlong_as_double(operand);
    return value >= 0 && value < MAX_SUBSET_LEVELS && (operand >> int(value) & 1);
  }
};

struct Trees {
  const Split* splits;
  const i64* split_offsets;  // (trees + 1,)

  DEVICE i64 first_leaf(int tree) const { return split_offsets[tree] + tree; }
};
