"""The audit as it is printed."""

from typing import Any

_LISTED = 12


def render(report: dict[str, Any]) -> str:
    leaks = report["leaks"]
    blocks = [
        [f"Audit of {report['dataset']}, protocol {report['protocol']}", *report["notes"]],
        _table(report["counts"]),
        [f"{count:>6}  {fact}" for fact, count in report["facts"].items()],
        *(
            _section(key.capitalize(), [f"{finding['file']}: {finding['reason']}" for finding in report[key]])
            for key in ("orphans", "repairs", "exclusions")
        ),
        _section(
            "Hosts in more than one split",
            [f"{host}: {', '.join(splits)}" for host, splits in leaks["shared_hosts"].items()],
        ),
        _section(
            "Identical files in more than one split",
            [
                " = ".join(f"{names[0]} ({split})" for split, names in copies.items())
                for copies in leaks["identical_files"]
            ],
        ),
    ]
    return "\n\n".join("\n".join(map(_printable, block)) for block in blocks if block)


def _table(counts: dict[str, dict[str, Any]]) -> list[str]:
    row = "{:<11}{:>7}{:>11}{:>7}{:>13}  {}".format
    lines = [row("split", "forged", "authentic", "hosts", "forged area", "kinds")]
    for split, count in counts.items():
        area = f"{count['mean_forged_area']:.1%}" if count["forged"] else "-"
        kinds = ", ".join(f"{number} {kind}" for kind, number in count["kinds"].items())
        lines.append(row(split, count["forged"], count["authentic"], count["hosts"], area, kinds).rstrip())
    return lines


def _section(heading: str, lines: list[str]) -> list[str]:
    rest = [f"and {len(lines) - _LISTED} more in audit.json"] if len(lines) > _LISTED else []
    return [f"{heading}: {len(lines)}", *(f"  {line}" for line in lines[:_LISTED] + rest)]


def _printable(line: str) -> str:
    """Keeps control characters in file names from acting on the terminal."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in line)
