// From sums of leaf values to predictions, as `gputrees/model/combining.py` has it, bit for bit.
#pragma once
#include "common/arithmetic.cuh"

// The numbers of `_LINKS` in `gputrees/backends/cuda/predict/finish.py`.
constexpr int EXP_LINK = 0;
constexpr int LOGISTIC_LINK = 1;
constexpr int SOFTMAX_LINK = 2;

// (n_rows, n_columns) in C order.
struct Scores {
  double* items;
  i64 n_rows;
  int n_columns;

  DEVICE double* row(i64 number) const { return items + number * n_columns; }

  // The first column that has a row's highest score.
  DEVICE int best_column(i64 number) const {
    const double* own = row(number);
    int best = 0;
    for (int column = 1; column < n_columns; ++column) {
      if (own[column] > own[best]) best = column;
    }
    return best;
  }
};

// Turn sums into scores in place, a thread to a sum.
//   base  (n_columns,), or null for zeros
KERNEL void scale_sums(Scores sums, double divisor, const double* base) {
  for (i64 item = grid_thread(); item < sums.n_rows * sums.n_columns; item += grid_threads()) {
    const double score = sums.items[item] / divisor;
    sums.items[item] = base ? score + base[item % sums.n_columns] : score;
  }
}

DEVICE void write_logistic(double score, double temperature, double* probabilities) {
  const bool is_second = score > 0.0;
  const double odds = portable_exp((is_second ? -score : score) / temperature);
  probabilities[is_second] = 1.0 / (1.0 + odds);
  probabilities[!is_second] = odds / (1.0 + odds);
}

DEVICE void write_softmax(const Scores& scores, i64 row, double temperature,
                          double* probabilities) {
  const double* own = scores.row(row);
  const double highest = own[scores.best_column(row)];
  double total = 0.0;
  for (int column = 0; column < scores.n_columns; ++column) {
    probabilities[column] = portable_exp((own[column] - highest) / temperature);
    total += probabilities[column];
  }
  for (int column = 0; column < scores.n_columns; ++column) probabilities[column] /= total;
}

// Apply a link, a thread to a row.
//   linked   (n_rows, n_columns), or (n_rows, 2) for the logistic link's one score
KERNEL void link_scores(Scores scores, int link, double temperature, Scores linked) {
  for (i64 row = grid_thread(); row < scores.n_rows; row += grid_threads()) {
    if (link == LOGISTIC_LINK) write_logistic(*scores.row(row), temperature, linked.row(row));
    if (link == SOFTMAX_LINK) write_softmax(scores, row, temperature, linked.row(row));
    for (int column = 0; link == EXP_LINK && column < scores.n_columns; ++column) {
      linked.row(row)[column] = portable_exp(scores.row(row)[column] / temperature);
    }
  }
}

// Each row's best class, a thread to a row. The logistic link's first class scores zero.
//   classes  (n_rows,)
KERNEL void choose_classes(Scores scores, int is_logistic, i64* classes) {
  for (i64 row = grid_thread(); row < scores.n_rows; row += grid_threads()) {
    classes[row] = is_logistic ? *scores.row(row) > 0.0 : scores.best_column(row);
  }
}
