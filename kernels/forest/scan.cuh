// One warp scans one histogram for its best cut, a lane to a cell.
//
// Only occupied bins become cells, so a node of 40 rows takes two rounds rather than eight.
#pragma once
#include "forest/candidates.cuh"
#include "forest/histogram.cuh"

// Write the occupied bins to `cells` in order, and return how many there are.
DEVICE int list_cells(const Problem& problem, const Channels& channels, Histogram histogram,
                      int n_bins, Cell* cells) {
  int n_cells = 0;
  for (int first = MISSING_BIN + 1; first < n_bins; first += WARP_SIZE) {
    const int bin = first + lane_index();
    const bool is_occupied = bin < n_bins && weight_at(problem, channels, histogram, bin) > 0;
    const u32 occupied = lanes_where(is_occupied);
    if (is_occupied) cells[n_cells + rank_among(occupied)] = bin;
    n_cells += __popc(occupied);
  }
  __syncwarp();
  return n_cells;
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

// Sort a categorical feature's cells by their means, ties by bin. Each lane places two of them.
DEVICE void sort_categories(const Problem& problem, const Channels& channels, Histogram histogram,
                            int n_bins, Cell* cells, int n_cells) {
  constexpr int PER_LANE = MAX_SUBSET_LEVELS / WARP_SIZE;
  const int channel = ordering_channel(problem, channels, histogram, n_bins);
  int bins[PER_LANE];
  double means[PER_LANE];
  int places[PER_LANE];
#pragma unroll
  for (int i = 0; i < PER_LANE; ++i) {
    bins[i] = cells[lesser(i * WARP_SIZE + lane_index(), n_cells - 1)];
    const double weight = weight_at(problem, channels, histogram, bins[i]);
    means[i] = double(histogram.at(channel, bins[i])) / weight;
    places[i] = 0;
  }
#pragma unroll 1
  for (int other = 0; other < n_cells; ++other) {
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
    if (i * WARP_SIZE + lane_index() < n_cells) cells[places[i]] = bins[i];
  }
  __syncwarp();
}

// Replace each cell's sums by those of all cells up to it, and note each plane's total.
DEVICE void accumulate_cells(const Problem& problem, const Channels& channels, Histogram histogram,
                             const Cell* cells, int n_cells) {
  for_each_plane(problem, channels, [&](int plane) {
    Sum so_far = 0;
#pragma unroll 1
    for (int first = 0; first < n_cells; first += WARP_SIZE) {
      const bool has_cell = first + lane_index() < n_cells;
      const int bin = has_cell ? cells[first + lane_index()] : NO_BIN;
      const Sum through_cell = so_far + running_sum(has_cell ? histogram.at(plane, bin) : 0);
      if (has_cell) histogram.at(plane, bin) = through_cell;
      so_far = shuffle(through_cell, WARP_SIZE - 1);
    }
    if (lane_index() == 0) {
      histogram.at(plane, histogram.total_bin()) = so_far + histogram.at(plane, MISSING_BIN);
    }
  });
  __syncwarp();
}

// A candidate's sums, read from an accumulated histogram. See `judge`.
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
// The histogram is used up. `best`, and the room for a list of `cells`, belong to the whole warp,
// which must synchronise before it uses either again.
DEVICE bool scan(const Problem& problem, const Node& node, const Channels& channels, int feature,
                 Histogram histogram, Cell* cells, Choice& best) {
  const int n_bins = problem.bins.counts[feature];
  const int n_cells = list_cells(problem, channels, histogram, n_bins, cells);
  const Sum missing_weight = weight_at(problem, channels, histogram, MISSING_BIN);
  const bool has_missing = missing_weight > 0;
  if (n_cells + has_missing < 2) return false;

  const Search search =
      start_search(problem, node, feature, has_missing, n_cells, cells[0], cells[n_cells - 1]);
  if (search.is_categorical) sort_categories(problem, channels, histogram, n_bins, cells, n_cells);
  accumulate_cells(problem, channels, histogram, cells, n_cells);
  const Sum total_weight = weight_at(problem, channels, histogram, histogram.total_bin());

  const auto candidate_at = [&](int cell) {
    return Candidate{cell, cells[cell], cell + 1 < n_cells ? cells[cell + 1] : NO_BIN};
  };
  Verdict top = {NO_SPLIT, 0.0, false};
  int top_cell = 0;
  const int n_candidates = has_missing ? n_cells : n_cells - 1;
  for (int cell = lane_index(); cell < n_candidates; cell += WARP_SIZE) {
    const Candidate candidate = candidate_at(cell);
    const Sum left_weight = weight_at(problem, channels, histogram, candidate.bin);
    const auto sides_of = [&](bool missing_left) {
      const Parts weight = {left_weight + (missing_left ? missing_weight : 0), total_weight};
      return HistogramSides{problem, channels, histogram, candidate.bin, missing_left, weight};
    };
    const Verdict verdict = consider(problem, node, search, candidate, has_missing, sides_of);
    if (verdict.gain > top.gain) {
      top = verdict;
      top_cell = cell;
    }
  }

  if (!any_lane(top.gain >= best.gain)) return true;
  Choice own = choice_of(problem.params, node, search, candidate_at(top_cell), top);
  if (!any_lane(best.loses_to(own.gain, own.priority))) return true;
  const bool leads = lane_index() == leading_lane(whole_warp(), own);
  __syncwarp();  // every lane has read `best`
  if (leads && search.is_categorical) {
    u64 on_left = 0;
    u64 on_right = 0;
#pragma unroll 1
    for (int cell = 0; cell < n_cells; ++cell) {
      if (cell <= own.cell) on_left |= category_bit(cells[cell]);
      if (cell > own.cell) on_right |= category_bit(cells[cell]);
    }
    own.set_categories(on_left, on_right);
  }
  if (leads) best = own;
  return true;
}
