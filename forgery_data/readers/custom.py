"""A user's own photos and masks."""

from pathlib import Path

from forgery_core.errors import UserError
from forgery_core.images import find_images
from forgery_data.catalog import Catalog, Entry
from forgery_data.inventory import findings_notes
from forgery_data.locations import locate
from forgery_data.mask_rules import MASK_FRAMES, UsersMask
from forgery_data.readers import custom_layouts
from forgery_data.readers.custom_layouts import Item
from forgery_data.source import Finding, Remarks, Split
from forgery_data.spec import ALL_TEST, DataSpec
from forgery_data.splits import side_by_chance, sides_by_count

PROTOCOLS = {"default": "Custom data: 70% train, 10% validation, 20% test."}

_VALIDATION, _TEST = 0.10, 0.20


def read(spec: DataSpec, manual_dir: Path) -> Catalog:
    if spec.masks_drawn not in MASK_FRAMES:
        raise UserError(
            f"--config.data.masks_drawn is {spec.masks_drawn!r}. Choose one of: {', '.join(MASK_FRAMES)}."
        )
    remarks = Remarks()
    items = _layout(spec, manual_dir, remarks.orphans)
    if spec.authentic:
        items = _with_authentic(items, _locate(spec, "authentic", manual_dir), remarks.orphans)
    if not any(item.mask for item in items):
        problem = "No photo with a mask was found. The mask of a.jpg is a.png, a_gt.png or a_mask.png."
        raise UserError(" ".join([problem, *findings_notes("Unpaired", remarks.orphans)]))

    side: dict[str, Split] = {} if spec.protocol == ALL_TEST else _sides(items)
    if side and not spec.imd2020:
        remarks.notes.append("Hosts are unknown, so forgeries of one photo may lie in different splits.")
    rule = UsersMask(spec.masks_drawn)
    entries = [
        Entry(item.name, item.image, item.mask, item.host, side.get(item.host, "test"), rule=rule)
        for item in items
    ]
    return Catalog(entries, remarks, blank_mask_is_authentic=True)


def _layout(spec: DataSpec, manual_dir: Path, orphans: list[Finding]) -> list[Item]:
    match [field for field in ("images", "masks", "benco", "imd2020") if getattr(spec, field)]:
        case ["images", "masks"]:
            images, masks = _locate(spec, "images", manual_dir), _locate(spec, "masks", manual_dir)
            return custom_layouts.from_folders(images, masks, orphans)
        case ["benco"]:
            benco = _locate(spec, "benco", manual_dir)
            reader = custom_layouts.from_benco_folder if benco.is_dir() else custom_layouts.from_benco_list
            return reader(benco, orphans)
        case ["imd2020"]:
            return custom_layouts.from_imd2020(_locate(spec, "imd2020", manual_dir), orphans)
        case given:
            raise UserError(
                "A custom dataset needs exactly one of: "
                "--config.data.images=DIR with --config.data.masks=DIR, "
                "--config.data.benco=JSON_OR_DIR, or --config.data.imd2020=DIR. "
                f"Given: {', '.join(given) or 'none'}."
            )


def _with_authentic(items: list[Item], folder: Path, orphans: list[Finding]) -> list[Item]:
    names = {photo: photo.relative_to(folder).as_posix() for photo in find_images(folder)}
    if not names:
        raise UserError(f"{folder} holds no photos. Correct --config.data.authentic or leave it out.")
    if clash := next((item for item in items if item.mask and item.image in names), None):
        raise UserError(
            f"{clash.name} has a mask but lies in {folder}. Give authentic photos a folder of their own."
        )
    # The folder may lie among the forgeries, where its photos were taken for orphans.
    inside = tuple(f"{folder.name}/{name}" for name in names.values())
    orphans[:] = [orphan for orphan in orphans if not orphan.file.endswith(inside)]
    authentic = [
        Item(f"authentic/{name}", photo, None, custom_layouts.host_of(name)) for photo, name in names.items()
    ]
    return [item for item in items if item.image not in names] + authentic


def _locate(spec: DataSpec, field: str, manual_dir: Path) -> Path:
    found = locate(field, getattr(spec, field), manual_dir)
    if field != "benco" and not found.is_dir():
        raise UserError(f"{found} is a file. --config.data.{field} must name a folder.")
    return found.resolve()


def _sides(items: list[Item]) -> dict[str, Split]:
    """Counts out the hosts of forgeries, so that even a small set has some in every split."""
    hosts = {item.host for item in items if item.mask}
    if len(hosts) < 3:
        raise UserError(
            f"Three splits need forgeries of at least 3 photos, and there are {len(hosts)}. "
            f"Add more, or pass --config.data.protocol={ALL_TEST} to evaluate on them all."
        )
    validation, test = (max(1, round(share * len(hosts))) for share in (_VALIDATION, _TEST))
    by_chance = {
        item.host: side_by_chance("custom", item.host, validation=_VALIDATION, test=_TEST) for item in items
    }
    return by_chance | sides_by_count("custom", hosts, validation=validation, test=test)
