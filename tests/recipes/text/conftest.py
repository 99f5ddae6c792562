"""Real architectures with seeded weights, and a tokenizer with a token for each letter."""

import string

import numpy as np
import pytest
import tokenizers
from PIL import Image

TEXTS = ["a cat", "the dog runs home", "rain", "we meet at eight", "open the window please", "two red sofas"]
PAD, END, START = range(3)
IDS = {"vocab_size": 32, "pad_token_id": PAD, "eos_token_id": END, "decoder_start_token_id": START}


def save_tokenizer(folder):
    import transformers

    names = ["<pad>", "</s>", "<s>", "<unk>", *string.ascii_lowercase, " ", ":"]
    letters = tokenizers.Tokenizer(tokenizers.models.BPE(dict(map(reversed, enumerate(names))), [], unk_token="<unk>"))
    letters.post_processor = tokenizers.processors.TemplateProcessing("<s> $A </s>", None, [("<s>", 2), ("</s>", 1)])
    letters.decoder = tokenizers.decoders.Fuse()
    special = dict(zip(("pad_token", "eos_token", "bos_token", "unk_token"), names, strict=False))
    transformers.PreTrainedTokenizerFast(tokenizer_object=letters, **special).save_pretrained(folder)


def save_model(folder, kind, config, **generation):
    import torch

    torch.manual_seed(0)
    model = kind(config)
    if generation:
        model.generation_config.update(**generation)
    model.save_pretrained(folder)
    save_tokenizer(folder)
    return folder


def save_bart(folder, width, **generation):
    import transformers

    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": width}
    halves = {f"{half}_{name}": size for half in ("encoder", "decoder") for name, size in sizes.items()}
    config = transformers.BartConfig(**IDS, **halves, d_model=width, init_std=10 / width, max_position_embeddings=40)
    return save_model(folder, transformers.BartForConditionalGeneration, config, forced_eos_token_id=None, **generation)


def save_processor(folder):
    from transformers.models.vit.image_processing_pil_vit import ViTImageProcessorPil

    ViTImageProcessorPil(size={"height": 32, "width": 32}).save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("photos")
    for seed in range(6):
        noise = np.random.default_rng(seed).integers(0, 256, (3 + seed, 4, 3), np.uint8)
        Image.fromarray(noise).resize((50, 40)).save(folder / f"{seed}.png")
    return folder
