// Gradient boosting. `gputrees/backends/session.py` says what the steps of a tree are.
//
// The host queues the same kernels for every tree, with the same shapes and arguments:
//
//   measure_derivatives, plant_rows, start_tree                    if the tree is WAITING
//   count_lists, limit_features, scan_nodes, select_wave,          if it is GROWING; one *wave*,
//     route_rows                                                   which is queued several times
//   add_outputs, tally_scores, end_tree                            if it is GROWN
//
// For sparse rows, count_stored_cells and count_blanks take the place of count_lists.
// Where a feature has over 64 categories, scan_long_features follows scan_nodes.
// Where leaves are refitted, the kernels of boost_refit.cuh come before add_outputs.
//
// Each kernel reads the phase from `Progress`, and does nothing in any other. So spare waves are
// harmless, and a tree that needs more of them carries on in the next tree's launches.
#include "boost_count.cuh"
#include "boost_refit.cuh"
#include "boost_route.cuh"
#include "boost_scan.cuh"
#include "boost_scores.cuh"
#include "boost_sets.cuh"
#include "boost_tree.cuh"
