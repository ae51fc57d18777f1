"""The training loop, in stretches between which it can be stored and taken up again."""

import copy
import dataclasses
import math
import time
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from capsx.core import Architecture, CapsxError, Dataset
from capsx.core.origins import plugins_sentence
from capsx.core.seeds import derive_seed
from capsx.data.splits.copies_elsewhere import signatures_of_copies
from capsx.data.splits.sampling import shuffled_order
from capsx.data.splits.seen import is_known_again, with_images, with_signatures
from capsx.drawing.words import listed
from capsx.runtime.modes import in_mode
from capsx.training.augment import parse_augmentations
from capsx.training.fixed_features import frozen_part
from capsx.training.gradients import Gradients
from capsx.training.images import TrainingBatch, TrainingImages, balanced_order
from capsx.training.optimiser import Optimiser
from capsx.training.recipes import UNRECORDED_SETTINGS, Recipe
from capsx.training.validation import BestEpoch, Validation, changing_state, rewind

#: The longest stretch, and so the most work that an interruption can cost.
STRETCH_SECONDS = 60.0
#: Storing more weights than this may take as long as a short epoch, so epochs are then joined
#: until a stretch has lasted a quarter of its limit.
LARGE_MODEL_BYTES = 2**24
#: Reading a loss makes the host wait for a GPU, so those of this many steps are read together.
STEPS_PER_CHECK = 50


class DifferentRun(CapsxError):
    """What is stored belongs to another training than the one that is to be resumed."""

    @classmethod
    def because(cls, reason: str) -> "DifferentRun":
        return cls(
            f"Cannot resume a different run: {reason}. Repeat the first command, or start anew "
            "without resume=True."
        )


class Diverged(CapsxError):
    """The loss or the weights stopped being finite."""


