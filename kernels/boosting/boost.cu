// Gradient boosting. `gputrees/backends/session.py` says what the steps of a tree are.
//
// The host queues the same kernels for every tree, with the same shapes and arguments:
//
//   measure_derivatives, init_root, start_tree      if the tree is WAITING
//   build_histograms, limit_features, scan_nodes,   if it is GROWING; one *node batch*, which is
//     select_batch, route_rows                      queued several times
//   add_outputs, sum_session_losses, end_tree       if it is GROWN
//
// Sparse rows take build_sparse_histograms and fill_default_bins in place of build_histograms.
// Where a feature has over 64 categories, scan_long_features follows scan_nodes.
// Where leaves are refitted, the kernels of boosting/refit.cuh come before add_outputs.
//
// Each kernel reads the phase from `Progress`, and does nothing in any other. So spare batches are
// harmless, and a tree that needs more of them carries on in the next tree's launches.
#include "boosting/histogram.cuh"
#include "boosting/refit.cuh"
#include "boosting/route.cuh"
#include "boosting/scan.cuh"
#include "boosting/scores.cuh"
#include "boosting/sets.cuh"
#include "boosting/tree.cuh"
