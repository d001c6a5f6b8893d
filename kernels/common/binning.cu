// Keys for sorting columns, questions about sorted columns, and turning values into bins.
#include "common/forest.cuh"
#include "common/warp.cuh"

// A (rows, columns) array of any strides, which are counted in elements.
struct Matrix {
  void* data;
  i64 row_stride;
  i64 column_stride;
  int n_rows;
  int n_columns;
  int item_bytes;

  DEVICE i64 size() const { return i64(n_rows) * n_columns; }

  template <class T>
  DEVICE T& at(i64 row, i64 column) const {
    return static_cast<T*>(data)[row * row_stride + column * column_stride];
  }

  // For a matrix of float32 or float64.
  DEVICE double value(i64 row, i64 column) const {
    return item_bytes == 4 ? widen(at<Float32>(row, column)) : at<double>(row, column);
  }
};

constexpr u64 MISSING_KEY = ~0ull;
constexpr int TILE = WARP_SIZE;

// A widened float32 leaves the low 29 bits of its key unused. Shifted down, it makes room for the
// column's number on top, and then one flat radix sort orders all the columns at once.
constexpr int SPARE_BITS = 29;

DEVICE u64 sort_key(const Matrix& block, i64 row, i64 column) {
  const double value = block.value(row, column) + 0.0;  // adding zero turns −0 into +0
  const u64 key = is_nan(value) ? MISSING_KEY : ordered_key(value);
  return block.item_bytes == 4 ? u64(column) << (64 - SPARE_BITS) | key >> SPARE_BITS : key;
}

// The value that a sort key stands for, or NaN.
DEVICE double sorted_value(u64 key, bool was_float32) {
  constexpr u64 SPARE_MASK = (1ull << SPARE_BITS) - 1;
  if (!was_float32) return value_of_key(key);
  key <<= SPARE_BITS;
  return value_of_key(key & SIGN_BIT ? key : key | SPARE_MASK);
}

// A block transposes a square tile through shared memory, so that reads and writes both coalesce.
//   keys  (columns, rows)
KERNEL void make_sort_keys(Matrix block, u64* keys) {
  __shared__ u64 tile[TILE][TILE + 1];  // the spare column keeps a tile's column out of one bank
  const int tiles_across = groups_of(block.n_columns, TILE);
  const i64 n_tiles = i64(groups_of(block.n_rows, TILE)) * tiles_across;
  for (i64 index = blockIdx.x; index < n_tiles; index += gridDim.x) {
    const i64 top = index / tiles_across * TILE;
    const i64 left = index % tiles_across * TILE;
    const int height = int(lesser<i64>(TILE, block.n_rows - top));
    const int width = int(lesser<i64>(TILE, block.n_columns - left));
    for (int row = warp_index(); row < height && lane_index() < width; row += warps_in_block()) {
      tile[row][lane_index()] = sort_key(block, top + row, left + lane_index());
    }
    __syncthreads();
    for (int column = warp_index(); column < width; column += warps_in_block()) {
      if (lane_index() >= height) break;
      keys[(left + column) * block.n_rows + top + lane_index()] = tile[lane_index()][column];
    }
    __syncthreads();
  }
}

struct Run {
  double value;
  i64 start;
  i64 end;
};

// A table's keys, in pieces of consecutive rows. A piece is (columns, rows), each column sorted.
struct SortedKeys {
  const u64* keys;
  i64 n_rows;
  i64 piece_rows;  // the last piece may have fewer
  int n_columns;
  int were_float32;

  // Zero for a piece past the last.
  DEVICE int rows_in(int piece) const {
    return int(greater<i64>(0, lesser(piece_rows, n_rows - piece * piece_rows)));
  }

  DEVICE const u64* column(int piece, i64 number) const {
    return keys + lesser(piece * piece_rows, n_rows) * n_columns + number * rows_in(piece);
  }
};

// The run of equal values around each asked place in a table of one piece, a thread to a question.
//   places  (questions,): column × rows + rank
KERNEL void find_runs(SortedKeys table, const i64* places, i64 n_questions, Run* runs) {
  for (i64 question = grid_thread(); question < n_questions; question += grid_threads()) {
    const i64 rank = places[question] % table.n_rows;
    const u64* column = table.column(0, places[question] / table.n_rows);
    const u64 key = column[rank];
    const i64 start = first_where(i64(0), rank, [&](i64 at) { return column[at] == key; });
    const i64 end = first_where(rank, table.n_rows, [&](i64 at) { return column[at] != key; });
    runs[question] = {sorted_value(key, table.were_float32), start, end};
  }
}

// The same for up to 32 pieces: a warp to a question, and a lane to a piece.
//
// Each lane keeps the range of its piece that may hold the answer. The warp tries the middle key of
// the longest range, and its rank among all the pieces tells every lane which side to drop.
KERNEL void find_runs_in_pieces(SortedKeys table, const i64* places, i64 n_questions, Run* runs) {
  for (i64 question = grid_warp(); question < n_questions; question += grid_warps()) {
    const i64 rank = places[question] % table.n_rows;
    const u64* column = table.column(lane_index(), places[question] / table.n_rows);
    int low = 0;
    int high = table.rows_in(lane_index());
    while (true) {
      const int longest = greatest_of(whole_warp(), high - low);
      const int owner = first_lane(lanes_where(high - low == longest));
      const u64 key = shuffle(lane_index() == owner ? column[low + longest / 2] : 0, owner);
      const int below = first_where(low, high, [&](int at) { return column[at] >= key; });
      const bool has_key = below < high && column[below] == key;
      const int through =
          first_where(below, has_key ? high : below, [&](int at) { return column[at] > key; });
      const int start = sum_of(whole_warp(), below);
      const int end = sum_of(whole_warp(), through);
      if (rank < start) {
        high = below;
      } else if (rank >= end) {
        low = through;
      } else {
        if (lane_index() == 0) runs[question] = {sorted_value(key, table.were_float32), start, end};
        break;
      }
    }
  }
}

// Write each value's bin to `cells`, which are u8 or u16, a thread to a value.
KERNEL void bin_values(Matrix block, Bins bins, Matrix cells) {
  for (i64 index = grid_thread(); index < block.size(); index += grid_threads()) {
    const i64 row = index / block.n_columns;
    const int feature = int(index % block.n_columns);
    const double value = block.value(row, feature);
    const double* upper = bins.upper_of(feature);
    const int last = bins.counts[feature] - 1;
    int bin = MISSING_BIN;
    if (!is_nan(value) && last != MISSING_BIN) {
      bin = first_where(MISSING_BIN + 1, last, [&](int tried) { return upper[tried] >= value; });
    }
    if (cells.item_bytes == 1) cells.at<u8>(row, feature) = bin;
    if (cells.item_bytes == 2) cells.at<u16>(row, feature) = bin;
  }
}
