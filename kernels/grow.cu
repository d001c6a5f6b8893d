// Growing a batch of trees, a level at a time. Start reading at `level.cuh`.
//
// The stages are compiled together, so that one variant serves data of any shape.

#include "roots.cuh"        // row weights become entries and roots

#include "huge_nodes.cuh"   // each level: many blocks to a node,
#include "block_nodes.cuh"  // one block to a node,
#include "tiny_nodes.cuh"   // or one warp to a whole subtree

#include "best_first.cuh"   // under a limit on leaves, only the best splits stay
#include "assemble.cuh"     // splits move into canonical order
#include "leaves.cuh"       // leaves get their weights and moments
