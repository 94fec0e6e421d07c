"""The model zoo. Every model is channels-last and returns logits. Pixels are in [0, 1]."""

from keras_lipconv.models.catalogue import CATALOGUE, Family, register
from keras_lipconv.models.deeplipnet import DeepLipNet
from keras_lipconv.models.fine_tuning import with_new_head
from keras_lipconv.models.lipconvnet import LipConvNet
from keras_lipconv.models.lipmlp import LipMLP
from keras_lipconv.models.lipsignalnet import LipSignalNet
from keras_lipconv.models.lipunet import LipUNet
from keras_lipconv.models.mlp import MLP
from keras_lipconv.models.mobilenet import MobileNet
from keras_lipconv.models.options import Option
from keras_lipconv.models.recipes import RECIPES, Recipe
from keras_lipconv.models.resnet import ResNet18, ResNet34
from keras_lipconv.models.smoothlipnet import SmoothLipNet
from keras_lipconv.models.stored import load
from keras_lipconv.models.vgg import VGG
from keras_lipconv.models.widelipnet import WideLipNet

__all__ = [
    "CATALOGUE",
    "MLP",
    "RECIPES",
    "VGG",
    "DeepLipNet",
    "Family",
    "LipConvNet",
    "LipMLP",
    "LipSignalNet",
    "LipUNet",
    "MobileNet",
    "Option",
    "Recipe",
    "ResNet18",
    "ResNet34",
    "SmoothLipNet",
    "WideLipNet",
    "load",
    "register",
    "with_new_head",
]
