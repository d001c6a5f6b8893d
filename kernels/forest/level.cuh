// What the growing kernels share: the problem, entries, nodes and the queues between levels.
//
// An *entry* is one distinct row of one tree, and a *node* is a contiguous range of entries.
// Splitting a node copies its entries to the same range of a second buffer, left child first, so
// even and odd depths use different buffers.
//
// Nodes are never allocated or linked. A split is stored at the position where its right child
// starts, and a leaf is marked where it starts; `assemble.cuh` derives the rest.
//
// The host defines the variant:
//   CELL_TYPE  u8 or u16: a cell of the binned matrix
//   SUM_TYPE   int or i64: a weight, and any sum in a histogram
//   CHANNELS   1 for one regression output, 2 for two classes, 0 for any task
//   FORMULA    the criterion's; see `gputrees/arithmetic/criteria.py`
//   SPARSE     1 where the cells are compressed rows, which take u16 cells and any task
// It also defines SEARCH_BLOCKS; see `block_nodes.cuh`.
#pragma once
#include "common/arithmetic.cuh"
#include "common/forest.cuh"
#include "common/sparse.cuh"

using Cell = CELL_TYPE;
using Sum = SUM_TYPE;

constexpr bool ANY_TASK = CHANNELS == 0;
constexpr bool TWO_CLASSES = CHANNELS == 2;
constexpr int UNROLLED_CHANNELS = ANY_TASK ? 1 : CHANNELS;  // more only lengthens the compile

// Carries the first output's label, which saves a random read wherever the entry is used.
// With two classes it takes the row's spare bit. (Bit fields compile to far slower code.)
#if CHANNELS == 2
struct __align__(2 * sizeof(Sum)) Entry {
  u32 row_and_label;
  Sum weight;

  DEVICE u32 row() const { return row_and_label >> 1; }
  DEVICE int label() const { return row_and_label & 1; }
};

DEVICE Entry make_entry(u32 row, int label, Sum weight) { return {row << 1 | label, weight}; }
#else
struct __align__(sizeof(Sum) == 8 ? 16 : 4) Entry {
  u32 own_row;
  int own_label;
  Sum weight;

  DEVICE u32 row() const { return own_row; }
  DEVICE int label() const { return own_label; }
};

DEVICE Entry make_entry(u32 row, int label, Sum weight) { return {row, label, weight}; }
#endif

// See `gputrees/data/targets.py`. The arrays are (rows, outputs).
struct Targets {
  const int* labels;
  const double* values;
  const i64* quantised;
  int output_count;
  int channel_count;
  int first_output_classes;  // zero for regression
  int is_premultiplied;

  DEVICE bool are_classes() const { return ANY_TASK ? first_output_classes > 0 : TWO_CLASSES; }
  DEVICE int n_outputs() const { return ANY_TASK ? output_count : 1; }
  DEVICE int n_channels() const { return ANY_TASK ? channel_count : CHANNELS; }
  DEVICE u64 index(u32 row, int output) const { return u64(row) * u32(n_outputs()) + output; }
  DEVICE double value(Entry entry, int output) const { return values[index(entry.row(), output)]; }

  DEVICE int label(Entry entry, int output) const {
    return output == 0 ? entry.label() : labels[index(entry.row(), output)];
  }

  // What a regression entry adds to an output's channel: nothing, if it is weightless.
  DEVICE Sum weighted_target(Entry entry, int output) const {
    const Sum copies = is_premultiplied ? entry.weight > 0 : entry.weight;
    return Sum(quantised[index(entry.row(), output)] * copies);
  }

  DEVICE bool differ(Entry a, Entry b) const {
#pragma unroll 1
    for (int output = 0; output < n_outputs(); ++output) {
      if (are_classes() && label(a, output) != label(b, output)) return true;
      if (!are_classes() && value(a, output) != value(b, output)) return true;
    }
    return false;
  }
};

// See `gputrees/backends/protocol.py`.
struct TreeParams {
  const signed char* monotonic;  // (features,), or null where no feature is constrained
  double min_leaf_weight;
  double min_gain;
  int max_features;
  int max_depth;
  int min_split_rows;
  int min_leaf_rows;
  int random_cuts;
  int needs_positive;

  DEVICE int direction(int feature) const { return monotonic ? monotonic[feature] : 0; }
};

// What a search for splits reads. Nothing writes to it while trees grow.
struct Problem {
  const Cell* cells;  // (rows, features), unless SPARSE
  SparseRows sparse;
  const int* allowed;       // (trees, n_allowed): the features that each tree may use
  const i64* root_weights;  // (trees,)
  Bins bins;
  Targets targets;
  TreeParams params;
  int n_allowed;
  int allowed_stride;  // from tree to tree; zero where they share their features
  int n_planes;        // of a histogram; see `histogram.cuh`
  int plane_size;

