// Boosting stumps with SAMME. See `samme_rounds` in `builder/adaboost/rounds.py`.
//
// A round is three kernels, and the host waits for none of them:
//   count_rows     one pass over the rows: reweights them by the last stump, and counts them
//   scan_features  the best cut of each feature
//   finish_round   the best of those, its leaves, and the factors for the next pass
// Sums are 64-bit. Histogram number f is that of feature f, and "tree" numbers are rounds.
#include "common/counters.cuh"
#include "forest/search.cuh"

// What a round's stump means for the rows' weights.
struct Outcome {
  Choice choice;
  Factors factors;
  int is_split;
  int winners[2];  // the class that each leaf predicts; a lone leaf is the first

  DEVICE int side_of(int bin) const { return is_split && !choice.sends_left(bin); }
};

static_assert(sizeof(Outcome) == OUTCOME_BYTES, "the host allocates the outcome");

// Every array but `outcome` has an element for each round, and starts as zeros.
struct Rounds {
  const u64* keys;
  i64* total_weights;  // the same array as `Problem::root_weights`
  int* total_rows;     // those of positive weight
  int* right_rows;     // counted in the next round's pass, which sends every row down the stump
  int* are_split;
  Split* splits;
  i64* leaf_weights;   // (rounds, 2, classes)
  Outcome* outcome;    // the latest
  int n_rows;

  DEVICE Node root(int round) const {
    return {keys[round], 0, total_rows[round], round, 0, 0, -infinity(), infinity()};
  }
};

// A row as `round` sees it. `right_rows` counts it if the stump before sent it right.
DEVICE Entry reweighted(const Problem& problem, const Rounds& rounds, int round, const i64* weights,
                        int row, int& right_rows) {
  Entry entry = make_entry(row, problem.targets.labels[row], weights[row]);
  if (round == 0) return entry;
  const Outcome& last = *rounds.outcome;
  const int side = last.side_of(problem.bin(entry, last.choice.feature));
  const bool is_hit = entry.label() == last.winners[side];
  right_rows += side == 1 && entry.weight > 0;
  entry.weight = rescaled(entry.weight, is_hit ? last.factors.hit : last.factors.missed);
  return entry;
}

// Add every thread's number to a total, with one global atomic for the block.
template <class T>
DEVICE void add_block_total(T* total, T own) {
  __shared__ T of_warp[MAX_COUNTING_THREADS / WARP_SIZE];
  const T in_warp = sum_of(whole_warp(), own);
  if (lane_index() == 0) of_warp[warp_index()] = in_warp;
  __syncthreads();
  const bool has_warp = lane_index() < warps_in_block();
  const T in_block = sum_of(whole_warp(), has_warp ? of_warp[lane_index()] : 0);
  if (threadIdx.x == 0 && in_block != 0) add_global(total, in_block);
  __syncthreads();
}

// Write the round's weights to `weights`, and add its histograms to `stored`, zero on entry.
//
// A block takes `n_slots` features and one of `n_parts` parts of the rows, a tile at a time: each
// thread reweights one row into shared memory, and then all of them count the tile. Where the
// features need several passes, each works out the weights and the first one records them.
//
// Dynamic shared memory holds the tile's entries, and then the counter's table.
template <class Counter>
DEVICE void count_rows_with(const Problem& problem, const Rounds& rounds, int round,
                            const i64* old_weights, i64* weights, int n_slots, int n_parts,
                            Sum* stored) {
  __shared__ int features[MAX_SLOTS];
  Entry* tile = reinterpret_cast<Entry*>(shared_bytes);
  const int n_passes = groups_of(problem.bins.n_features, n_slots);

  for (i64 job = blockIdx.x; job < i64(n_parts) * n_passes; job += gridDim.x) {
    const int first_feature = int(job % n_passes) * n_slots;
    const int n_taken = lesser(n_slots, problem.bins.n_features - first_feature);
    Sum* result = histogram_at(problem, stored, first_feature).sums;
    const Counter counter = {reinterpret_cast<u8*>(tile + blockDim.x), n_taken, result};
    if (threadIdx.x < n_taken) features[threadIdx.x] = first_feature + threadIdx.x;
    counter.clear(problem);

    i64 weight = 0;
    int rows = 0;
    int right_rows = 0;
    const i64 stride = i64(n_parts) * blockDim.x;
    for (i64 top = job / n_passes * blockDim.x; top < rounds.n_rows; top += stride) {
      const int height = int(lesser<i64>(blockDim.x, rounds.n_rows - top));
      if (threadIdx.x < height) {
        const int row = int(top) + threadIdx.x;
        const Entry entry = reweighted(problem, rounds, round, old_weights, row, right_rows);
        tile[threadIdx.x] = entry;
        if (first_feature == 0) weights[row] = entry.weight;
        weight += entry.weight;
        rows += entry.weight > 0;
      }
      __syncthreads();
      counter.count(problem, tile, height, features);
      __syncthreads();
    }

    counter.flush(problem);
    __syncthreads();  // before the next job clears the table
    if (first_feature != 0) continue;
    add_block_total(rounds.total_weights + round, weight);
    add_block_total(rounds.total_rows + round, rows);
    if (round > 0) add_block_total(rounds.right_rows + round - 1, right_rows);
  }
}

KERNEL void __launch_bounds__(MAX_COUNTING_THREADS)
    count_rows(Problem problem, Rounds rounds, int round, const i64* old_weights, i64* weights,
               int n_slots, int n_parts, Sum* stored) {
  count_rows_with<CompactCounter>(problem, rounds, round, old_weights, weights, n_slots, n_parts,
                                  stored);
}

