// From scores to derivatives, and from a finished tree back to scores. A thread to a row.
#pragma once
#include "boost_state.cuh"

DEVICE double score_of(const Rows& rows, const Rules& rules, i64 row, int group) {
  return rules.base[group] + rows.sums[group * rows.count + row];
}

DEVICE double normaliser_of(const Rows& rows, const Rules& rules, i64 row) {
  return normaliser(rules.n_groups, [&](int group) { return score_of(rows, rules, row, group); });
}

DEVICE Derivatives weighted_derivatives(const Rows& rows, const Rules& rules, i64 row, int group) {
  if (rules.loss == HANDED) {
    const double gradient = rows.handed[group * rows.count + row];
    const double hessian = rows.handed[(rules.n_groups + group) * rows.count + row];
    return {rows.weighted(row, gradient), rows.weighted(row, hessian)};
  }
  double score = score_of(rows, rules, row, group);
  double target = rows.targets[row];
  if (rules.loss == SOFTMAX) {
    score -= rows.normalisers[row];
    target = target == group;
  }
  const Derivatives plain =
      derivatives(rules.loss, score, target, rules.quantile, rules.smoothing);
  return {rows.weighted(row, plain.gradient), rows.weighted(row, plain.hessian)};
}

// Raise a bound to the largest of a warp's values. Numbers with no sign sort as their bits do.
DEVICE void raise_bound(double* bound, double value) {
  const u64 bits = __double_as_longlong(greatest_of(whole_warp(), value));
  if (lane_index() == 0) atomicMax(reinterpret_cast<u64*>(bound), bits);
}

// `Rows.largest_derivatives`, into bounds that start at zero.
KERNEL void measure_derivatives(Rows rows, Rules rules, Wave wave) {
  if (wave.progress->phase != WAITING) return;
  const int group = wave.progress->tree % rules.n_groups;
  Derivatives largest = {0.0, 0.0};
  for (i64 row = grid_thread(); row < rows.count; row += grid_threads()) {
    if (rows.roles[row] != TRAINING) continue;
    const Derivatives own = weighted_derivatives(rows, rules, row, group);
    largest.gradient = greater(largest.gradient, fabs(own.gradient));
    largest.hessian = greater(largest.hessian, fabs(own.hessian));
  }
  raise_bound(&wave.progress->gradient_bound, largest.gradient);
  raise_bound(&wave.progress->hessian_bound, largest.hessian);
}

DEVICE bool in_sample(const Rows& rows, const Rules& rules, i64 row, u64 root_key) {
  if (rows.roles[row] != TRAINING) return false;
  if (rules.subsample >= 1.0) return true;
  return uniform(draw(root_key, ROW_SAMPLE + rows.first_row + row)) < rules.subsample;
}

// A diverged fit is reported only at the next wait. Until then, its sums must not overflow.
DEVICE i64 whole_units(double amount) { return fabs(amount) < infinity() ? i64(rint(amount)) : 0; }

