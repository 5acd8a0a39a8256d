import numpy as np
import pytest
import sklearn
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.model_selection import GroupKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer
from sklearn.utils.estimator_checks import check_estimator

from monai_fmri.estimators import PatternClassifier


@pytest.mark.filterwarnings("ignore")
def test_scikit_learns_own_checks_pass():
    results = check_estimator(PatternClassifier(), on_fail=None)
    assert len(results) > 40 and not [
        (one["check_name"], one["exception"]) for one in results if one["status"] == "failed"
    ]


def test_it_decodes_as_well_as_shrinkage_lda_in_a_pipeline_with_groups():
    random, y, groups = np.random.default_rng(0), np.array(["a", "b", "c"] * 40), np.arange(120) // 6
    X = random.normal(size=(120, 200)) + random.normal(size=(120, 3)) @ random.normal(size=(3, 200))
    X[:, :30] += 0.6 * random.normal(size=(3, 30))[np.arange(120) % 3]
    peer = cross_val_score(LinearDiscriminantAnalysis("lsqr", "auto"), X, y, groups=groups, cv=GroupKFold(4)).mean()
    with sklearn.config_context(enable_metadata_routing=True):
        model = make_pipeline(Normalizer(), PatternClassifier().set_fit_request(groups=True))
        ours = cross_val_score(model, X, y, params={"groups": groups}, cv=GroupKFold(4)).mean()
    assert ours >= max(peer - 0.02, 0.7)


def test_groups_keep_it_from_trusting_what_only_tells_groups_apart():
    random, groups = np.random.default_rng(0), np.arange(160) // 8
    X, y = random.normal(size=(20, 100))[groups] + 0.3 * random.normal(size=(160, 100)), groups % 2
    new = random.normal(size=(200, 100))
    sureness = [PatternClassifier().fit(X, y, given).predict_proba(new).max(axis=1).mean() for given in (groups, None)]
    assert sureness[0] < 0.75 < sureness[1]
