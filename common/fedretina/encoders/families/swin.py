from timm.models import SwinTransformer
from torch import Tensor, nn

from fedretina.encoders.network import Encoder, linked


class SwinEncoder(Encoder):
    family = SwinTransformer
    last_norm = "norm"

    def cut(self) -> list[nn.Module]:
        stages = self.body.layers
        return linked([self.body.patch_embed], [([s.downsample], s.blocks) for s in stages])

    def as_map(self, outputs: Tensor) -> Tensor:
        return outputs.permute(0, 3, 1, 2)
