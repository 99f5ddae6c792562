"""The DETR family in transformers' own classes, with seeded weights that spread the scores as trained ones do.

A fresh model's activations die out, and its last layers are zero. So each of those gets seeded values, the batch norms
take their statistics from a few images, and the class scores are scaled to leave a few confident detections.
"""

import torch
import transformers

_RESNET_18 = {"layer_type": "basic", "depths": [2, 2, 2, 2], "hidden_sizes": [64, 128, 256, 512]}
_RT_DETR_R18 = {
    "backbone_config": {"model_type": "rt_detr_resnet", "out_indices": [2, 3, 4], **_RESNET_18},
    "encoder_in_channels": [128, 256, 512],
    "hidden_expansion": 0.5,
    "freeze_backbone_batch_norms": False,
}
_HGNET_B0 = {
    "model_type": "hgnet_v2",
    "stem_channels": [3, 16, 16],
    "stage_in_channels": [16, 64, 256, 512],
    "stage_mid_channels": [16, 32, 64, 128],
    "stage_out_channels": [64, 256, 512, 1024],
    "hidden_sizes": [64, 256, 512, 1024],
    "stage_num_blocks": [1, 1, 2, 1],
    "stage_numb_of_layers": [3, 3, 3, 3],
    "use_learnable_affine_block": True,
    "out_indices": [3, 4],
}
_D_FINE_NANO = {
    "backbone_config": _HGNET_B0,
    "encoder_in_channels": [512, 1024],
    "feat_strides": [16, 32],
    "encode_proj_layers": [1],
    "num_feature_levels": 2,
    "decoder_n_points": [6, 6],
    "decoder_in_channels": [128, 128],
    "hidden_expansion": 0.34,
    "depth_mult": 0.5,
    "freeze_backbone_batch_norms": False,
    **dict.fromkeys(("encoder_hidden_dim", "d_model"), 128),
    **dict.fromkeys(("encoder_ffn_dim", "decoder_ffn_dim"), 512),
}
_DINOV2_SMALL = {
    "model_type": "rf_detr_dinov2",
    "hidden_size": 384,
    "num_attention_heads": 6,
    "num_hidden_layers": 4,
    "out_indices": [2, 4],
    "patch_size": 16,
    "image_size": 384,
    "num_windows": 2,
}
# The class, the image's side and the config. From 416 up, RT-DETR has anchors that it marks with the largest float.
ARCHITECTURES = {
    "rt_detr": ("RTDetr", 416, _RT_DETR_R18),
    "rt_detr_v2": ("RTDetrV2", 320, _RT_DETR_R18),
    "d_fine": ("DFine", 416, _D_FINE_NANO),
    "deimv2": ("Deimv2", 416, _D_FINE_NANO),
    "rf_detr": ("RfDetr", 384, {"backbone_config": _DINOV2_SMALL}),
}
DECODER_LAYERS = 2


def build(name: str, pictures: torch.Tensor, **changes: object) -> torch.nn.Module:
    prefix, _, config = ARCHITECTURES[name]
    torch.manual_seed(0)
    config = getattr(transformers, f"{prefix}Config")(
        **{"num_labels": 80, "decoder_layers": DECODER_LAYERS, "attn_implementation": "eager", **config, **changes}
    )
    model = getattr(transformers, f"{prefix}ForObjectDetection")(config).eval().requires_grad_(False)
    for layer in model.modules():
        if isinstance(layer, torch.nn.Linear) and not layer.weight.any():
            layer.weight.normal_(0, 0.3 / layer.in_features**0.5)
        elif isinstance(layer, torch.nn.BatchNorm2d):
            # With a bias of 0, each layer of a random network would magnify small errors, as no trained one does.
            layer.bias.fill_(1)
            layer.weight.fill_(1)
            layer.momentum = 1
            layer.train()
    if name == "rf_detr":
        # It pairs its nth query with its nth best proposal. With unrelated queries, the order of two near-equal
        # proposals would decide what both detect; so all get a common part, 50 times their own.
        model.model.reference_point_embed.weight.zero_()  # as RF-DETR's own code starts them
        queries = model.model.query_feat.weight
        queries += 50 * queries.std() * torch.randn(queries.shape[1])
    model(pictures)
    model.eval()
    head = model.class_embed if name == "rf_detr" else model.model.decoder.class_embed[-1]
    head.bias.zero_()
    logits = model(pictures).logits
    gain = 1.5 / logits.std((0, 1))
    head.weight *= gain[:, None]
    head.bias -= logits.mean((0, 1)) * gain
    head.bias -= model(pictures).logits.flatten().topk(10 * len(pictures)).values[-1]
    return model
