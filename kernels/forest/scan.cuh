// One warp scans one histogram for its best cut, a lane to an occupied bin.
//
// Empty bins are skipped, so a node of 40 rows takes two rounds rather than eight.
#pragma once
#include "forest/candidates.cuh"
#include "forest/histogram.cuh"

// Write the occupied bins to `occupied` in order, and return how many there are.
DEVICE int list_occupied(const Problem& problem, const Channels& channels, Histogram histogram,
                         int n_bins, Cell* occupied) {
  int n_occupied = 0;
  for (int first = MISSING_BIN + 1; first < n_bins; first += WARP_SIZE) {
    const int bin = first + lane_index();
    const bool is_occupied = bin < n_bins && weight_at(problem, channels, histogram, bin) > 0;
    const u32 lanes = lanes_where(is_occupied);
    if (is_occupied) occupied[n_occupied + rank_among(lanes)] = bin;
    n_occupied += __popc(lanes);
  }
  __syncwarp();
  return n_occupied;
}

// The channel whose mean orders categories: the first output's, or that of its heaviest class.
DEVICE int ordering_channel(const Problem& problem, const Channels& channels, Histogram histogram,
                            int n_bins) {
  if (!problem.targets.are_classes()) return 0;
  int heaviest = 0;
  Sum heaviest_weight = 0;
  for (int index = 0; index < channels.n_rivals(); ++index) {
    Sum own = 0;
#pragma unroll 1
    for (int bin = lane_index(); bin < n_bins; bin += WARP_SIZE) {
      own += histogram.at(channels[index], bin);
    }
    const Sum weight = sum_of(whole_warp(), own);
    if (weight > heaviest_weight) {
      heaviest = channels[index];
      heaviest_weight = weight;
    }
  }
  return heaviest;
}

// Sort a categorical feature's occupied bins by their means, ties by bin. Each lane places two.
DEVICE void sort_categories(const Problem& problem, const Channels& channels, Histogram histogram,
                            int n_bins, Cell* occupied, int n_occupied) {
  constexpr int PER_LANE = MAX_SUBSET_LEVELS / WARP_SIZE;
  const int channel = ordering_channel(problem, channels, histogram, n_bins);
  int bins[PER_LANE];
  double means[PER_LANE];
  int places[PER_LANE];
#pragma unroll
  for (int i = 0; i < PER_LANE; ++i) {
    bins[i] = occupied[lesser(i * WARP_SIZE + lane_index(), n_occupied - 1)];
    const double weight = weight_at(problem, channels, histogram, bins[i]);
    means[i] = double(histogram.at(channel, bins[i])) / weight;
    places[i] = 0;
  }
#pragma unroll 1
  for (int other = 0; other < n_occupied; ++other) {
    const double other_mean = shuffle(other < WARP_SIZE ? means[0] : means[1], other);
#pragma unroll
    for (int i = 0; i < PER_LANE; ++i) {
      const bool is_earlier = other < i * WARP_SIZE + lane_index();
      places[i] += other_mean < means[i] || (other_mean == means[i] && is_earlier);
    }
  }
  __syncwarp();
#pragma unroll
  for (int i = 0; i < PER_LANE; ++i) {
    if (i * WARP_SIZE + lane_index() < n_occupied) occupied[places[i]] = bins[i];
  }
  __syncwarp();
}

// Replace each occupied bin's sums by those of all the bins up to it, and note each plane's total.
DEVICE void accumulate_bins(const Problem& problem, const Channels& channels, Histogram histogram,
                            const Cell* occupied, int n_occupied) {
  for_each_plane(problem, channels, [&](int plane) {
    Sum so_far = 0;
#pragma unroll 1
    for (int first = 0; first < n_occupied; first += WARP_SIZE) {
      const bool has_bin = first + lane_index() < n_occupied;
      const int bin = has_bin ? occupied[first + lane_index()] : NO_BIN;
      const Sum through_bin = so_far + running_sum(has_bin ? histogram.at(plane, bin) : 0);
      if (has_bin) histogram.at(plane, bin) = through_bin;
      so_far = shuffle(through_bin, WARP_SIZE - 1);
    }
    if (lane_index() == 0) {
      histogram.at(plane, histogram.total_bin()) = so_far + histogram.at(plane, MISSING_BIN);
    }
  });
  __syncwarp();
}

