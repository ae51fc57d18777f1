"""An experiment's way to being scored: train its model, classify its images, select some of them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from capsx.api.models import outline
from capsx.core import Architecture, CapsxError, Dataset, NotApplicable
from capsx.core.errors import WriteError, describe
from capsx.data.matching import for_model
from capsx.data.splits.sampling import subset
from capsx.runner.execute.classification import ModelPredictions
from capsx.runner.execute.lending import Lending
from capsx.runner.execute.measuring import MeasureAnalysis, MeasureModel, MeasureRouting
from capsx.runner.execute.selection import ScoredImages, choose_images, select_images
from capsx.runner.execute.stored_models import ModelFile, StoredModels
from capsx.runner.execute.tasks import Classify, Task, Train, Written
from capsx.runner.keys import annotations_key, data_key, stated_task, task_file
from capsx.runner.plan.experiments import PlannedExperiment
from capsx.runner.plan.mean_mask import MeanMask
from capsx.runner.plan.planning import Plan
from capsx.runner.plan.sources import FoldSource
from capsx.runner.results.manifest import FAILED, NOT_APPLICABLE, Experiment
from capsx.runner.results.measurements import COLUMNS, TREE_SCORES, Fields
from capsx.runner.results.routing import TREE_SCORE_IMAGES
from capsx.runner.results.store import Store
from capsx.training import checkpoint


@dataclass(frozen=True)
class Progress:
    """How far the stored work takes an experiment."""

    experiment: Experiment
    #: The kind of task that must end before more is known.
    needs: type[Train] | type[Classify] | None = None
    #: The images to score, once they are known.
    selection: ScoredImages | None = None
    classification: ModelPredictions | None = None


class Preparation:
    """Reads one experiment's stored work. It loads and hashes the model once, and writes nothing."""

    def __init__(
        self, plan: Plan, planned: PlannedExperiment, store: Store, stored_models: StoredModels
    ) -> None:
        self._stored_models = stored_models
        self._plan, self._planned, self._store = plan, planned, store
        self._model = planned.model
        experiment = planned.experiment
        self._retrain = plan.recomputes(
            experiment.model, experiment.architecture, experiment.router
        )
        #: Whether to disregard the stored classification and scores.
        self.rescore = self._retrain or experiment.dataset in plan.recompute
        #: Known once the images to score are, if the data set has masks.
        self.mean_mask: MeanMask | None = None
        #: Likewise, if an explainer borrows.
        self.lending: Lending | None = None

    def progress(self, just_ran: Task | None = None) -> Progress:
        """An error, such as an unreadable image, fails this experiment only."""
        experiment = self._planned.experiment
        try:
            experiment = self._with_unmet_needs(experiment)
            if experiment.trouble or self._planned.source.scored is None:
                return Progress(experiment)
            if self._planned.training:
                experiment = replace(experiment, why_retrained=self._model_file.why_retrained)
                if (self._retrain and just_ran is None) or not self._load_finished_model():
                    return _waiting_for(Train, experiment, just_ran)
                experiment = replace(experiment, checkpoint=self._model_file.file)
            experiment = self._with_model_facts(experiment)
            return self._with_classification(experiment, just_ran)
        except WriteError:
            raise
        except NotApplicable as error:
            return Progress(experiment.stopped(NOT_APPLICABLE, describe(error)))
        except Exception as error:
            return Progress(experiment.stopped(FAILED, describe(error)))

    def select(self, progress: Progress, right: Tensor, wrong: Tensor) -> Progress:
        """Go on from a classified experiment, with `right` to score and some of `wrong` to show."""
        assert progress.classification is not None
        found, seed = progress.classification, self._plan.grid.seed
        selection = select_images(self.data, found, right, wrong, self.model_key, seed)
        if any(item.entry.borrows_from for item in self._plan.explainers):
            self.lending = Lending.of(self.data, selection, found, seed)
        of_each_map, _ = found.maps_of(right)
        experiment = replace(
            self._with_mean_mask(progress.experiment, found.indices[right]),
            shards=[shard.key for shard in selection.shards],
            mistakes=selection.mistakes.key if selection.mistakes else None,
            lenders=self.lending.keys() if self.lending else {},
            examples=task_file("examples", selection.examples.tensors),
            routing=self._routing_file,
            analyses=self._analysis_files,
            answers=found.answers_file,
            indices=[] if self._planned.indices is None else found.indices[of_each_map].tolist(),
            group_ids=found.group_ids[of_each_map].tolist(),
        )
        return replace(progress, experiment=experiment, selection=selection)

    def task(self, kind: type[Train] | type[Classify]) -> Task:
        experiment, training = self._planned.experiment, self._planned.training
        if kind is Classify:
            return Classify(
                title=experiment.title,
                file=self._classification_file,
                model=self.model(),
                model_key=self.model_key,
                data=self.data,
                batch_size=self._plan.grid.batch_size,
            )
        assert training is not None and experiment.seed is not None
        file = self._model_file.file
        previous = None if self._retrain else self._store.content(file)
        return Train(
            title=experiment.title,
            file=file,
            stored={file: previous} if previous else {},
            training=training,
            seed=experiment.seed,
            code=self._model_file.code,
        )

    def measuring_tasks(self) -> Iterator[MeasureModel]:
        """Those of the tree scores and the analyses that are not yet stored."""
        title, grid = self._planned.experiment.title, self._plan.grid
        if not self._is_measured(self._routing_file, TREE_SCORES):
            yield MeasureRouting(
                title=title,
                file=self._routing_file,
                model=self.model(),
                model_key=self.model_key,
                data=subset(self.data, TREE_SCORE_IMAGES, grid.seed),
                batch_size=grid.batch_size,
            )
        for item in self._plan.analyses:
            label = item.entry.label
            file = self._analysis_files.get(label)
            if file and (self._plan.recomputes(label) or not self._is_measured(file, COLUMNS)):
                yield MeasureAnalysis(
                    title=f"{label} for {title}",
                    file=file,
                    model=self.model(),
                    model_key=self.model_key,
                    data=self.data,
                    batch_size=grid.batch_size,
                    analysis=item.spec,
                    seed=grid.seed,
                )

    def checkpoint_with_fold(self) -> Written | None:
        """A fold's checkpoint, unless it already records what it held out.

        This is no part of its training, since a model is used again when only those images change.
        """
        source, training = self._planned.source, self._planned.training
        if not isinstance(source, FoldSource) or training is None:
            return None
        record = source.record(training, self._planned.experiment.seed)
        if self.model().history.get("fold") == record:
            return None
        file = self._model_file.file
        model, _ = checkpoint.read(self._store.folder / file)  # as no task has touched it
        model.history["fold"] = record
        return file, checkpoint.to_bytes(model)

    def _is_measured(self, file: str, fields: Fields) -> bool:
        return self._store.record(file).settled(fields.outcome) and not self.rescore

    def model(self) -> Architecture:
        if not self._load_finished_model():
            raise CapsxError(f"{self._model_file.file} was lost during the run. Run it again.")
        assert self._model is not None
        return self._model

    @property
    def loaded_bytes(self) -> int:
        """The memory that `unload` would free."""
        if self._model is None or self._model is self._planned.model:
            return 0
        return sum(parameter.nbytes for parameter in self._model.parameters())

    def unload(self) -> None:
        """Drop a model that can be read from the run folder again. Its key is kept."""
        self._model = self._planned.model

    @cached_property
    def data(self) -> Dataset:
        """The images to classify and score, as the model takes them."""
        assert self._planned.data is not None
        return for_model(self._planned.data, self.model())

    @cached_property
    def _paths(self) -> list[str | None]:
        paths = map(self.data.path, range(len(self.data)))
        return [None if path is None else str(path) for path in paths]

    @cached_property
    def _model_file(self) -> ModelFile:
        return self._stored_models.find(self._planned)

    @cached_property
    def model_key(self) -> str:
        return self._plan.versions.of_model(self.model())

    @cached_property
    def _classification_file(self) -> str:
        return task_file(Classify.kind, self.model_key, data_key(self.data))

    @cached_property
    def _routing_file(self) -> str:
        sample = (self._classification_file, self._plan.grid.seed, TREE_SCORE_IMAGES)
        return task_file(MeasureRouting.kind, MeasureRouting.revision, sample)

    @cached_property
    def _analysis_files(self) -> dict[str, str]:
        """By label, for the analyses that can run."""
        entries = [item.entry for item in self._plan.analyses if not item.entry.trouble]
        if not entries:
            return {}
        inputs = (self._classification_file, annotations_key(self.data), self._plan.grid.seed)
        task = stated_task(self.data.task).items()
        return {
            entry.label: task_file(MeasureAnalysis.kind, entry.key, inputs, *task)
            for entry in entries
        }

    def _load_finished_model(self) -> bool:
        if self._model is None:
            stored = self._store.read(self._model_file.file, checkpoint.from_bytes)
            if stored is not None and stored[0].history["finished"]:
                self._model = stored[0]
        return self._model is not None

    def _with_unmet_needs(self, experiment: Experiment) -> Experiment:
        """A model's outline tells which cells do not apply, before it is trained."""
        model, training = self._model, self._planned.training
        if model is None and training:
            model = outline(training.blueprint)
        if model is None:
            return experiment
        return replace(experiment, unmet=self._plan.unmet_needs(model, self._planned.source))

    def _with_mean_mask(self, experiment: Experiment, scored: Tensor) -> Experiment:
        """Masks that cannot be averaged cost the experiment that control alone."""
        control = next((item.entry for item in self._plan.explainers if item.from_masks), None)
        if control is None or control.key in experiment.unmet:
            return experiment
        source, trained = self._planned.source, self._planned.training is not None
        try:
            self.mean_mask = source.mean_mask(self.data.preprocessing, scored, trained)
        except CapsxError as error:
            reason = f"{control.label}: {describe(error)}"
            return replace(experiment, unmet={**experiment.unmet, control.key: reason})
        return replace(experiment, mean_mask=self.mean_mask.key)

    def _with_model_facts(self, experiment: Experiment) -> Experiment:
        model = self.model()
        task = model.task.on_data(self.data.task) if self.data.labelled else model.task
        return replace(
            self._with_unmet_needs(experiment),
            classes=list(self.data.classes),
            top_k=self.data.top_k,
            stored_task=stated_task(task),
            parameters=sum(parameter.numel() for parameter in model.parameters()),
            training_seconds=model.history.get("seconds"),
        )

    def _with_classification(self, experiment: Experiment, just_ran: Task | None) -> Progress:
        classified = self._store.record(self._classification_file)
        if not classified.tensors or (self.rescore and not isinstance(just_ran, Classify)):
            return _waiting_for(Classify, experiment, just_ran)
        indices = self._planned.indices
        if indices is None:
            indices = torch.arange(len(self.data))
        found = ModelPredictions(
            indices=indices,
            group_ids=torch.from_numpy(self._planned.source.whole.group_ids)[indices],
            labels=self.data.labels if self.data.labelled else classified.tensors["predictions"],
            labelled=self.data.labelled,
            predictions=classified.tensors["predictions"],
            correct=classified.tensors["correct"],
            class_count=self.model().num_classes,
            task=experiment.task,
            scores=classified.tensors.get("scores"),
            paths=self._paths,
        )
        # An earlier capsx stored no scores. Its other work stands while they are added.
        needs = Classify if found.scores is None and not isinstance(just_ran, Classify) else None
        progress = Progress(found.describe(experiment), needs, classification=found)
        if experiment.fold is not None:
            return progress  # its images are chosen once every fold is classified
        if reason := found.why_nothing_is_scored:
            return Progress(progress.experiment.stopped(NOT_APPLICABLE, reason))
        return self.select(progress, *choose_images(found, self._plan.grid))


@dataclass(eq=False)
class TaskQueue:
    """The tasks of one experiment, or of one of its folds."""

    preparation: Preparation
    progress: Progress
    #: Its model is being trained, its images classified, or the maps that it lends made.
    waiting: bool = False
    scoring: Iterator[Task | None] | None = None
    empty: bool = False

    @property
    def done(self) -> bool:
        """A fold's queue is also empty while it waits for the other folds to be classified."""
        return self.empty and bool(self.progress.selection or self.progress.experiment.trouble)

    def fail(self, reason: str, status: str = FAILED) -> None:
        self.progress = Progress(self.progress.experiment.stopped(status, reason))


def _waiting_for(
    kind: type[Train] | type[Classify], experiment: Experiment, just_ran: Task | None
) -> Progress:
    if isinstance(just_ran, kind):  # to try again might never end
        raise CapsxError(f"{just_ran.file} was written, but cannot be read back.")
    return Progress(experiment, needs=kind)
