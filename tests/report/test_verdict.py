import numpy as np
import pytest

from monai_fmri.targets.results import Confounding, PermutationTest
from monai_fmri.targets.verdicts import verdict
from tests.studies import evaluation_of


@pytest.mark.parametrize(
    ("low", "p_value", "paths", "confounds", "words"),
    [
        (0.6, 0.01, "both", [], "better than chance"),
        (0.4, 0.01, "both", [], "mixed"),
        (0.6, 0.2, "both", [], "mixed"),
        (0.4, 0.2, "both", [], "do not clearly predict"),
        (0.4, 0.01, "ensemble", [], "do not clearly predict"),
        (0.6, 0.01, "both", ["motion"], "so does head motion alone"),
    ],
)
def test_the_verdict_claims_no_more_than_its_evidence(low, p_value, paths, confounds, words):
    test = PermutationTest("linear", "auc", 1.0 * (np.arange(100) < 100 * p_value))
    evaluation = evaluation_of(0.7, low, paths=paths, tests=[test], confounding=Confounding(confounds))
    assert words in verdict(evaluation, "response")
