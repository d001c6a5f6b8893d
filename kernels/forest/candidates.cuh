// Evaluating candidate splits, for every kernel. See `gputrees/backends/numpy/forest/scan.py`.
//
// A *search* is one feature in one node, and its occupied bins have *positions* in cutting order.
// A candidate sends one of them and all earlier ones left, and missing values to either side.
#pragma once
#include "forest/features.cuh"

constexpr int NO_BIN = MISSING_BIN;  // which has no position

// A sum over a candidate's left child, and over its whole node.
struct Parts {
  Sum left;
  Sum total;

  DEVICE Sum right() const { return total - left; }
};

// The threshold between two occupied bins: midway across their gap, or random in their span.
// Either point moves to the nearest cut between two bins.
DEVICE Threshold place_threshold(const Problem& problem, const Node& node, int feature, int low,
                                 int high) {
  const double* lower = problem.bins.lower_of(feature);
  const double* upper = problem.bins.upper_of(feature);
  const double point =
      problem.params.random_cuts
          ? point_between(lower[low], upper[high], uniform(draw(node.key, RANDOM_CUT + feature)))
          : midpoint(upper[low], lower[high]);
  return snap(lower, upper, point, low, high);
}

struct Search {
  int feature;
  bool is_categorical;
  bool has_missing;
  int first_bin;
  int last_bin;
  double min_weight;
  int drawn_cut;  // for random cuts: the last bin that goes left, or the last category's position
};

DEVICE Search start_search(const Problem& problem, const Node& node, int feature, bool has_missing,
                           int n_occupied, int first_bin, int last_bin) {
  const bool is_categorical = problem.bins.categorical[feature];
  const double min_weight =
      problem.params.min_leaf_weight * double(problem.root_weights[node.tree]);
  int drawn_cut = 0;
  if (problem.params.random_cuts && n_occupied > 1) {
    drawn_cut = is_categorical ? below(draw(node.key, RANDOM_CUT + feature), n_occupied - 1)
                               : place_threshold(problem, node, feature, first_bin, last_bin).bin;
  }
  return {feature, is_categorical, has_missing, first_bin, last_bin, min_weight, drawn_cut};
}

struct Candidate {
  int position;
  int bin;       // NO_BIN in a lane that has no candidate
  int next_bin;  // NO_BIN after the last bin, where the cut parts missing values from the rest
};

// The best candidate so far.
struct Choice {
  double gain;
  u64 priority;
  u64 categories;  // the codes that go left
  double wall;     // for a monotonic feature: midway between the children's means
  int feature;
  int position;
  int bin;      // the last that goes left
  int low_bin;  // `place_threshold` takes these two; the second may be NO_BIN
  int high_bin;
  int flags;  // as in a `Split`

  DEVICE bool loses_to(double other_gain, u64 other_priority) const {
    return other_gain > gain || (other_gain == gain && other_priority < priority);
  }

  DEVICE bool is_worthwhile(const Problem& problem, const Node& node) const {
    return gain >= problem.params.min_gain * double(problem.root_weights[node.tree]);
  }

  // Categories that are absent from the node go where missing values go.
  DEVICE void set_categories(u64 on_left, u64 on_right) {
    categories = flags & MISSING_LEFT ? ~on_right : on_left;
  }

  DEVICE bool sends_left(int row_bin) const {
    if (row_bin == MISSING_BIN) return flags & MISSING_LEFT;
    return flags & CATEGORICAL ? categories >> (row_bin - 1) & 1 : row_bin <= bin;
  }
};

static_assert(sizeof(Choice) == CHOICE_BYTES, "the host allocates huge nodes' choices");

// Its priority is zero so that no ruled-out candidate can take its place.
DEVICE Choice no_choice() { return {NO_SPLIT, 0, 0, 0.0, 0, 0, NO_BIN, NO_BIN, NO_BIN, 0}; }

DEVICE u64 category_bit(int bin) { return 1ull << (bin - 1); }

struct Evaluation {
  double gain;  // NO_SPLIT where the candidate breaks a rule
  double wall;
  bool missing_go_left;
};

