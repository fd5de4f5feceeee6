from timm.models import ConvNeXt
from torch import Tensor, nn

from fedretina.encoders.network import Encoder, linked


class ConvNeXtEncoder(Encoder):
    family = ConvNeXt
    last_norm = "norm_pre"
    body: ConvNeXt

    def cut(self) -> list[nn.Module]:
        return linked([self.body.stem], [([s.downsample], s.blocks) for s in self.body.stages])

    def after_pooling(self, pooled: Tensor) -> Tensor:
        return self.body.forward_head(pooled[..., None, None], pre_logits=True)

    def final_map(self, outputs: Tensor) -> Tensor:
        """It normalises after pooling. For one image's s.d., that is linear at each position."""
        features, norm = self.before_pooling(outputs), self.body.head.norm
        if not isinstance(norm, nn.LayerNorm):
            return features
        spread = (self.pool(features).var(correction=0) + norm.eps).sqrt()
        scaled = (features - features.mean(1, keepdim=True)) / spread
        return scaled * norm.weight[:, None, None] + norm.bias[:, None, None]
