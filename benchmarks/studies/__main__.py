import argparse
import json
import logging

from benchmarks.studies import (
    accuracy,
    error_rates,
    feeding,
    gpu,
    interfaces,
    nulls,
    outcomes,
    real,
    resources,
    restarts,
    slurm,
)

STUDIES = {
    "real": real.real,
    "errors": accuracy.errors,
    "transfer": accuracy.transfer,
    "nulls": nulls.nulls,
    "prognosis_null": lambda: error_rates.over_cohorts(error_rates.prognosis_null, 80),
    "decoding_coverage": lambda: error_rates.over_cohorts(error_rates.decoding_cohort, 30),
    "shuffled_outcomes": outcomes.shuffled_outcomes,
    "outcome_coverage": outcomes.outcome_coverage,
    "many_subjects": outcomes.many_subjects,
    "slurm": slurm.slurm,
    "gpu": gpu.gpu,
    "commands": resources.commands,
    "interfaces": interfaces.interfaces,
    "overlays": resources.overlays,
    "feeding": feeding.feeding,
    "listing": resources.listing,
    "memory": resources.memory,
    "paper_sizes": resources.paper_sizes,
    "restarts": restarts.restarts,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.studies")
    parser.add_argument("name", choices=STUDIES)
    parser.add_argument(
        "arguments",
        nargs="*",
        help="see docs/benchmarks.md and docs/evaluation.md",
    )
    options = parser.parse_args()
    logging.disable(logging.INFO)
    print(json.dumps(STUDIES[options.name](*options.arguments), indent=2))
