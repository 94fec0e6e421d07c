"""Named training setups."""

import dataclasses

BATCH_SIZE = 128


@dataclasses.dataclass(frozen=True)
class Recipe:
    """How to train, unless an option of `train` says otherwise.

    Attributes:
        optimizer: `"adam"`, `"sgd"` or `"muon"`.
        learning_rate: The schedule's peak.
        schedule: `"constant"`, or a cosine decay after a warm-up over 5% (`"cosine"`) or 30%
            (`"one_cycle"`) of the steps.
        loss: A value of the option `loss`.
        augment: A value of the option `augment`.
        l2: The weight penalty, for the families that take one.
        offset: The radius to train for: the default of the option `train_radius`.
        batch_size: The batch size on a large data set.
        temperature: That of the offset cross-entropy.

    Example:
        >>> RECIPES["certified_muon"].augment
        'shift_flip'
    """

    optimizer: str
    learning_rate: float
    schedule: str
    loss: str
    augment: str
    l2: float = 0.0
    offset: float | None = None
    batch_size: int = BATCH_SIZE
    temperature: float = 0.25


_MUON = Recipe(
    optimizer="muon",
    learning_rate=0.15,
    schedule="cosine",
    loss="offset_cross_entropy",
    augment="shift_flip",
    offset=100 / 255,
    batch_size=1024,
)
_SMOOTH = dataclasses.replace(
    _MUON, learning_rate=0.1, offset=56 / 255, batch_size=512, temperature=0.3
)
RECIPES = {
    "certified": Recipe("adam", 3e-3, "one_cycle", "offset_cross_entropy", "none"),
    "certified_muon": _MUON,
    "certified_deep": dataclasses.replace(_MUON, learning_rate=0.1),
    "certified_smooth": _SMOOTH,
    # Larger images lie further apart, so a small radius is soon met and the model overfits.
    "certified_photo": dataclasses.replace(_SMOOTH, offset=1.0, batch_size=BATCH_SIZE),
    "certified_sound": Recipe("muon", 0.1, "cosine", "offset_cross_entropy", "none", batch_size=64),
    "certified_maps": Recipe("adam", 1e-2, "cosine", "offset_cross_entropy", "shift", batch_size=8),
    # The PSD paper gives neither a learning rate nor a schedule for its ResNets.
    "psd_paper": Recipe("sgd", 0.1, "cosine", "cross_entropy", "flip", l2=1e-5),
    "psd_paper_mlp": Recipe("adam", 1e-4, "constant", "cross_entropy", "flip"),
}
