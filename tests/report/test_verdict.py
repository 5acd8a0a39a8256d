import pytest

from monai_fmri.report.prognosis import verdict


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
    metrics = {"auc": 0.7, "auc_ci": [low, 0.9], "n_test": 50, "p_value": p_value, "p_value_of": "linear"}
    assert words in verdict(metrics | {"paths": paths, "confounded_by": confounds}, "response")
