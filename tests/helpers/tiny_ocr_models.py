"""The architectures of the presets for whole pages, tiny and random, with their real processors."""

import json

import torch
import transformers as tf
from tiny_models import _QWEN_VISION, END, IDS, TEMPLATE, _qwen, _text, _tokenizer

START, PAD, STOP = "<|vision_start|>", "<|image_pad|>", "<|vision_end|>"
_WRAPPED = TEMPLATE.replace("IMAGE", START + PAD + STOP)
_ROPE = {"rope_type": "default", "rope_theta": 100.0, "mrope_section": [2, 3, 3]}
_IMAGE_IDS = {"image_token_id": IDS[PAD], "video_token_id": IDS["<|video_pad|>"]}
_VISION = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
THINKS = (
    "{% if enable_thinking is defined and enable_thinking is false %}"
    "{{ '<think>\\n\\n</think>\\n\\n' }}{% else %}{{ '<think>\\n' }}{% endif %}"
)
"""How a template ends that starts the answer inside its reasoning."""


def _naming(**tokens):
    core = _tokenizer()
    return tf.PreTrainedTokenizerFast(
        tokenizer_object=core.backend_tokenizer,
        eos_token=END,
        pad_token=core.pad_token,
        extra_special_tokens=tokens,
    )


def _got():
    tokenizer = _tokenizer()
    tokenizer.eos_token = "<|endoftext|>"  # As the real one's is, though answers end with END.
    tokenizer.add_tokens(["<img>", "</img>", "<imgpad>"], special_tokens=True)
    vision = {"output_channels": 8, "mlp_dim": 32, "image_size": 128, "patch_size": 2}
    config = tf.GotOcr2Config(
        text_config=_text(4096, model_type="qwen2", vocab_size=len(tokenizer), eos_token_id=None),
        vision_config={**_VISION, **vision, "global_attn_indexes": []},
        image_token_index=tokenizer.convert_tokens_to_ids("<imgpad>"),
        tie_word_embeddings=False,
    )
    images = tf.GotOcr2ImageProcessor(size={"height": 128, "width": 128})
    return config, tf.GotOcr2Processor(images, tokenizer)


def _lighton():
    config = tf.LightOnOcrConfig(
        text_config=_text(4096, model_type="qwen3", head_dim=16),
        vision_config={
            **_VISION,
            "model_type": "pixtral",
            "intermediate_size": 32,
            "head_dim": 16,
            "image_size": 1540,
            "patch_size": 14,
        },
        image_token_id=IDS[PAD],
        tie_word_embeddings=False,
    )
    tokenizer = _naming(image_token=PAD, image_break_token=START, image_end_token=STOP)
    images = tf.PixtralImageProcessor(size={"longest_edge": 1540}, patch_size=28)
    template = TEMPLATE.replace("IMAGE", PAD)
    return config, tf.LightOnOcrProcessor(images, tokenizer, chat_template=template)


def _deepseek():
    sam = {"output_channels": 8, "global_attn_indexes": [], "downsample_channels": [16, 32]}
    encoder = {**_VISION, "intermediate_size": 32, "num_key_value_heads": 2, "vocab_size": 1}
    experts = {"n_routed_experts": 2, "num_experts_per_tok": 1, "moe_intermediate_size": 32}
    config = tf.DeepseekOcr2Config(
        text_config=_text(4096, mlp_layer_types=["dense", "sparse"], **experts),
        vision_config={"sam_config": {**_VISION, **sam}, "encoder_config": encoder},
        image_token_id=IDS["<image>"],
    )
    return config, tf.DeepseekOcr2Processor(tf.DeepseekOcr2ImageProcessor(), _tokenizer())


def _glm():
    config = tf.GlmOcrConfig(
        text_config=_text(4096, rope_parameters=_ROPE),
        vision_config={**_QWEN_VISION, "depth": 1, "num_heads": 2},
        image_start_token_id=IDS[START],
        image_end_token_id=IDS[STOP],
        **_IMAGE_IDS,
    )
    tokenizer = _naming(image_token=PAD, video_token="<|video_pad|>")
    tokenizer.add_tokens(["<|begin_of_video|>", "<|end_of_video|>"], special_tokens=True)
    return config, tf.Glm46VProcessor(
        tf.Glm46VImageProcessor(), tokenizer, tf.Glm46VVideoProcessor(), chat_template=_WRAPPED
    )


def _paddle():
    config = tf.PaddleOCRVLConfig(
        text_config=_text(4096, rope_parameters=_ROPE, head_dim=16, tie_word_embeddings=False),
        vision_config={**_VISION, "intermediate_size": 32},
        vision_start_token_id=IDS[START],
        vision_end_token_id=IDS[STOP],
        tie_word_embeddings=False,
        **_IMAGE_IDS,
    )
    return config, tf.PaddleOCRVLProcessor(
        tf.PaddleOCRVLImageProcessor(), _naming(image_token=PAD), chat_template=_WRAPPED
    )


def _hunyuan():
    rope = {**_ROPE, "mrope_section": [2, 2, 2, 2]}
    config = tf.HunYuanVLConfig(
        text_config=_text(4096, rope_parameters=rope, head_dim=16, tie_word_embeddings=False),
        vision_config={**_VISION, "intermediate_size": 32, "out_hidden_size": 64},
        image_token_id=IDS[PAD],
        im_start_id=IDS[START],
        im_end_id=IDS[STOP],
        tie_word_embeddings=False,
    )
    tokenizer = _naming(image_token=PAD, image_start_token=START, image_end_token=STOP)
    return config, tf.HunYuanVLProcessor(
        tf.HunYuanVLImageProcessor(), tokenizer, chat_template=_WRAPPED
    )


def _qwen3_5():
    config, processor = _qwen(
        tf.Qwen3_5Config,
        tf.Qwen3VLProcessor,
        {**_QWEN_VISION, "num_position_embeddings": 64},
        4096,
        patch=16,
        head_dim=64,
        layer_types=["linear_attention", "full_attention"],
        linear_key_head_dim=8,
        linear_value_head_dim=8,
        linear_num_key_heads=2,
        linear_num_value_heads=2,
    )
    processor.chat_template += THINKS
    return config, processor


BUILDERS = {
    "got_ocr2": _got,
    "lighton_ocr": _lighton,
    "deepseek_ocr2": _deepseek,
    "glm_ocr": _glm,
    "paddleocr_vl": _paddle,
    "hunyuan_vl": _hunyuan,
    "qwen3_5": _qwen3_5,
}


def save_tiny_ocr(folder, architecture):
    config, processor = BUILDERS[architecture]()
    torch.manual_seed(0)
    model = tf.AutoModelForImageTextToText.from_config(config)
    with torch.no_grad():
        for weight in model.parameters():
            if weight.ndim > 1:
                weight.normal_(std=0.2)
        model.get_output_embeddings().weight[IDS[END] :] = 0
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    if architecture == "lighton_ocr":  # As on the hub.
        published = {
            "model_type": "mistral3",
            "architectures": ["LightOnOCRForConditionalGeneration"],
        }
        file = folder / "config.json"
        file.write_text(json.dumps(json.loads(file.read_text()) | published))
    return folder
