"""The layers of a transformers SAM 2.1 model, rearranged as modules that the runtimes compile well."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import interpolate, layer_norm, linear, max_pool2d, pad, scaled_dot_product_attention

from oiparts_ros.backbones.network import IMAGENET_MEAN, IMAGENET_STD


class ImageEncoder(torch.nn.Module):
    """Pixels (B, S, S, 3) from 0 to 255, to features at strides of 4, 8 and 16 pixels.

    They are (B, 16 N, C / 8), (B, 4 N, C / 4) and (B, N, C), where N is (S / 16) squared. The four tokens
    within a coarser one are consecutive, so that the decoder upsamples by linear layers alone.
    """

    def __init__(self, model: Any, side: int) -> None:
        super().__init__()
        self.hiera, self.laterals = model.vision_encoder.backbone, model.vision_encoder.neck.convs
        self.projections = torch.nn.ModuleList([model.mask_decoder.conv_s0, model.mask_decoder.conv_s1])
        self.positions = torch.nn.Buffer(self.hiera._get_pos_embed((side // 4, side // 4)).contiguous())
        self.no_memory = torch.nn.Buffer(model.no_memory_embedding.view(1, -1, 1, 1))
        self.mean, self.std = (torch.nn.Buffer(torch.tensor(each)) for each in (IMAGENET_MEAN, IMAGENET_STD))

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        features = self.hiera.patch_embed(((pixels - self.mean) / self.std).permute(0, 3, 1, 2))
        side, tokens, stages = features.shape[1], (features + self.positions).flatten(1, 2), []
        for index, block in enumerate(self.hiera.blocks):
            tokens, side = _run_block(block, tokens, side)
            if index in self.hiera.stage_ends:
                stages.append(tokens.unflatten(1, (side, side)).permute(0, 3, 1, 2))
        fine, medium, coarse, top = (
            lateral(stage) for lateral, stage in zip(self.laterals[::-1], stages, strict=True)
        )
        coarse = coarse + interpolate(top, scale_factor=2.0) + self.no_memory
        maps = self.projections[0](fine), self.projections[1](medium), coarse
        return _nest_tokens(maps[0], 2), _nest_tokens(maps[1], 1), _nest_tokens(maps[2], 0)


class MaskEncoder(torch.nn.Module):
    """Logits (B, S / 4, S / 4), to what they add as a prompt to the coarsest features (B, N, C)."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.layers = model.prompt_encoder.mask_embed
        self.no_mask = torch.nn.Buffer(model.prompt_encoder.no_mask_embed.weight.detach())

    def forward(self, logits: Tensor) -> tuple[Tensor]:
        return (_nest_tokens(self.layers(logits[:, None]), 0) - self.no_mask,)


class MaskDecoder(torch.nn.Module):
    """One image's features and B prompts, to four masks for each prompt.

    A prompt is `points` (B, P, 2), as fractions of the image's sides, and one-hot `point_types` (B, P, 5):
    background, foreground, a box's two corners, and padding. The outputs are logits (B, 4, S / 4, S / 4)
    and predicted IoUs (B, 4). Mask 0 is for unambiguous prompts, and the others are alternatives.
    """

    def __init__(self, model: Any) -> None:
        super().__init__()
        prompts, self.decoder = model.prompt_encoder, model.mask_decoder
        self.frequencies = torch.nn.Buffer(2 * torch.pi * prompts.shared_embedding.positional_embedding)
        self.types = torch.nn.Buffer(
            torch.cat([prompts.point_embed.weight, prompts.not_a_point_embed.weight])
        )
        self.no_mask = torch.nn.Buffer(prompts.no_mask_embed.weight.detach())
        self.positions = torch.nn.Buffer(model.get_image_wide_positional_embeddings().contiguous())
        outputs = self.decoder.obj_score_token, self.decoder.iou_token, self.decoder.mask_tokens
        self.output_tokens = torch.nn.Buffer(torch.cat([embedding.weight for embedding in outputs]))
        self.side = prompts.image_embedding_size[0]

    def forward(
        self, fine: Tensor, medium: Tensor, coarse: Tensor, points: Tensor, point_types: Tensor
    ) -> tuple[Tensor, Tensor]:
        decoder, batch_size = self.decoder, len(points)
        angles = ((2 * points[..., None] - 1) * self.frequencies).sum(2)
        prompts = torch.cat([angles.sin(), angles.cos()], -1) * (1 - point_types[..., -1:])
        prompts = prompts + (point_types[..., None] * self.types).sum(2)
        prompts = torch.cat([self.output_tokens.expand(batch_size, -1, -1), prompts], 1)
        tokens = (coarse + self.no_mask).expand(batch_size, -1, -1)
        outputs = decoder.transformer(prompts[:, None], tokens.transpose(1, 2), self.positions, None)
        queries, tokens = (each[:, 0] for each in outputs)

        norm, tokens = decoder.upscale_layer_norm, _upsample_tokens(decoder.upscale_conv1, tokens) + medium
        tokens = decoder.activation(
            layer_norm(tokens, norm.normalized_shape, norm.weight, norm.bias, norm.eps)
        )
        tokens = decoder.activation(_upsample_tokens(decoder.upscale_conv2, tokens) + fine)
        heads = decoder.output_hypernetworks_mlps
        weights = torch.stack([head(queries[:, 2 + index]) for index, head in enumerate(heads)], 1)
        logits = (weights @ tokens.transpose(1, 2)).view(-1, self.side, self.side, 2, 2, 2, 2)
        logits = logits.permute(0, 1, 3, 5, 2, 4, 6).reshape(batch_size, len(heads), 4 * self.side, -1)
        return logits, decoder.iou_prediction_head(queries[:, 1])


