"""DINOv2 with a linear head for CIFAR-10, and a client's personalised copy of it."""

import copy

import torch
from sklearn.linear_model import LogisticRegression
from torch import nn
from transformers import AutoModel

from zkunlearn.unlearning.data import Samples

SIDE = 84


class Dino(nn.Module):
    """DINOv2 ViT-S/14 on 36 patches, with a linear head."""

    def __init__(self) -> None:
        super().__init__()
        self.body = AutoModel.from_pretrained("facebook/dinov2-small")
        self.head = nn.Linear(768, 10)

    def features(self, x: torch.Tensor) -> torch.Tensor:
        """The class token and the patches' mean."""
        tokens = self.body(nn.functional.interpolate(x, SIDE, mode="bicubic")).last_hidden_state
        return torch.cat([tokens[:, 0], tokens[:, 1:].mean(dim=1)], dim=1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        """Logits."""
        return self.head(self.features(x))


@torch.no_grad()
def base_model(data: Samples) -> Dino:
    """The provider's: the head is fitted on frozen features."""
    model = Dino().eval()
    features = torch.cat([model.features(batch.x) for batch in data.batches(64)])
    fitted = LogisticRegression(C=0.01, max_iter=2000).fit(features, data.y)
    model.head.weight.copy_(torch.from_numpy(fitted.coef_))
    model.head.bias.copy_(torch.from_numpy(fitted.intercept_))
    return model


def grey(data: Samples) -> Samples:
    """The client's own kind of image."""
    return Samples(data.x.mean(dim=1, keepdim=True).expand(-1, 3, -1, -1).contiguous(), data.y)


def personalised(base: Dino, data: Samples) -> Dino:
    """One epoch on the client's images, in all MLP layers and the head."""
    model = copy.deepcopy(base).requires_grad_(False)
    named = model.named_parameters()
    weights = [w.requires_grad_(True) for name, w in named if "mlp" in name or "head" in name]
    optimizer = torch.optim.Adam(weights, 1e-5)
    for batch in data.batches(32):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(batch.x), batch.y).backward()
        optimizer.step()
    return model
