"""Looks for edits in photos, and writes a verdict for each and a report that opens in a browser."""

import argparse
import runpy
import sys
from pathlib import Path

from forgery_core.runtime.resources import kept_to_the_end

with kept_to_the_end():
    from forgery_core.commands.outcome import counted
    from forgery_core.commands.search import Search
    from forgery_core.errors import UserError, errors_explained
    from forgery_core.runtime import compilation_cache
    from forgery_scan import models
    from forgery_scan.collection.job import MOST_MEGAPIXELS, Shard, merge, scan_files
    from forgery_scan.collection.output import INDEX, OutputFolder
    from forgery_scan.cues import CUES
    from forgery_scan.fusion import HEADS
    from forgery_scan.provenance import trust
    from forgery_scan.report import wording
    from forgery_scan.scanner import Scanner

SOME_FILES_FAILED = 3

_PORT = 8765
_EXIT_CODES = (
    "Exit codes: 0 every file was scanned, whatever its verdict; 1 the scan could not be done; 2 an unknown "
    "or missing flag; 3 it finished, but some files could not be read; 130 interrupted."
)


def main() -> None:
    with errors_explained():
        sys.exit(_run(_parse()))


def _parse() -> argparse.Namespace:
    def path(text: str) -> Path:
        return Path(text).expanduser()

    parser = argparse.ArgumentParser("forgery-scan", description=__doc__, epilog=_EXIT_CODES)
    add = parser.add_argument
    add("paths", nargs="*", type=path, metavar="PATH", help="photos, and folders to search at any depth")
    add("--out", type=path, metavar="DIR", help="where the results go; running again resumes")
    add("--cues", help=f"'all', or some of {','.join(CUES)} (default: those that have a say in the verdict)")
    add(
        "--localizer",
        default=HEADS[0],
        metavar="WEIGHTS",
        help="'research' (the default), 'commercial' (which has not seen CASIA), a weights file or a workdir",
    )
    add("--plugin", type=path, metavar="FILE.py", help="your code that registers the localizer's encoder")
    add("--fusion", type=path, metavar="FILE", help="from python -m forgery_scan.calibrate")
    add(
        "--workers",
        type=int,
        default=0,
        metavar="N",
        help="photos in flight (default: as cores and memory allow)",
    )
    add("--compare", type=path, metavar="ORIGINAL", help="show what changed since this suspected original")
    add("--compare-versions", action="store_true", help="compare the versions of each photo that has several")
    add(
        "--case",
        type=path,
        metavar="FILE.html",
        help="also write these photos' results as one printable file",
    )
    add("--prune", action="store_true", help="remove the results of files that are not among the PATHs")
    add("--shard", default="0/1", metavar="i/n", help="scan one of n parts; workers may share --out")
    add("--max-megapixels", type=float, default=MOST_MEGAPIXELS, metavar="N", help="default: %(default)s")
    add("--merge", action="store_true", help="the PATHs are other scans' outputs, to be joined in --out")
    add(
        "--models",
        type=path,
        metavar="DIR",
        help="use fetched models (default: $FORGERY_MODELS, else the hub)",
    )
    add(
        "--fetch-models",
        type=path,
        metavar="DIR",
        help="download the models for --models, 255 MB, with any other that --localizer runs on, and exit",
    )
    add(
        "--trust-list",
        type=path,
        metavar="FILE.pem",
        help="whose C2PA signatures to trust (default: the C2PA's list, once fetched)",
    )
    add("--fetch-trust-list", action="store_true", help="download the C2PA's trust list, and exit")
    add("--serve", action="store_true", help="serve a page to drop photos on, to this machine only")
    add("--port", type=int, metavar="N", help=f"for --serve; 0 takes any that is free (default: {_PORT})")
    add("--max-upload-mb", type=float, default=100, metavar="N", help="for --serve (default: %(default)s)")
    arguments = parser.parse_intermixed_args()
    fetches = arguments.fetch_models or arguments.fetch_trust_list
    if fetches and (arguments.paths or arguments.out):
        parser.error("--fetch-models and --fetch-trust-list only download. Scan afterwards.")
    if arguments.serve:
        if arguments.paths or arguments.merge or arguments.prune or arguments.shard != "0/1":
            parser.error(
                "--serve takes no PATH, --merge, --prune or --shard. Run that first, with this --out."
            )
        if not arguments.out:
            parser.error("--serve needs --out DIR, where the reports are kept.")
        if not 0 <= (arguments.port or 0) < 2**16 or not 0 < arguments.max_upload_mb <= 2000:
            parser.error("--port is from 0 to 65535, and --max-upload-mb above 0 and at most 2000.")
    elif arguments.port is not None:
        parser.error("--port needs --serve.")
    elif not fetches and not (arguments.paths and arguments.out):
        parser.error("name photos or folders, or --serve, and --out DIR")
    if arguments.workers < 0:
        parser.error("--workers must be 0 or more.")
    if arguments.prune and (arguments.merge or Shard.parse(arguments.shard).count > 1):
        parser.error("--prune needs a scan of the whole collection, without --merge or --shard.")
    if arguments.compare and arguments.compare_versions:
        parser.error("a photo is compared with one other. Choose --compare or --compare-versions.")
    if (arguments.compare or arguments.compare_versions or arguments.case) and (
        arguments.merge or not arguments.paths
    ):
        parser.error(
            "--compare, --compare-versions and --case need the photos. Those already scanned are skipped."
        )
    return arguments


