"""Whether a run folder already has a subject's model."""

from dataclasses import asdict, dataclass

from capsx.runner.keys import key_of, plugin_key
from capsx.runner.plan.subjects import PlannedSubject
from capsx.training import checkpoint


@dataclass(frozen=True)
class ModelFile:
    """Where a subject's model is stored, or will be."""

    file: str


def find_model_file(planned: PlannedSubject) -> ModelFile:
    training, source = planned.training, planned.source
    assert training is not None
    blueprint = training.blueprint
    plugins = [plugin_key(kind, spec) for kind, spec in checkpoint.plugins_of(blueprint)]
    preprocessing = source.training_data.preprocessing
    key = key_of(
        asdict(training), planned.subject.seed, plugins, source.training_key, preprocessing
    )
    return ModelFile(f"models/{blueprint['architecture']}-{key}.safetensors")
