"""A DeepCluster loop: cluster DINOv2's features, train on the labels, and cluster afresh.

Downloads facebook/dinov2-small (88 MB). Needs torch, transformers and scikit-image.
"""

import skimage.data
import torch
from torch.nn import functional
from transformers import AutoModel

import gpuseed

PHOTOGRAPHS = ["astronaut", "chelsea", "coffee", "rocket", "immunohistochemistry"]
CROPS_EACH, SIDE, K, EPOCHS, BATCH = 16, 56, 10, 2, 16

torch.manual_seed(0)
device = "cuda" if torch.cuda.is_available() else "cpu"


def crops(name: str) -> torch.Tensor:
    """Random squares of a photograph, scaled down and normalized as for ImageNet."""
    image = torch.tensor(getattr(skimage.data, name)()) / 255
    image = (image - torch.tensor([0.485, 0.456, 0.406])) / torch.tensor([0.229, 0.224, 0.225])
    size = 3 * SIDE
    tops, lefts = (torch.randint(length - size, (CROPS_EACH,)) for length in image.shape[:2])
    squares = [image[y : y + size, x : x + size] for y, x in zip(tops, lefts, strict=True)]
    return functional.avg_pool2d(torch.stack(squares).permute(0, 3, 1, 2), 3)


images = torch.cat([crops(name) for name in PHOTOGRAPHS]).to(device)
sources = torch.arange(len(images), device=device) // CROPS_EACH

model = AutoModel.from_pretrained("facebook/dinov2-small").to(device).requires_grad_(False)
trained = model.encoder.layer[-1].requires_grad_(True)
optimizer = torch.optim.AdamW(trained.parameters(), lr=1e-4)


def embed(batch: torch.Tensor) -> torch.Tensor:
    return model(pixel_values=batch).pooler_output


for epoch in range(EPOCHS):
    with torch.no_grad():
        features = torch.cat([embed(batch).half() for batch in images.split(BATCH)])

    # The features stay on their device in half precision, and need no normalized copy.
    centers, labels, _, _ = gpuseed.kmeans(features, K, metric="cosine", random_state=epoch)
    agreeing = sum(sources[labels == label].bincount().max() for label in labels.unique())
    print(f"purity in epoch {epoch}:", int(agreeing) / len(images))

    # Cluster numbers change with each clustering, so the unit centers are the classifier.
    losses = []
    for batch in torch.randperm(len(images), device=device).split(BATCH):
        logits = functional.normalize(embed(images[batch].flip(-1))) @ centers.T / 0.1
        loss = functional.cross_entropy(logits, labels[batch])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    print(f"loss in epoch {epoch}:", sum(losses) / len(losses))
