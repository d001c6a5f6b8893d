// Sending rows to their nodes' children, and listing those that the next batch counts.
#pragma once
#include "boosting/state.cuh"

constexpr int ROUTED_ROWS = 4;  // by one thread, between two barriers

DEVICE bool goes_left(const Route& route, int bin) {
  if (bin == MISSING_BIN) return route.missing_left;
  if (route.set == nullptr) return bin <= route.cut;
  const bool is_in_set = route.set[bin / SET_WORD_BITS] >> bin % SET_WORD_BITS & 1;
  return is_in_set != bool(route.missing_left);
}

// Move a row one step. Returns the list that it joins, if any.
DEVICE int follow_route(const Rows& rows, const Route* routes, i64 row) {
  const Route route = routes[rows.nodes[row]];
  int list = route.left_list;
  if (route.child != 0) {
    const bool is_left = goes_left(route, rows.bin_at(row, route.feature));
    rows.nodes[row] = route.child + !is_left;
    list = is_left ? route.left_list : route.right_list;
  }
  return list != NO_LIST && rows.sums_at(row).rows > 0 ? list : NO_LIST;
}

// A lane's place among the block's rows that join `list`. Each list costs the warp one addition.
DEVICE int claim_place(int* sizes, int n_lists, int list) {
  const int n_bits = WARP_SIZE - __clz(n_lists);
  const u32 peers = compare_keys(whole_warp(), list - NO_LIST, n_bits).equal;
  const bool is_first = list != NO_LIST && rank_among(peers) == 0;
  const int first_place = is_first ? atomicAdd(sizes + list, __popc(peers)) : 0;
  return shuffle(first_place, first_lane(peers)) + rank_among(peers);
}

// A block takes a tile of consecutive rows, so every array is read in order, and a list is made of
// short runs of nearby rows. The lists' sizes start at zero. It also clears their histograms.
//   routes  (nodes,)
KERNEL void route_rows(Rows rows, NodeBatch batch, const Route* routes) {
  __shared__ int places[MAX_LISTS];  // how many of the tile's rows join, and then where they start
  if (!batch.progress->has_routes) return;
  const int n_lists = batch.progress->n_lists;
  const int tile_rows = ROUTED_ROWS * blockDim.x;

  for (i64 tile = blockIdx.x; tile < groups_of(rows.count, tile_rows); tile += gridDim.x) {
    const i64 first_row = tile * tile_rows + threadIdx.x;
    int joined[ROUTED_ROWS];
#pragma unroll
    for (int turn = 0; turn < ROUTED_ROWS; ++turn) {
      const i64 row = first_row + turn * blockDim.x;
      joined[turn] = row < rows.count ? follow_route(rows, routes, row) : NO_LIST;
    }
    if (n_lists == 0) continue;

    for (int list = threadIdx.x; list < n_lists; list += blockDim.x) places[list] = 0;
    __syncthreads();
    int ranks[ROUTED_ROWS];
#pragma unroll
    for (int turn = 0; turn < ROUTED_ROWS; ++turn) {
      ranks[turn] = claim_place(places, n_lists, joined[turn]);
    }
    __syncthreads();
    for (int list = threadIdx.x; list < n_lists; list += blockDim.x) {
      if (places[list] == 0) continue;
      places[list] = batch.lists[list].start + atomicAdd(&batch.lists[list].size, places[list]);
    }
    __syncthreads();
#pragma unroll
    for (int turn = 0; turn < ROUTED_ROWS; ++turn) {
      if (joined[turn] == NO_LIST) continue;
      batch.listed[places[joined[turn]] + ranks[turn]] = int(first_row + turn * blockDim.x);
    }
    __syncthreads();
  }

  // Several blocks share each histogram if there are enough of them.
  const int n_parts = n_lists == 0 ? 0 : greater(int(gridDim.x) / n_lists, 1);
  for (int job = blockIdx.x; job < n_lists * n_parts; job += gridDim.x) {
    batch.clear_histogram(batch.lists[job / n_parts].histogram, job % n_parts, n_parts);
  }
}
