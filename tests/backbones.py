"""Tiny backbones with seeded weights, in the files and under the names that the hub has them."""

import json

import numpy as np

MEAN, DEVIATION = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]


def write(folder, config, weights):
    from safetensors.numpy import save_file

    folder.mkdir(parents=True)
    (folder / "config.json").write_text(json.dumps(config))
    save_file({k: v.astype("float32") for k, v in weights.items()}, folder / "model.safetensors")
    return str(folder)


def resnet(architecture="resnet18", width=8):
    blocks, sides = {"resnet18": ((2, 2, 2, 2), (3, 3)), "resnet50": ((3, 4, 6, 3), (1, 3, 1))}[
        architecture
    ]
    random = np.random.RandomState(0)
    weights = {"fc.weight": np.zeros((5, width)), "fc.bias": np.zeros(5)}

    def add(conv, norm, side, inputs=width):
        kernel = random.randn(width, inputs, side, side)
        weights[f"{conv}.weight"] = kernel / np.sqrt(inputs * side**2)
        for part in ("weight", "running_var"):
            weights[f"{norm}.{part}"] = random.uniform(0.5, 1.5, width)
        for part in ("bias", "running_mean"):
            weights[f"{norm}.{part}"] = random.randn(width) / 10

    add("conv1", "bn1", 7, inputs=3)
    for stage, count in enumerate(blocks, 1):
        for block in range(count):
            name = f"layer{stage}.{block}"
            for number, side in enumerate(sides, 1):
                add(f"{name}.conv{number}", f"{name}.bn{number}", side)
            if stage > 1 and block == 0:
                add(f"{name}.downsample.0", f"{name}.downsample.1", 1)
    config = {"architecture": architecture, "pretrained_cfg": {"mean": MEAN, "std": DEVIATION}}
    return config, weights


def dinov2(width=6):
    shapes = {
        "embeddings.cls_token": (1, 1, width),
        "embeddings.mask_token": (1, width),
        "embeddings.position_embeddings": (1, 1 + 10 * 10, width),
    }

    def add(name, *shape):
        shapes[f"{name}.weight"] = shape
        shapes[f"{name}.bias"] = shape[:1]

    add("embeddings.patch_embeddings.projection", width, 3, 14, 14)
    add("layernorm", width)
    for name in ("encoder.layer.0", "encoder.layer.1"):
        for part in ("attention.query", "attention.key", "attention.value", "output.dense"):
            add(f"{name}.attention.{part}", width, width)
        add(f"{name}.mlp.fc1", 4 * width, width)
        add(f"{name}.mlp.fc2", width, 4 * width)
        for number in (1, 2):
            add(f"{name}.norm{number}", width)
            shapes[f"{name}.layer_scale{number}.lambda1"] = (width,)
    random = np.random.RandomState(0)
    weights = {name: random.randn(*shape) for name, shape in shapes.items()}
    weights["embeddings.patch_embeddings.projection.weight"] /= 25
    config = {
        "architectures": ["Dinov2Model"],
        "model_type": "dinov2",
        "hidden_act": "gelu",
        "hidden_size": width,
        "image_size": 140,
        "patch_size": 14,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "layer_norm_eps": 1e-6,
    }
    return config, weights


def waves(height, width):
    """An image that differs everywhere."""
    row, column, channel = np.indices((height, width, 3))
    return (0.5 + 0.5 * np.sin(row / 7 + column**2 / 900 + 2 * channel)).astype("float32")
