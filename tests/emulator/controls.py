"""What tests can set and count."""

import collections
import contextlib
import dataclasses


@dataclasses.dataclass(slots=True)
class Settings:
    device_count: int = 2
    compute_capability: str = "90"
    multiprocessors: int = 4
    memory_limit: int = 16 << 30  # Bytes for each device.
    # The order of lanes, warps and blocks: "shuffled", "forward" or "reversed".
    order: str = "shuffled"
    # Every launch adds one. Set it to repeat a schedule.
    order_seed: int = 0
    # Blocks overlap: none sees another's plain stores. See native/interleaving.cpp.
    interleave: bool = False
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
    """What reached the driver, from all devices and threads, since the last `reset`.

    `launches_by_name` has kernels, device copies as "<copy>" and memsets as "<memset>". A host
    wait counts if there was work to wait for. `contexts` has the devices on which a thread asked
    for a context. Live bytes include what pools hold, and survive a reset.
    """

    def __init__(self):
        self.live_bytes_by_device = collections.Counter()
        self.reset()

    def reset(self):
        self.launches_by_name = collections.Counter()
        self.host_waits = self.bytes_to_host = self.bytes_to_device = 0
        self.contexts = set()
        self.peak_bytes = self.live_bytes

    @property
    def launches(self):
        return self.launches_by_name.total()

    @property
    def live_bytes(self):
        return self.live_bytes_by_device.total()


settings = Settings()
counters = Counters()
