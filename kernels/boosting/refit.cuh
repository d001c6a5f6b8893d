// Giving each leaf of a grown tree the weighted quantile of its rows' residuals.
//
// It is the selection of `builder/boosting/selection.py`. A pass counts the weight under each value
// of the keys' next digit, and then picks the digit in which each leaf's rank falls.
#pragma once
#include "boosting/scores.cuh"
#include "boosting/tree.cuh"
#include "common/floats.cuh"

constexpr int KEY_BITS = 32;  // the leading bits of a residual that count
constexpr int DIGIT_BITS = 8;
constexpr int N_DIGITS = 1 << DIGIT_BITS;
constexpr int FIRST_SHIFT = KEY_BITS - DIGIT_BITS;
constexpr int MAX_REFITTING_THREADS = 1024;
constexpr double WEIGHT_UNITS = 0x1p21;  // in a weight of one
constexpr u64 LEADING_BITS = EVERY_BIT << (64 - KEY_BITS);
constexpr int NO_LEAF = -1;

struct __align__(8) Residual {
  u32 key;
  int leaf;  // none if the tree does not count the row
};

// How far the search for one leaf's quantile has got.
struct Quantile {
  u64 prefix;  // the digits that are known
  i64 rank;    // among the weight of the keys that start with them; zero in an empty leaf
};

static_assert(sizeof(Residual) == 8 && sizeof(Quantile) == 16, "records.py");

struct Refit {
  Residual* residuals;  // (rows,)
  int* leaf_of_node;    // (most_nodes,); void for a node that is no leaf
  Quantile* quantiles;  // (most_leaves,)
  i64* counts;          // (most_leaves, N_DIGITS), which are zero between passes
  int most_leaves;
  int shared_leaves;  // a block counts any later ones in global memory
};

// Number the leaves in any order, and start their searches. One block, with a thread to a node.
KERNEL void number_leaves(NodeBatch batch, TreeGrower grower, Refit refit) {
  __shared__ int n_leaves;
  const Progress& progress = *batch.progress;
  if (progress.phase != GROWN) return;
  if (threadIdx.x == 0) n_leaves = 0;
  __syncthreads();

  const Node* nodes = grower.nodes(progress);
  for (int number = threadIdx.x; number < progress.n_nodes; number += blockDim.x) {
    if (nodes[number].is_split || nearest_kept(nodes, number) != number) continue;
    refit.leaf_of_node[number] = atomicAdd(&n_leaves, 1);
  }
  for (int leaf = threadIdx.x; leaf < refit.most_leaves; leaf += blockDim.x) {
    refit.quantiles[leaf] = {};
  }
}

DEVICE Residual residual_at(const Rows& rows, const BoosterParams& params, const Progress& progress,
                            const Node* nodes, const Refit& refit, i64 row) {
  if (!in_sample(rows, params, row, params.root_key(progress.tree))) return {0, NO_LEAF};
  const double residual = rows.targets[row] - score_of(rows, params, row, 0);
  const u32 key = u32(ordered_key(residual) >> (64 - KEY_BITS));
  return {key, refit.leaf_of_node[nearest_kept(nodes, rows.nodes[row])]};
}

// Count the digit at `shift` of the keys that start with their leaf's prefix. A thread to a row.
// The first pass works out the keys. Shared memory is i64 (shared_leaves, N_DIGITS).
KERNEL void __launch_bounds__(MAX_REFITTING_THREADS)
    count_digits(Rows rows, BoosterParams params, NodeBatch batch, TreeGrower grower, Refit refit,
                 int shift) {
  const Progress& progress = *batch.progress;
  if (progress.phase != GROWN) return;
  i64* table = reinterpret_cast<i64*>(shared_bytes);
  const int n_shared = refit.shared_leaves * N_DIGITS;
  for (int place = threadIdx.x; place < n_shared; place += blockDim.x) table[place] = 0;
  __syncthreads();

  const Node* nodes = grower.nodes(progress);
  for (i64 row = grid_thread(); row < rows.count; row += grid_threads()) {
    if (shift == FIRST_SHIFT) {
      refit.residuals[row] = residual_at(rows, params, progress, nodes, refit, row);
    }
    const Residual own = refit.residuals[row];
    if (own.leaf == NO_LEAF) continue;
    const u32 digits = own.key >> shift;
    if (digits / N_DIGITS != refit.quantiles[own.leaf].prefix) continue;
    const i64 weight = rows.weights == nullptr ? 1 : i64(rint(rows.weights[row] * WEIGHT_UNITS));
    const i64 place = i64(own.leaf) * N_DIGITS + digits % N_DIGITS;
    if (place < n_shared) {
      add_shared(table + place, greater(weight, 1ll));
    } else {
      add_global(refit.counts + place, greater(weight, 1ll));
    }
  }
  __syncthreads();

  for (int place = threadIdx.x; place < n_shared; place += blockDim.x) {
    if (table[place] != 0) add_global(refit.counts + place, table[place]);
  }
}