def _run(arguments: argparse.Namespace) -> int:
    if arguments.fetch_models:
        models.fetch(arguments.fetch_models, arguments.localizer)
        try:
            trust.fetch(arguments.fetch_models)
        except UserError as error:  # It comes from another host, and a scan can do without it.
            print(error, file=sys.stderr)
        print(f"Fetched. Scan with --models {arguments.fetch_models}")
        return 0
    if arguments.fetch_trust_list:
        trust.fetch()
        print("Fetched. Scans now check signers against it.")
        return 0
    output = OutputFolder(arguments.out)
    if arguments.serve:
        return _serve(arguments)
    if arguments.merge:
        damaged, index = merge(arguments.paths, output)
        if damaged:
            print(f"Passed over {counted(damaged, 'damaged result')}. Scan again to mend.", file=sys.stderr)
        failed = damaged + sum(bool(row.error) for row in index.rows)
    else:
        search, shard = Search(arguments.paths, output.exclude), Shard.parse(arguments.shard)
        outcome, index = scan_files(
            _open_scanner(arguments),
            search,
            output,
            arguments.max_megapixels,
            shard=shard,
            workers=arguments.workers,
            prune=arguments.prune,
            original=arguments.compare,
            compare_versions=arguments.compare_versions,
            case=arguments.case,
        )
        print(outcome.summary(), file=sys.stderr)
        failed = outcome.failed
    counts = index.counts()
    print(*(f"{title}: {count}" for title, count in counts.items()), sep="\n")
    if wording.NO_VERDICT.title in counts:
        print(wording.NO_VERDICT.shows, wording.CALIBRATE)
    if arguments.case:
        print(f"Wrote {arguments.case}")
    print(f"Open {output.root / INDEX}")
    return SOME_FILES_FAILED if failed else 0


def _serve(arguments: argparse.Namespace) -> int:
    from forgery_scan.server import command, uploads

    with command.listen(_PORT if arguments.port is None else arguments.port) as listener:
        scanner = _open_scanner(arguments)
        with uploads.UploadQueue(
            scanner, arguments.out, arguments.max_megapixels, arguments.workers
        ) as queue:
            command.serve(listener, queue, arguments.max_upload_mb)
    return 0


def _open_scanner(arguments: argparse.Namespace) -> Scanner:
    compilation_cache.enable()
    if arguments.plugin:
        runpy.run_path(str(arguments.plugin))
    with kept_to_the_end():
        return Scanner.open(
            arguments.cues, arguments.localizer, arguments.models, arguments.fusion, arguments.trust_list
        )


if __name__ == "__main__":
    main()
