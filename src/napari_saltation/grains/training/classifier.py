"""Fit the SVMs that tell grains from other candidates."""

import numpy as np
import pandas as pd
from scipy.spatial import KDTree
from sklearn.linear_model import SGDOneClassSVM
from sklearn.svm import SVC, OneClassSVM

from napari_saltation.grains.model import Svm, feature_rows
from napari_saltation.grains.rings import RINGS
from napari_saltation.grains.training.examples import Examples

_FEWEST_OTHERS = 3
_MOST_EXAMPLES = 3000  # An SVM's time grows with the square of its examples, and more than these do not move it.
_CLICK_WEIGHT = 5  # What the user saw counts for this many examples that were inferred.
_MADE_UP_SHARE = 0.03  # Made-up pairs weigh this share of the grains, so they decide only where nothing real lies.
_MOST_LOST = 0.05  # In clutter, up to this share of the examples of grains is hidden behind something else.
_LEAST_COMPANY, _COMPANY_REACH = 0.005, 0.7  # An inferred grain has this share of the others within so many kernels.

# The least spread that each feature is granted, however alike the clicked grains happen to be.
_LEAST_SPREAD = {
    "log_thickness": 0.07,
    "log_ridge": 0.2,
    "redness": 0.025,
    "blueness": 0.025,
    "log_length": 0.12,
    "log_area": 0.2,
    "log_snr": 0.3,
} | dict(zip(RINGS, 2 * (0.12, 0.05, 0.08), strict=True))
# How much more of each a pair that cannot be split may show. Clicks on a sparse clip include few such pairs.
_MERGED = {"log_thickness": 1.9, "log_ridge": 3, "log_length": 2, "log_area": 2.2, "log_snr": 2}
_MADE_UP_PAIRS, _SINGLE_SHARE = 300, 0.95


def fit_svms(candidates: pd.DataFrame, examples: Examples) -> tuple[Svm, ...]:
    """A boundary round the grains; and one between grains and other things, if any are known.

    People click the clear grains and still want the faint ones, so brightness counts only with counter-examples.
    """
    features = ("log_thickness", "log_ridge", *(("redness", "blueness") if "red" in candidates else ()))
    svms = [_enclose(candidates, examples, features)]
    if examples.others.sum() >= _FEWEST_OTHERS:
        brightness = ("log_snr",) if examples.marked.any() else ()
        svms.append(_separate(candidates, examples, (*features, "log_length", "log_area", *RINGS, *brightness)))
    return tuple(svms)


def fit_published_svm(grains: pd.DataFrame, features: tuple[str, ...]) -> tuple[Svm, ...]:
    """One half-space, on the raw measurements."""
    fitted = SGDOneClassSVM(nu=0.5, random_state=0, tol=None, max_iter=50).fit(feature_rows(grains, features).T)
    zeros, ones = [0] * len(features), [1] * len(features)
    return (_svm("linear", features, zeros, ones, [fitted.coef_], [1], fitted.offset_[0], 1),)


def _enclose(candidates: pd.DataFrame, examples: Examples, features: tuple[str, ...]) -> Svm:
    chosen = _some(np.flatnonzero(examples.plausible), _MOST_EXAMPLES // 3)
    real = feature_rows(candidates.iloc[chosen], features).T.astype(float)
    centre, scale = _kernel_space(real, features)
    # A trajectory may pass through something else for a frame, and that one example would let in all of its kind.
    company = KDTree(real / scale).query_ball_point(real / scale, _COMPANY_REACH, return_length=True)
    real = real[examples.clicked[chosen] | (company >= _LEAST_COMPANY * len(real))]
    pairs = _merged_pairs(real, features, max(len(real) // 2, _MADE_UP_PAIRS))
    fitted = OneClassSVM(gamma=1, nu=0.01).fit((np.vstack([real, pairs]) - centre) / scale)
    # The boundary hugs the examples, and new grains fall a little outside it: the more so, the fewer were clicked.
    least = 0.65 * np.exp(-4 / np.sqrt(examples.clicked.sum())) * fitted.offset_[0]
    return _svm("rbf", features, centre, scale, fitted.support_vectors_, fitted.dual_coef_[0], least, least)


def _separate(candidates: pd.DataFrame, examples: Examples, features: tuple[str, ...]) -> Svm:
    """The classes keep their true proportions, so the boundary lies where a candidate is as likely either."""
    rows, seen = feature_rows(candidates, features).T.astype(float), examples.clicked | examples.marked
    inferred = _some(np.flatnonzero((examples.grains | examples.others) & ~seen))
    chosen = np.r_[inferred, _some(np.flatnonzero(examples.clicked)), _some(np.flatnonzero(examples.marked))]
    is_grain, weight = examples.grains[chosen], np.where(seen[chosen], _CLICK_WEIGHT, 1.0)
    grains = rows[chosen[is_grain]]
    centre, scale = _kernel_space(grains, features)
    fitted = SVC(gamma=1, C=3).fit(
        (np.vstack([rows[chosen], _merged_pairs(grains, features, _MADE_UP_PAIRS)]) - centre) / scale,
        np.r_[is_grain, np.ones(_MADE_UP_PAIRS, bool)],
        np.r_[weight, np.full(_MADE_UP_PAIRS, _MADE_UP_SHARE * weight[is_grain].sum() / _MADE_UP_PAIRS)],
    )
    # Counter-examples that look just like grains must not cost the grains themselves.
    retreat = min(0.0, np.quantile(fitted.decision_function((grains - centre) / scale), _MOST_LOST))
    least = retreat - fitted.intercept_[0]
    return _svm("rbf", features, centre, scale, fitted.support_vectors_, fitted.dual_coef_[0], least, 1)


def _kernel_space(grains: np.ndarray, features: tuple[str, ...]) -> tuple[np.ndarray, np.ndarray]:
    """The centre of the grains, and five of their standard deviations."""
    low, centre, high = np.quantile(grains, (0.1, 0.5, 0.9), axis=0)
    return centre, 5 * np.maximum((high - low) / 2.56, [_LEAST_SPREAD[name] for name in features])


def _merged_pairs(grains: np.ndarray, features: tuple[str, ...], count: int) -> np.ndarray:
    random = np.random.default_rng(0)
    # The thickest examples are pairs already. Made thicker again, they would let in what is out of focus.
    thickness = grains[:, features.index("log_thickness")]
    pairs = random.choice(grains[thickness <= np.quantile(thickness, _SINGLE_SHARE)], count)
    pairs += random.random(pairs.shape) * np.log([_MERGED.get(name, 1) for name in features])
    for column, name in enumerate(features):
        if name in ("redness", "blueness"):  # What is brighter than the sensor can take turns white.
            pairs[:, column] += 0.6 * random.random(len(pairs)) ** 2 * (1 / 3 - pairs[:, column])
    return pairs


def _some(examples: np.ndarray, count: int = _MOST_EXAMPLES) -> np.ndarray:
    return np.random.default_rng(0).permutation(examples)[:count]


def _svm(kernel: str, features: tuple[str, ...], *numbers: object) -> Svm:
    names = ("centre", "scale", "vectors", "weights", "least_score", "margin")
    parts = {name: np.asarray(part, float).tolist() for name, part in zip(names, numbers, strict=True)}
    return Svm.model_validate({"kernel": kernel, "features": features} | parts)
