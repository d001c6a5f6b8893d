// The order in which a boosted node cuts a feature's categories, and the set that a cut makes.
#pragma once
#include "boosting/grower.cuh"

// A category's place in a node's order.
struct __align__(16) Level {
  double order;
  int bin;

  DEVICE bool operator<=(const Level& other) const {
    return order < other.order || (order == other.order && bin <= other.bin);
  }
};

struct LevelOrder {
  double mean;
  double typical_hessian;
  int least_rows;

  // Other categories go with the missing values.
  DEVICE bool is_common(Sums sums) const { return sums.rows >= least_rows; }

  DEVICE Level level(Sums sums, int bin) const {
    return {category_order(sums.as_reals(), mean, typical_hessian), bin};
  }
};

DEVICE LevelOrder level_order(const BoosterParams& params, Sums node) {
  const double mean = double(node.gradient) / double(node.hessian);
  const double typical_hessian = double(node.hessian) / double(node.rows);
  return {mean, typical_hessian, lesser(RARE_CATEGORY_ROWS, params.min_leaf_rows)};
}

// Whether a feature has too many categories for a warp to order in its registers.
DEVICE bool is_long(const Bins& bins, int feature) {
  return bins.categorical[feature] && bins.counts[feature] > 1 + MAX_SUBSET_LEVELS;
}

// Write the set of a node's split, from its feature's sums. A lane to a bin, and a turn to a word.
DEVICE void write_set(const BoosterParams& params, const Node& node, const Sums* sums, int n_bins,
                      u32* set, int set_words) {
  const LevelOrder order = level_order(params, node.sums);
  const Level last_left = order.level(sums[node.cut], node.cut);
  for (int word = 0; word < set_words; ++word) {
    const int bin = word * SET_WORD_BITS + lane_index();
    const Sums own = bin != MISSING_BIN && bin < n_bins ? sums[bin] : Sums{};
    const bool is_left = order.level(own, bin) <= last_left;
    const u32 bits = lanes_where(order.is_common(own) && is_left != bool(node.missing_left));
    if (lane_index() == 0) set[word] = bits;
  }
}
