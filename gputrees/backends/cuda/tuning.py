"""Sizes that affect speed and never the model. Tests shrink them to reach every kernel."""

from dataclasses import dataclass

WARP_SIZE = 32
MAX_THREADS = 256  # as in kernels/common/common.cuh


@dataclass(frozen=True)
class Tuning:
    """The defaults follow from how GPUs are built. They have not been measured on one."""

    #: The most rows of a tiny node (at most a warp), a small one and a medium one.
    tiny_rows: int = WARP_SIZE
    small_rows: int = 256
    medium_rows: int = 2048
    #: The range of the most rows of a large node. Above that, many blocks share a node, and a
    #: batch with few rows gets there sooner, so that it still fills the device.
    large_rows: tuple[int, int] = (4096, 32768)
    #: The most entries of a huge node that one block takes.
    chunk_rows: int = 8192
    #: A node is huge only once its stored histograms take at most this many bytes a row.
    stored_bytes_per_row: int = 8

    #: Threads in a block: for small and medium nodes, for boosting stumps, and for the rest.
    small_threads: int = WARP_SIZE
    medium_threads: int = 128
    stump_threads: int = 1024
    threads: int = MAX_THREADS

    #: Searching blocks of the largest size on a multiprocessor. Three leave a thread 80 registers,
    #: and a few values spill; two leave it 128.
    search_blocks: int = 3
    #: Where every feature is searched, count huge nodes and stumps with a bank of shared memory for
    #: each lane, if such a table fits. No additions conflict, but a multiprocessor holds fewer
    #: tables, so a block that counts a chunk has `large_threads`.
    banked_counts: bool = False
    #: The size of such a block, and of a booster's blocks that count rows or select a batch.
    large_threads: int = 1024

    #: A booster's block counts at least this many rows of a batch. A run of fewer than `table_rows`
    #: in one node goes straight to global memory, which is less work than flushing a table.
    histogram_rows: int = 1024
    table_rows: int = 128
    #: The most nodes that a booster splits in one batch, and the most rounds between two waits.
    batch_nodes: int = 512
    rounds_at_once: int = 32
    #: A node's features are scanned in at most this many runs, a warp to each.
    scan_runs: int = 1024
    #: Queue a boosted tree's launches as one CUDA graph. It spares the host, but capturing one
    #: fails if another thread waits for the whole device meanwhile.
    graphs: bool = False

    #: A block's working memory moves from shared to global memory above this size.
    spill_bytes: int = 48 * 2**10
    #: float64 columns of at least this many rows are radix-sorted one by one.
    long_column_rows: int = 2**16
    #: Predicting at least this many rows takes the trees in groups that fit the cache.
    many_rows: int = 2**14
    #: The size of each pinned buffer that large arrays cross through.
    piece_bytes: int = 4 * 2**20
    #: Host rows cross in blocks of about this size, each while the last is sorted or predicted.
    transit_bytes: int = 16 * 2**20
