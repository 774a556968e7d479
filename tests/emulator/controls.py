"""What tests can set and count."""

import collections
import contextlib
import dataclasses
import threading


@dataclasses.dataclass(slots=True)
class Settings:
    device_count: int = 2
    compute_capability: str = "90"
    multiprocessors: int = 4
    # Bytes for each device. Beyond them, allocation raises OutOfMemoryError.
    memory_limit: int | None = None
    # The order of lanes, warps and blocks: "shuffled", "forward" or "reversed".
    order: str = "shuffled"
    # Every launch adds one. Set it to repeat a schedule.
    order_seed: int = 0
    # False drops poisoning and the checks compiled into kernels, for runs that only count.
    checks: bool = True

    @contextlib.contextmanager
    def override(self, **changes):
        before = {name: getattr(self, name) for name in changes}
        try:
            for name, value in changes.items():
                setattr(self, name, value)
            yield self
        finally:
            for name, value in before.items():
                setattr(self, name, value)


class Counters:
    """Totals over all devices and threads since the last `reset`.

    `launches` counts kernels, device copies, memsets and sorts, and `launches_by_name` has the
    last three as "<copy>", "<memset>" and "<argsort>". `live_bytes` survives a reset, which lowers
    `peak_bytes` to it.
    """

    def __init__(self):
        # Reentrant, because the garbage collector can free an array while the lock is held.
        self._lock = threading.RLock()
        self.live_bytes_by_device = collections.Counter()
        self.live_bytes = 0
        self.reset()

    def reset(self):
        with self._lock:
            self.launches = 0
            self.launches_by_name = collections.Counter()
            self.host_waits = 0
            self.bytes_to_host = 0
            self.bytes_to_device = 0
            self.peak_bytes = self.live_bytes

    def add_launch(self, name):
        with self._lock:
            self.launches += 1
            self.launches_by_name[name] += 1

    def add(self, *, host_waits=0, bytes_to_host=0, bytes_to_device=0):
        with self._lock:
            self.host_waits += host_waits
            self.bytes_to_host += bytes_to_host
            self.bytes_to_device += bytes_to_device

    def add_live_bytes(self, device_id, change):
        with self._lock:
            self.live_bytes_by_device[device_id] += change
            self.live_bytes += change
            self.peak_bytes = max(self.peak_bytes, self.live_bytes)


settings = Settings()
counters = Counters()
