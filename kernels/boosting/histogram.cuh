// Counting a batch's lists into their histograms, which start at zero.
//
// Blocks take even chunks of all the listed rows, however those are divided among the lists.
#pragma once
#include "boosting/state.cuh"

constexpr int MAX_COUNTING_THREADS = 1024;
constexpr int BYTES_IN_FLIGHT = 64;  // of gradient pairs, which a thread loads before it adds any

// How the host divides the counting of dense cells.
struct Counting {
  int n_slots;     // features that a block counts at once: at most a warp, and at most `n_columns`
  int n_columns;   // of the table in shared memory, or zero if none fits
  int n_bins;      // of that table; a feature that has more is counted in global memory
  int n_chunks;    // of the listed rows; there is a job for each chunk and each run of features
  int least_rows;  // in a chunk
  int table_rows;  // a shorter run of rows is not worth flushing a table for
};

// Call `visit(list, begin, end)` for each list's part of one chunk of `NodeBatch::listed`.
template <class Visit>
DEVICE void for_each_run(const NodeBatch& batch, const Counting& counting, int chunk, Visit visit) {
  const int n_lists = batch.progress->n_lists;
  const auto end_of = [&](int list) { return batch.lists[list].start + batch.lists[list].size; };
  const i64 n_listed = end_of(n_lists - 1);
  const i64 size = greater<i64>(groups_of(n_listed, counting.n_chunks), counting.least_rows);
  const i64 chunk_end = lesser((chunk + 1) * size, n_listed);
  i64 begin = chunk * size;
  int list = first_where(0, n_lists, [&](int index) { return end_of(index) > begin; });
  for (; begin < chunk_end; ++list) {
    const i64 end = lesser<i64>(end_of(list), chunk_end);
    visit(batch.lists[list], begin, end);
    begin = end;
  }
}

DEVICE bool has_lists(const NodeBatch& batch) {
  return batch.progress->phase == GROWING && batch.progress->n_lists > 0;
}

// Call `add(bin, gpairs)` for this thread's cells of some listed rows. A *team* of neighbouring
// lanes takes a row, a lane to a feature, so that the row arrives in one transaction.
template <class Cell, class Item, class Add>
DEVICE void for_each_cell(const Rows& rows, const Item* all_gpairs, const NodeBatch& batch,
                          i64 begin, i64 end, int feature, int n_slots, Add add) {
  constexpr int ROWS_IN_FLIGHT = BYTES_IN_FLIGHT / sizeof(Item);
  const int teams_in_warp = WARP_SIZE / n_slots;
  const int n_teams = warps_in_block() * teams_in_warp;
  const int team = warp_index() * teams_in_warp + lane_index() / n_slots;
  const Cell* column = static_cast<const Cell*>(rows.cells) + feature;
  const bool lists_every_row = batch.progress->lists_every_row;

  for (u32 first = begin + team; first < end; first += ROWS_IN_FLIGHT * n_teams) {
    Item gpairs[ROWS_IN_FLIGHT];
    int bins[ROWS_IN_FLIGHT];
#pragma unroll
    for (int turn = 0; turn < ROWS_IN_FLIGHT; ++turn) {
      const u32 place = lesser(first + turn * n_teams, u32(end - 1));  // no load waits for a branch
      const int row = lists_every_row ? place : batch.listed[place];
      gpairs[turn] = load_whole(all_gpairs + row);
      bins[turn] = column[i64(row) * rows.n_features];
    }
#pragma unroll
    for (int turn = 0; turn < ROWS_IN_FLIGHT; ++turn) {
      const bool is_listed = first + turn * n_teams < u32(end);
      if (is_listed && gpairs[turn].is_counted()) add(bins[turn], gpairs[turn]);
    }
  }
}

// Add to a signed 32-bit word of shared memory. What overflows goes straight to the global sum.
DEVICE void add_with_carry(u32* word, i64* sum, int amount) {
  constexpr i64 WRAP = 1ll << 32;
  const u32 before = atomicAdd(word, u32(amount));
  const u32 after = before + amount;
  const bool has_wrapped = int((before ^ after) & (amount ^ after)) < 0;
  if (has_wrapped) add_global(sum, amount < 0 ? -WRAP : WRAP);
}

// A block's histograms in shared memory: (bins, N_SUMS, columns) of 32-bit words. Column c holds
// feature c % n_slots of the block's run. With 32 columns each lane has its own, which is one
// bank, so no additions conflict.
struct Table {
  int n_columns;
  int n_bins;
  int n_slots;
  int first_feature;

  DEVICE u32* word(int place, int column) const {
    return reinterpret_cast<u32*>(shared_bytes) + place * n_columns + column;
  }

  DEVICE int columns_in_use() const { return n_columns / n_slots * n_slots; }

  DEVICE void clear() const {
    const int n_words = n_bins * N_SUMS * n_columns;
    for (int index = threadIdx.x; index < n_words; index += blockDim.x) word(0, 0)[index] = 0;
  }

  DEVICE void add(int column, Sums* sums, int bin, GradientPair gpairs) const {
    add_with_carry(word(bin * N_SUMS, column), &sums[bin].gradient, gpairs.gradient);
    add_with_carry(word(bin * N_SUMS + 1, column), &sums[bin].hessian, gpairs.hessian);
    atomicAdd(word(bin * N_SUMS + 2, column), 1u);
  }

