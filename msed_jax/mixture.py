"""What an adapted encoder learns from: datasets, the generator's photos and their redrawn twins."""

import collections
import contextlib
import functools
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence

from forgery_core.images import ImageError
from forgery_core.localization import Example
from forgery_core.runtime import console
from forgery_data import fingerprints
from forgery_data.degradations import Photo
from forgery_data.generated import autoencoders, pool, stream, twins
from forgery_data.generated.originals import Original, find_originals, wild_originals
from forgery_data.locations import manual_root, prepared_root
from forgery_data.prepared import PreparedDataset, load
from forgery_data.readers import wild
from forgery_data.spec import DataSpec, SampleSpec
from msed_jax.validation import Sources


class Mixture:
    """Opening it prepares the datasets and photos. The twins, which take longest, wait for `stream`.

    Attributes:
        datasets: Those that it trains on, with the config's own last.
        identities: Of all the data, for the weights to record.
    """

    def __init__(
        self,
        dataset: PreparedDataset,
        samples: SampleSpec,
        generated: int,
        *,
        manual_dir: str | None,
        data_dir: str | None,
    ) -> None:
        self._samples, self._generated, self._data_dir = samples, generated, data_dir
        self._manual_root, self._pool, self.datasets = manual_root(manual_dir, data_dir), None, [dataset]
        if samples.wild and not samples.commercial and dataset.spec.name != "wild":
            edits = functools.partial(load, DataSpec("wild"), manual_dir=manual_dir, data_dir=data_dir)
            self.datasets.insert(0, fingerprints.same_everywhere(edits))
        self.identities = [each.identity for each in self.datasets]
        if generated:
            self._pool = fingerprints.same_everywhere(functools.partial(self._open_pool, dataset.spec))
            console.say(
                " ".join([f"Fresh samples are made from {len(self._pool.rows)} photos.", *self._pool.notes])
            )
            fingerprint = fingerprints.of_json([self._pool.fingerprint, stream.VERSION])
            self.identities.insert(0, {"name": "photos", "protocol": "default", "fingerprint": fingerprint})

    def stream(self, splits: Sequence[str], *, authentic: bool, views: int, size: int) -> stream.Stream:
        real = [each.split(*splits, authentic=authentic) for each in self.datasets[-1:]]
        for each in self.datasets[:-1]:
            real += [edits := each.split("train", authentic=authentic)]
            named = enumerate(edits.names())
            removals = edits.only(index for index, (name, forged) in named if forged and wild.removes(name))
            real += [removals] * self._samples.extra_removals
        wanted = {
            "sd": (self._samples.redrawn_by_sd, autoencoders.open_stable_diffusion),
            "flux": (
                self._samples.redrawn_by_flux,
                lambda: autoencoders.open_tiny_flux(wild.root(self._manual_root) / "taef2"),
            ),
        }
        redrawn = twins.fill(self._pool, prepared_root(self._data_dir), size, wanted) if self._pool else []
        return stream.Stream(real, views, size, self._generated, self._pool, redrawn)

    def sources(self, split: str) -> Sources:
        """Forged and unedited photos apart, each source thinned evenly to `samples.validated`."""
        places = collections.defaultdict(list)
        for each in reversed(self.datasets):
            examples = each.split(split if each is self.datasets[-1] else "validation")
            for index, (name, forged) in enumerate(examples.names()):
                source = wild.source_of(name) if each.spec.name == "wild" else each.spec.name
                places[source, not forged].append((examples, index))
        sources = {}
        for (source, unedited), members in sorted(places.items(), key=lambda item: item[0][1]):
            # Unedited photos have many sources, and are scored together.
            most = math.ceil(self._samples.validated / 4) if unedited else self._samples.validated
            kept = members[:: math.ceil(len(members) / most)]
            sources[f"unedited {source}" if unedited else source] = members[0][0].only(
                index for _, index in kept
            )
        return sources

    def _open_pool(self, spec: DataSpec) -> pool.Pool:
        originals: list[Original] = find_originals(spec.photos, spec.outlines, self._manual_root)
        if self._samples.wild:
            originals += wild_originals(self._manual_root, commercial=self._samples.commercial)
        examples: list[Sequence[Example]] = [each.split("validation", "test") for each in self.datasets]
        held_out = itertools.chain(
            (example.image for example in itertools.chain(*examples)),
            _readable(original for original in originals if original.split != "train"),
        )
        training = [original for original in originals if original.split == "train"]
        return pool.prepare(training, self._data_dir).without(held_out)


def _readable(originals: Iterable[Original]) -> Iterator[Photo]:
    """A damaged photo scores nothing, so its look-alikes need not be kept from training."""
    for original in originals:
        with contextlib.suppress(ImageError):
            yield original.read()
