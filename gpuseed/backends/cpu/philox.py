"""Philox4x32-10 (Salmon et al., SC 2011) on arrays of counters."""

from __future__ import annotations

import numpy as np

from ..interface import HostArray, RngKey, spans

_MULTIPLIERS = np.array([[0xD2511F53], [0xCD9E8D57]], np.uint64)
_KEY_STEPS = np.arange(10, dtype=np.uint64)[:, None, None] * np.array(
    [[0x9E3779B9], [0xBB67AE85]], np.uint64
)
_LOW, _HALF = np.array(0xFFFFFFFF, np.uint64), np.array(32, np.uint64)


def uniforms(stream: RngKey, addresses: HostArray) -> HostArray:
    """Two 53-bit uniform numbers per address, shaped (2, len(addresses)).

    The counter's words are the address's low and high half, the generation and the purpose.
    """
    key = np.array([[stream.key & 0xFFFFFFFF], [stream.key >> 32]], np.uint64)
    round_keys = (key + _KEY_STEPS) & _LOW
    out = np.empty((2, len(addresses)))
    for span in spans(len(addresses), 8192):
        even, odd = np.empty((2, 2, span.stop - span.start), np.uint64)  # Words 0, 2 and 1, 3.
        even[0], odd[0] = addresses[span] & 0xFFFFFFFF, addresses[span] >> 32
        even[1], odd[1] = stream.generation, stream.purpose
        for round_key in round_keys:
            products = (even * _MULTIPLIERS)[::-1]
            even = products >> _HALF
            even ^= odd
            even ^= round_key
            odd = products & _LOW
        out[:, span] = (even << _HALF | odd) >> 11
    out *= 2.0**-53
    return out
