"""The keys of controls whose maps depend on images other than the one that is scored."""

from dataclasses import replace

from capsx.runner.results.manifest import Entry, Experiment


def with_made_from(control: Entry, experiments: list[Experiment]) -> tuple[Entry, list[Experiment]]:
    """The control's entry with each shard's key, and the experiments as the manifest has them.

    A shard has one mean mask and one set of lenders. So if two data sets differ only in images that
    are not scored, the control does not apply to the second.
    """
    made_from: dict[str, str] = {}
    listed = []
    for experiment in experiments:
        own: dict[str, str] = {}
        for part in experiment.parts:
            own |= part.lenders if control.borrows_from else _mean_masks(part)
        if all(made_from.get(shard, key) == key for shard, key in own.items()):
            made_from |= own
            listed.append(experiment)
        else:
            others = "lenders" if control.borrows_from else "training masks"
            reason = (
                f"{control.label}: another data set has the same scored images and other "
                f"{others}; give each a run of its own"
            )
            listed.append(replace(experiment, unmet={**experiment.unmet, control.key: reason}))
    return replace(control, made_from=made_from), listed


def _mean_masks(part: Experiment) -> dict[str, str]:
    shards = filter(None, [*part.shards, part.mistakes])
    return dict.fromkeys(shards, part.mean_mask) if part.mean_mask else {}
