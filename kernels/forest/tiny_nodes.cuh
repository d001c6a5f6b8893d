// Tiny nodes: one warp grows the whole subtree of a node of at most 32 rows.
//
// A lane holds one entry, and a node is a group of consecutive lanes, so all the subtree's nodes
// of one depth are searched at once. There are no histograms: a search sorts each group by bin,
// and the last lane of each bin evaluates the cut after it from running sums.
//
// The whole warp makes every call here. Lanes whose node has ended follow along, not `active`.
#pragma once
#include "forest/partition.cuh"

constexpr int BIN_BITS = 8 * sizeof(Cell);
constexpr int SUBTREE_THREADS = 64;  // the most in a block; its warps finish at different times
constexpr int SUBTREE_BLOCKS = 12;   // on a multiprocessor, which leaves each thread 80 registers

// What one lane knows: its entry, and the node that this is in.
struct Member {
  Entry entry;
  Node& node;  // the lane's own copy, in shared memory to spare registers
  Lanes group;
  bool active;
  Sum first_target;      // for regression: what the entry adds to the first channel
  int first_class_rank;  // for classes: `class_rank` in the first output
};

DEVICE Entry shuffle_entry(Entry own, int lane) {
  const u32 row = shuffle(own.row(), lane);
  const int label = shuffle(own.label(), lane);
  return make_entry(row, label, shuffle(own.weight, lane));
}

DEVICE Comparison compare_labels(const Targets& targets, const Member& member, int output) {
  const int label_bits = 32 - __clz(targets.n_channels() - 1);
  return compare_keys(member.group, targets.label(member.entry, output), label_bits);
}

// How many of the classes present in the node come before this lane's. Counting only those keeps
// the work independent of how many classes there are.
DEVICE int class_rank(const Targets& targets, const Member& member, int output) {
  const Comparison labels = compare_labels(targets, member, output);
  const u32 first_of_each_class = lanes_where(rank_among(labels.equal) == 0);
  return __popc(labels.below & first_of_each_class);
}

// A candidate's sums, from running sums over the sorted lanes. See `evaluate_split`.
struct SortedSides {
  const Targets& targets;
  const Member& member;
  int source;      // the lane whose entry sorts to this lane's place
  int first_left;  // the place where the left child starts: before or after the missing values
  Parts weight;

  // `own` belongs to the lane's own entry; the result is for the cut after the lane's place.
  DEVICE Parts add_up(Sum own) const {
    const Sum sorted = shuffle(own, source);
    const Sum through = running_sum(sorted);
    const Sum before = through - sorted;
    const Sum before_left = shuffle(before, first_left);
    const Sum before_node = shuffle(before, member.group.first);
    return {through - before_left, shuffle(through, member.group.last) - before_node};
  }

  DEVICE Parts class_weight(bool is_member) const {
    return add_up(is_member ? member.entry.weight : 0);
  }

  DEVICE Parts output_sum(int output) const {
    return add_up(output == 0 ? member.first_target
                              : targets.weighted_target(member.entry, output));
  }

  DEVICE Parts rows() const { return {lane_index() - first_left + 1, member.group.size()}; }

  DEVICE Parts last_channel() const {
    const int output = targets.n_outputs() - 1;
    if (!targets.are_classes()) return output_sum(output);
    return class_weight(targets.label(member.entry, output) == targets.n_channels() - 1);
  }

  template <class Visit>
  DEVICE void for_each_channel(Visit visit) const {
    if (TWO_CLASSES) {
      const Parts first = class_weight(member.entry.label() == 0);
      visit(first);
      visit(Parts{weight.left - first.left, weight.total - first.total});
    } else if (targets.are_classes()) {
      for (int output = 0; output < targets.n_outputs(); ++output) {
        const int own = output == 0 ? member.first_class_rank : class_rank(targets, member, output);
        for (int rank = 0; any_lane(member.active && own >= rank); ++rank) {
          visit(class_weight(own == rank));
        }
      }
    } else {
#pragma unroll 1
      for (int output = 0; output < targets.n_outputs(); ++output) visit(output_sum(output));
    }
  }
};

