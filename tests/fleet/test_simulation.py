"""Random spells of site trouble, bad pages, kills and features. `--seeds N` draws more."""

import pytest
from support.simulation import Simulation

pytestmark = pytest.mark.slow


def pytest_generate_tests(metafunc):
    metafunc.parametrize("seed", range(metafunc.config.getoption("--seeds")))


def test_exit_0_means_complete_and_otherwise_one_retry_completes(
    seed, make_site, request, monkeypatch
):
    if seed % 2:
        monkeypatch.setenv("FETCHMAN2_REDIS", request.getfixturevalue("redis_url"))
    Simulation(seed, make_site(), make_site("127.0.0.2")).run()
