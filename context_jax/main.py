"""Trains, evaluates and runs a context scorer.

python -m context_jax.main --config=configs/{cl_cnn,context}.py [--config.KEY=VALUE] [--mode=MODE]
"""

from context_jax import modes
from forgery_core import runner

if __name__ == "__main__":
    runner.run(
        {
            "train": modes.train,
            "eval": modes.evaluate,
            "predict": modes.predict,
            "benchmark": modes.benchmark,
            "paste": modes.paste,
        },
        "context_jax",
    )
