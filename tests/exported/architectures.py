"""Small models from transformers' configs, each with samples whose first output is a loss."""

import torch
import transformers as hf

WORDS = 50
LENGTH = 12
BERT = {
    "vocab_size": WORDS,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
}
LLAMA = BERT | {"num_key_value_heads": 2, "use_cache": False, "pad_token_id": 0}
SEQ2SEQ = {
    "vocab_size": WORDS,
    "d_model": 32,
    "encoder_layers": 1,
    "decoder_layers": 2,
    "encoder_attention_heads": 4,
    "decoder_attention_heads": 4,
    "encoder_ffn_dim": 48,
    "decoder_ffn_dim": 48,
    "use_cache": False,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "decoder_start_token_id": 1,
}
IMAGE = BERT | {"image_size": 16, "patch_size": 4, "num_labels": 3}


def words(count, length=LENGTH):
    return torch.randint(3, WORDS, (count, length))


def text(count):
    tokens = words(count)
    return {"input_ids": tokens, "labels": tokens.clone()}


def padded(count):
    mask = torch.arange(LENGTH) < torch.randint(3, LENGTH + 1, (count, 1))
    return {"input_ids": words(count) * mask, "attention_mask": mask.long()}


def masked_words(count):
    """Samples have different numbers of labels, and one has none."""
    data = padded(count)
    is_asked = (torch.rand(count, LENGTH) < 0.5) & (data["attention_mask"] == 1)
    is_asked[:, 0] = True
    is_asked[3] = False
    return data | {"labels": words(count).where(is_asked, -100)}


def classes(count):
    return {"labels": torch.randint(2, (count,))}


def sentences(count):
    return padded(count) | classes(count)


def translations(count):
    return padded(count) | {"labels": words(count, 7)}


def images(count):
    return {"pixel_values": torch.randn(count, 3, 16, 16)} | classes(count)


def spectrograms(count):
    return {"input_features": torch.randn(count, 8, 20), "labels": words(count, 7)}


def waves(count):
    return {"input_values": torch.randn(count, 200)} | classes(count)


GPT2 = {"vocab_size": WORDS, "n_embd": 32, "n_layer": 2, "n_head": 4, "use_cache": False}
# The model's class, its config, and its samples.
ARCHITECTURES = {
    "gpt2": ("GPT2LMHeadModel", GPT2 | {"bos_token_id": 1, "eos_token_id": 2}, text),
    "llama": ("LlamaForCausalLM", LLAMA, text),
    "gemma2": ("Gemma2ForCausalLM", LLAMA | {"head_dim": 8, "sliding_window": 5}, text),
    "bert": ("BertForSequenceClassification", BERT, sentences),
    "roberta": ("RobertaForMaskedLM", BERT, masked_words),
    "t5": (
        "T5ForConditionalGeneration",
        {"vocab_size": WORDS, "d_model": 32, "d_kv": 8, "d_ff": 48, "num_layers": 2}
        | {"num_heads": 4, "use_cache": False, "decoder_start_token_id": 0},
        translations,
    ),
    "vit": ("ViTForImageClassification", IMAGE, images),
    "swin": (
        "SwinForImageClassification",
        {"image_size": 16, "patch_size": 2, "embed_dim": 8, "depths": [2, 1]}
        | {"num_heads": [2, 2], "window_size": 4},
        images,
    ),
    "convnext": (
        "ConvNextForImageClassification",
        {"num_stages": 2, "hidden_sizes": [8, 16], "depths": [1, 1]},
        images,
    ),
    "resnet": (
        "ResNetForImageClassification",
        {"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 1], "layer_type": "basic"},
        images,
    ),
    "whisper": (
        "WhisperForConditionalGeneration",
        SEQ2SEQ | {"num_mel_bins": 8, "max_source_positions": 10, "max_target_positions": 10},
        spectrograms,
    ),
    "wav2vec2": (
        "Wav2Vec2ForSequenceClassification",
        BERT
        | {"conv_dim": [8, 8], "conv_stride": [4, 2], "conv_kernel": [8, 3], "mask_time_prob": 0}
        | {"num_conv_pos_embeddings": 4, "num_conv_pos_embedding_groups": 2},
        waves,
    ),
    "bart": ("BartForConditionalGeneration", SEQ2SEQ, translations),
}


def build(name, dropout=0.0):
    """The model in training mode, and a function that makes so many samples."""
    kind, settings, samples = ARCHITECTURES[name]
    kind = getattr(hf, kind)
    config = kind.config_class(**settings)
    for key, value in config.to_dict().items():
        if "drop" in key and isinstance(value, float):
            setattr(config, key, 0.0 if "layerdrop" in key else dropout)
    model = kind(config).train()
    # These toss a coin for each layer in training, which export cannot follow.
    for module in model.modules():
        if hasattr(module, "layerdrop") or type(module).__name__ == "Wav2Vec2Encoder":
            module.training = False
    return model, samples
