// Growing a batch of trees, a level at a time. Start reading at `level.cuh`.
//
// The stages are compiled together, so that one variant serves data of any shape.

#include "forest/roots.cuh"        // row weights become entries and roots

#include "forest/huge_nodes.cuh"   // each level: many blocks to a node,
#include "forest/block_nodes.cuh"  // one block to a node,
#include "forest/tiny_nodes.cuh"   // or one warp to a whole subtree

#include "forest/best_first.cuh"   // under a limit on leaves, only the best splits stay
#include "forest/assemble.cuh"     // splits move into canonical order
#include "forest/leaves.cuh"       // leaves get their weights and moments
