"""python -m benchmarks.nilearn_peer FOLDER RESULT: smoothed block means into nilearn's ridge `Decoder`.

It gets its quickest ordinary form: runs are cleaned in parallel, only the block means are smoothed, and the decoder
has two inner folds in place of ten.
"""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from nilearn import decoding, image, maskers, masking
from sklearn.model_selection import GroupKFold


def block_means(path, mask):
    events = pd.read_csv(str(path).replace("bold.nii.gz", "events.tsv"), sep="\t")
    confounds = pd.read_csv(str(path).replace("bold.nii.gz", "desc-confounds_timeseries.tsv"), sep="\t")
    masker = maskers.NiftiMasker(mask, detrend=True, standardize="zscore_sample", dtype="float32", reports=False)
    series = masker.fit_transform(path, confounds=confounds)
    since = 2.0 * np.arange(len(series))[:, None] - events.onset.to_numpy() - 4
    inside = (since >= 0) & (since < events.duration.to_numpy() + 2)
    return (inside / inside.sum(axis=0)).T.astype(np.float32) @ series, events.trial_type


def main(folder, result):
    paths = sorted(Path(folder).glob("sub-*/func/*_bold.nii.gz"))
    mask = image.math_img("first > 0", first=image.index_img(paths[0], 0))
    means, labels = zip(*Parallel(-1)(delayed(block_means)(path, mask) for path in paths), strict=True)
    groups = np.repeat([path.parts[-3] for path in paths], list(map(len, labels)))
    decoder = decoding.Decoder(
        "ridge_classifier", mask=mask, smoothing_fwhm=8, standardize="zscore_sample", cv=GroupKFold(2), n_jobs=-1
    )
    maps, labels, errors = masking.unmask(np.concatenate(means), mask), np.concatenate(labels), 0
    for train, test in GroupKFold(4).split(labels, groups=groups):
        decoder.fit(image.index_img(maps, train), labels[train], groups=groups[train])
        errors += int((decoder.predict(image.index_img(maps, test)) != labels[test]).sum())
    Path(result).write_text(json.dumps({"accuracy": 1 - errors / len(labels), "n_test": len(labels)}))


if __name__ == "__main__":
    main(*sys.argv[1:])
