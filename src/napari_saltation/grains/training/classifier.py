"""Fit the SVMs that tell grains from other candidates."""

import numpy as np
import pandas as pd
from sklearn.linear_model import SGDOneClassSVM
from sklearn.svm import SVC, OneClassSVM

from napari_saltation.grains.model import Svm, feature_rows

FEWEST_COUNTER_EXAMPLES = 3
_MOST_EXAMPLES = 1500

# The least spread that each feature is granted, however alike the clicked grains happen to be.
_LEAST_SPREAD = {
    "log_thickness": 0.07,
    "log_ridge": 0.2,
    "redness": 0.025,
    "blueness": 0.025,
    "log_area": 0.2,
    "log_snr": 0.3,
}
# How much more of each a pair that cannot be split may show. Clicks on a sparse clip include few such pairs.
_MERGED = {"log_thickness": np.log(1.9), "log_ridge": np.log(3), "log_area": np.log(2.2), "log_snr": np.log(2)}


def fit_svms(grains: pd.DataFrame, others: pd.DataFrame) -> tuple[Svm, ...]:
    """A boundary round the clicked grains; and one between them and the counter-examples, if there are some.

    The first ignores brightness, because people click the clear grains and still want the faint ones.
    """
    features = ("log_thickness", "log_ridge", *(("redness", "blueness") if "red" in grains else ()))
    svms = [_enclose(grains, features)]
    if len(others) >= FEWEST_COUNTER_EXAMPLES:
        svms.append(_separate(grains, others, (*features, "log_area", "log_snr")))
    return tuple(svms)


def fit_published_svm(grains: pd.DataFrame, features: tuple[str, ...]) -> tuple[Svm, ...]:
    """One half-space, on the raw measurements."""
    fitted = SGDOneClassSVM(nu=0.5, random_state=0, tol=None, max_iter=50).fit(feature_rows(grains, features).T)
    zeros, ones = [0] * len(features), [1] * len(features)
    return (_svm("linear", features, zeros, ones, [fitted.coef_], [1], fitted.offset_[0]),)


def _enclose(grains: pd.DataFrame, features: tuple[str, ...]) -> Svm:
    examples, centre, scale = _examples(grains, features)
    fitted = OneClassSVM(gamma=1, nu=0.01).fit(_some((examples - centre) / scale))
    # The boundary hugs the examples, and new grains fall a little outside it: the more so, the fewer were clicked.
    slack = 0.65 * np.exp(-4 / np.sqrt(len(grains)))
    return _svm(
        "rbf", features, centre, scale, fitted.support_vectors_, fitted.dual_coef_[0], slack * fitted.offset_[0]
    )


def _separate(grains: pd.DataFrame, others: pd.DataFrame, features: tuple[str, ...]) -> Svm:
    examples, centre, scale = _examples(grains, features)
    good, bad = _some((examples - centre) / scale), _some((feature_rows(others, features).T - centre) / scale)
    fitted = SVC(gamma=1, C=10, class_weight={True: 1, False: np.sqrt(len(good) / len(bad))})
    fitted.fit(np.vstack([good, bad]), np.arange(len(good) + len(bad)) < len(good))
    # Counter-examples that look just like grains must not cost the grains themselves.
    margin = min(0.0, np.quantile(fitted.decision_function(good), 0.002) - 0.1)
    least = margin - fitted.intercept_[0]
    return _svm("rbf", features, centre, scale, fitted.support_vectors_, fitted.dual_coef_[0], least)


def _examples(grains: pd.DataFrame, features: tuple[str, ...]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The grains, with made-up merged pairs of them; and the centre and scale of the kernel's space."""
    real = feature_rows(grains, features).T.astype(float)
    low, centre, high = np.quantile(real, (0.1, 0.5, 0.9), axis=0)
    spread = np.maximum((high - low) / 2.56, [_LEAST_SPREAD[name] for name in features])
    random = np.random.default_rng(0)
    pairs = random.choice(real, max(len(real) // 2, 300))
    pairs += random.random(pairs.shape) * [_MERGED.get(name, 0) for name in features]
    for column, name in enumerate(features):
        if name in ("redness", "blueness"):  # what is brighter than the sensor can take turns white
            pairs[:, column] += 0.6 * random.random(len(pairs)) ** 2 * (1 / 3 - pairs[:, column])
    return np.vstack([real, pairs]), centre, 5 * spread


def _some(examples: np.ndarray) -> np.ndarray:
    """An SVM's time grows with the square of its examples, and more than these do not move it."""
    return np.random.default_rng(0).permutation(examples)[:_MOST_EXAMPLES]


def _svm(kernel: str, features: tuple[str, ...], *numbers: object) -> Svm:
    names = ("centre", "scale", "vectors", "weights", "least_score")
    parts = {name: np.asarray(part, float).tolist() for name, part in zip(names, numbers, strict=True)}
    return Svm.model_validate({"kernel": kernel, "features": features} | parts)
