// A round of AdaBoost.R2, after its member has predicted. See `builder/adaboost/rounds.py`.
//
// Every kernel gives a thread to a row, and all arrays are (n_rows,).
#include "common/arithmetic.cuh"
#include "common/warp.cuh"

enum Loss { LINEAR, SQUARE, EXPONENTIAL };

// All start at zero.
struct Totals {
  double largest_residual;
  double largest_loss;
  i64 missed_weight;
  i64 weight;
  i64 next_weight;  // before it is scaled back to `TOTAL_WEIGHT`
};

static_assert(sizeof(Totals) == 40, "reweighting.py");

struct Round {
  const i64* weights;
  double* losses;  // they start as the residuals
  Totals* totals;
  i64 n_rows;

  DEVICE double factor(i64 row, double vote) const {
    return portable_exp((losses[row] - totals->largest_loss) * vote);
  }
};

// The whole warp must call these two. Numbers with no sign sort as their bits do.
DEVICE void raise_to_greatest(double* greatest, double own) {
  const u64 bits = __double_as_longlong(greatest_of(whole_warp(), own));
  if (lane_index() == 0) atomicMax(reinterpret_cast<u64*>(greatest), bits);
}

DEVICE void add_to_total(i64* total, i64 own) {
  const i64 sum = sum_of(whole_warp(), own);
  if (lane_index() == 0) add_global(total, sum);
}

KERNEL void find_residuals(Round round, const double* predicted, const double* truth) {
  double largest = 0.0;
  for (i64 row = grid_thread(); row < round.n_rows; row += grid_threads()) {
    const double residual = round.weights[row] > 0 ? fabs(predicted[row] - truth[row]) : 0.0;
    round.losses[row] = residual;
    largest = greater(largest, residual);
  }
  raise_to_greatest(&round.totals->largest_residual, largest);
}

KERNEL void weigh_losses(Round round, int kind) {
  const double scale = round.totals->largest_residual > 0.0 ? round.totals->largest_residual : 1.0;
  double largest = 0.0;
  i64 missed_weight = 0;
  i64 weight = 0;
  for (i64 row = grid_thread(); row < round.n_rows; row += grid_threads()) {
    const double relative = round.losses[row] / scale;
    double loss = relative;
    if (kind == SQUARE) loss = relative * relative;
    if (kind == EXPONENTIAL) loss = 1.0 - portable_exp(-relative);
    round.losses[row] = loss;
    largest = greater(largest, loss);
    missed_weight += i64(ceil(double(round.weights[row]) * loss));
    weight += round.weights[row];
  }
  raise_to_greatest(&round.totals->largest_loss, largest);
  add_to_total(&round.totals->missed_weight, missed_weight);
  add_to_total(&round.totals->weight, weight);
}

KERNEL void total_next_weights(Round round, double vote) {
  i64 weight = 0;
  for (i64 row = grid_thread(); row < round.n_rows; row += grid_threads()) {
    weight += i64(ceil(double(round.weights[row]) * round.factor(row, vote)));
  }
  add_to_total(&round.totals->next_weight, weight);
}

KERNEL void write_next_weights(Round round, double vote, i64* next_weights) {
  const double scale = TOTAL_WEIGHT / double(round.totals->next_weight);
  for (i64 row = grid_thread(); row < round.n_rows; row += grid_threads()) {
    next_weights[row] = rescaled(round.weights[row], round.factor(row, vote) * scale);
  }
}
