"""The units that programs print after a number."""

from decimal import Decimal
from typing import NamedTuple


class Unit(NamedTuple):
    """A unit measures one `kind` of quantity, and is worth `factor` times that kind's `base` unit."""

    kind: str
    base: str
    factor: Decimal


_SECONDS = {
    "ns": "1e-9",
    "us": "1e-6",
    "µs": "1e-6",
    "ms": "0.001",
    "min": "60",
    **dict.fromkeys(["s", "sec", "secs", "seconds"], "1"),
}
_POWERS = {"k": 1, "m": 2, "g": 3, "t": 4}
_BYTES = {
    **dict.fromkeys(["b", "bytes"], 1),
    **{f"{prefix}b": 1000**power for prefix, power in _POWERS.items()},
    **{f"{prefix}ib": 1024**power for prefix, power in _POWERS.items()},
    # Kubernetes writes 512Mi.
    **{f"{prefix}i": 1024**power for prefix, power in _POWERS.items()},
}

# The keys are the units' names in lower case.
UNITS = {
    **{name: Unit("time", "s", Decimal(factor)) for name, factor in _SECONDS.items()},
    **{name: Unit("size", "bytes", Decimal(factor)) for name, factor in _BYTES.items()},
    "%": Unit("percent", "%", Decimal(1)),
}
