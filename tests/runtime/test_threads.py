import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.linalg  # noqa: F401
import sklearn
from threadpoolctl import ThreadpoolController, threadpool_limits

from bayeskern.runtime import one_blas_thread, run_all
from bayeskern.solvers.design import standardize

BLAS = ThreadpoolController().select(internal_api="openblas").select(threading_layer="pthreads")
shared_pool = pytest.mark.skipif(not BLAS.lib_controllers, reason="needs a process-wide BLAS pool")


def threads():
    return {library.num_threads for library in BLAS.lib_controllers}


@pytest.fixture
def elsewhere():
    """Runs a call on one other thread, which stays alive."""
    with ThreadPoolExecutor(1) as pool:
        yield lambda *call: pool.submit(*call).result()


@shared_pool
@pytest.mark.parametrize("main_leaves_first", [True, False])
def test_overlapping_fits_hold_the_limit_until_the_last_ends(elsewhere, main_leaves_first):
    here, there = one_blas_thread(), one_blas_thread()
    exits = [lambda: here.__exit__(*[None] * 3), lambda: elsewhere(there.__exit__, *[None] * 3)]
    with threadpool_limits(3):
        elsewhere(there.__enter__)
        assert threads() == {1}
        here.__enter__()
        exits[not main_leaves_first]()
        assert threads() == {1}
        exits[main_leaves_first]()
        assert threads() == {3}


@shared_pool
def test_users_limits_work_on_any_thread_after_a_fit_on_another(elsewhere):
    def limited():
        with threadpool_limits(3):
            return threads()

    fit = one_blas_thread()(threads)
    with threadpool_limits(2):
        elsewhere(fit)
        assert limited() == {3}
    assert (fit(), elsewhere(limited), elsewhere(fit), limited()) == ({1}, {3}, {1}, {3})


@shared_pool
def test_a_limit_set_during_a_fit_outlasts_it(elsewhere):
    fit = one_blas_thread()
    with threadpool_limits(2):
        elsewhere(fit.__enter__)
        threadpool_limits(3)
        elsewhere(fit.__exit__, None, None, None)
        assert threads() == {3}


def test_workers_see_the_callers_scikit_learn_settings():
    with sklearn.config_context(enable_metadata_routing=True):
        found = run_all(lambda _: sklearn.get_config()["enable_metadata_routing"], range(2), 2)
    assert found == [True, True]


@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
def test_ctrl_c_in_compiled_code_that_returns_a_tuple_is_a_keyboard_interrupt():
    columns, shares = np.random.default_rng(0).random((50, 20_000)), np.full(20_000, 5e-5)

    def work(_):
        threading.Timer(0.05, signal.raise_signal, [signal.SIGINT]).start()
        for _ in range(10_000):
            standardize(columns, shares, True)

    standardize(columns, shares, True)
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    try:
        for _ in range(5):
            with pytest.raises(KeyboardInterrupt):
                run_all(work, [0], 1)
    finally:
        signal.signal(signal.SIGINT, usual)
