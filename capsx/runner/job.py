"""The tasks of one model on one data set: train it, classify the images, score the shards."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict

from torch import Tensor

from capsx.api.models import outline
from capsx.api.plugin_calls import unmet_need
from capsx.core import Architecture, CapsxError
from capsx.data.sampling import stratified_order
from capsx.data.views import for_model, masks_of
from capsx.runner.entries import Planned
from capsx.runner.grid import Grid
from capsx.runner.keys import data_key, key_of, model_key, plugin_key
from capsx.runner.manifest import NOT_APPLICABLE, OK, known_trouble, score_file
from capsx.runner.records import MAPS, Record
from capsx.runner.store import Store
from capsx.runner.subjects import Pairing
from capsx.runner.tasks import Score, Shard, Survey, Task, Train
from capsx.training import checkpoint

SHARD_SIZE = 32
GALLERY_SIZE = 4


class Job:
    """Fills in its subject as it goes. With `redo`, stored work of those names is not used."""

    def __init__(
        self,
        pairing: Pairing,
        grid: Grid,
        explainers: list[Planned],
        metrics: list[Planned],
        store: Store,
        redo: set[str],
    ) -> None:
        self.pairing, self.subject, self.grid = pairing, pairing.subject, grid
        self.explainers, self.metrics, self.store, self.redo = explainers, metrics, store, redo
        self.title = f"{self.subject.model} on {self.subject.dataset}"
        self.examples, self._data_key, self._model_key = Record(), "", ""
        names = {self.subject.model, self.subject.architecture, self.subject.router}
        self._retrain = bool(redo & {*names, *(name.partition(":")[0] for name in names)})
        self._rescore = self._retrain or self.subject.dataset in redo
        model = outline(pairing.training.blueprint) if pairing.training else pairing.model
        if model is not None:
            self._note_unmet_needs(model)

    def _note_unmet_needs(self, model: Architecture) -> None:
        data = self.pairing.source.scored
        at_hand = {"explainer"} | ({"masks"} if data and data.mask(0) is not None else set())
        for item in (*self.explainers, *self.metrics):
            if item.plugin is not None and (reason := unmet_need(item.plugin, model, at_hand)):
                self.subject.unmet[item.entry.key] = f"{item.entry.label}: {reason}"

    def look(self) -> None:
        """Fill in the subject from what is already stored, and keep no model in memory."""
        with suppress(CapsxError):  # such as an unreadable image, which the run itself records
            next(self.preparation(), None)
        vars(self).pop("_model", None)

    def preparation(self) -> Iterator[Task]:
        """Tasks that each must end before the next is asked for. Then the shards are known."""
        data = self.pairing.source.scored
        if self.subject.trouble or data is None:
            return
        model = self.pairing.model
        if model is None:
            task = self._training_task()
            if self._retrain or not self._trained_model(task.file):
                task.previous = None if self._retrain else self.store.content(task.file)
                yield task
            model, data = self._trained_model(task.file), self.pairing.source.for_training[1]
            if model is None or self.subject.trouble:
                return
            self.subject.checkpoint = task.file
        self._note_unmet_needs(model)
        self._model, self._data = model, for_model(data, model)
        self._model_key = self._model_key or model_key(model)  # as it was before any task ran
        self.subject.classes, self.subject.top_k = list(self._data.classes), data.top_k
        self.subject.parameters = sum(parameter.numel() for parameter in model.parameters())
        self.subject.training_seconds = model.history.get("seconds")

        self._data_key = self._data_key or data_key(self._data)
        file = f"tasks/{key_of('survey', self._model_key, self._data_key)}.safetensors"
        if self._rescore or not self.store.record(file).tensors:
            size = self.grid.batch_size
            yield Survey(title=self.title, file=file, model=model, data=self._data, batch_size=size)
        if (survey := self.store.record(file).tensors) and not self.subject.trouble:
            self._choose_images(survey["predictions"], survey["correct"])

    def _training_task(self) -> Train:
        training, source = self.pairing.training, self.pairing.source
        assert training is not None
        data, blueprint = source.for_training[0], training.blueprint
        sources = [plugin_key(kind, spec) for kind, spec in checkpoint.plugins_of(blueprint)]
        key = key_of(asdict(training), sources, source.training_key, data.preprocessing)
        return Train(
            title=self.title,
            file=f"models/{blueprint['architecture']}-{key}.safetensors",
            blueprint=blueprint,
            data=data,
            recipe=training.recipe,
            seed=training.seed,
        )

    def _trained_model(self, file: str) -> Architecture | None:
        model, _ = self.store.read(file, checkpoint.from_bytes) or (None, None)
        return model if model is not None and model.history["finished"] else None

    def _choose_images(self, predictions: Tensor, correct: Tensor) -> None:
        subject, labels = self.subject, self._data.labels
        subject.accuracy, subject.images = int(correct.sum()) / len(correct), len(correct)
        order = stratified_order(labels, self.grid.seed, balanced=True)
        chosen = order[correct[order]][: self.grid.images_per_cell]
        mistakes = order[~correct[order]][:GALLERY_SIZE]
        if len(chosen) == 0:
            subject.trouble = NOT_APPLICABLE, "the model classifies no image correctly"
            return
        self._groups = [(indices, labels[indices]) for indices in chosen.split(SHARD_SIZE)]
        subject.shards = [self._shard(*group).key for group in self._groups]
        if len(mistakes):
            self._groups.append((mistakes, predictions[mistakes]))
            subject.mistakes = self._shard(*self._groups[-1]).key
        for name, shown in (("correct", chosen[:GALLERY_SIZE]), ("mistakes", mistakes)):
            if len(shown):
                images, truth = self._data.batch(shown.tolist())
                self.examples.tensors |= {f"{name}/images": images, f"{name}/labels": truth}
        subject.examples = f"tasks/{key_of('examples', self.examples.tensors)}.safetensors"

    def _shard(self, indices: Tensor, targets: Tensor) -> Shard:
        images, masks = (
            self._data.batch(indices.tolist())[0],
            masks_of(self._data, indices.tolist()),
        )
        key = key_of(self._model_key, indices, images, targets, masks, self.grid.seed)
        return Shard(key, indices, images, targets, masks)

    def scoring(self) -> Iterator[Score]:
        """Tasks that may run in any order, made one at a time so that memory stays flat."""
        if not self.subject.shards:
            return
        for explainer in self.explainers:
            wanted = [
                m for m in self.metrics if not known_trouble(self.subject, explainer.entry, m.entry)
            ]
            keys = [*self.subject.shards, self.subject.mistakes]
            for key, group in zip(keys, self._groups if wanted else [], strict=False):
                assert key is not None
                metrics = [] if key == self.subject.mistakes else wanted
                file = score_file(key, explainer.entry)
                record = self._usable(self.store.record(file), explainer)
                needed = [MAPS, *(m.entry.key for m in metrics if record.status(MAPS) == OK)]
                if not all(map(record.settled, needed)):
                    yield Score(
                        title=f"{explainer.entry.label} for {self.title}",
                        file=file,
                        previous=record.to_bytes(),
                        model=self._model,
                        shard=self._shard(*group),
                        explainer=explainer.spec,
                        metrics={m.entry.key: (m.spec, m.entry.protocol) for m in metrics},
                        seed=self.grid.seed,
                        batch_size=self.grid.batch_size,
                    )
        del self._model

    def _usable(self, record: Record, explainer: Planned) -> Record:
        if self._rescore or self.redo & {explainer.entry.label, explainer.spec.name}:
            return Record()
        for metric in self.metrics:
            if self.redo & {metric.entry.label, metric.spec.name}:
                record.outcomes.pop(metric.entry.key, None)
        return record
