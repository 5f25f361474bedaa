import pytensor
import pytest


@pytest.fixture(autouse=True)
def _interpret_quick_tests(request):
    """Compiling a graph takes seconds, and these graphs are tiny. Slow tests do compile."""
    mode = pytensor.config.mode if request.node.get_closest_marker("slow") else "FAST_COMPILE"
    with pytensor.config.change_flags(mode=mode):
        yield
