"""From a `DataSpec` to the dataset that it names."""

from pathlib import Path

from forgery_core.errors import UserError
from forgery_data.generated import demo
from forgery_data.readers import coverage
from forgery_data.source import Source
from forgery_data.spec import ALL_TEST, DataSpec


def open_source(spec: DataSpec, manual_dir: Path) -> Source:
    if spec.name == "demo":
        source = demo.read(spec)
        source.remarks.notes.insert(0, demo.PROTOCOLS["default"])
        return source
    if spec.name != "coverage":
        raise UserError(f"There is no dataset {spec.name!r}.")
    catalog = coverage.read(manual_dir, spec.protocol)
    catalog.remarks.notes.insert(0, coverage.PROTOCOLS["default"])
    return catalog.all_in_test() if spec.protocol == ALL_TEST else catalog
