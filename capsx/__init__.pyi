from . import core as core
from . import testing as testing
from . import toolkit as toolkit
from .adapt.wrapping import wrap as wrap
from .api import build as build
from .api import dataset as dataset
from .api import evaluate as evaluate
from .api import explain as explain
from .api import voters as voters
from .api.predicting import Predictions as Predictions
from .api.predicting import predict as predict
from .core.errors import CapsxError as CapsxError
from .core.errors import CapsxWarning as CapsxWarning
from .core.errors import NotApplicable as NotApplicable
from .core.errors import PluginError as PluginError
from .core.hookspecs import hookimpl as hookimpl
from .loading import load as load
from .registry import available as available
from .registry import register as register
from .runner.benchmarking import benchmark as benchmark
from .runner.benchmarking import write_report as write_report
from .runner.demonstration import demo as demo
from .study.inspection.inspecting import inspect as inspect
from .study.ranking.rank import rank as rank
from .training.saving import save as save
from .training.train import train as train

__version__: str
