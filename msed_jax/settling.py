"""Fits a config to its encoder, the starting weights and any run that is being resumed."""

from collections.abc import Mapping
from typing import Any

from forgery_core import configs
from forgery_core.commands.driver import Driver, within
from forgery_core.errors import UserError, require_at_least
from forgery_core.runtime import cluster
from forgery_core.training import workdir
from forgery_core.weights import Weights
from forgery_data.registry import refuse_unread
from msed_jax import recipes
from msed_jax.encoders import encoder_named
from msed_jax.encoders.adapted import AdaptedEncoder
from msed_jax.encoders.frozen import FrozenEncoder
from msed_jax.encoders.noise import require_whole_patches

# Where the frozen head's variants differ from those that now have their names.
_OF_A_FROZEN_RUN = {*recipes.FROZEN_HEAD, "train.scaled_warmup_epochs", "data.count"}
# Fine-tuning needs no other dataset, and FLUX's autoencoder lies in the wild set.
_ALONE: dict[str, Any] = {"generated": 0, "samples.wild": False, "samples.redrawn_by_flux": 0}


def settle(driver: Driver, start: Weights | None) -> None:
    """Changes the driver's config in place, but for what its flags name. Raises if they do not fit."""
    config, asked, name = driver.config, driver.options.overrides, driver.config.model.backbone
    recorded = cluster.on_lead(lambda: workdir.recorded_config(driver.options.workdir)) or {}
    if not recorded:  # A begun run must be able to repeat its flags.
        generates = asked.get("generated", not start and config.get("generated"))
        read = {"data.photos", "data.outlines"} if generates else set()
        refuse_unread(config.data.name, asked.keys() - read)
    if "samples" in config:
        _serve_a_frozen_head(driver, start, recorded)
    encoder = encoder_named(name, config.model.rank)
    if ignored := [key for key in asked if within(key, encoder.ignores)]:
        raise UserError(f"--config.{ignored[0]} has no effect on the encoder {name}. Drop it.")
    # Runs that began when the paper's recipe stretched its photos go on that way.
    if (recorded.get("framing.mode"), config.framing.mode) == ("resize", "fit"):
        _fill_in(driver, {"framing.mode": "resize"})
    if encoder in (FrozenEncoder, AdaptedEncoder):
        _settle_on_dinov2(driver, start, recorded)
    elif "augment" not in config:
        raise UserError(f"This config is for a DINOv2. Train {name} with configs/custom.py.")


def _serve_a_frozen_head(driver: Driver, start: Weights | None, recorded: Mapping[str, Any]) -> None:
    """The adapted encoder's config trains a frozen head too, with that head's own settings."""
    had_no_adapters = "views" in recorded and not recorded.get("model.rank")
    resumes = had_no_adapters and "model.rank" not in driver.options.overrides
    if resumes or not driver.config.model.rank:
        own = {key: value for key, value in recipes.FROZEN_HEAD.items() if not start or key != "model.width"}
        begun = {key: recorded[key] for key in recorded.keys() & _OF_A_FROZEN_RUN if resumes}
        _fill_in(driver, {**own, **begun, "model.rank": 0})


def _settle_on_dinov2(driver: Driver, start: Weights | None, recorded: Mapping[str, Any]) -> None:
    config, adapted = driver.config, driver.config.model.rank > 0
    if adapted and "samples" not in config:  # Its rates would spoil the adapters.
        raise UserError(
            "This config is not for a DINOv2 with adapters. Use --config=configs/localizer.py, and add "
            "--config.freeze_adapters to train only the layers on top."
        )
    if start:
        driver.inherit("framing", start.description["framing"])
        usual = _ALONE | recipes.FINE_TUNING if adapted else _ALONE
        _fill_in(driver, {key: recorded.get(key, value) for key, value in usual.items()})
    elif "views" not in config:
        raise UserError("A head on DINOv2 is trained with configs/localizer.py. Set its --config.data.name.")
    if config.framing.mode not in ("resize", "zoom"):
        raise UserError("A head on DINOv2 is trained with framing.mode=resize or zoom.")
    require_whole_patches("framing.size", config.framing.size)
    require_at_least("views", config.get("views", recipes.VIEWS), 1)
    require_at_least("generated", config.get("generated", 0), 0)


def _fill_in(driver: Driver, values: Mapping[str, Any]) -> None:
    """Sets those of the keys that the config has and no flag names."""
    keys = configs.flatten(driver.config).keys() - driver.options.overrides.keys()
    driver.config.update_from_flattened_dict({key: values[key] for key in keys & values.keys()})
