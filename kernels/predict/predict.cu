// Walking rows down trees. See `gputrees/model/layout.py` for the nodes.
//
// A warp walks neighbouring rows down one tree, so the nodes near its root are read only once.
#include "predict/finish.cuh"
#include "predict/layout.cuh"
#include "common/sparse.cuh"

// (rows, features) in C order: raw float32 or float64 values, or u8 or u16 bins.
struct Rows {
  const void* data;  // null where they are `sparse`
  SparseRows sparse;
  const double* bin_values;  // what each bin stands for; null for raw rows
  const i64* bin_starts;     // (features,): where each one's bins start among those
  i64 count;
  int n_features;
  int item_bytes;
};

DEVICE Float32 as_float(u32 bits) { return {bits}; }
DEVICE double as_float(u64 bits) { return __longlong_as_double(bits); }

// The leaf that a row reaches, counted within its tree. `value_of(feature)` reads the row, as
// floats of the size of `Word`.
template <class Word, class Read>
DEVICE int descend(const Nodes& nodes, int tree, Read value_of) {
  const Node<Word>* root = root_of<Word>(nodes, tree);
  const Word feature_mask = (Word(1) << nodes.feature_bits) - 1;
  for (Word place = 0;;) {
    const Node<Word> node = load_whole(root + place);
    const Word flags = node.link >> nodes.feature_bits;
    const Word left = flags >> FLAG_BITS;
    if (left == place) return int(node.threshold - Node<Word>::QUIET_NAN);
    const auto value = value_of(int(node.link & feature_mask));
    bool goes_right = is_nan(value) ? !(flags & MISSING_LEFT) : value > as_float(node.threshold);
    if (flags & CATEGORICAL) {
      const Split* split = nodes.trees.splits + nodes.trees.split_offsets[tree] + left / 2;
      goes_right = !load_whole(split).sends_left(widen(value), nodes.sets);
    }
    place = left + goes_right;
  }
}

template <class Item>
DEVICE const Item* row_of(const Rows& rows, i64 row) {
  return static_cast<const Item*>(rows.data) + row * rows.n_features;
}

template <class Value>
DEVICE int walk_values(const Nodes& nodes, int tree, const Value* values) {
  return descend<u64>(nodes, tree, [&](int feature) { return widen(values[feature]); });
}

template <class Cell>
DEVICE int walk_bins(const Nodes& nodes, int tree, const Rows& rows, const Cell* cells) {
  return descend<u64>(nodes, tree, [&](int feature) {
    return rows.bin_values[rows.bin_starts[feature] + cells[feature]];
  });
}

DEVICE int walk_sparse(const Nodes& nodes, int tree, const Rows& rows, i64 row) {
  return descend<u64>(nodes, tree, [&](int feature) {
    if (!rows.bin_values) return rows.sparse.at<double>(row, feature);
    return rows.bin_values[rows.bin_starts[feature] + rows.sparse.at<u16>(row, feature)];
  });
}

// Narrow nodes come only with float32 rows.
DEVICE int walk(const Nodes& nodes, int tree, const Rows& rows, i64 row) {
  if (nodes.word_bytes == 4) {
    const Float32* values = row_of<Float32>(rows, row);
    return descend<u32>(nodes, tree, [&](int feature) { return values[feature]; });
  }
  if (rows.sparse.starts) return walk_sparse(nodes, tree, rows, row);
  if (rows.item_bytes == 1) return walk_bins(nodes, tree, rows, row_of<u8>(rows, row));
  if (rows.item_bytes == 2) return walk_bins(nodes, tree, rows, row_of<u16>(rows, row));
  if (rows.item_bytes == 4) return walk_values(nodes, tree, row_of<Float32>(rows, row));
  return walk_values(nodes, tree, row_of<double>(rows, row));
}

// Walk the `n_trees` trees from `origin` on, a thread to a row and a tree.
//   leaves  (trees, rows)
KERNEL void find_leaves(Nodes nodes, int origin, int n_trees, Rows rows, int* leaves) {
  for (i64 index = grid_thread(); index < n_trees * rows.count; index += grid_threads()) {
    leaves[index] = walk(nodes, origin + int(index / rows.count), rows, index % rows.count);
  }
}

constexpr int NOT_WALKED = -1;
constexpr int TILE_ROWS = WARP_SIZE;
constexpr int TILE_WALKS = 2048;

// Add the values that each row reaches in trees [first_tree, end_tree) to `totals`. Trees and
// leaves are counted from tree `origin` of the forest.
//
// A block takes a tile of rows. Its threads walk many trees at once and leave the leaves in shared
// memory; then one thread for each total adds their values, in tree order as equality demands.
//   chosen       (trees / 8, rows), or null for all: a bit for each tree that is to walk the row
//   leaf_values  (leaves, width)
//   totals       (rows, n_groups, width): tree t adds to group t % n_groups
KERNEL void add_leaf_values(Nodes nodes, int origin, int first_tree, int end_tree, Rows rows,
                            const u8* chosen, const double* leaf_values, int width, int n_groups,
                            double* totals) {
  __shared__ int reached[TILE_WALKS];  // (trees, rows of the tile)
  const i64 leaf_origin = nodes.trees.first_leaf(origin);
  for (i64 top = i64(blockIdx.x) * TILE_ROWS; top < rows.count; top += i64(gridDim.x) * TILE_ROWS) {
    const int height = int(lesser<i64>(TILE_ROWS, rows.count - top));
    const int trees_at_once = TILE_WALKS / height;
    for (int first = first_tree; first < end_tree; first += trees_at_once) {
      const int n_trees = lesser(trees_at_once, end_tree - first);
      for (int index = threadIdx.x; index < n_trees * height; index += blockDim.x) {
        const int tree = first + index / height;
        const i64 row = top + index % height;
        const bool is_chosen = !chosen || (chosen[tree / 8 * rows.count + row] >> tree % 8 & 1);
        reached[index] = is_chosen ? walk(nodes, origin + tree, rows, row) : NOT_WALKED;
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
          const int leaf = reached[tree * height + row];
          if (leaf == NOT_WALKED) continue;
          const i64 first_leaf = nodes.trees.first_leaf(origin + first + tree) - leaf_origin;
          total += leaf_values[(first_leaf + leaf) * width + column];
        }
        *sum = total;
      }
      __syncthreads();
    }
  }
}
