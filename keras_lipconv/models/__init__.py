"""The model zoo. Every model is channels-last and returns logits. Pixels are in [0, 1]."""

from keras_lipconv.models.catalogue import CATALOGUE, Family, register
from keras_lipconv.models.families.deeplipnet import DeepLipNet
from keras_lipconv.models.families.lipconvnet import LipConvNet
from keras_lipconv.models.families.lipmlp import LipMLP
from keras_lipconv.models.families.lipsignalnet import LipSignalNet
from keras_lipconv.models.families.lipsoundnet import LipSoundNet
from keras_lipconv.models.families.lipunet import LipUNet
from keras_lipconv.models.families.mlp import MLP
from keras_lipconv.models.families.mobilenet import MobileNet
from keras_lipconv.models.families.resnet import ResNet18, ResNet34
from keras_lipconv.models.families.smoothlipnet import SmoothLipNet
from keras_lipconv.models.families.vgg import VGG
from keras_lipconv.models.families.widelipnet import WideLipNet
from keras_lipconv.models.fine_tuning import with_new_head
from keras_lipconv.models.options import Option
from keras_lipconv.models.recipes import RECIPES, Recipe
from keras_lipconv.models.stored import load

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
    "LipSoundNet",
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
