"""The training loop, in stretches between which it can be stored and taken up again."""

import copy
import dataclasses
import math
import time
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from capsx.api.plugin_calls import checked_scores
from capsx.core import Architecture, CapsxError, Dataset
from capsx.core.origins import plugins_sentence
from capsx.core.seeds import derive_seed
from capsx.runtime.devices import BatchLimit, has_fast_bf16
from capsx.runtime.modes import full_precision, in_mode
from capsx.runtime.seeding import seeded
from capsx.training.accuracy import assess
from capsx.training.augment import augment, parse_augmentations
from capsx.training.images import TrainingImages
from capsx.training.recipes import Recipe

#: The longest stretch, and so the most work that an interruption can cost.
STRETCH_SECONDS = 60.0


class Diverged(CapsxError):
    """The loss or the weights stopped being finite."""


class Trainer:
    """Trains a model in place, and keeps its position in `model.history`.

    Order, augmentation and the learning rate are functions of the seed and the step, so a run
    that was stopped and resumed equals an unbroken one.
    """

    def __init__(
        self, model: Architecture, training_images: TrainingImages, recipe: Recipe, seed: int
    ) -> None:
        if not any(parameter.requires_grad for parameter in model.parameters()):
            raise CapsxError(
                "The model has no weights to train. A wrapped one is trained before it is wrapped."
            )
        if model.decoder is None:
            if not recipe.epochs:
                raise CapsxError("With epochs=0 only the decoder trains, and this model has none.")
            recipe = dataclasses.replace(recipe, decoder_epochs=0)
        self.model, self.training_images, self.recipe = model, training_images, recipe
        self.seed = seed
        self.validation: Dataset | None = None
        self.steps_per_epoch = math.ceil(len(training_images) / recipe.batch_size)
        self.joint_steps = recipe.epochs * self.steps_per_epoch
        self.total_steps = self.joint_steps + recipe.decoder_epochs * self.steps_per_epoch
        self.bf16 = recipe.precision == "bf16" or (
            recipe.precision == "auto" and has_fast_bf16(model.device)
        )
        self.settings = {
            **dataclasses.asdict(recipe),
            "seed": seed,
            "images": len(training_images),
            "data_fingerprint": training_images.fingerprint,
        }
        self._limit = BatchLimit(recipe.batch_size)
        self._optimiser: torch.optim.Optimizer | None = None

    def start(self) -> None:
        """Begin a new run from the model's present weights."""
        data, earlier = self.training_images.data, self.model.history
        self.model.classes, self.model.preprocessing = list(data.classes), data.preprocessing
        if self.recipe.epochs:
            self.model.baseline = self.training_images.mean_colour.to(self.model.baseline)
        self.model.history = {
            "dataset": data.name,
            "settings": self.settings,
            "bf16": self.bf16,
            "finished": False,
            "step": 0,
            "seconds": 0.0,
            "totals": [0.0, 0.0],
            "epochs": [],
            **({"earlier": earlier} if earlier else {}),
        }

    def resume(self, optimiser_state: Mapping[str, Tensor]) -> None:
        """Go on from where `model.history` stands."""
        before = self.model.history.get("settings", {})
        changed = [key for key, value in self.settings.items() if before.get(key) != value]
        if changed:
            told = ", ".join(f"{k} was {before.get(k)} and is {self.settings[k]}" for k in changed)
            raise CapsxError(f"Cannot resume a different run: {told}. Repeat the first command.")
        if optimiser_state:
            moments: dict[int, dict[str, Tensor]] = {}
            for key, value in optimiser_state.items():
                index, name = key.split("/")
                moments.setdefault(int(index), {})[name] = value
            self.optimiser.load_state_dict({**self.optimiser.state_dict(), "state": moments})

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
    def optimiser(self) -> torch.optim.Optimizer:
        if self._optimiser is None:
            trained = self.model.decoder if self.decoder_only else self.model
            assert trained is not None
            self._optimiser = torch.optim.Adam(
                trained.parameters(),
                weight_decay=self.recipe.weight_decay,
                fused=self.model.device.type in ("cpu", "cuda"),
            )
        return self._optimiser

    def optimiser_state(self) -> dict[str, Tensor]:
        state = self._optimiser.state_dict()["state"] if self._optimiser else {}
        return {
            f"{i}/{name}": value for i, moments in state.items() for name, value in moments.items()
        }

    def advance(self, on_step: Callable[[int, str], None] = lambda step, note: None) -> None:
        """Train to the end of the epoch or of a stretch. If that diverges, undo it."""
        last_good = copy.deepcopy((self.model.state_dict(), self.model.history))
        history, started = self.model.history, time.perf_counter()
        epoch = self.step // self.steps_per_epoch
        shuffler = torch.Generator().manual_seed(derive_seed("order", self.seed, epoch))
        batches = torch.randperm(len(self.training_images), generator=shuffler).split(
            self.recipe.batch_size
        )
        try:
            with in_mode(self.model, training=True), torch.enable_grad():
                for indices in batches[self.step % self.steps_per_epoch :]:
                    loss = self._take_step(indices)
                    on_step(self.step, f"epoch {epoch + 1}, loss {loss:.4f}")
                    if time.perf_counter() - started > STRETCH_SECONDS:
                        break
            if not all(parameter.isfinite().all() for parameter in self.model.parameters()):
                raise Diverged(f"The weights became NaN or infinite in epoch {epoch + 1}.")
        except Diverged as error:
            self.model.load_state_dict(last_good[0])
            self.model.history = last_good[1]
            raise Diverged(f"{error}{plugins_sentence(self.model)}") from None
        finally:
            self.model.zero_grad()
        history["seconds"] += time.perf_counter() - started
        if self.step % self.steps_per_epoch == 0:
            self._close_epoch(epoch + 1)

    def _take_step(self, indices: Tensor) -> float:
        history = self.model.history
        value, hits = self._limit.run(partial(self._fill_gradients, indices))
        if not math.isfinite(value):
            epoch = self.step // self.steps_per_epoch + 1
            raise Diverged(
                f"The loss became NaN or infinite at step {self.step + 1}, epoch {epoch}."
            )
        step, epochs = self.step, self.recipe.epochs
        if self.decoder_only:
            step, epochs = step - self.joint_steps, self.recipe.decoder_epochs
        self.optimiser.param_groups[0]["lr"] = self.recipe.rate(step, self.steps_per_epoch, epochs)
        self.optimiser.step()
        total_loss, total_hits = history["totals"]
        history["totals"] = [total_loss + value * len(indices), total_hits + hits]
        history["step"] += 1
        return value

    def _fill_gradients(self, indices: Tensor, at_once: int) -> list[float]:
        """Returns the batch's loss and hits. A batch too large for memory is taken in parts."""
        device, totals = self.model.device, torch.zeros(2, device=self.model.device)
        self.optimiser.zero_grad()
        images, labels = (tensor.to(device) for tensor in self.training_images.batch(indices))
        images = images.to(self.model.baseline.dtype)
        with seeded(derive_seed("step", self.seed, self.step), device):
            if not self.decoder_only:
                images = augment(images, parse_augmentations(self.recipe.augment))
            for start in range(0, len(indices), at_once):
                part = slice(start, start + at_once)
                with torch.autocast(device.type, torch.bfloat16) if self.bf16 else nullcontext():
                    loss, hits = self._loss(indices[part], images[part], labels[part])
                loss = loss * (len(indices[part]) / len(indices))
                loss.backward()
                totals += torch.stack([loss.detach().float(), hits.float()])
        return totals.tolist()

    def _loss(self, indices: Tensor, images: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        if self.decoder_only:
            # `decode` masks all classes but the true one, so the others need not be stored.
            own = self._stored_capsules[indices].to(images.device)
            decoded = self.model.decode(own.expand(-1, self.model.num_classes, -1), labels)
            return F.mse_loss(decoded.float(), images), images.new_zeros(())
        trace = self.model.trace(images)
        if trace.scores.shape != (len(images), self.model.num_classes):
            checked_scores(trace.scores, self.model, len(images))
        loss = self.model.loss(trace, images, labels, self.step / self.joint_steps)
        return loss, (trace.scores.argmax(dim=1) == labels).sum()

    @cached_property
    def _stored_capsules(self) -> Tensor:
        """(N, 1, D): each training image's capsule for its true class."""
        stored = []
        with (
            in_mode(self.model, training=False),
            torch.no_grad(),
            full_precision(self.model.device),
        ):
            for indices in torch.arange(len(self.training_images)).split(self._limit.size):
                images, labels = self.training_images.batch(indices)
                capsules = self.model.trace(images.to(self.model.baseline)).capsules
                assert capsules is not None
                stored.append(capsules.cpu()[torch.arange(len(labels)), labels])
        return torch.cat(stored)[:, None]

    def _close_epoch(self, epoch: int) -> None:
        history = self.model.history
        loss, accuracy = (total / len(self.training_images) for total in history["totals"])
        row: dict[str, Any] = {"epoch": epoch, "phase": "decoder", "loss": loss}
        if epoch <= self.recipe.epochs:
            row |= {"phase": "joint", "accuracy": accuracy}
            if self.validation is not None:
                measured = assess(self.model, self.validation)
                row |= {f"validation_{name}": value for name, value in measured.items()}
        history["epochs"].append(row)
        history["totals"], history["finished"] = [0.0, 0.0], self.finished
        if self.step in (self.joint_steps, self.total_steps):
            self._optimiser = None