// What the lane's entry adds to the channel whose mean orders categories.
DEVICE Sum ordering_addend(const Targets& targets, const Member& member) {
  if (!targets.are_classes()) return member.first_target;
  const int label = member.entry.label();
  const Sum class_weight = sum_over(compare_labels(targets, member, 0).equal, member.entry.weight);
  const bool is_heaviest = class_weight == greatest_of(member.group, class_weight);
  const int heaviest = least_of(member.group, is_heaviest ? label : targets.n_channels());
  return label == heaviest ? member.entry.weight : 0;
}

// The lanes of the group that come before this one when categories are sorted by their means,
// ties by bin. Missing values stay first.
DEVICE u32 lanes_of_earlier_categories(const Targets& targets, const Member& member, int bin,
                                       Comparison by_bin) {
  const double sum = sum_over(by_bin.equal, ordering_addend(targets, member));
  const double weight = sum_over(by_bin.equal, member.entry.weight);
  const double mean = bin == MISSING_BIN ? -infinity() : sum / weight;
  u32 earlier = 0;
  for (int other = member.group.first; any_lane(other <= member.group.last); ++other) {
    const double other_mean = shuffle(mean, other);
    if (other > member.group.last) continue;
    const bool has_lower_bin = by_bin.below >> other & 1;
    if (other_mean < mean || (other_mean == mean && has_lower_bin)) earlier |= 1u << other;
  }
  return earlier;
}

// Offer each lane's candidate to its `best`, and say whether the feature varies in its node.
DEVICE bool search_lanes(const Problem& problem, const Member& member, int feature, Choice& best) {
  const Lanes group = member.group;
  const int lane = lane_index();
  const int own_bin = problem.bin(member.entry, feature);
  const bool is_categorical = member.active && problem.bins.categorical[feature];
  const bool any_categorical = any_lane(is_categorical);

  Comparison order = compare_keys(group, own_bin, BIN_BITS);
  const bool varies = order.equal != group.mask();
  if (!any_lane(member.active && varies)) return varies;
  if (any_categorical) {
    const u32 earlier = lanes_of_earlier_categories(problem.targets, member, own_bin, order);
    if (is_categorical) order.below = earlier;
  }
  const int source = source_lane(group.first + order.place());

  // From here on, a lane stands for a place in the sorted order.
  const int bin = shuffle(own_bin, source);
  const int following_bin = shuffle(bin, lane + 1);
  const int next_bin = lane < group.last ? following_bin : NO_BIN;
  const bool ends_bin = member.active && bin != MISSING_BIN && bin != next_bin;
  const u32 bin_ends = group.where(ends_bin);
  const int n_missing = __popc(group.where(bin == MISSING_BIN));
  const int first_bin = shuffle(bin, group.first + n_missing);
  const int last_bin = shuffle(bin, group.last);
  const Search search = start_search(problem, member.node, feature, n_missing > 0,
                                     __popc(bin_ends), first_bin, last_bin);

  const Candidate candidate = {rank_among(bin_ends), ends_bin ? bin : NO_BIN, next_bin};
  const auto sides_of = [&](bool missing_left) {
    const int first_left = group.first + (missing_left ? 0 : n_missing);
    SortedSides sides = {problem.targets, member, source, first_left, {}};
    sides.weight = sides.add_up(member.entry.weight);
    return sides;
  };
  const bool both_ways = any_lane(member.active && search.has_missing);
  const Evaluation found = consider(problem, member.node, search, candidate, both_ways, sides_of);
  bool improved = false;
  if (found.gain >= greater(best.gain, 0.0)) {
    const Choice choice = choice_of(problem.params, member.node, search, candidate, found);
    improved = best.loses_to(choice.gain, choice.priority);
    if (improved) best = choice;
  }

  if (any_categorical) {
    // A node's bits are distinct, so their sums are masks, whatever other nodes carry into them.
    const u64 bit = is_categorical && ends_bin ? category_bit(bin) : 0;
    const u64 through = running_sum(bit);
    const u64 on_left = through - shuffle(through - bit, group.first);
    const u64 on_right = shuffle(through, group.last) - through;
    if (improved) best.set_categories(on_left, on_right);
  }
  return varies;
}

