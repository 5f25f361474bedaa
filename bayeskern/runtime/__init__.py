"""How the package uses the machine: compiled code, threads, memory and progress."""

from bayeskern.runtime.compiling import compiled
from bayeskern.runtime.memory import require_memory
from bayeskern.runtime.threads import leaves_process, one_blas_thread, run_all

__all__ = ["compiled", "leaves_process", "one_blas_thread", "require_memory", "run_all"]
