// What a boosting session keeps on the device. `backends/cuda/boosting/records.py` has the twins of
// the records that the host reads or writes.
//
// Rows never move. Each knows its node, and a batch *lists* the rows of the nodes that it counts.
#pragma once
#include "boosting/arithmetic.cuh"
#include "common/forest.cuh"
#include "common/sparse.cuh"
#include "common/warp.cuh"

constexpr int MAX_LISTS = 1024;  // in a batch
constexpr int NO_LIST = -1;

enum Phase { WAITING, GROWING, GROWN };
enum Role { TRAINING, HELD_OUT, IGNORED };

// A histogram is (bins of all features,) of these.
struct Sums {
  i64 gradient;
  i64 hessian;
  i64 rows;

  DEVICE Sums operator+(Sums other) const {
    return {gradient + other.gradient, hessian + other.hessian, rows + other.rows};
  }
  DEVICE Sums operator-(Sums other) const {
    return {gradient - other.gradient, hessian - other.hessian, rows - other.rows};
  }
  DEVICE Derivatives as_reals() const { return {double(gradient), double(hessian)}; }
};

constexpr int N_SUMS = sizeof(Sums) / sizeof(i64);

// `operation` applied to each of the three sums.
template <class Operation>
DEVICE Sums for_each_sum(Sums sums, Operation operation) {
  const i64 gradient = operation(sums.gradient);
  const i64 hessian = operation(sums.hessian);
  return {gradient, hessian, operation(int(sums.rows))};
}

DEVICE Sums warp_total(Sums own) {
  return for_each_sum(own, [](auto sum) { return sum_of(whole_warp(), sum); });
}

DEVICE void add_global(Sums* sums, Sums gpairs) {
  add_global(&sums->gradient, gpairs.gradient);
  add_global(&sums->hessian, gpairs.hessian);
  add_global(&sums->rows, gpairs.rows);
}

// A row's derivatives in its tree's units. Both are zero if the tree does not count it.
template <class Int>
struct __align__(2 * sizeof(Int)) GradientPairOf {
  Int gradient;
  Int hessian;

  DEVICE bool is_counted() const { return hessian != 0; }
  DEVICE Sums as_sums() const { return {gradient, hessian, is_counted()}; }
};

using GradientPair = GradientPairOf<int>;
using WideGradientPair = GradientPairOf<i64>;  // where the parameters ask for extra bits

// Where the session has got to. Only kernels of one block write what other blocks would read.
struct Progress {
  double gradient_bound;  // the tree's units follow from these two
  double hessian_bound;
  Sums root;
  i64 squares;  // see `Rows.init_root`
  int phase;
  int tree;
  int n_finished;    // trees since the host last fetched them
  int n_batches;     // of this tree
  int most_batches;  // of any of those trees, or of this one
  int n_nodes;
  int first_new;        // the nodes from here on were made by the last batch
  int first_waiting;    // depth-wise: no earlier node is still to be split
  int splits_left;      // best first
  int n_leaves;         // best first: those in the heap
  int n_histograms;     // in use, where they are kept for subtraction
  int n_lists;          // to count in this batch
  int lists_every_row;  // the one list is the root's, and is not written out
  int has_routes;       // rows have yet to follow this batch's splits
  int extra_bits;       // see `BoosterParams`

  DEVICE Derivatives scale() const {
    return {unit_for(gradient_bound, GRADIENT_BITS + extra_bits),
            unit_for(hessian_bound, HESSIAN_BITS + extra_bits)};
  }
};

// The counted rows of one node: a range of `NodeBatch::listed`. A batch's lists lie end to end.
struct List {
  Sums total;  // only for sparse cells
  int start;
  int size;
  int histogram;
};

// Where a node's rows go. If it has no child they stay, and join `left_list`.
struct __align__(16) Route {
  const u32* set;  // see `GrownTree.sets`; null for a numeric feature
  int feature;
  int cut;
  int missing_left;
  int child;
  int left_list;
  int right_list;
};

static_assert(sizeof(Progress) == 112 && sizeof(List) == 40 && sizeof(Route) == 32, "records.py");

// See `BoosterParams`.
struct BoosterParams {
  i64 seed;
  const double* base;
  const signed char* monotonic;  // null if no feature is constrained
  const u64* interactions;       // (features, n_words)
  const int* paired_columns;     // (features,), or null if a path may test any number of columns
  double quantile;
  double smoothing;
  double delta;
  double power;
  double learning_rate;
  double subsample;
  double min_leaf_hessian;
  double min_gain;
  double l1;
  double l2;
  double feature_share;
  double largest_step;
  int loss;
  int n_groups;
  int max_depth;
  int min_leaf_rows;
  int n_words;

  DEVICE u64 root_key(int tree) const { return draw(seed, TREE + tree); }
};

// Every array is (count,), unless it says otherwise.
struct Rows {
  const void* cells;  // (count, features) of `cell_bytes` each, or null if they are sparse
  SparseRows sparse;
  const double* targets;
  const double* weights;  // null if all are one
  const u8* roles;
  double* raw_predictions;  // (groups, count)
  const double* handed;     // for HANDED, (2, groups, count): gradients, and then hessians
  double* normalisers;      // for SOFTMAX, as at the start of the round
  GradientPair* gpairs;     // one of these two is null
  WideGradientPair* wide_gpairs;
  int* nodes;
  i64 first_row;
  i64 count;
  int n_features;
  int cell_bytes;

  DEVICE int bin_at(i64 row, int feature) const {
    if (cells == nullptr) return sparse.at<u16>(row, feature);
    const i64 place = row * n_features + feature;
    return cell_bytes == 1 ? static_cast<const u8*>(cells)[place]
                           : static_cast<const u16*>(cells)[place];
  }

  DEVICE Sums sums_at(i64 row) const {
    if (gpairs == nullptr) return load_whole(wide_gpairs + row).as_sums();
    return load_whole(gpairs + row).as_sums();
  }

  DEVICE double weighted(i64 row, double value) const {
    return weights == nullptr ? value : value * weights[row];
  }
};

// What the row side and the tree side exchange.
struct NodeBatch {
  Progress* progress;
  List* lists;
  int* listed;       // (rows,)
  Sums* histograms;  // (histograms, n_bins)
  Bins bins;
  const int* searched;  // (n_searched,): the features that have bins
  i64 n_bins;
  int n_searched;
  int set_words;  // see `Bins`

  DEVICE Sums* histogram(int number) const { return histograms + number * n_bins; }

  // A block's part of clearing a histogram.
  DEVICE void clear_histogram(int number, i64 part, i64 n_parts) const {
    i64* sums = &histogram(number)->gradient;
    const i64 first = part * blockDim.x + threadIdx.x;
    for (i64 index = first; index < n_bins * N_SUMS; index += n_parts * blockDim.x) sums[index] = 0;
  }
};
