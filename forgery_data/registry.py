"""From a `DataSpec` to the dataset that it names."""

from pathlib import Path

from forgery_core.errors import UserError
from forgery_data.generated import demo, from_photos
from forgery_data.readers import casia, columbia, coverage, custom, nist16
from forgery_data.source import Source
from forgery_data.spec import ALL_TEST, DataSpec

_DOWNLOAD_READERS = {
    "casia": casia.read_both,
    "casia1": casia.read_v1,
    "columbia": columbia.read,
    "coverage": coverage.read,
    "nist16": nist16.read,
}
# For each dataset, its protocols and the note that each puts on results.
_PROTOCOLS = {
    "casia": casia.PROTOCOLS_BOTH,
    "casia1": casia.PROTOCOLS_V1,
    "columbia": columbia.PROTOCOLS,
    "coverage": coverage.PROTOCOLS,
    "custom": custom.PROTOCOLS,
    "demo": demo.PROTOCOLS,
    "generated": from_photos.PROTOCOLS,
    "nist16": nist16.PROTOCOLS,
}
_CUSTOM_LOCATIONS = ("images", "masks", "benco", "imd2020", "authentic")


def open_source(spec: DataSpec, manual_dir: Path) -> Source:
    """Finds, pairs and splits a dataset's files."""
    protocol_note = _protocol_note(spec)
    if spec.name != "custom" and (unused := [field for field in _CUSTOM_LOCATIONS if getattr(spec, field)]):
        raise UserError(
            f"--config.data.{unused[0]} is for your own data, but the dataset is {spec.name!r}. "
            "Add --config.data.name=custom, or give a download's place with --manual_dir."
        )
    try:
        source = _read(spec, manual_dir)
    except OSError as error:
        raise UserError(
            f"The dataset cannot be read: {error}. Check the path and its permissions."
        ) from error
    source.remarks.notes.insert(0, protocol_note)
    return source


def _read(spec: DataSpec, manual_dir: Path) -> Source:
    if spec.name == "demo":
        return demo.read(spec)
    if spec.name == "generated":
        return from_photos.read(spec, manual_dir)
    if spec.name == "custom":
        return custom.read(spec, manual_dir)
    catalog = _DOWNLOAD_READERS[spec.name](manual_dir, spec.protocol)
    return catalog.all_in_test() if spec.protocol == ALL_TEST else catalog


def _protocol_note(spec: DataSpec) -> str:
    if spec.name not in _PROTOCOLS:
        raise UserError(
            f"There is no dataset {spec.name!r}. Set --config.data.name to one of: {', '.join(_PROTOCOLS)}."
        )
    notes = _PROTOCOLS[spec.name] | {
        ALL_TEST: f"Every photo of the {spec.name} dataset is in the test split."
    }
    if spec.protocol not in notes:
        raise UserError(
            f"{spec.name} has no protocol {spec.protocol!r}. "
            f"Set --config.data.protocol to one of: {', '.join(notes)}."
        )
    return notes[spec.protocol]
