// From scores to derivatives, and from a finished tree back to scores. A thread to a row.
#pragma once
#include "boosting/state.cuh"

DEVICE double score_of(const Rows& rows, const BoosterParams& params, i64 row, int group) {
  return params.base[group] + rows.raw_predictions[group * rows.count + row];
}

DEVICE double normaliser_of(const Rows& rows, const BoosterParams& params, i64 row) {
  return normaliser(params.n_groups, [&](int group) { return score_of(rows, params, row, group); });
}

DEVICE Derivatives weighted_derivatives(const Rows& rows, const BoosterParams& params, i64 row,
                                        int group) {
  if (params.loss == HANDED) {
    const double gradient = rows.handed[group * rows.count + row];
    const double hessian = rows.handed[(params.n_groups + group) * rows.count + row];
    return {rows.weighted(row, gradient), rows.weighted(row, hessian)};
  }
  double score = score_of(rows, params, row, group);
  double target = rows.targets[row];
  if (params.loss == SOFTMAX) {
    score -= rows.normalisers[row];
    target = target == group;
  }
  const Derivatives plain = derivatives(params, score, target);
  return {rows.weighted(row, plain.gradient), rows.weighted(row, plain.hessian)};
}

// Raise a bound to the largest of a warp's values. Numbers with no sign sort as their bits do.
DEVICE void raise_bound(double* bound, double value) {
  const u64 bits = __double_as_longlong(greatest_of(whole_warp(), value));
  if (lane_index() == 0) atomicMax(reinterpret_cast<u64*>(bound), bits);
}

// `Rows.largest_derivatives`, into bounds that start at zero.
KERNEL void measure_derivatives(Rows rows, BoosterParams params, NodeBatch batch) {
  if (batch.progress->phase != WAITING) return;
  const int group = batch.progress->tree % params.n_groups;
  Derivatives largest = {0.0, 0.0};
  for (i64 row = grid_thread(); row < rows.count; row += grid_threads()) {
    if (rows.roles[row] != TRAINING) continue;
    const Derivatives own = weighted_derivatives(rows, params, row, group);
    largest.gradient = greater(largest.gradient, fabs(own.gradient));
    largest.hessian = greater(largest.hessian, fabs(own.hessian));
  }
  raise_bound(&batch.progress->gradient_bound, largest.gradient);
  raise_bound(&batch.progress->hessian_bound, largest.hessian);
}

DEVICE bool in_sample(const Rows& rows, const BoosterParams& params, i64 row, u64 root_key) {
  if (rows.roles[row] != TRAINING) return false;
  if (params.subsample >= 1.0) return true;
  return uniform(draw(root_key, ROW_SAMPLE + rows.first_row + row)) < params.subsample;
}

// A diverged fit is reported only at the next wait. Until then, its sums must not overflow.
DEVICE i64 whole_scale(double amount) { return fabs(amount) < infinity() ? i64(rint(amount)) : 0; }

// `RowSide.init_root`, into root sums that start at zero. It also clears the root's histogram.
KERNEL void init_root(Rows rows, BoosterParams params, NodeBatch batch) {
  if (batch.progress->phase != WAITING) return;
  const int group = batch.progress->tree % params.n_groups;
  const u64 root_key = params.root_key(batch.progress->tree);
  const Derivatives scale = batch.progress->scale();
  const Derivatives scales = {1.0 / scale.gradient, 1.0 / scale.hessian};  // exact powers of two
  const double square_scale = squared_scale(batch.progress->extra_bits);

  Sums total = {};
  i64 squares = 0;
  for (i64 row = grid_thread(); row < rows.count; row += grid_threads()) {
    if (params.loss == SOFTMAX && group == 0) {
      rows.normalisers[row] = normaliser_of(rows, params, row);
    }
    WideGradientPair gpairs = {};
    if (in_sample(rows, params, row, root_key)) {
      const Derivatives own = weighted_derivatives(rows, params, row, group);
      gpairs.gradient = whole_scale(own.gradient * scales.gradient);
      gpairs.hessian = greater(whole_scale(own.hessian * scales.hessian), 1ll);
    }
    if (rows.gpairs == nullptr) {
      rows.wide_gpairs[row] = gpairs;
    } else {
      rows.gpairs[row] = {int(gpairs.gradient), int(gpairs.hessian)};
    }
    rows.nodes[row] = 0;
    total = total + gpairs.as_sums();
    if (batch.set_words == 0) continue;
    const double scaled = double(gpairs.gradient) * square_scale;
    squares += i64(rint(scaled * scaled));
  }
  batch.clear_histogram(0, blockIdx.x, gridDim.x);
  if (batch.set_words > 0) {
    squares = sum_of(whole_warp(), squares);
    if (lane_index() == 0) add_global(&batch.progress->squares, squares);
  }

  __shared__ Sums by_warp[MAX_WARPS];
  total = warp_total(total);
  if (lane_index() == 0) by_warp[warp_index()] = total;
  __syncthreads();
  if (threadIdx.x != 0) return;
  for (int warp = 1; warp < warps_in_block(); ++warp) total = total + by_warp[warp];
  add_global(&batch.progress->root, total);
}

