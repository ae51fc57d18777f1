"""Which package each plugin class came from, so that an error can name it."""

from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

if TYPE_CHECKING:
    from torch import nn

_origins: WeakKeyDictionary[type, str] = WeakKeyDictionary()


def note_origin(plugin_class: type, description: str) -> None:
    _origins[plugin_class] = description


def origin(plugin_class: type) -> str:
    return _origins.get(
        plugin_class, f"plugin {plugin_class.__name__} (from {plugin_class.__module__})"
    )


def plugins_sentence(model: "nn.Module") -> str:
    """A sentence that names a model's plugins, or nothing if it has none."""
    kinds = dict.fromkeys(type(part) for part in model.modules() if type(part) in _origins)
    return f" The model is made of the {' and the '.join(map(origin, kinds))}." if kinds else ""
