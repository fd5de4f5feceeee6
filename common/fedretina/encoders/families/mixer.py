from timm.models import MlpMixer
from torch import Tensor, nn

from fedretina.encoders.network import Encoder, linked


class MixerEncoder(Encoder):
    family = MlpMixer
    last_norm = "norm"

    def cut(self) -> list[nn.Module]:
        return linked([self.body.stem], [([], self.body.blocks)])

    def as_map(self, outputs: Tensor) -> Tensor:
        return outputs.transpose(1, 2).reshape(-1, outputs.shape[2], *self.body.stem.grid_size)