// A candidate's sums, read from an accumulated histogram. See `evaluate_split`.
struct HistogramSides {
  const Problem& problem;
  const Channels& channels;
  Histogram histogram;
  int bin;
  bool missing_left;
  Parts weight;

  DEVICE Parts plane(int index) const {
    const Sum missing = missing_left ? histogram.at(index, MISSING_BIN) : 0;
    return {histogram.at(index, bin) + missing, histogram.at(index, histogram.total_bin())};
  }

  DEVICE Parts rows() const { return plane(rows_plane(problem)); }
  DEVICE Parts last_channel() const { return plane(problem.targets.n_channels() - 1); }

  template <class Visit>
  DEVICE void for_each_channel(Visit visit) const {
#pragma unroll UNROLLED_CHANNELS
    for (int index = 0; index < channels.size(); ++index) visit(plane(channels[index]));
  }
};

// Replace `best` if the feature has a better cut, and say whether the feature varies in the node.
// The histogram is used up. `best`, and the room for the list `occupied`, belong to the whole warp,
// which must synchronise before it uses either again.
DEVICE bool scan(const Problem& problem, const Node& node, const Channels& channels, int feature,
                 Histogram histogram, Cell* occupied, Choice& best) {
  const int n_bins = problem.bins.counts[feature];
  const int n_occupied = list_occupied(problem, channels, histogram, n_bins, occupied);
  const Sum missing_weight = weight_at(problem, channels, histogram, MISSING_BIN);
  const bool has_missing = missing_weight > 0;
  if (n_occupied + has_missing < 2) return false;

  const Search search = start_search(problem, node, feature, has_missing, n_occupied, occupied[0],
                                     occupied[n_occupied - 1]);
  if (search.is_categorical) {
    sort_categories(problem, channels, histogram, n_bins, occupied, n_occupied);
  }
  accumulate_bins(problem, channels, histogram, occupied, n_occupied);
  const Sum total_weight = weight_at(problem, channels, histogram, histogram.total_bin());

  const auto candidate_at = [&](int position) {
    const int next_bin = position + 1 < n_occupied ? occupied[position + 1] : NO_BIN;
    return Candidate{position, occupied[position], next_bin};
  };
  Evaluation top = {NO_SPLIT, 0.0, false};
  int top_position = 0;
  const int n_candidates = has_missing ? n_occupied : n_occupied - 1;
  for (int position = lane_index(); position < n_candidates; position += WARP_SIZE) {
    const Candidate candidate = candidate_at(position);
    const Sum left_weight = weight_at(problem, channels, histogram, candidate.bin);
    const auto sides_of = [&](bool missing_left) {
      const Parts weight = {left_weight + (missing_left ? missing_weight : 0), total_weight};
      return HistogramSides{problem, channels, histogram, candidate.bin, missing_left, weight};
    };
    const Evaluation found = consider(problem, node, search, candidate, has_missing, sides_of);
    if (found.gain > top.gain) {
      top = found;
      top_position = position;
    }
  }

  if (!any_lane(top.gain >= best.gain)) return true;
  Choice own = choice_of(problem.params, node, search, candidate_at(top_position), top);
  if (!any_lane(best.loses_to(own.gain, own.priority))) return true;
  const bool leads = lane_index() == leading_lane(whole_warp(), own);
  __syncwarp();  // every lane has read `best`
  if (leads && search.is_categorical) {
    u64 on_left = 0;
    u64 on_right = 0;
#pragma unroll 1
    for (int position = 0; position < n_occupied; ++position) {
      if (position <= own.position) on_left |= category_bit(occupied[position]);
      if (position > own.position) on_right |= category_bit(occupied[position]);
    }
    own.set_categories(on_left, on_right);
  }
  if (leads) best = own;
  return true;
}
