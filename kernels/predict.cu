// Walking rows down trees. See `gputrees/model/forest.py` for the layout that needs no links.
//
// A warp walks neighbouring rows down one tree, so the splits near its root are read only once.
#include "forest.cuh"

// (rows, features) in C order: raw float32 or float64 values, or u8 or u16 bins.
struct Rows {
  const void* data;
  const double* bin_values;  // what each bin stands for; null for raw rows
  const i64* bin_starts;     // (features,): where each one's bins start among those
  i64 count;
  int n_features;
  int item_bytes;
};

// The leaf that a row reaches, counted within its tree. `value_of(feature)` reads the row.
template <class Read>
DEVICE int descend(const Trees& trees, int tree, Read value_of) {
  const Split* next = trees.splits + trees.split_offsets[tree];
  int n_below = int(trees.split_offsets[tree + 1] - trees.split_offsets[tree]);
  int leaf = 0;
  while (n_below > 0) {
    const Split split = load_whole(next);
    const bool goes_left = split.sends_left(value_of(split.feature()));
    const int skipped = goes_left ? 0 : 1 + split.left_size;
    n_below = goes_left ? split.left_size : n_below - skipped;
    next += goes_left ? 1 : skipped;
    leaf += skipped;
  }
  return leaf;
}

template <class Value>
DEVICE int walk_values(const Trees& trees, int tree, const Rows& rows, i64 row) {
  const Value* values = static_cast<const Value*>(rows.data) + row * rows.n_features;
  return descend(trees, tree, [&](int feature) { return widen(values[feature]); });
}

template <class Cell>
DEVICE int walk_bins(const Trees& trees, int tree, const Rows& rows, i64 row) {
  const Cell* cells = static_cast<const Cell*>(rows.data) + row * rows.n_features;
  return descend(trees, tree, [&](int feature) {
    return rows.bin_values[rows.bin_starts[feature] + cells[feature]];
  });
}

DEVICE int walk(const Trees& trees, int tree, const Rows& rows, i64 row) {
  if (rows.item_bytes == 1) return walk_bins<u8>(trees, tree, rows, row);
  if (rows.item_bytes == 2) return walk_bins<u16>(trees, tree, rows, row);
  if (rows.item_bytes == 4) return walk_values<Float32>(trees, tree, rows, row);
  return walk_values<double>(trees, tree, rows, row);
}

// A thread to a row and a tree.
//   leaves  (trees, rows)
KERNEL void find_leaves(Trees trees, int n_trees, Rows rows, int* leaves) {
  for (i64 index = grid_thread(); index < n_trees * rows.count; index += grid_threads()) {
    leaves[index] = walk(trees, int(index / rows.count), rows, index % rows.count);
  }
}

constexpr int TILE_ROWS = WARP_SIZE;
constexpr int TILE_WALKS = 2048;

// Add the values that each row reaches in trees [first_tree, end_tree) to `totals`.
//
// A block takes a tile of rows. Its threads walk many trees at once and leave the leaves in shared
// memory; then one thread for each total adds their values, in tree order as equality demands.
//   leaf_values  (leaves, width)
//   totals       (rows, n_groups, width): tree t adds to group t % n_groups
KERNEL void add_leaf_values(Trees trees, int first_tree, int end_tree, Rows rows,
                            const double* leaf_values, int width, int n_groups, double* totals) {
  __shared__ int reached[TILE_WALKS];  // (trees, rows of the tile)
  for (i64 top = i64(blockIdx.x) * TILE_ROWS; top < rows.count; top += i64(gridDim.x) * TILE_ROWS) {
    const int height = int(lesser<i64>(TILE_ROWS, rows.count - top));
    const int trees_at_once = TILE_WALKS / height;
    for (int first = first_tree; first < end_tree; first += trees_at_once) {
      const int n_trees = lesser(trees_at_once, end_tree - first);
      for (int index = threadIdx.x; index < n_trees * height; index += blockDim.x) {
        reached[index] = walk(trees, first + index / height, rows, top + index % height);
      }
      __syncthreads();
      const int row_sums = lesser(n_groups, n_trees) * width;  // that these trees add to
      for (int index = threadIdx.x; index < height * row_sums; index += blockDim.x) {
        const int row = index / row_sums;
        const int earliest = index % row_sums / width;  // of the group's trees
        const int column = index % width;
        const int group = (first + earliest) % n_groups;
        double* sum = totals + ((top + row) * n_groups + group) * width + column;
        double total = *sum;
        for (int tree = earliest; tree < n_trees; tree += n_groups) {
          const i64 leaf = trees.first_leaf(first + tree) + reached[tree * height + row];
          total += leaf_values[leaf * width + column];
        }
        *sum = total;
      }
      __syncthreads();
    }
  }
}
