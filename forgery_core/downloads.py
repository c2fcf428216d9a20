"""Published weights, fetched once. Both ways write to a temporary name, so a file that is there is whole."""

from pathlib import Path

import huggingface_hub
import platformdirs
import pooch

from forgery_core.errors import UserError


def from_hub(repository: str, otherwise: str) -> Path:
    """A Hugging Face repository's `model.safetensors`. `otherwise` tells the user what else to do."""
    try:
        return Path(huggingface_hub.hf_hub_download(repository, "model.safetensors"))
    except Exception as error:  # The errors of the hub's transports share no narrower type.
        raise UserError(
            f"Could not fetch {repository} from the Hugging Face hub ({type(error).__name__}). Run "
            f"`hf download {repository} model.safetensors` on a machine that reaches it and copy its cache "
            f"to {huggingface_hub.constants.HF_HUB_CACHE}, or {otherwise}."
        ) from error


def from_url(url: str, sha256: str) -> Path:
    """The hash is checked at every use, and a file that differs is fetched again."""
    path = platformdirs.user_cache_path("forgery-jax") / "weights" / url.rpartition("/")[2]
    try:
        pooch.retrieve(url, f"sha256:{sha256}", path.name, path.parent, progressbar=True)
    except (OSError, ValueError) as error:  # The latter is a wrong hash.
        cause = (
            "what arrived is not the published file" if type(error) is ValueError else type(error).__name__
        )
        raise UserError(
            f"Could not fetch {url} ({cause}). Download it on a machine that reaches it, and save it as "
            f"{path} or pass it as --weights. Its SHA-256 is {sha256}."
        ) from error
    return path
