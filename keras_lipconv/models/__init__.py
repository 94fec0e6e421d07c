"""The model zoo. Every model takes channels-last pixels in [0, 1] and returns logits."""

from keras_lipconv.models.deeplipnet import DeepLipNet
from keras_lipconv.models.lipconvnet import LipConvNet
from keras_lipconv.models.mlp import MLP
from keras_lipconv.models.mobilenet import MobileNet
from keras_lipconv.models.resnet import ResNet18, ResNet34
from keras_lipconv.models.vgg import VGG
from keras_lipconv.models.widelipnet import WideLipNet

__all__ = [
    "MLP",
    "VGG",
    "DeepLipNet",
    "LipConvNet",
    "MobileNet",
    "ResNet18",
    "ResNet34",
    "WideLipNet",
]
