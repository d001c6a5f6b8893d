// Bootstrap samples. See `draw_rows` in `gputrees/arithmetic/sampling.py`.
#include "common/arithmetic.cuh"

// Count how often each tree draws each row, a thread to a draw. Trees follow one another, so the
// counts being added to stay in the cache.
//   keys        (trees,)
//   cumulative  (rows,): the running sum of the rows' weights, or null for equal weights
//   counts      (trees, rows), zero on entry
KERNEL void draw_counts(const u64* keys, int n_trees, int n_rows, i64 n_draws,
                        const i64* cumulative, int* counts) {
  for (i64 index = grid_thread(); index < n_trees * n_draws; index += grid_threads()) {
    const i64 tree = index / n_draws;
    const u64 bits = draw(keys[tree], ROW_SAMPLE + index % n_draws);
    int row = below(bits, n_rows);
    if (cumulative) {
      const i64 total = cumulative[n_rows - 1];
      const i64 point = lesser(i64(uniform(bits) * double(total)), total - 1);
      row = first_where(0, n_rows, [&](int tried) { return cumulative[tried] > point; });
    }
    atomicAdd(counts + tree * n_rows + row, 1);
  }
}
