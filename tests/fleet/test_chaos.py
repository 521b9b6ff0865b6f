from contextlib import nullcontext

import pytest
from support.chaos import Chaos
from support.services import RedisServer


@pytest.mark.slow
@pytest.mark.parametrize("scheduler", ["sqlite", "redis"])
def test_every_item_comes_out_exactly_once(scheduler, tmp_path):
    with_aof = RedisServer(tmp_path / "redis", "--appendonly", "yes")
    with with_aof if scheduler == "redis" else nullcontext() as redis:
        chaos = Chaos(tmp_path, pages=1500, kills=10, seed=1, redis=redis)
        scores = chaos.run()
    assert list(scores.values()) == [{"lost": 0, "repeated": 0}] * 3
    assert chaos.done.total() == len(chaos.events)
