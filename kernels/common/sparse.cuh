// Compressed rows, as `gputrees/data/sparse.py` lays them out.
#pragma once
#include "common/common.cuh"

// All null where the rows are dense.
struct SparseRows {
  const i64* starts;     // (rows + 1,): where each row's cells start in the next two
  const int* features;   // ascending within each row
  const void* stored;    // u16 bins or float64 values, like the next
  const void* defaults;  // (features,): what a cell holds if it is not stored

  // One cell, by bisection of its row.
  template <class Value>
  DEVICE Value at(i64 row, int feature) const {
    const int* listed = features + starts[row];
    const int count = int(starts[row + 1] - starts[row]);
    const int index = first_where(0, count, [&](int i) { return listed[i] >= feature; });
    const bool is_stored = index < count && listed[index] == feature;
    return is_stored ? stored_at<Value>(starts[row] + index)
                     : static_cast<const Value*>(defaults)[feature];
  }

  template <class Value>
  DEVICE Value stored_at(i64 place) const {
    return static_cast<const Value*>(stored)[place];
  }
};
