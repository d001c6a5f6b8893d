"""Leaving a helper's optimisation and machine code to the kernels that call it.

Numba optimises each function, with all that it calls, and makes machine code of it. A helper five
calls deep is thus worked over six times, though only the kernel's copy ever runs. This builds on
private parts of Numba, and `compiler.py` does without it if those have moved.
"""

from types import SimpleNamespace
from typing import Any

from numba.core import typed_passes, untyped_passes
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler

#: They serve closures, `with` blocks and array expressions, which no helper has.
_IDLE_PASSES = (
    untyped_passes.WithLifting,
    untyped_passes.InlineClosureLikes,
    untyped_passes.InlineInlinables,
    typed_passes.InlineOverloads,
    typed_passes.NopythonRewrites,
)


class _HelperLibrary(JITCodeLibrary):
    """LLVM code that is only ever linked into other libraries."""

    def _optimize_functions(self, module: Any) -> None:
        """Of this step, linking needs only the layout."""
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        """The kernel's library does it, once."""

    def _finalize_final_module(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0  # which is Numba's own answer for a function that Python cannot call

    @property
    def codegen(self) -> Any:
        """Numba would now write to a variable of the machine code, which does not exist."""
        return SimpleNamespace(set_env=lambda *_: None) if self._finalized else self._codegen


class HelperCompiler(Compiler):
    """Numba's `pipeline_class` for a function that only compiled code calls."""

    def define_pipelines(self) -> list[Any]:
        (pipeline,) = super().define_pipelines()
        pipeline.passes = [step for step in pipeline.passes if step[0] not in _IDLE_PASSES]
        pipeline.finalize()
        return [pipeline]

    def compile_extra(self, function: Any) -> Any:
        self.state.library = _HelperLibrary(self.state.targetctx.codegen(), function.__qualname__)
        return super().compile_extra(function)


def check() -> None:
    """Raise an AttributeError unless Numba still has the methods that are replaced here."""
    for own, base in ((_HelperLibrary, JITCodeLibrary), (HelperCompiler, Compiler)):
        for name in vars(own):
            getattr(base, name)