KERNEL void __launch_bounds__(MAX_COUNTING_THREADS)
    count_rows_banked(Problem problem, Rounds rounds, int round, const i64* old_weights,
                      i64* weights, int n_slots, int n_parts, Sum* stored) {
  count_rows_with<BankedCounter>(problem, rounds, round, old_weights, weights, n_slots, n_parts,
                                 stored);
}

// The host picks the general variant where it spills.
KERNEL void __launch_bounds__(MAX_COUNTING_THREADS)
    count_rows_spilled(Problem problem, Rounds rounds, int round, const i64* old_weights,
                       i64* weights, int n_slots, int n_parts, Sum* stored) {
  if constexpr (ANY_TASK) {
    count_rows_with<SpilledCounter>(problem, rounds, round, old_weights, weights, n_slots, n_parts,
                                    stored);
  }
}

// After the last of `n_rounds`, leave the weights that another would need, a thread to a row.
// The two arrays may be the same.
KERNEL void reweight_rows(Problem problem, Rounds rounds, int n_rounds, const i64* old_weights,
                          i64* weights) {
  int right_rows = 0;
  for (i64 row = grid_thread(); row < rounds.n_rows; row += grid_threads()) {
    weights[row] = reweighted(problem, rounds, n_rounds, old_weights, int(row), right_rows).weight;
  }
  add_block_total(rounds.right_rows + n_rounds - 1, right_rows);
}

// A block of one warp scans a copy of one feature's histogram.
//   choices  (features,)
KERNEL void scan_features(Problem problem, Rounds rounds, int round, Scratch scratch,
                          Sum* stored, Choice* choices) {
  const Node root = rounds.root(round);
  const Channels channels = list_channels(problem, nullptr, 0, scratch.channels());
  const Histogram histogram = histogram_at(problem, scratch.table(), 0);
  for (int feature = blockIdx.x; feature < problem.bins.n_features; feature += gridDim.x) {
    reset(problem, channels, histogram, histogram_at(problem, stored, feature).sums);
    Choice& best = choices[feature];
    if (lane_index() == 0) best = no_choice();
    __syncwarp();
    scan(problem, root, channels, feature, histogram, scratch.occupied(problem.bins), best);
    __syncwarp();
  }
}

// A block adds up each class's weight in the two leaves, a warp to a class.
DEVICE void weigh_classes(const Problem& problem, const Choice& choice, Histogram histogram,
                          i64* left, i64* right) {
  const int n_classes = problem.targets.n_channels();
  for (int label = warp_index(); label < n_classes; label += warps_in_block()) {
    Parts own = {0, 0};
    for (int bin = lane_index(); bin < problem.bins.counts[choice.feature]; bin += WARP_SIZE) {
      own.left += choice.sends_left(bin) ? histogram.at(label, bin) : 0;
      own.total += histogram.at(label, bin);
    }
    const Parts weight = {sum_of(whole_warp(), own.left), sum_of(whole_warp(), own.total)};
    if (lane_index() == 0) {
      left[label] = weight.left;
      right[label] = weight.right();
    }
  }
}

DEVICE int heaviest_class(const i64* weights, int n_classes) {
  int heaviest = 0;
  for (int label = 1; label < n_classes; ++label) {
    if (weights[label] > weights[heaviest]) heaviest = label;
  }
  return heaviest;
}

// One thread decides whether the root splits, and works out what that means for the weights.
DEVICE void settle_round(const Problem& problem, const Rounds& rounds, int round,
                         const Choice& choice, double learning_rate, i64* left, i64* right) {
  const int n_classes = problem.targets.n_channels();
  const Node root = rounds.root(round);
  int n_present = 0;
  for (int label = 0; label < n_classes; ++label) n_present += left[label] + right[label] > 0;
  const bool is_split =
      n_present > 1 && root.may_split(problem.params) && choice.is_worthwhile(problem, root);
  rounds.are_split[round] = is_split;
  if (is_split) rounds.splits[round] = split_of(problem, root, choice);
  for (int label = 0; !is_split && label < n_classes; ++label) {
    left[label] += right[label];
    right[label] = 0;
  }

  const int left_winner = heaviest_class(left, n_classes);
  const int right_winner = heaviest_class(right, n_classes);
  const i64 hit = left[left_winner] + right[right_winner];
  const i64 missed = rounds.total_weights[round] - hit;
  Factors factors = {1.0, 1.0};  // where the boosting has ended, and later rounds are void
  if (missed > 0 && beats_chance(missed, hit, n_classes)) {
    factors = samme_factors(missed, hit, samme_vote(missed, hit, n_classes, learning_rate));
  }
  *rounds.outcome = {choice, factors, is_split, {left_winner, right_winner}};
}

// One block finishes the round.
KERNEL void finish_round(Problem problem, Rounds rounds, int round, const Choice* choices,
                         double learning_rate, Sum* stored) {
  // Each lane takes a run of the features; every warp comes to the same choice.
  const int run = groups_of(problem.bins.n_features, WARP_SIZE);
  const int first = lesser(lane_index() * run, problem.bins.n_features - 1);
  const Choice& own = best_of(choices + first, lesser(run, problem.bins.n_features - first));
  const Choice choice = choices[shuffle(int(&own - choices), leading_lane(whole_warp(), own))];

  const int n_classes = problem.targets.n_channels();
  i64* left = rounds.leaf_weights + i64(round) * 2 * n_classes;
  i64* right = left + n_classes;
  weigh_classes(problem, choice, histogram_at(problem, stored, choice.feature), left, right);
  __syncthreads();
  if (threadIdx.x == 0) settle_round(problem, rounds, round, choice, learning_rate, left, right);
}