// The gain of one candidate. `sides` gives its sums, as `Parts`:
//   weight, rows(), last_channel(), and for_each_channel(visit), which may skip empty channels.
// Those calls are made under conditions that a whole warp shares, so they may hold shuffles.
template <class Sides>
DEVICE Evaluation evaluate_split(const Problem& problem, const Node& node, const Search& search,
                                 const Sides& sides, bool missing_left, bool allowed) {
  const TreeParams& params = problem.params;
  const double left_weight = sides.weight.left;
  const double right_weight = sides.weight.right();
  const double weight = sides.weight.total;
  const double lighter = lesser(left_weight, right_weight);
  allowed &= lighter > 0.0 && lighter >= search.min_weight;
  if (params.min_leaf_rows > 1) {
    const Parts rows = sides.rows();
    allowed &= lesser(rows.left, rows.right()) >= params.min_leaf_rows;
  }

  double wall = 0.0;
  if (params.monotonic) {
    const Parts last = sides.last_channel();
    const int direction = params.direction(search.feature);
    if (allowed && direction != 0) {
      const double left_mean = double(last.left) / left_weight;
      const double right_mean = double(last.right()) / right_weight;
      allowed = keeps_monotonic(left_mean, right_mean, direction, node.low, node.high);
      wall = (left_mean + right_mean) * 0.5;
    }
  }

  double gain = 0.0;
  sides.for_each_channel([&](Parts channel) {
    const double left = channel.left;
    const double right = channel.right();
    const double total = channel.total;
    if (!TWO_CLASSES && params.needs_positive) {
      allowed &= lesser(left, right) > 0.0 || total == 0.0;
    }
    if (allowed) {
      gain += channel_term(FORMULA, left, right, total, left_weight, right_weight, weight);
    }
  });
  if (!allowed) return {NO_SPLIT, wall, false};
  gain = split_gain(FORMULA, gain, left_weight, right_weight, weight);

  // Where the node has no missing values, later ones follow the heavier child.
  const bool left_is_heavier = sides.weight.left > sides.weight.right();
  return {greater(gain, 0.0), wall, search.has_missing ? missing_left : left_is_heavier};
}

// Whether the parameters let a search try this candidate at all.
DEVICE bool is_tried(const TreeParams& params, const Search& search, Candidate candidate) {
  if (candidate.bin == NO_BIN) return false;
  if (!params.random_cuts || candidate.next_bin == NO_BIN) return true;
  if (search.is_categorical) return candidate.position == search.drawn_cut;
  return candidate.bin <= search.drawn_cut && search.drawn_cut < candidate.next_bin;
}

// Evaluate a candidate with missing values on the right and then, if `both_ways`, on the left.
// `sides_of(missing_left)` makes the sides, and the whole warp must agree on `both_ways`.
template <class MakeSides>
DEVICE Evaluation consider(const Problem& problem, const Node& node, const Search& search,
                           Candidate candidate, bool both_ways, MakeSides sides_of) {
  const bool tried = is_tried(problem.params, search, candidate);
  Evaluation better = {NO_SPLIT, 0.0, false};
#pragma unroll 1
  for (int missing_left = 0; missing_left <= both_ways; ++missing_left) {
    const auto sides = sides_of(missing_left);
    const Evaluation found = evaluate_split(problem, node, search, sides, missing_left, tried);
    if (found.gain > better.gain) better = found;
  }
  return better;
}

// All but a subset's categories, which the caller sets.
DEVICE Choice choice_of(const TreeParams& params, const Node& node, const Search& search,
                        Candidate candidate, Evaluation found) {
  const bool spans_node = params.random_cuts && candidate.next_bin != NO_BIN;
  Choice choice = no_choice();
  choice.gain = found.gain;
  choice.priority = priority_of(node, search.feature);
  choice.wall = found.wall;
  choice.feature = search.feature;
  choice.position = candidate.position;
  choice.bin = candidate.bin;
  choice.low_bin = spans_node ? search.first_bin : candidate.bin;
  choice.high_bin = spans_node ? search.last_bin : candidate.next_bin;
  if (found.missing_go_left) choice.flags |= MISSING_LEFT;
  if (search.is_categorical) choice.flags |= CATEGORICAL;
  return choice;
}

// The lane of a group that has the best choice. The whole warp must call this.
DEVICE int leading_lane(Lanes group, const Choice& own) {
  constexpr int LAST_POSITION = 1 << 16;
  bool leads = own.gain == greatest_of(group, own.gain);
  const u32 leaders = group.where(leads);
  if (!any_lane(leads && __popc(leaders) > 1 && own.gain != NO_SPLIT)) return first_lane(leaders);
  leads &= own.priority == least_of(group, leads ? own.priority : LAST_PRIORITY);
  leads &= own.position == least_of(group, leads ? own.position : LAST_POSITION);
  return first_lane(group.where(leads));
}

// The stored form of a choice, with `left_size` still zero.
DEVICE Split split_of(const Problem& problem, const Node& node, const Choice& choice) {
  const int test = choice.feature << FLAG_BITS | choice.flags;
  if (choice.flags & CATEGORICAL) return {choice.categories, test, 0};
  const double threshold =
      choice.high_bin == NO_BIN
          ? infinity()
          : place_threshold(problem, node, choice.feature, choice.low_bin, choice.high_bin).value;
  return {u64(__double_as_longlong(threshold)), test, 0};
}
