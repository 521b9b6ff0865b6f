"""What the engine hands to a worker, and what a worker hands to its tasks."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from fetchman2.fetch.downloaders import Downloaders
from fetchman2.fetch.fetcher import Fetcher
from fetchman2.hooks import Hooks
from fetchman2.pipeline.chain import Chain
from fetchman2.pipeline.claims import Claims
from fetchman2.processor.base import BaseProcessor
from fetchman2.processor.callbacks import Callbacks
from fetchman2.scheduler.client import SchedulerClient
from fetchman2.scheduler.failures import FailureLog
from fetchman2.scheduler.sampler import Sampler
from fetchman2.settings import Settings
from fetchman2.spider.admission import Admission
from fetchman2.spider.watchdog import Watchdog
from fetchman2.web.scan import ScanPlan


@dataclass(slots=True)
class Parts:
    """These last for one `start()`."""

    processor: BaseProcessor
    settings: Settings
    chain: Chain
    hooks: Hooks
    downloaders: Downloaders
    use_proxy: Any  # As given to SpiderCore.
    first_item_only: bool
    callbacks: Callbacks
    watchdog: Watchdog
    failure_log: FailureLog = field(default_factory=FailureLog)
    scan_plans: defaultdict[str, ScanPlan] = field(default_factory=lambda: defaultdict(ScanPlan))
    stop_requests: int = 0  # At the second, nothing more is waited for.


@dataclass(slots=True)
class Tools:
    """These last for one membership of the fleet, since they remember what it has committed."""

    run_id: str
    client: SchedulerClient
    fetcher: Fetcher
    admission: Admission
    claims: Claims
    sampler: Sampler
