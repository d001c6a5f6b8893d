// What leaves record. See `gputrees/backends/numpy/forest/leaves.py`.
//
// A leaf has one row or millions, so these kernels go by entries: a warp takes 32 positions, adds
// up those of each leaf, and makes one atomic addition for each leaf.
#pragma once
#include "forest/assemble.cuh"

struct Leaves {
  LeafIndex index;
  const Entry* even_entries;
  const Entry* odd_entries;
  const u8* buffers;  // (leaves,): which of the two holds each leaf's entries
};

// One lane's entry, and the lanes that hold entries of the same leaf.
struct LeafLane {
  Entry entry;  // weightless past the last position, where it repeats the last entry
  i64 leaf;
  Lanes group;

  DEVICE bool leads() const { return lane_index() == group.first; }

  template <class T>
  DEVICE void add_to(T* sum, T own) const {
    const T combined = sum_of(group, own);
    if (leads() && combined != 0) add_global(sum, combined);
  }

  DEVICE void raise(u64* greatest, u64 own) const {
    const u64 combined = greatest_of(group, own);
    if (leads()) atomicMax(greatest, combined);
  }
};

DEVICE LeafLane leaf_lane(const Leaves& leaves, i64 word) {
  const u32 starts = leaves.index.starts[word];
  const u32 later_starts = starts & ~lanes_through(lane_index());
  const i64 position = word * WARP_SIZE + lane_index();
  LeafLane lane;
  lane.leaf = leaves.index.through[word] - __popc(later_starts) - 1;
  lane.group.first = last_lane((starts | 1) & lanes_through(lane_index()));
  lane.group.last = later_starts ? first_lane(later_starts) - 1 : WARP_SIZE - 1;
  const Entry* entries = leaves.buffers[lane.leaf] ? leaves.odd_entries : leaves.even_entries;
  lane.entry = entries[lesser(position, leaves.index.n_entries - 1)];
  if (position >= leaves.index.n_entries) lane.entry.weight = 0;
  return lane;
}

// Both results are zero on entry.
//   leaf_rows     (leaves,)
//   leaf_weights  (leaves, channels) for classes, and (leaves,) for regression
KERNEL void weigh_leaves(Targets targets, Leaves leaves, int* leaf_rows, Sum* leaf_weights) {
  for (i64 word = grid_warp(); word < leaves.index.n_words(); word += grid_warps()) {
    const LeafLane lane = leaf_lane(leaves, word);
    const Sum weight = lane.entry.weight;
    lane.add_to(leaf_rows + lane.leaf, int(weight > 0));
    if (!targets.are_classes()) {
      lane.add_to(leaf_weights + lane.leaf, weight);
      continue;
    }
    Sum* class_weights = leaf_weights + lane.leaf * targets.n_channels();
    for (int output = 0; output < targets.n_outputs(); ++output) {
      const int own_label = targets.label(lane.entry, output);
      for (u32 waiting = ALL_LANES; waiting != 0;) {
        const int label = shuffle(own_label, first_lane(waiting));
        lane.add_to(class_weights + label, own_label == label ? weight : 0);
        waiting &= ~lanes_where(own_label == label);
      }
    }
  }
}

// One regression output in one leaf. All zeros describe no entries.
struct LeafSums {
  i64 targets;
  i64 loss;          // in units of the leaf's range, over LEAF_IMPURITY_SCALE
  u64 largest_key;   // the `ordered_key` of the largest value
  u64 smallest_key;  // that of the smallest, inverted so that it too is a maximum

  DEVICE double largest() const { return value_of_key(largest_key); }
  DEVICE double smallest() const { return value_of_key(~smallest_key); }
  DEVICE double spread() const { return largest() - smallest(); }
};

static_assert(sizeof(LeafSums) == SUM_BYTES, "the host allocates exact_sums");

// The three kernels below run in order for each output, on fresh exact sums.
struct Output {
  LeafSums* exact_sums;     // (leaves,)
  const Sum* leaf_weights;  // (leaves,)
  double centre;
  double unit;
  int number;

  // Clipped, so that a pure leaf predicts its value exactly.
  DEVICE double mean(i64 leaf) const {
    const LeafSums& exact_sum = exact_sums[leaf];
    const double mean = centre + double(exact_sum.targets) / double(leaf_weights[leaf]) * unit;
    return lesser(greater(mean, exact_sum.smallest()), exact_sum.largest());
  }
};

KERNEL void sum_values(Targets targets, Leaves leaves, Output output) {
  for (i64 word = grid_warp(); word < leaves.index.n_words(); word += grid_warps()) {
    const LeafLane lane = leaf_lane(leaves, word);
    const i64 addend = targets.weighted_target(lane.entry, output.number);
    const u64 key = ordered_key(targets.value(lane.entry, output.number));
    LeafSums& exact_sum = output.exact_sums[lane.leaf];
    lane.add_to(&exact_sum.targets, addend);
    lane.raise(&exact_sum.largest_key, key);
    lane.raise(&exact_sum.smallest_key, ~key);
  }
}

KERNEL void sum_losses(Targets targets, Leaves leaves, Output output) {
  for (i64 word = grid_warp(); word < leaves.index.n_words(); word += grid_warps()) {
    const LeafLane lane = leaf_lane(leaves, word);
    LeafSums& exact_sum = output.exact_sums[lane.leaf];
    const double spread = exact_sum.spread();
    i64 loss = 0;
    if (spread > 0.0 && lane.entry.weight > 0) {
      const double value = targets.value(lane.entry, output.number);
      const double mean = output.mean(lane.leaf);
      const double fraction = loss_fraction(FORMULA, value, mean, spread);
      const double leaf_weight = output.leaf_weights[lane.leaf];
      const double scaled = lane.entry.weight / leaf_weight * fraction * LEAF_IMPURITY_SCALE;
      loss = i64(lesser(greater(scaled, 0.0), LEAF_IMPURITY_SCALE));
    }
    lane.add_to(&exact_sum.loss, loss);
  }
}

// A thread to a leaf.
//   leaf_moments  (leaves, outputs + 1): the means, then the impurity averaged over the outputs
KERNEL void record_moments(Output output, i64 n_leaves, int n_outputs, double* leaf_moments) {
  for (i64 leaf = grid_thread(); leaf < n_leaves; leaf += grid_threads()) {
    const LeafSums& exact_sum = output.exact_sums[leaf];
    double* moments = leaf_moments + leaf * (n_outputs + 1);
    const double bound = loss_bound(FORMULA, exact_sum.spread());
    const double so_far = output.number == 0 ? 0.0 : moments[n_outputs];
    const double impurity = so_far + double(exact_sum.loss) / LEAF_IMPURITY_SCALE * bound;
    moments[output.number] = output.mean(leaf);
    moments[n_outputs] = output.number == n_outputs - 1 ? impurity / n_outputs : impurity;
  }
}
