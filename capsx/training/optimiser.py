"""Adam, and its state as the named tensors that a checkpoint holds."""

from collections import defaultdict
from collections.abc import Mapping

import torch
from torch import Tensor, nn

from capsx.core import Architecture, Router
from capsx.core.errors import unknown_name
from capsx.core.options import in_range


class Optimiser:
    """Adam over the parameters of `trained`, the model or a part of it, that are not frozen."""

    def __init__(self, model: Architecture, trained: nn.Module, weight_decay: float) -> None:
        self._parameters = list(trained.parameters())
        scales = _scales_by_parameter(model)
        groups: dict[float, list[Tensor]] = defaultdict(list)
        for parameter in self._parameters:
            if parameter.requires_grad:
                groups[scales.get(parameter, 1.0)].append(parameter)
        self.adam = torch.optim.Adam(
            [{"params": group, "scale": scale} for scale, group in groups.items()],
            weight_decay=weight_decay,
            fused=model.device.type in ("cpu", "cuda"),
        )

    def step(self, rate: float) -> None:
        for group in self.adam.param_groups:
            group["lr"] = rate * group["scale"]
        self.adam.step()

    def named_state(self) -> dict[str, Tensor]:
        """Each name starts with the parameter's place among all of them, frozen ones included."""
        return {
            f"{place}/{name}": value
            for place, parameter in enumerate(self._parameters)
            for name, value in self.adam.state.get(parameter, {}).items()
        }

    def load_named_state(self, state: Mapping[str, Tensor]) -> None:
        by_parameter: dict[Tensor, dict[str, Tensor]] = defaultdict(dict)
        for key, value in state.items():
            place, name = key.split("/")
            by_parameter[self._parameters[int(place)]][name] = value
        in_order = [parameter for group in self.adam.param_groups for parameter in group["params"]]
        moments = {i: by_parameter[each] for i, each in enumerate(in_order) if each in by_parameter}
        self.adam.load_state_dict({**self.adam.state_dict(), "state": moments})


def _scales_by_parameter(model: Architecture) -> dict[Tensor, float]:
    """Where one named module lies inside another, the inner one's factor counts."""
    modules, scales = dict(model.named_modules(remove_duplicate=False)), {}
    of_routers = {
        name: module.learning_rate_scale
        for name, module in modules.items()
        if isinstance(module, Router) and module.learning_rate_scale != 1
    }
    for name, scale in sorted((of_routers | model.learning_rate_scales()).items()):
        if name not in modules:
            raise unknown_name(f"module in the learning_rate_scales of {model.name}", name, modules)
        in_range(f"The learning rate's scale for {name}", scale, 0.0)
        scales.update(dict.fromkeys(modules[name].parameters(), scale))
    return scales