def _nest_tokens(maps: Tensor, level_count: int) -> Tensor:
    """Maps (B, C, H, W) as tokens (B, H * W, C), in quadtree order within blocks of `level_count` levels."""
    batch_size, channel_count, height, width = maps.shape
    levels = (2,) * level_count
    blocks = maps.view(
        batch_size, channel_count, height >> level_count, *levels, width >> level_count, *levels
    )
    axes = (axis + offset for axis in range(2, 3 + level_count) for offset in (0, 1 + level_count))
    return blocks.permute(0, *axes, 1).reshape(batch_size, -1, channel_count)


def _upsample_tokens(layer: Any, tokens: Tensor) -> Tensor:
    """A 2 x 2 transposed convolution as a linear layer, from (B, N, C) to nested tokens (B, 4 N, C')."""
    upsampled = linear(tokens, layer.weight.permute(2, 3, 1, 0).flatten(0, 2), layer.bias.repeat(4))
    return upsampled.view(len(tokens), -1, layer.out_channels)


def _run_block(block: Any, tokens: Tensor, side: int) -> tuple[Tensor, int]:
    """One Hiera block on tokens (B, side * side, C). Returns its tokens and their side.

    Windows are padded after the projections, not before, which halves their cost at sides such as 32.
    """
    attention, normalized = block.attn, block.layer_norm1(tokens)
    if block.dim != block.dim_out:
        tokens = _pool_tokens(block.proj(normalized), side)
    window = block.window_size or side
    window_count = -(-side // window)
    qkv = attention.qkv(normalized).unflatten(1, (side, side))
    if padding := window_count * window - side:
        qkv = pad(qkv - attention.qkv.bias, (0, 0, 0, padding, 0, padding)) + attention.qkv.bias
    qkv = qkv.view(-1, window_count, window, window_count, window, qkv.shape[-1]).transpose(2, 3)
    query, key, value = qkv.reshape(-1, window**2, qkv.shape[-1]).chunk(3, -1)
    if block.query_stride:
        query, window, side = _pool_tokens(query, window), window // 2, side // 2
    heads = (x.unflatten(2, (attention.num_attention_heads, -1)).transpose(1, 2) for x in (query, key, value))
    attended = scaled_dot_product_attention(*heads).transpose(1, 2)
    attended = attended.reshape(-1, window_count, window_count, window, window, block.dim_out).transpose(2, 3)
    attended = attended.reshape(-1, window_count * window, window_count * window, block.dim_out)[
        :, :side, :side
    ]
    tokens = tokens + attention.proj(attended.flatten(1, 2))
    return tokens + block.mlp(block.layer_norm2(tokens)), side


def _pool_tokens(tokens: Tensor, side: int) -> Tensor:
    """2 x 2 max pooling of tokens (B, side * side, C)."""
    return max_pool2d(tokens.unflatten(1, (side, side)).permute(0, 3, 1, 2), 2).flatten(2).transpose(1, 2)
