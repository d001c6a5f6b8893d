"""Every kernel variant compiles under NVRTC, which needs no GPU, for four generations of card."""

import re
from itertools import product

import pytest
from cuda.bindings import nvrtc

from gputrees.arithmetic.criteria import CRITERIA
from gputrees.backends.cuda.device import Device
from gputrees.backends.cuda.driver import Driver
from gputrees.backends.cuda.forest.plan import (
    ANY_TASK,
    ONE_VALUE,
    STATIC_SHARED_BYTES,
    TWO_CLASSES,
    ForestPlan,
    Variant,
)
from gputrees.backends.cuda.sources import OPTIONS, kernels_folder, source_of
from tests.cuda_cases import make_case
from tests.emulator.build import kernel_names
from tests.emulator.cupy import CUPY

ARCHITECTURES = (75, 80, 90, 120)
CUPY_OPTIONS = ("-ftz=true", "--device-as-default-execution-space")  # which it always adds
RESERVED_SHARED_BYTES = 1024
MOST_SPILLED_BYTES = 512

LAYOUTS = [(1, 4, TWO_CLASSES), (1, 8, TWO_CLASSES), (1, 8, ONE_VALUE)]
LAYOUTS += [(cell, total, ANY_TASK) for cell, total in product((1, 2), (4, 8))]
FORMULAS = sorted({criterion.formula for criterion in CRITERIA.values()})
VARIANTS = [Variant(*layout, formula) for layout in LAYOUTS for formula in FORMULAS]
SPARSE_VARIANTS = [v._replace(is_sparse=True) for v in VARIANTS if v.cell_bytes == 2]
VARIANTS_OF = {
    "grow": VARIANTS + SPARSE_VARIANTS,
    "stumps": [v for v in VARIANTS if v.sum_bytes == 8 and v.channels != ONE_VALUE],
}
BUILDS = [
    pytest.param(path.stem, variant, id="-".join(map(str, (path.stem, *(variant or ())))))
    for path in sorted(kernels_folder().glob("*/*.cu"))
    for variant in VARIANTS_OF.get(path.stem, [None])
]


def compile_module(source, options):
    """The cubin, and the compiler's log."""
    _, program = nvrtc.nvrtcCreateProgram(source.encode("ascii"), b"module.cu", 0, [], [])
    (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [o.encode() for o in options])
    log = b" " * nvrtc.nvrtcGetProgramLogSize(program)[1]
    nvrtc.nvrtcGetProgramLog(program, log)
    assert status == nvrtc.nvrtcResult.NVRTC_SUCCESS, log.decode()
    cubin = b" " * nvrtc.nvrtcGetCUBINSize(program)[1]
    nvrtc.nvrtcGetCUBIN(program, cubin)
    nvrtc.nvrtcDestroyProgram(program)
    return cubin, log.decode()


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize(("module", "variant"), BUILDS)
def test_module_compiles(module, variant, architecture):
    source, defines = source_of(module), variant.defines if variant else ()
    options = (*OPTIONS, *defines, *CUPY_OPTIONS, f"-arch=sm_{architecture}", "--ptxas-options=-v")
    cubin, log = compile_module(source, options)
    assert cubin.startswith(b"\x7fELF")

    reports = dict(re.findall(r"entry function '(\w+)'(.*?Used [^\n]*)", log, re.DOTALL))
    assert set(reports) == set(kernel_names(source))
    for kernel, report in reports.items():
        assert int(re.search(r"(\d+) bytes spill stores", report)[1]) <= MOST_SPILLED_BYTES, kernel
        if kernel.startswith(("split_nodes", "choose_splits", "count_chunks", "count_rows")):
            shared_bytes = sum(map(int, re.findall(r"(\d+) bytes smem", report)))
            assert shared_bytes + RESERVED_SHARED_BYTES <= STATIC_SHARED_BYTES, kernel


def test_the_variants_above_are_all_that_a_fit_can_ask_for():
    device, asked = Device(Driver(CUPY)), set()
    tasks = [{"classes": c} for c in ((1,), (2,), (3,), (2, 2), (300,))]
    tasks += [{"n_values": n_values} for n_values in (1, 2)]
    for task, max_bins, logarithmic in product(tasks, (256, 300), (False, True)):
        case = make_case(n_rows=300, max_bins=max_bins, logarithmic=logarithmic, **task)
        for options in product((4, 8), (False, True)):
            asked.add(
                ForestPlan(device, case.data.bins, case.targets, case.params, *options).variant
            )
    assert asked == set(VARIANTS_OF["grow"])
