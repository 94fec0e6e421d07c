"""The masks of unlabelled images, with each pixel's radius."""

import dataclasses
import os
from collections.abc import Sequence

import keras
import numpy as np

from keras_lipconv.certification.certificates.enlarging import Enlargement
from keras_lipconv.certification.certificates.pixel_logits import PixelLogits, PixelModel
from keras_lipconv.data.reading import MaskValue
from keras_lipconv.data.targets.maps import nearest
from keras_lipconv.data.targets.stores import PackedArrays
from keras_lipconv.data.unlabelled import Unlabelled
from keras_lipconv.models import pixels
from keras_lipconv.tasks import answers, prediction
from keras_lipconv.tasks.answers import Answers
from keras_lipconv.utils import tables
from keras_lipconv.utils.aliases import Shape

# A picture has about this longer side, so that stripes show on a small image too.
_PICTURE_SIDE = 480
_STRIPE = 3


@dataclasses.dataclass(frozen=True, eq=False)
class Masks(Answers):
    """What `predict` returns for segmentation. A mask has the size of its own image.

    The logits are kept on disk, and each mask is made when it is asked for.

    Attributes:
        class_names: The name of each class: the model's own, or else its index.
        values: What stands for each class in a mask's file.
        epsilon: The radius at which pixels are counted and drawn as certified.
        norm: That of the radii, `"l2"` or `"linf"`.
        files: The image files, or `None` for other inputs.
    """

    class_names: tuple[str, ...]
    values: Sequence[MaskValue]
    epsilon: float
    norm: str
    files: list[str] | None = dataclasses.field(repr=False)
    _samples: Unlabelled = dataclasses.field(repr=False)
    _inputs: PackedArrays = dataclasses.field(repr=False)
    _logits: PackedArrays = dataclasses.field(repr=False)
    # Each image's `PixelLogits`, without the logits.
    _bounds: list[PixelLogits] = dataclasses.field(repr=False)

    @classmethod
    def of(
        cls, model: keras.Model, samples: Unlabelled, threshold: float | None, epsilon: float
    ) -> "Masks":
        """Run a model on the samples."""
        pixel_model = PixelModel(model, threshold)
        inputs = PackedArrays()
        logits = PackedArrays()
        bounds = []
        for batch in answers.batches(model, samples):
            for image, found in zip(batch, pixel_model(batch), strict=True):
                inputs.append(image.astype("float32"))
                logits.append(found.logits)
                bounds.append(dataclasses.replace(found, logits=np.empty(0)))
        names = prediction.class_names(model, found.classes)
        info = pixels.data_info(model)
        values = info.legend["values"] if info and info.legend else range(len(names))
        return cls(
            names, values, epsilon, samples.norm, samples.names, samples, inputs, logits, bounds
        )

    def __len__(self) -> int:
        return len(self._bounds)

    def mask(self, index: int) -> np.ndarray:
        """Return each pixel's class, as an index."""
        return self._answers(index)[0]

    def radii(self, index: int) -> np.ndarray:
        """Return each pixel's radius: no smaller change of the whole image alters its class."""
        return self._answers(index)[1]

    def guarantee(self) -> str:
        return (
            f"No change of a whole image {self._up_to(self.epsilon)} alters a certified pixel. "
            "Any one such change leaves at least the share called unchanged."
        )

    def table(self, limit: int | None = None) -> tables.Table:
        rows = []
        for index, name in enumerate(self.inputs()[:limit]):
            size, certified, unchanged = self._figures(index, *self._answers(index))
            rows.append([name, size, *map(answers.least_percent, (certified, unchanged))])
        return tables.Table(["input", "size", "certified", "unchanged"], rows)

    def write(self, path: str | os.PathLike) -> None:
        """Write a folder with `masks/`, the pictures in `certified/`, and `results.csv`."""
        folder = answers.results_folder(path, "masks", "certified", "radii")
        rows = []
        for index, (name, stem) in enumerate(zip(self.inputs(), self.stems(), strict=True)):
            mask, radii = self._answers(index)
            if mask.ndim == 2:
                answers.write_png(folder / "masks" / f"{stem}.png", self._in_values(mask))
                picture = _picture(self._inputs[index], mask, radii > np.float64(self.epsilon))
                answers.write_png(folder / "certified" / f"{stem}.png", picture)
            else:
                answers.write_npy(folder / "masks" / f"{stem}.npy", mask)
                answers.write_npy(folder / "radii" / f"{stem}.npy", radii)
            counts = np.bincount(mask.ravel(), minlength=len(self.class_names)).tolist()
            rows.append([name, self.epsilon, *self._figures(index, mask, radii), *counts])
        header = ["input", "epsilon", "size", "certified", "unchanged"]
        header += [f"pixels of {name}" for name in self.class_names]
        tables.write_csv(folder / answers.RESULTS, header, rows)

    def _pixel_logits(self, index: int) -> PixelLogits:
        return dataclasses.replace(self._bounds[index], logits=self._logits[index])

    def _answers(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        mask, radii = self._pixel_logits(index).answers(self._samples.size_of(index))
        return mask, self._samples.only(index).in_users_units(radii.astype("float64"))

    def _figures(self, index: int, mask: np.ndarray, radii: np.ndarray) -> tuple[str, float, float]:
        """Return the size, the share of certified pixels, and the least that any change leaves."""
        around_input = answers.input_radii(self._samples.only(index), self.epsilon, 1)
        (flips,) = self._pixel_logits(index).tally(mask, around_input.tolist()).flips
        certified = float(np.mean(radii > self.epsilon))
        unchanged = max(1 - int(flips) / mask.size, certified)
        return "x".join(map(str, mask.shape)), certified, unchanged

    def _in_values(self, mask: np.ndarray) -> np.ndarray:
        values = np.array(self.values)
        return values.astype("uint8" if values.max() <= 255 else "uint16")[mask]


def _picture(image: np.ndarray, mask: np.ndarray, is_certified: np.ndarray) -> np.ndarray:
    """Return the image tinted by class, with white stripes over what is not certified."""
    from matplotlib import colormaps

    size: Shape = tuple(max(_PICTURE_SIDE * side // max(mask.shape), 1) for side in mask.shape)
    grey = np.atleast_3d(image).mean(-1, keepdims=True)
    grey = Enlargement(grey.shape[:2], size)((grey - grey.min()) / (np.ptp(grey) or 1))
    colours = colormaps["tab10"](nearest(mask, size) % 10)[..., :3]
    picture = 0.6 * colours + 0.3 * grey
    is_stripe = np.indices(size).sum(0) // _STRIPE % 2 == 0
    picture[is_stripe & ~_throughout(is_certified, size)] = 1
    return (255 * picture).round().astype("uint8")


def _throughout(flags: np.ndarray, size: Shape) -> np.ndarray:
    """Scale flags to a size. Where several become one, it is set only if all of them are."""
    for axis, count in enumerate(size):
        if count < flags.shape[axis]:
            starts = np.arange(count) * flags.shape[axis] // count
            flags = np.logical_and.reduceat(flags, starts, axis)
    return nearest(flags, size)