// `Rows.plant`, into root sums that start at zero. It also clears the root's histogram.
KERNEL void plant_rows(Rows rows, Rules rules, Wave wave) {
  if (wave.progress->phase != WAITING) return;
  const int group = wave.progress->tree % rules.n_groups;
  const u64 root_key = rules.root_key(wave.progress->tree);
  const Derivatives units = wave.progress->units();
  const Derivatives scales = {1.0 / units.gradient, 1.0 / units.hessian};  // exact powers of two
  const double square_scale = squared_scale(wave.progress->extra_bits);

  Sums total = {};
  i64 squares = 0;
  for (i64 row = grid_thread(); row < rows.count; row += grid_threads()) {
    if (rules.loss == SOFTMAX && group == 0) {
      rows.normalisers[row] = normaliser_of(rows, rules, row);
    }
    WideAmounts amounts = {};
    if (in_sample(rows, rules, row, root_key)) {
      const Derivatives own = weighted_derivatives(rows, rules, row, group);
      amounts.gradient = whole_units(own.gradient * scales.gradient);
      amounts.hessian = greater(whole_units(own.hessian * scales.hessian), 1ll);
    }
    if (rows.amounts == nullptr) {
      rows.wide_amounts[row] = amounts;
    } else {
      rows.amounts[row] = {int(amounts.gradient), int(amounts.hessian)};
    }
    rows.nodes[row] = 0;
    total = total + amounts.as_sums();
    if (wave.set_words == 0) continue;
    const double scaled = double(amounts.gradient) * square_scale;
    squares += i64(rint(scaled * scaled));
  }
  wave.clear_histogram(0, blockIdx.x, gridDim.x);
  if (wave.set_words > 0) {
    squares = sum_of(whole_warp(), squares);
    if (lane_index() == 0) add_global(&wave.progress->squares, squares);
  }

  __shared__ Sums by_warp[MAX_WARPS];
  total = warp_total(total);
  if (lane_index() == 0) by_warp[warp_index()] = total;
  __syncthreads();
  if (threadIdx.x != 0) return;
  for (int warp = 1; warp < warps_in_block(); ++warp) total = total + by_warp[warp];
  add_global(&wave.progress->root, total);
}

// `Rows.add`.
//   outputs  (nodes,)
KERNEL void add_outputs(Rows rows, Rules rules, Wave wave, const double* outputs) {
  if (wave.progress->phase != GROWN) return;
  double* sums = rows.sums + wave.progress->tree % rules.n_groups * rows.count;
  for (i64 row = grid_thread(); row < rows.count; row += grid_threads()) {
    sums[row] += outputs[rows.nodes[row]];
  }
}

DEVICE double weighted_loss(const Rows& rows, const Rules& rules, i64 row) {
  const double target = rows.targets[row];
  double score = score_of(rows, rules, row, rules.loss == SOFTMAX ? int(target) : 0);
  if (rules.loss == SOFTMAX) score -= normaliser_of(rows, rules, row);
  return rows.weighted(row, row_loss(rules.loss, score, target, rules.quantile));
}

constexpr int TALLY_PLACES = IGNORED * BUCKETS;

// A block's part of the tallies of the training and the held-out rows' losses. All threads call it.
//   tallies  (2, BUCKETS)
DEVICE void tally_rows(const Rows& rows, const Rules& rules, i64* tallies) {
  __shared__ i64 tally[TALLY_PLACES];
  for (int place = threadIdx.x; place < TALLY_PLACES; place += blockDim.x) tally[place] = 0;
  __syncthreads();

  for (i64 row = grid_thread(); row < rows.count; row += grid_threads()) {
    const int role = rows.roles[row];
    if (role == IGNORED) continue;
    const Tallied own = bucket_and_amount(weighted_loss(rows, rules, row));
    if (own.bucket != 0) add_shared(tally + role * BUCKETS + own.bucket, own.amount);
  }
  __syncthreads();

  for (int place = threadIdx.x; place < TALLY_PLACES; place += blockDim.x) {
    if (tally[place] != 0) add_global(tallies + place, tally[place]);
  }
}

// The losses of a session's own rows, after the last tree of a round.
//   tallies  (trees since the host last fetched them, 2, BUCKETS), which start at zero
KERNEL void tally_scores(Rows rows, Rules rules, Wave wave, i64* tallies) {
  const Progress& progress = *wave.progress;
  if (progress.phase != GROWN || (progress.tree + 1) % rules.n_groups != 0) return;
  tally_rows(rows, rules, tallies + i64(progress.n_finished) * TALLY_PLACES);
}

// `Backend.tally_losses`. Here `rows.sums` is (stages, groups, count).
//   tallies  (stages, 2, BUCKETS), which start at zero
KERNEL void tally_stages(Rows rows, Rules rules, int n_stages, i64* tallies) {
  for (int stage = 0; stage < n_stages; ++stage) {
    tally_rows(rows, rules, tallies + i64(stage) * TALLY_PLACES);
    rows.sums += rules.n_groups * rows.count;
  }
}