class Trainer:
    """Trains a model in place, and keeps its position in `model.history`.

    Order, augmentation and the learning rate are functions of the seed and the step, so a run
    that was stopped and resumed equals an unbroken one.
    """

    def __init__(
        self,
        model: Architecture,
        data: Dataset,
        validation: Dataset | None,
        recipe: Recipe,
        seed: int,
    ) -> None:
        self.model, self.recipe, self.seed = model, recipe, seed
        self.training_images = training_images = TrainingImages(data)
        self._validation_data = validation
        self._validation: Validation | None = None
        self._chosen_on_validation = recipe.chosen_on_validation(data.task)
        self._best = BestEpoch(model)
        self.steps_per_epoch = math.ceil(len(training_images) / recipe.batch_size)
        self.joint_steps = recipe.epochs * self.steps_per_epoch
        self.total_steps = self.joint_steps + recipe.decoder_epochs * self.steps_per_epoch
        self.settings = {
            **dataclasses.asdict(recipe),
            "seed": seed,
            "images": len(training_images),
            "data_fingerprint": training_images.fingerprint,
        }
        self._gradients = Gradients(model, training_images, recipe)
        #: For each step since the last check: its number of images, and its loss and hits.
        self._unchecked: list[tuple[int, Tensor]] = []
        self._optimiser: Optimiser | None = None

    def start(self) -> None:
        """Begin a new run from the model's present weights."""
        data, earlier = self.training_images.data, self.model.history
        # Weights that came by `load_state_dict` have no history, but bring their baseline.
        was_trained = bool(earlier) or bool(self.model.baseline.any())
        if self.recipe.epochs or not was_trained:
            self.model.task = data.task.for_model(len(data.classes))
        else:  # the scores stay as they are, and so does the decision
            self.model.task = self.model.task.on_data(data.task)
        self.model.classes, self.model.preprocessing = list(data.classes), data.preprocessing
        if self.recipe.epochs:
            self.model.baseline = self.training_images.mean_colour.to(self.model.baseline)
        if self.recipe.standardise and self.model.input_statistics is None:
            statistics = [self.training_images.mean_colour, self.training_images.std]
            self.model.input_statistics = torch.stack(statistics).to(self.model.baseline)
        self.model.loaded_from = None
        self.model.history = {
            "dataset": data.name,
            "settings": self.settings,
            "bf16": self._gradients.bf16,
            "finished": False,
            "step": 0,
            "seconds": 0.0,
            "totals": [0.0, 0.0],
            "epochs": [],
            **({"earlier": earlier} if earlier else {}),
        }
        self._prepare_validation()
        if self._validation and self._chosen_on_validation:
            self.model.history["validation_fingerprint"] = self._validation.fingerprint
        self._record_seen_images(was_trained)
        self._compute_fixed_features()

    def resume(self, optimiser_state: Mapping[str, Tensor]) -> None:
        """Go on from where `model.history` stands."""
        before = {**UNRECORDED_SETTINGS, **self.model.history.get("settings", {})}
        changed = [key for key, value in self.settings.items() if before.get(key) != value]
        if changed:
            told = listed(
                f"{key} was {before.get(key)} and is {self.settings[key]}" for key in changed
            )
            raise DifferentRun.because(told)
        own, given, classes = self.model.task, self.training_images.data.task, self.model.classes
        if own.name != given.name:
            raise DifferentRun.because(f"its task was {own} and is {given}")
        if own.grades(classes) != given.grades(self.training_images.data.classes):
            raise DifferentRun.because("its classes had another order")
        self._prepare_validation()
        chosen_on = self.model.history.get("validation_fingerprint")
        if chosen_on and self._validation and chosen_on != self._validation.fingerprint:
            raise DifferentRun.because(
                f"it chooses {self._chosen_on_validation} on other validation images"
            )
        if moments := self._best.take_from(optimiser_state):
            self.optimiser.load_named_state(moments)
        if self.model.seen_images is None:
            self._record_seen_images(was_trained="earlier" in self.model.history)
        else:  # the same images may have been given groups since
            images = self.training_images
            self.model.seen_images = with_images(
                self.model.seen_images, images.data, images.signatures
            )
        if not self.finished:
            self._compute_fixed_features()

    def _record_seen_images(self, was_trained: bool) -> None:
        """Validation images count only if they choose something: the epoch, or thresholds."""
        earlier, images = self.model.seen_images, self.training_images
        record = with_images(earlier, images.data, images.signatures)
        record = with_signatures(record, signatures_of_copies(images.data, self._validation_data))
        if self._validation and self._chosen_on_validation:
            record = with_images(record, self._validation.data)
        if (was_trained and earlier is None) or not is_known_again(record, images.data):
            record = dataclasses.replace(record, is_complete=False)
        self.model.seen_images = record

    def _prepare_validation(self) -> None:
        """The model must have its classes and preprocessing by now."""
        if self._validation_data is not None:
            self._validation = Validation(self.model, self._validation_data)

    def _compute_fixed_features(self) -> None:
        if parse_augmentations(self.recipe.augment):
            return
        count = len(self.training_images) + len(self._validation_data or ())
        if frozen := frozen_part(self.model, count):
            self._gradients.features = frozen.features(self.training_images)
            if self._validation:
                self._validation.use_features_of(frozen)

    @property
    def step(self) -> int:
        return self.model.history["step"]

    @property
    def finished(self) -> bool:
        return self.step >= self.total_steps

    @property
    def decoder_only(self) -> bool:
        return self.step >= self.joint_steps

    @property
    def optimiser(self) -> Optimiser:
        if self._optimiser is None:
            trained = self.model.decoder if self.decoder_only else self.model
            assert trained is not None
            self._optimiser = Optimiser(self.model, trained, self.recipe.weight_decay)
        return self._optimiser

    def optimiser_state(self) -> dict[str, Tensor]:
        """What resuming needs besides the model: Adam's moments, and the best epoch's weights."""
        moments = self._optimiser.named_state() if self._optimiser else {}
        return moments | self._best.named_state()

    def advance(self, on_step: Callable[[int, str], None] = lambda step, note: None) -> None:
        """Train until the model is worth storing: for an epoch, or as many as fit a stretch.

        The first epoch stands alone, so that a checkpoint that cannot be written is noticed early.
        """
        started = time.perf_counter()
        is_large = sum(each.nbytes for each in self.model.parameters()) > LARGE_MODEL_BYTES
        shortest = STRETCH_SECONDS / 4 if is_large and self.step else 0.0
        while True:
            self._advance_in_epoch(started + STRETCH_SECONDS, on_step)
            if self.finished or time.perf_counter() >= started + shortest:
                return

    def _advance_in_epoch(self, end: float, on_step: Callable[[int, str], None]) -> None:
        """Train to the end of the epoch, or until the time `end`. If that diverges, undo it."""
        last_good = copy.deepcopy((changing_state(self.model), self.model.history))
        history, started = self.model.history, time.perf_counter()
        epoch = self.step // self.steps_per_epoch + 1
        try:
            self._train_stretch(epoch, end, on_step)
            trained = (each for each in self.model.parameters() if each.requires_grad)
            if not torch.stack([each.isfinite().all() for each in trained]).all():
                raise Diverged(f"The weights became NaN or infinite in epoch {epoch}.")
        except Diverged as error:
            rewind(self.model, last_good[0])
            self.model.history = last_good[1]
            raise Diverged(f"{error}{plugins_sentence(self.model)}") from None
        finally:
            self.model.zero_grad()
        history["seconds"] += time.perf_counter() - started
        if self.step % self.steps_per_epoch == 0:
            self._close_epoch(epoch)

    def _train_stretch(self, epoch: int, end: float, on_step: Callable[[int, str], None]) -> None:
        seed = derive_seed("order", self.seed, epoch - 1)
        if self.recipe.balance and not self.decoder_only:
            present = self.model.task.present(self.training_images.labels, self.model.num_classes)
            order = balanced_order(present, seed)
        else:
            order = shuffled_order(len(self.training_images), seed)
        remaining = order.split(self.recipe.batch_size)[self.step % self.steps_per_epoch :]
        steps_per_check = 1 if self.model.device.type == "cpu" else STEPS_PER_CHECK
        note = f"epoch {epoch}"
        with (
            in_mode(self.model, training=True),
            torch.enable_grad(),
            self.training_images.batches(remaining) as batches,
        ):
            try:
                for batch in batches:
                    self._take_step(batch)
                    if len(self._unchecked) >= steps_per_check:
                        note = f"epoch {epoch}, loss {self._check_losses(epoch):.4f}"
                    on_step(self.step, note)
                    if time.perf_counter() > end:
                        break
            finally:  # after an error too, whose cause may be a NaN that has not been seen yet
                if self._unchecked:
                    self._check_losses(epoch)

    def _take_step(self, batch: TrainingBatch) -> None:
        progress = None if self.decoder_only else self.step / self.joint_steps
        totals = self._gradients.fill(batch, derive_seed("step", self.seed, self.step), progress)
        step, epochs = self.step, self.recipe.epochs
        if self.decoder_only:
            step, epochs = step - self.joint_steps, self.recipe.decoder_epochs
        self.optimiser.step(self.recipe.rate(step, self.steps_per_epoch, epochs))
        self._unchecked.append((len(batch.indices), totals))
        self.model.history["step"] += 1

    def _check_losses(self, epoch: int) -> float:
        """Add the unchecked steps to the epoch's totals, and return the last one's loss.

        They are added one at a time, so the sum does not depend on when they are read.
        """
        counts, totals = zip(*self._unchecked, strict=True)
        self._unchecked = []
        history, first_step = self.model.history, self.step - len(counts) + 1
        for index, (loss, hits) in enumerate(torch.stack(totals).tolist()):
            if not math.isfinite(loss):
                raise Diverged(
                    f"The loss became NaN or infinite at step {first_step + index}, epoch {epoch}."
                )
            total_loss, total_hits = history["totals"]
            history["totals"] = [total_loss + loss * counts[index], total_hits + hits]
        return loss

    def _close_epoch(self, epoch: int) -> None:
        history = self.model.history
        loss, accuracy = (total / len(self.training_images) for total in history["totals"])
        row: dict[str, Any] = {"epoch": epoch, "phase": "decoder", "loss": loss}
        if epoch <= self.recipe.epochs:
            row |= {"phase": "joint", "accuracy": accuracy}
            if self._validation is not None:
                measured = self._validation.validate()
                row |= {f"validation_{name}": value for name, value in measured.items()}
        history["epochs"].append(row)
        if self.recipe.keep_best and epoch <= self.recipe.epochs:
            self._best.consider_last_epoch()
            if epoch == self.recipe.epochs:
                self._best.restore()
        if epoch == self.recipe.epochs and self._validation is not None:
            self._validation.fit_decision()
        history["totals"], history["finished"] = [0.0, 0.0], self.finished
        if self.step in (self.joint_steps, self.total_steps):
            self._optimiser = None