  DEVICE int bin(Entry entry, int feature) const {
    if (SPARSE) return sparse.at<Cell>(entry.row(), feature);
    return (cells + feature)[u64(entry.row()) * u32(bins.n_features)];
  }

  DEVICE const int* allowed_in(int tree) const { return allowed + i64(tree) * allowed_stride; }
  DEVICE bool searches_every_feature() const { return params.max_features == n_allowed; }
};

struct __align__(16) Node {
  u64 key;
  i64 begin;  // the position of its first entry
  int rows;
  int tree;
  int depth;
  int left_turns;  // on the path from the root
  double low;      // the least and the greatest mean that monotonicity allows
  double high;

  DEVICE int buffer() const { return depth % 2; }

  DEVICE bool may_split(const TreeParams& params) const {
    return rows >= params.min_split_rows && depth < params.max_depth;
  }
};

// The trees so far. Every array has one element for each position.
struct Growth {
  Entry* even_entries;
  Entry* odd_entries;
  Split* splits;   // until assembly, `left_size` counts the left child's entries
  int* ancestry;   // beside each split: its node's left turns, less its tree's number
  u8* leaf_marks;  // zero, or one more than the buffer of the leaf that starts here
  double* gains;   // beside each split; null unless the trees are to be cut back, best first

  DEVICE Entry* entries(int buffer) const { return buffer ? odd_entries : even_entries; }
  DEVICE Entry* entries_of(const Node& node) const { return entries(node.buffer()) + node.begin; }
  DEVICE void mark_leaf(i64 position, int buffer) const { leaf_marks[position] = 1 + buffer; }
};

// A node that many blocks work on, a chunk each. Its place in the queue numbers its histograms.
struct HugeNode {
  Node node;
  // The entries to count: its own or, where `parent` is set, those of a sibling that is not huge.
  i64 counted_begin;
  int counted_rows;
  // Unless `parent` is NOT_HUGE, its histograms are the parent's less those numbered `sibling`.
  int parent;
  int sibling;
  int moved[2];  // how many entries have gone left, and right
};

constexpr int NOT_HUGE = -1;

struct Chunk {
  int huge_node;
  int offset;  // of its first entry, within the node
};

enum Queue { TINY, SMALL, MEDIUM, LARGE, HUGE_NODES, CHUNKS };

// The nodes of one level, by size. `gputrees/backends/cuda/forest/plan.py` proves that they fit.
struct Queues {
  Node* tiny;
  Node* small;
  Node* medium;
  Node* large;
  HugeNode* huge;
  Chunk* chunks;
  int* lengths;   // indexed by `Queue`
  int tiny_rows;  // the most rows that a node of each kind has
  int small_rows;
  int medium_rows;
  int large_rows;
  int chunk_rows;

  DEVICE int claim(Queue queue, int count = 1) const { return atomicAdd(lengths + queue, count); }
};

static_assert(sizeof(Entry) == ENTRY_BYTES, "the host allocates entries");
static_assert(sizeof(Node) == NODE_BYTES, "the host allocates queues");
static_assert(sizeof(HugeNode) == HUGE_NODE_BYTES, "the host allocates queues");
static_assert(sizeof(Chunk) == CHUNK_BYTES, "the host allocates queues");

// One thread queues a new node, or ends it as a leaf. Returns its place among the huge nodes.
DEVICE int enqueue(const TreeParams& params, const Growth& growth, const Queues& queues,
                   Node node) {
  if (!node.may_split(params)) {
    growth.mark_leaf(node.begin, node.buffer());
  } else if (node.rows <= queues.tiny_rows) {
    queues.tiny[queues.claim(TINY)] = node;
  } else if (node.rows <= queues.small_rows) {
    queues.small[queues.claim(SMALL)] = node;
  } else if (node.rows <= queues.medium_rows) {
    queues.medium[queues.claim(MEDIUM)] = node;
  } else if (node.rows <= queues.large_rows) {
    queues.large[queues.claim(LARGE)] = node;
  } else {
    const int place = queues.claim(HUGE_NODES);
    queues.huge[place] = {node, node.begin, node.rows, NOT_HUGE, NOT_HUGE, {0, 0}};
    const int n_chunks = groups_of(node.rows, queues.chunk_rows);
    Chunk* chunks = queues.chunks + queues.claim(CHUNKS, n_chunks);
    for (int chunk = 0; chunk < n_chunks; ++chunk) {
      chunks[chunk] = {place, chunk * queues.chunk_rows};
    }
    return place;
  }
  return NOT_HUGE;
}