// Add to a leaf's prefix the digit in which its rank falls, and clear its counts. The whole warp
// must call this, and each lane takes a run of digits.
DEVICE void pick_digit(const BoosterParams& params, const Refit& refit, int leaf, int shift) {
  constexpr int RUN_DIGITS = N_DIGITS / WARP_SIZE;
  const int first = lane_index() * RUN_DIGITS;
  i64* counts = refit.counts + i64(leaf) * N_DIGITS;
  Quantile known = refit.quantiles[leaf];
  i64 in_run = 0;
  for (int digit = first; digit < first + RUN_DIGITS; ++digit) in_run += counts[digit];
  const i64 through_run = running_sum(in_run);
  const i64 weight = shuffle(through_run, WARP_SIZE - 1);
  if (shift == FIRST_SHIFT) known.rank = greater(i64(ceil(params.quantile * double(weight))), 1ll);
  __syncwarp();

  i64 rank = known.rank - (through_run - in_run);
  for (int digit = first; digit < first + RUN_DIGITS; ++digit) {
    const bool holds_rank = 0 < rank && rank <= counts[digit];
    if (holds_rank) refit.quantiles[leaf] = {known.prefix * N_DIGITS + digit, rank};
    rank -= counts[digit];
    counts[digit] = 0;
  }
}

DEVICE double residual_of(Quantile found) {
  if (found.rank == 0) return 0.0;
  const u64 bits = __double_as_longlong(value_of_key(found.prefix << (64 - KEY_BITS)));
  return __longlong_as_double(bits & LEADING_BITS) + 0.0;
}

DEVICE double within_bounds(double value, const Node& node) {
  return lesser(greater(value, node.low), node.high);
}

// See `_restore_order` in `builder/boosting/rounds.py`. Parents are numbered before their children.
DEVICE void restore_order(const BoosterParams& params, Node* nodes, int n_nodes) {
  for (int number = n_nodes - 1; number >= 0; --number) {
    Node& node = nodes[number];
    node.low = -infinity();
    node.high = infinity();
    if (!node.is_split) continue;
    const Node* children = nodes + node.child;
    const double share = double(children[1].sums.rows) / double(node.sums.rows);
    node.value = children[0].value + (children[1].value - children[0].value) * share;
  }
  for (int number = 0; number < n_nodes; ++number) {
    Node& node = nodes[number];
    node.value = within_bounds(node.value, node);
    if (!node.is_split) continue;
    Node* children = nodes + node.child;
    const double left_value = within_bounds(children[0].value, node);
    const double right_value = within_bounds(children[1].value, node);
    const double wall = (left_value + right_value) * 0.5;
    const int direction = params.monotonic[node.feature];
    for (int side = 0; side < 2; ++side) {
      const int sign = side ? 1 : -1;
      children[side].low = direction == sign ? wall : node.low;
      children[side].high = direction == -sign ? wall : node.high;
    }
  }
}

// Give the leaves their values, and the nodes their outputs. A thread of the block to a node.
DEVICE void set_values(const BoosterParams& params, const TreeGrower& grower,
                       const Progress& progress, const Refit& refit) {
  Node* nodes = grower.nodes(progress);
  const Derivatives scale = progress.scale();
  for (int number = threadIdx.x; number < progress.n_nodes; number += blockDim.x) {
    if (nodes[number].is_split || nearest_kept(nodes, number) != number) continue;
    const double residual = residual_of(refit.quantiles[refit.leaf_of_node[number]]);
    nodes[number].value = residual * (scale.hessian / scale.gradient);
  }
  __syncthreads();
  if (threadIdx.x == 0 && params.monotonic != nullptr)
    restore_order(params, nodes, progress.n_nodes);
  __syncthreads();
  write_outputs(params, grower, progress);
}

// Finish a pass and, after the last one, the tree. One block, with a warp to a leaf.
KERNEL void __launch_bounds__(MAX_REFITTING_THREADS)
    pick_digits(BoosterParams params, NodeBatch batch, TreeGrower grower, Refit refit, int shift) {
  const Progress& progress = *batch.progress;
  if (progress.phase != GROWN) return;
  const int most_leaves = lesser(refit.most_leaves, progress.n_nodes / 2 + 1);
  for (int leaf = warp_index(); leaf < most_leaves; leaf += warps_in_block()) {
    pick_digit(params, refit, leaf, shift);
  }
  __syncthreads();
  if (shift == 0) set_values(params, grower, progress, refit);
}