  // Empty the table into a histogram. Four neighbouring threads take one column's sums for a
  // 32-byte sector. Longer runs would queue for one bank, and shorter ones would waste the sector.
  DEVICE void flush(const Bins& bins, Sums* histogram) const {
    constexpr int SUMS_PER_SECTOR = 4;
    const int quad = threadIdx.x / SUMS_PER_SECTOR;
    const int n_quads = blockDim.x / SUMS_PER_SECTOR;
    const int quads_per_column = greater(n_quads / n_columns, 1);
    for (int job = quad; job < quads_per_column * n_columns; job += n_quads) {
      const int column = job % n_columns;
      const int feature = first_feature + column % n_slots;
      if (column >= columns_in_use() || feature >= bins.n_features) continue;
      if (bins.counts[feature] > n_bins) continue;
      i64* sums = &histogram[bins.starts[feature]].gradient;
      const int n_places = bins.counts[feature] * N_SUMS;
      const int first = job / n_columns * SUMS_PER_SECTOR + threadIdx.x % SUMS_PER_SECTOR;
      for (int place = first; place < n_places; place += quads_per_column * SUMS_PER_SECTOR) {
        const int sum = int(*word(place, column));
        if (sum == 0) continue;
        add_global(sums + place, i64(sum));
        *word(place, column) = 0;
      }
    }
  }
};

template <class Cell>
DEVICE void count_dense(const Rows& rows, const NodeBatch& batch, const Counting& counting) {
  const int n_slots = counting.n_slots;
  const int n_runs = groups_of(rows.n_features, n_slots);
  bool is_table_clear = false;
  for (i64 job = blockIdx.x; job < i64(n_runs) * counting.n_chunks; job += gridDim.x) {
    const Table table = {counting.n_columns, counting.n_bins, n_slots, int(job % n_runs) * n_slots};
    const int feature = table.first_feature + lane_index() % n_slots;
    const bool has_cells =
        lane_index() < WARP_SIZE / n_slots * n_slots && feature < rows.n_features;
    const i64 first_bin = has_cells ? batch.bins.starts[feature] : 0;
    const bool is_in_table = has_cells && batch.bins.counts[feature] <= table.n_bins;

    for_each_run(batch, counting, int(job / n_runs), [&](const List& list, i64 begin, i64 end) {
      Sums* sums = batch.histogram(list.histogram) + first_bin;
      const auto count = [&](const auto* gpairs, auto add) {
        for_each_cell<Cell>(rows, gpairs, batch, begin, end, feature, n_slots, add);
      };
      const auto add_directly = [&](int bin, auto own) { add_global(sums + bin, own.as_sums()); };
      if (rows.gpairs == nullptr) {  // wide gradient pairs do not fit a table's words
        if (has_cells) count(rows.wide_gpairs, add_directly);
        return;
      }
      const bool uses_table = table.n_columns > 0 && end - begin >= counting.table_rows;
      if (has_cells && !(uses_table && is_in_table)) count(rows.gpairs, add_directly);
      if (!uses_table) return;
      if (!is_table_clear) table.clear();
      is_table_clear = true;
      __syncthreads();
      const int column = lane_index() % table.columns_in_use();
      const auto add = [&](int bin, GradientPair own) { table.add(column, sums, bin, own); };
      if (is_in_table) count(rows.gpairs, add);
      __syncthreads();
      table.flush(batch.bins, batch.histogram(list.histogram));
    });
  }
}

// `Rows.build_histograms`, for dense cells.
KERNEL void __launch_bounds__(MAX_COUNTING_THREADS)
    build_histograms(Rows rows, NodeBatch batch, Counting counting) {
  if (!has_lists(batch)) return;
  if (rows.cell_bytes == 1) count_dense<u8>(rows, batch, counting);
  if (rows.cell_bytes == 2) count_dense<u16>(rows, batch, counting);
}

// Count the stored cells of sparse rows, and each list's total. A warp to a row.
KERNEL void build_sparse_histograms(Rows rows, NodeBatch batch, Counting counting) {
  if (!has_lists(batch)) return;
  const SparseRows& cells = rows.sparse;
  const bool lists_every_row = batch.progress->lists_every_row;
  for (int chunk = blockIdx.x; chunk < counting.n_chunks; chunk += gridDim.x) {
    for_each_run(batch, counting, chunk, [&](List& list, i64 begin, i64 end) {
      Sums* histogram = batch.histogram(list.histogram);
      Sums total = {};
      for (i64 place = begin + warp_index(); place < end; place += warps_in_block()) {
        const i64 row = lists_every_row ? place : batch.listed[place];
        const Sums own = rows.sums_at(row);
        if (own.rows == 0) continue;
        total = total + own;
        const i64 row_end = cells.starts[row + 1];
        for (i64 cell = cells.starts[row] + lane_index(); cell < row_end; cell += WARP_SIZE) {
          const i64 first_bin = batch.bins.starts[cells.features[cell]];
          add_global(histogram + first_bin + cells.stored_at<u16>(cell), own);
        }
      }
      if (lane_index() == 0 && total.rows > 0) add_global(&list.total, total);
    });
  }
}

// Give each default bin its list's total less the feature's other bins. A thread to a feature of a
// list, since most sparse features have only a few bins.
KERNEL void fill_default_bins(Rows rows, NodeBatch batch) {
  if (!has_lists(batch)) return;
  const i64 n_jobs = i64(batch.progress->n_lists) * batch.n_searched;
  for (i64 job = grid_thread(); job < n_jobs; job += grid_threads()) {
    const List& list = batch.lists[job / batch.n_searched];
    const int feature = batch.searched[job % batch.n_searched];
    Sums* sums = batch.histogram(list.histogram) + batch.bins.starts[feature];
    Sums rest = list.total;
    for (int bin = 0; bin < batch.bins.counts[feature]; ++bin) rest = rest - sums[bin];
    sums[static_cast<const u16*>(rows.sparse.defaults)[feature]] = rest;
  }
}
