"""Trains, evaluates and runs MSED, or audits a dataset.

python -m msed_jax.main --config=configs/coverage.py[:small|:smoke] [--config.KEY=VALUE] [--mode=MODE]
"""

from forgery_core import runner
from msed_jax import modes

if __name__ == "__main__":
    runner.run(
        {"train": modes.train, "eval": modes.evaluate, "predict": modes.predict, "audit": modes.audit},
        "msed_jax",
    )