// The feature that stands in for the drawn ones of each lane's node.
DEVICE int stand_in_for_group(const Problem& problem, const Member& member) {
  if constexpr (SPARSE) {
    const Entry witness = shuffle_entry(member.entry, member.group.first);
    StandIn own;
    if (member.active) own = lowest_difference(problem, member.node, member.entry, witness, own);
    return lowest_of(member.group, own).feature;
  }
  return stand_in_feature(problem, member.node, [&](int tested, bool) {
    const int bin = problem.bin(member.entry, tested);
    return member.group.where(bin != shuffle(bin, member.group.first)) != 0;
  });
}

// The best split of each lane's node. The warp must synchronise before it calls this again.
DEVICE const Choice& search_groups(const Problem& problem, Member member) {
  __shared__ Choice best_by_lane[SUBTREE_THREADS];
  const Targets& targets = problem.targets;
  if (!targets.are_classes()) member.first_target = targets.weighted_target(member.entry, 0);
  if (ANY_TASK && targets.are_classes()) member.first_class_rank = class_rank(targets, member, 0);

  // The slot after the last drawn feature is for a stand-in, in the nodes that need one.
  const int n_drawn = problem.params.max_features;
  const int n_slots = problem.searches_every_feature() ? n_drawn : n_drawn + 1;
  Choice& best = best_by_lane[threadIdx.x];
  best = no_choice();
  bool varies = false;
  for (int slot = 0; slot < n_slots; ++slot) {
    int feature;
    if (slot < n_drawn) {
      feature = drawn_feature(problem, member.node, slot, member.group, member.active);
    } else {
      member.active &= !varies;
      if (!any_lane(member.active)) break;
      feature = stand_in_for_group(problem, member);
      member.active &= feature != NO_FEATURE;
      feature = greater(feature, 0);
    }
    varies |= search_lanes(problem, member, feature, best);
  }
  const int winner = leading_lane(member.group, best);
  __syncwarp();
  return best_by_lane[warp_index() * WARP_SIZE + winner];
}

// Grow the subtree under each of `roots`. Its entries stay in their buffer, in leaf order.
KERNEL void __launch_bounds__(SUBTREE_THREADS, SUBTREE_BLOCKS)
    grow_subtrees(Problem problem, Growth growth, const Node* roots, int n_roots) {
  __shared__ Node nodes[SUBTREE_THREADS];
  const int lane = lane_index();
  for (i64 index = grid_warp(); index < n_roots; index += grid_warps()) {
    const Node& root = roots[index];
    const bool has_entry = lane < root.rows;

    // A spare lane is a group of its own, with a weightless copy of a real entry.
    Member member = {growth.entries_of(root)[has_entry ? lane : 0], nodes[threadIdx.x]};
    member.node = root;
    member.group = has_entry ? Lanes{0, root.rows - 1} : Lanes{lane, lane};
    member.active = has_entry;
    if (!has_entry) member.entry.weight = 0;

    while (true) {
      const Entry witness = shuffle_entry(member.entry, member.group.first);
      const bool is_mixed = member.group.where(problem.targets.differ(member.entry, witness)) != 0;
      member.active &= is_mixed && member.node.may_split(problem.params);
      if (!any_lane(member.active)) break;
      __syncwarp();
      const Choice& choice = search_groups(problem, member);
      member.active &= choice.is_worthwhile(problem, member.node);

      // A node that has ended sends everything left, which moves nothing.
      const bool goes_left =
          !member.active || choice.sends_left(problem.bin(member.entry, choice.feature));
      const Comparison by_side = compare_keys(member.group, !goes_left, 1);
      const int left_rows = __popc(goes_left ? by_side.equal : by_side.below);
      const int source = source_lane(member.group.first + by_side.place());
      member.entry = shuffle_entry(member.entry, source);
      if (!member.active) continue;

      if (lane == member.group.first) record_split(problem, growth, member.node, choice, left_rows);
      const int first_right = member.group.first + left_rows;
      const bool is_right = lane >= first_right;
      member.node = child_of(problem.params, member.node, choice, left_rows, is_right);
      if (is_right) member.group.first = first_right;
      if (!is_right) member.group.last = first_right - 1;
    }

    __syncwarp();  // spare lanes have read the first entry
    if (!has_entry) continue;
    growth.entries_of(root)[lane] = member.entry;
    if (lane == member.group.first) growth.mark_leaf(member.node.begin, root.buffer());
  }
}
