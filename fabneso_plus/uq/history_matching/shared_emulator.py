"""One emulator of many scalar outputs, evaluated once for all their constraints."""

from dataclasses import dataclass, replace

import numpy as np

from fabneso_plus.uq.core.arrays import FloatArray, IntArray
from fabneso_plus.uq.core.emulator import ColumnSelection, Emulator, Prediction


@dataclass(frozen=True)
class SharedColumns(ColumnSelection):
    """Some values of an emulator that `key` identifies, even in a copy read from a checkpoint."""

    key: str

    def select_columns(self, columns: IntArray) -> SharedColumns:
        return replace(self, columns=self.columns[columns])


class PredictionCache:
    """Predicts at fixed `features`, (n, d), and keeps the prediction of each shared emulator."""

    def __init__(self, features: FloatArray) -> None:
        self.features = features
        self._shared: dict[str, list[FloatArray]] = {}

    def predict(self, emulator: Emulator) -> Prediction:
        if not isinstance(emulator, SharedColumns):
            return emulator.predict(self.features)
        if emulator.key not in self._shared:
            prediction = emulator.emulator.predict(self.features)
            self._shared[emulator.key] = [np.ascontiguousarray(array.T) for array in prediction]
        return Prediction(*(array[emulator.columns].T for array in self._shared[emulator.key]))
