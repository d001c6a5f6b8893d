// The booster's formulas in `gputrees/objectives/` and `arithmetic/`, operation for operation.
#pragma once
#include "common/arithmetic.cuh"

// objectives/

enum Loss { SQUARED, PINBALL, POISSON, GAMMA, LOGISTIC, SOFTMAX, HUBER, TWEEDIE, HANDED };

struct Derivatives {
  double gradient;
  double hessian;
};

DEVICE double capped_exp(double score) {
  constexpr double LARGEST_SCORE = 300.0;
  return portable_exp(score < LARGEST_SCORE ? score : LARGEST_SCORE);
}

DEVICE double lesser_odds(double score) { return portable_exp(score > 0.0 ? 0.0 - score : score); }

// `params` has the loss's number and its parameters.
template <class Params>
DEVICE Derivatives derivatives(const Params& params, double score, double target) {
  const int loss = params.loss;
  if (loss == SQUARED) return {score - target, 1.0};
  if (loss == PINBALL) {
    const double quantile = params.quantile;
    const double distance = fabs(score - target);
    const double size = 0.5 + 0.5 * (distance / (distance + params.smoothing));
    return {(score > target ? 1.0 - quantile : score < target ? -quantile : 0.0) * size, 1.0};
  }
  if (loss == POISSON) {
    const double mean = capped_exp(score);
    return {mean - target, mean};
  }
  if (loss == GAMMA) {
    const double ratio = target * capped_exp(0.0 - score);
    return {1.0 - ratio, ratio};
  }
  if (loss == LOGISTIC) {
    const double odds = lesser_odds(score);
    const double chance = odds / (1.0 + odds);  // of the less likely class
    return {score > 0.0 ? (1.0 - target) - chance : chance - target, chance * (1.0 - chance)};
  }
  if (loss == HUBER) {
    const double error = score - target;
    const double curvature = params.delta / greater(fabs(error), params.delta);
    return {error * curvature, curvature};
  }
  if (loss == TWEEDIE) {
    const double up = 2.0 - params.power;
    const double down = 1.0 - params.power;
    const double rising = capped_exp(score * up);
    const double falling = target * capped_exp(score * down);
    return {rising - falling, rising * up - falling * down};
  }
  const double probability = portable_exp(score);
  return {probability - target, probability * (1.0 - probability)};
}

constexpr double SMALL_GAP_SQUARED = 0x1p-24;

DEVICE double without_cancellation(double value, double factor, double gap) {
  return gap * gap < SMALL_GAP_SQUARED ? factor * (gap * gap * (0.5 + gap * (1.0 / 6.0))) : value;
}

DEVICE double tweedie_loss(double power, double score, double target) {
  const double up = 2.0 - power;
  const double down = 1.0 - power;
  const double best = portable_log(target > 0.0 ? target : 1.0);
  const double gap = score - best;
  const double scale = target > 0.0 ? portable_exp(best * up) : 0.0;
  if (target > 0.0 && gap * gap < SMALL_GAP_SQUARED) {
    return scale * (gap * gap * (0.5 + gap * ((up + down) / 6.0)));
  }
  const double rising = capped_exp(score * up);
  const double falling = target * capped_exp(score * down);
  return (rising - scale) / up - (falling - scale) / down;
}

template <class Params>
DEVICE double row_loss(const Params& params, double score, double target) {
  const int loss = params.loss;
  const double error = score - target;
  double value = 0.0 - score;
  if (loss == SQUARED) {
    value = error * error * 0.5;
  } else if (loss == PINBALL) {
    value = error * (error > 0.0 ? 1.0 - params.quantile : -params.quantile);
  } else if (loss == POISSON) {
    const double gap = score - portable_log(target > 0.0 ? target : 1.0);
    value = (capped_exp(score) - target) - target * gap;
    if (target > 0.0) value = without_cancellation(value, target, gap);
  } else if (loss == GAMMA) {
    const double gap = portable_log(target) - score;
    value = without_cancellation((target * capped_exp(0.0 - score) - 1.0) - gap, 1.0, gap);
  } else if (loss == LOGISTIC) {
    const double against = target > 0.0 ? 0.0 - score : score;
    value = (against > 0.0 ? against : 0.0) + portable_log(1.0 + lesser_odds(score));
  } else if (loss == HUBER) {
    const double distance = fabs(error);
    const double within = distance > params.delta ? params.delta : distance;
    value = within * (distance - within * 0.5);
  } else if (loss == TWEEDIE) {
    value = tweedie_loss(params.power, score, target);
  }
  return value > 0.0 ? value : 0.0;
}

template <class Score>
DEVICE double normaliser(int n_groups, Score score_in) {
  double largest = score_in(0);
  for (int group = 1; group < n_groups; ++group) largest = greater(largest, score_in(group));
  double total = 0.0;
  for (int group = 0; group < n_groups; ++group) total += portable_exp(score_in(group) - largest);
  return largest + portable_log(total);
}

// newton.py

