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
        bands = pooled.reshape(-1, self.body.num_features, 1, 1)
        return self.body.forward_head(bands, pre_logits=True).reshape(pooled.shape[0], -1)

    def final_map(self, outputs: Tensor) -> Tensor:
        """It normalises after pooling. For one image's s.d., that is linear at each position."""
        features, norm = self.before_pooling(outputs), self.body.head.norm
        if not isinstance(norm, nn.LayerNorm):
            return features
        bands = self.pool(features).reshape(-1, features.shape[1], 1, 1)
        spreads = (bands.var(1, correction=0, keepdim=True) + norm.eps).sqrt()
        scaled = (features - features.mean(1, keepdim=True)) / spreads
        return scaled * norm.weight[:, None, None] + norm.bias[:, None, None]
