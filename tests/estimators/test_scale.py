"""Memory at scale, measured in new processes."""

import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's resource limits")

SET_UP = """
import resource, numpy as np, psutil, bayeskern as bk
from sklearn.datasets import make_friedman1
"""


def run(script):
    return subprocess.check_output([sys.executable, "-c", SET_UP + script], text=True)


@pytest.mark.slow
def test_100_000_rows_fit_and_a_million_predict_within_2_gb():
    error, accuracy, peak = map(
        float,
        run("""
X, y = make_friedman1(100_000, noise=1.0, random_state=0)
new, truth = make_friedman1(1_000_000, random_state=1)
regressor, classifier = bk.RVR().fit(X, y), bk.RVC().fit(X, y > 14)
regressor.idata_
print(np.std(regressor.predict(new) - truth), classifier.score(new, truth > 14))
# Unlike ru_maxrss, this peak is not inherited from the process that runs the tests.
print(int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) / 2**20)
""").split(),
    )
    assert error < 0.1
    assert accuracy > 0.98
    assert peak < 2


def test_a_job_past_a_memory_cap_is_refused_with_its_size_and_the_way_out():
    message = run("""
X, y = make_friedman1(100_000, random_state=0)
model = bk.RVR(bk.kernels.RBF(1.0), calibrate=False).fit(X[:100], y[:100])
cap = psutil.Process().memory_info().vms + 400_000_000
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
try:
    model.fit(X, y)
except MemoryError as error:
    print(error, model.n_vectors_ > 0)
""")
    assert "100,000 rows needs about 1.3 GB" in message
    assert message.endswith("Fit to a sample of the rows. True\n")
