"""Networks that turn a picture into feature maps. Adding one of a known family takes one entry here."""

from gloam.model.backbones.base import Record
from gloam.model.backbones.dino import DinoBackbone, DinoShape
from gloam.model.backbones.resnet import ResNetBackbone, ResNetShape
from gloam.support.hub import Published

BACKBONES: dict[str, Record] = {
    "dinov2-small": Record(
        DinoBackbone,
        DinoShape(384),
        Published(
            "facebook/dinov2-small",
            "ed25f3a31f01632728cabb09d1542f84ab7b0056",
            "ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1",
        ),
        effort=1.0,
        transformer=True,
    ),
    "dinov2-base": Record(
        DinoBackbone,
        DinoShape(768),
        Published(
            "facebook/dinov2-base",
            "f9e44c814b77203eaa57a6bdbbd535f21ede1415",
            "d73036b56966966d07975d696bde331762f37297e2f095de8cea0040c3aa0841",
        ),
        effort=2.5,
        transformer=True,
    ),
    "dinov2-large": Record(
        DinoBackbone,
        DinoShape(1024, (12, 18, 24)),
        Published(
            "facebook/dinov2-large",
            "47b73eefe95e8d44ec3623f8890bd894b6ea2d6c",
            "399fba97a95f22c36834418bc69373364a99af3a1153da1c0fb31db567c92e23",
        ),
        effort=7.5,
        transformer=True,
    ),
    "resnet50": Record(
        ResNetBackbone,
        ResNetShape((3, 4, 6, 3)),
        Published(
            "timm/resnet50.a1_in1k",
            "767268603ca0cb0bfe326fa87277f19c419566ef",
            "773525d5821de224f8f30c33377b7a795d7863e08522698200d3217d3f2a41bb",
        ),
        effort=2.4,
    ),
    "resnet101": Record(ResNetBackbone, ResNetShape((3, 4, 23, 3)), Published("timm/resnet101.a1_in1k"), 2.4),
    "resnet152": Record(ResNetBackbone, ResNetShape((3, 8, 36, 3)), Published("timm/resnet152.a1_in1k"), 2.4),
    "resnext50-32x4d": Record(
        ResNetBackbone, ResNetShape((3, 4, 6, 3), 32, 4), Published("timm/resnext50_32x4d.tv_in1k"), 2.4
    ),
    "resnext101-32x4d": Record(
        ResNetBackbone, ResNetShape((3, 4, 23, 3), 32, 4), Published("timm/resnext101_32x4d.gluon_in1k"), 2.4
    ),
    "resnext101-64x4d": Record(
        ResNetBackbone, ResNetShape((3, 4, 23, 3), 64, 4), Published("timm/resnext101_64x4d.tv_in1k"), 2.4
    ),
}
