"""Keeps compiled programs between runs, so that only the first start waits for the compiler."""

import jax
import platformdirs

_MAX_BYTES = 2 * 2**30


def enable() -> None:
    """Uses the user's cache folder, unless `JAX_COMPILATION_CACHE_DIR` names another."""
    if jax.process_count() > 1 and jax.default_backend() == "cpu":
        # Only process 0 would find its program there, and then fail to talk to the others' fresh ones.
        jax.config.update("jax_enable_compilation_cache", False)
        return
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update(
            "jax_compilation_cache_dir", str(platformdirs.user_cache_path("forgery-jax") / "jax")
        )
        jax.config.update("jax_compilation_cache_max_size", _MAX_BYTES)