// `Rows.add`.
//   outputs  (nodes,)
KERNEL void add_outputs(Rows rows, BoosterParams params, NodeBatch batch, const double* outputs) {
  if (batch.progress->phase != GROWN) return;
  double* raw = rows.raw_predictions + batch.progress->tree % params.n_groups * rows.count;
  for (i64 row = grid_thread(); row < rows.count; row += grid_threads()) {
    raw[row] += outputs[rows.nodes[row]];
  }
}

DEVICE double weighted_loss(const Rows& rows, const BoosterParams& params, i64 row) {
  const double target = rows.targets[row];
  double score = score_of(rows, params, row, params.loss == SOFTMAX ? int(target) : 0);
  if (params.loss == SOFTMAX) score -= normaliser_of(rows, params, row);
  return rows.weighted(row, row_loss(params, score, target));
}

constexpr int SUM_PLACES = IGNORED * BUCKETS;

// A block's part of the exact sums of the training and held-out losses. All threads call it.
//   exact_sums  (2, BUCKETS)
DEVICE void sum_row_losses(const Rows& rows, const BoosterParams& params, i64* exact_sums) {
  __shared__ i64 exact_sum[SUM_PLACES];
  for (int place = threadIdx.x; place < SUM_PLACES; place += blockDim.x) exact_sum[place] = 0;
  __syncthreads();

  for (i64 row = grid_thread(); row < rows.count; row += grid_threads()) {
    const int role = rows.roles[row];
    if (role == IGNORED) continue;
    const Addend own = bucket_and_amount(weighted_loss(rows, params, row));
    if (own.bucket != 0) add_shared(exact_sum + role * BUCKETS + own.bucket, own.amount);
  }
  __syncthreads();

  for (int place = threadIdx.x; place < SUM_PLACES; place += blockDim.x) {
    if (exact_sum[place] != 0) add_global(exact_sums + place, exact_sum[place]);
  }
}

// The losses of a session's own rows, after the last tree of a round.
//   exact_sums  (trees since the host last fetched them, 2, BUCKETS), which start at zero
KERNEL void sum_session_losses(Rows rows, BoosterParams params, NodeBatch batch, i64* exact_sums) {
  const Progress& progress = *batch.progress;
  if (progress.phase != GROWN || (progress.tree + 1) % params.n_groups != 0) return;
  sum_row_losses(rows, params, exact_sums + i64(progress.n_finished) * SUM_PLACES);
}

// `Backend.sum_losses`. Here `rows.raw_predictions` is (stages, groups, count).
//   exact_sums  (stages, 2, BUCKETS), which start at zero
KERNEL void sum_stage_losses(Rows rows, BoosterParams params, int n_stages, i64* exact_sums) {
  for (int stage = 0; stage < n_stages; ++stage) {
    sum_row_losses(rows, params, exact_sums + i64(stage) * SUM_PLACES);
    rows.raw_predictions += params.n_groups * rows.count;
  }
}
