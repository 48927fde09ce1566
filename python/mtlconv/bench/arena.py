"""An arena holds one workload's data where a device wants it, and checks and times calls on it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TypeAlias

from .._layers import Layer
from .measure import FAST_TOLERANCE, TOLERANCE, Timer
from .workload import Workload

Entry: TypeAlias = Callable[[], Timer]  # Prepares a peer and checks its result.


class Arena(ABC):
    activation: str | None = None  # What mtlconv fuses, beside the bias.

    def __init__(self, work: Workload, device: str) -> None:
        self.work = work
        self.device = device
        case = work.case
        self.tolerance = FAST_TOLERANCE if case.allows_half_sums else TOLERANCE[case.dtype]

    def layer(self, kernel: str | None = None) -> Layer:
        dtype = self.work.case.dtype
        return self.work.layer(
            activation=self.activation, dtype=dtype, device=self.device, kernel=kernel
        )

    @abstractmethod
    def timer(self, layer: Layer) -> Timer:
        """Check the layer's result, and raise WrongResult if need be."""

    @abstractmethod
    def peers(self) -> dict[str, Entry]:
        """The installed peers, by name."""

    @abstractmethod
    def limit(self) -> float:
        """Seconds for the workload's bytes or its arithmetic, at the best rates measured here."""