constexpr int GRADIENT_BITS = 26;
constexpr int HESSIAN_BITS = 24;
constexpr int SQUARED_BITS = 15;
constexpr int RARE_CATEGORY_ROWS = 5;

DEVICE double unit_for(double bound, int bits) {
  constexpr double SMALLEST_BOUND = 0x1p-400;
  int exponent = 0;
  const double mantissa = frexp(greater(bound, SMALLEST_BOUND), &exponent);
  return ldexp(1.0, exponent - (mantissa == 0.5) - bits);
}

DEVICE double node_value(double gradient, double hessian, double l2, double low, double high) {
  const double step = (0.0 - gradient) / (hessian + l2);
  return step < low ? low : step > high ? high : step;
}

DEVICE double shrunk(double gradient, double l1) {
  return gradient > l1 ? gradient - l1 : gradient < 0.0 - l1 ? gradient + l1 : 0.0;
}

DEVICE double split_penalty(double gradient, double hessian, double l2) {
  return gradient * gradient * (1.0 / (hessian + l2) - 1.0 / (hessian + l2 + l2));
}

DEVICE double free_gain(Derivatives left_sums, Derivatives right_sums, double l2, double penalty) {
  const double left = left_sums.hessian + l2;
  const double right = right_sums.hessian + l2;
  const double term = quadratic_term(left_sums.gradient, right_sums.gradient, left, right);
  return term / (left * right * (left + right)) - penalty;
}

DEVICE double step_gain(Derivatives sums, double l2, double step) {
  return (0.0 - step) * (sums.gradient + sums.gradient + (sums.hessian + l2) * step);
}

DEVICE double bounded_gain(double gain, Derivatives left_sums, Derivatives right_sums, double l2,
                           double low, double high, int direction, double unsplit_gain) {
  const double left = node_value(left_sums.gradient, left_sums.hessian, l2, low, high);
  const double right = node_value(right_sums.gradient, right_sums.hessian, l2, low, high);
  if ((right - left) * direction < 0.0) return 0.0;
  const bool is_held = left == low || left == high || right == low || right == high;
  if (!is_held) return gain;
  if (left == right) return 0.0;
  return step_gain(left_sums, l2, left) + step_gain(right_sums, l2, right) - unsplit_gain;
}

DEVICE double l1_step_gain(Derivatives sums, double l1, double l2, double step) {
  return step_gain(sums, l2, step) - fabs(step) * (l1 + l1);
}

DEVICE double l1_gain(Derivatives left_sums, Derivatives right_sums, double l1, double l2,
                      double low, double high, int direction, double unsplit_gain) {
  const double left_gradient = shrunk(left_sums.gradient, l1);
  const double right_gradient = shrunk(right_sums.gradient, l1);
  const double left = node_value(left_gradient, left_sums.hessian, l2, low, high);
  const double right = node_value(right_gradient, right_sums.hessian, l2, low, high);
  if (left == right || (right - left) * direction < 0.0) return 0.0;
  const double gain = l1_step_gain(left_sums, l1, l2, left);
  return gain + l1_step_gain(right_sums, l1, l2, right) - unsplit_gain;
}

DEVICE double gain_in_units(double gain, Derivatives scale) {
  return gain / scale.gradient * (scale.hessian / scale.gradient);
}

DEVICE double category_order(Derivatives sums, double mean, double typical_hessian) {
  constexpr double CATEGORY_SMOOTHING = 10.0;
  const double excess = sums.gradient - sums.hessian * mean;
  return excess / (sums.hessian + CATEGORY_SMOOTHING * typical_hessian);
}

DEVICE double squared_scale(int extra_bits) {
  return ldexp(1.0, SQUARED_BITS - GRADIENT_BITS - extra_bits);
}

DEVICE double level_charge(double squares, double hessian, double scale) {
  constexpr double CHANCE_GAIN = 2.0 / 3.141592653589793;
  return CHANCE_GAIN * (squares / (scale * scale) / hessian);
}

DEVICE double charged_gain(double gain, int n_levels, double charge) {
  const double choices = greater(n_levels - 2, 0);
  return greater(gain / (choices + 1.0), gain - charge * choices);
}

// exact_sums.py

constexpr int BUCKETS = 256;

struct Addend {
  int bucket;
  i64 amount;
};

DEVICE Addend bucket_and_amount(double value) {
  constexpr int MANTISSA_BITS = 52;
  constexpr int BUCKET_SHIFT = 3;
  constexpr int DROPPED_BITS = 28;
  const u64 bits = __double_as_longlong(fabs(value));  // a diverged fit's NaN may have a sign
  const u64 exponent = bits >> MANTISSA_BITS;
  const u64 mantissa = bits - ((exponent - 1) << MANTISSA_BITS);
  const u64 rounded = (mantissa + (1 << (DROPPED_BITS - 1))) >> DROPPED_BITS;
  return {int(exponent >> BUCKET_SHIFT), i64(rounded << (exponent & ((1 << BUCKET_SHIFT) - 1)))};
}
