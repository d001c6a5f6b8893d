// Bins and splits, as `gputrees/data/bins.py` and `gputrees/model/forest.py` lay them out.
#pragma once
#include "common/floats.cuh"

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

constexpr u64 QUIET_NAN = 0x7ff8000000000000ull;
constexpr u32 IS_BITSET = 1;
constexpr u32 SET_WORD_BITS = 32;
constexpr double CODE_LIMIT = 0x1p32;

// Whether a value is a code of a set of `gputrees/model/sets.py`.
DEVICE bool set_holds(const u32* header, double value) {
  if (!(value >= 0 && value < CODE_LIMIT)) return false;
  const u32 code = u32(value);
  const u32 size = *header >> 1;
  const u32* words = header + 1;
  if (*header & IS_BITSET) {
    const u32 word = code / SET_WORD_BITS;
    return word < size && (words[word] >> code % SET_WORD_BITS & 1);
  }
  const u32 found = first_where(0u, size, [&](u32 index) { return words[index] >= code; });
  return found < size && words[found] == code;
}

// Aligned so that a split is one 16-byte load.
struct __align__(16) Split {
  u64 operand;    // a float64 threshold, a mask of the codes that go left, or QUIET_NAN + a set
  int test;       // feature << FLAG_BITS | flags
  int left_size;  // splits in the left subtree

  DEVICE int feature() const { return test >> FLAG_BITS; }
  DEVICE double threshold() const { return __longlong_as_double(operand); }
  DEVICE bool is_subset() const { return (test & CATEGORICAL) || is_nan(threshold()); }

  // `value` is a number, a category code or NaN.
  DEVICE bool sends_left(double value, const u32* sets) const {
    const bool missing_left = test & MISSING_LEFT;
    if (is_nan(value)) return missing_left;
    if (!is_subset()) return value <= threshold();
    if (test & CATEGORICAL) {
      return value >= 0 && value < MAX_SUBSET_LEVELS && (operand >> int(value) & 1);
    }
    return missing_left != set_holds(sets + (operand - QUIET_NAN), value);
  }
};

// Within a tree: a split's left side has leaves [first, middle), and its right [middle, end).
struct LeafSpan {
  int first;
  int middle;
  int end;
};

struct Trees {
  const Split* splits;
  const i64* split_offsets;  // (trees + 1,)

  DEVICE i64 first_leaf(int tree) const { return split_offsets[tree] + tree; }
  DEVICE int n_splits(int tree) const { return int(split_offsets[tree + 1] - split_offsets[tree]); }

  DEVICE int tree_of_leaf(i64 leaf, int n_trees) const {
    return first_where(0, n_trees, [&](int tree) { return first_leaf(tree + 1) > leaf; });
  }

  // Descends from the root: a split's number in pre-order says which side of another it is on.
  DEVICE LeafSpan leaves_under(int tree, int split) const {
    const Split* own = splits + split_offsets[tree];
    LeafSpan span = {0, 0, n_splits(tree) + 1};
    for (int above = 0;;) {
      const int left_size = own[above].left_size;
      span.middle = span.first + left_size + 1;
      if (above == split) return span;
      if (split <= above + left_size) {
        span.end = span.middle;
        above += 1;
      } else {
        span.first = span.middle;
        above += 1 + left_size;
      }
    }
  }
};
