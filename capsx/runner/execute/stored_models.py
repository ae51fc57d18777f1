"""Whether a run folder already has a subject's model."""

from dataclasses import asdict, dataclass

from capsx.runner.keys import key_of
from capsx.runner.plan.subjects import PlannedSubject
from capsx.runner.versions import Versions


@dataclass(frozen=True)
class ModelFile:
    """Where a subject's model is stored, or will be."""

    file: str


def find_model_file(planned: PlannedSubject, versions: Versions) -> ModelFile:
    training, source = planned.training, planned.source
    assert training is not None
    blueprint = training.blueprint
    plugins = versions.of_blueprint(blueprint)
    preprocessing = source.training_data.preprocessing
    key = key_of(
        asdict(training), planned.subject.seed, plugins, source.training_key, preprocessing
    )
    return ModelFile(f"models/{blueprint['architecture']}-{key}.safetensors")
