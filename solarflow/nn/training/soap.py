"""SOAP (Vyas et al. 2024, arXiv:2409.11321): Adam in the eigenbasis of each weight matrix's gradients.

On this regression it reaches Adam's loss in a fraction of the steps. The last two axes of a tensor are
its matrices; vectors get plain Adam. The state is a flat dict of tensors, so a checkpoint needs no pickle.
"""

from collections.abc import Mapping

import torch

from solarflow.nn.training.devices import reduced_precision

_MOMENTUM, _MEMORY = 0.95, 0.99
#: Steps between updates of the gradients' covariances, and of their eigenvectors.
_GATHER_EVERY, _TURN_EVERY = 4, 40


class Soap:
    """Updates `weights` in place."""

    def __init__(self, weights: Mapping[str, torch.Tensor], decay: float) -> None:
        self.weights, self.decay = weights, decay
        self.state = {"steps": torch.zeros((), dtype=torch.int64)}
        for name, weight in weights.items():
            weight.requires_grad_()
            self.state |= {f"{name}/{moment}": torch.zeros_like(weight) for moment in ("mean", "square")}
            for axis, length in enumerate(weight.shape[-2:] if _is_matrix(weight) else ()):
                zeros = weight.new_zeros(*weight.shape[:-2], length, length)
                self.state[f"{name}/covariance{axis}"] = zeros
                self.state[f"{name}/basis{axis}"] = zeros + torch.eye(length, device=weight.device)

    def step(self, loss: torch.Tensor, rate: float) -> None:
        """One step down the gradient of `loss`."""
        gradients = torch.autograd.grad(loss, list(self.weights.values()))
        steps = int(self.state["steps"].add_(1))
        size = rate * (1 - _MEMORY**steps) ** 0.5 / (1 - _MOMENTUM**steps)
        with torch.no_grad():
            for (name, weight), gradient in zip(self.weights.items(), gradients, strict=True):
                update = self._rotated(name, gradient, steps) if _is_matrix(weight) else self._adam(name, gradient)
                weight.mul_(1 - rate * self.decay).add_(update, alpha=-size)

    def _adam(self, name: str, gradient: torch.Tensor) -> torch.Tensor:
        mean = self.state[f"{name}/mean"].lerp_(gradient, 1 - _MOMENTUM)
        return mean / self.state[f"{name}/square"].lerp_(gradient.square(), 1 - _MEMORY).sqrt().add_(1e-12)

    def _rotated(self, name: str, gradient: torch.Tensor, steps: int) -> torch.Tensor:
        if steps % _GATHER_EVERY == 1:
            self.state[f"{name}/covariance0"].mul_(0.95).add_(gradient @ gradient.mT)
            self.state[f"{name}/covariance1"].mul_(0.95).add_(gradient.mT @ gradient)
        if steps % (_TURN_EVERY if steps > _TURN_EVERY else _GATHER_EVERY) == 1:
            self._turn(name)
        left, right = self.state[f"{name}/basis0"], self.state[f"{name}/basis1"]
        with reduced_precision(gradient.device):
            return left @ self._adam(name, (left.mT @ gradient @ right).float()) @ right.mT

    def _turn(self, name: str) -> None:
        """One power iteration towards the eigenvectors, carrying the moments along."""
        mean, square = self.state[f"{name}/mean"], self.state[f"{name}/square"]
        left, right = self.state[f"{name}/basis0"], self.state[f"{name}/basis1"]
        unrotated = left @ mean @ right.mT
        for axis, basis in enumerate((left, right)):
            image = self.state[f"{name}/covariance{axis}"] @ basis
            order = (image * basis).sum(dim=-2, keepdim=True).argsort(descending=True)
            square.copy_(square.take_along_dim(order if axis else order.mT, axis - 2))
            basis.copy_(torch.linalg.qr(image.take_along_dim(order, -1)).Q)
        mean.copy_(left.mT @ unrotated @ right)


def _is_matrix(weight: torch.Tensor) -> bool:
    return weight.ndim >= 2 and min(weight.shape[-2:]) > 1
