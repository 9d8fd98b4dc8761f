"""The sum of an SVM's Gaussian kernels, quick enough to score every candidate of a movie."""

import numpy as np

from napari_saltation.core.compiled import compiled

_BATCH = 512  # This many candidates stay in the fastest cache while every support vector passes over them.
_FARTHEST = 30.0  # Beyond this squared distance a kernel adds nothing.


@compiled
def rbf_sum(features: np.ndarray, vectors: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """For each column of `features`, the sum over the rows of `vectors` of weight × exp(−distance²). All are float32.

    A call to exp would keep the loop from the vector units. A short series for its 32nd root is right to 1e-5.
    """
    total, squared = np.zeros(features.shape[1], np.float32), np.zeros(_BATCH, np.float32)
    one, half, sixth, last = np.float32(1), np.float32(1 / 2), np.float32(1 / 6), np.float32(1 / 24)
    for start in range(0, len(total), _BATCH):
        sums = total[start : start + _BATCH]
        for vector in range(len(vectors)):
            for feature in range(len(features)):
                values, centre = features[feature, start:], vectors[vector, feature]
                for i in range(len(sums)):
                    squared[i] += (values[i] - centre) * (values[i] - centre)
            weight = weights[vector]
            for i in range(len(sums)):
                x = min(squared[i], np.float32(_FARTHEST)) * np.float32(-1 / 32)
                kernel = one + x * (one + x * (half + x * (sixth + x * last)))
                for _ in range(5):
                    kernel *= kernel
                sums[i] += weight * kernel
                squared[i] = 0
    return total
