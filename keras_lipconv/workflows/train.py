"""From a model and data to a trained, certified model and its run folder."""

import contextlib
import dataclasses
import hashlib
import time

import keras

from keras_lipconv import tasks
from keras_lipconv.certification.certificates import sharing
from keras_lipconv.data import ImageData
from keras_lipconv.data.captures import Captures
from keras_lipconv.data.loading import is_path
from keras_lipconv.data.reading import take
from keras_lipconv.data.targets.facts import TargetFacts
from keras_lipconv.data.targets.jobs import CLASSIFICATION
from keras_lipconv.data.teaching.extra import Samples
from keras_lipconv.models import pixels, stored, with_new_head
from keras_lipconv.tasks import class_data, scores
from keras_lipconv.tasks.radii import Asked, Epsilons, Radii
from keras_lipconv.tasks.refining import Refinement
from keras_lipconv.training import descriptions, migrations, trainer
from keras_lipconv.training.config import TrainConfig, configure
from keras_lipconv.training.distribution import Runtime, on_its_device, start_runtime
from keras_lipconv.training.own_model import OwnModel
from keras_lipconv.training.plan import Plan
from keras_lipconv.training.run_folder import RunFolder
from keras_lipconv.training.teaching import options as teacher_options
from keras_lipconv.training.teaching import teachers
from keras_lipconv.utils import progress
from keras_lipconv.utils.aliases import Config, Pair
from keras_lipconv.workflows import default_model, inputs, teaching
from keras_lipconv.workflows.destination import Command, Destination
from keras_lipconv.workflows.run import Run


@on_its_device
def train(
    model: keras.Model | inputs.PathLike | None,
    data: inputs.TrainingData,
    *,
    task: str | None = None,
    teacher: teachers.Given | None = None,
    unlabeled: Samples | None = None,
    out: inputs.PathLike | None = None,
    overwrite: bool = False,
    validation: float | None = None,
    epsilons: Epsilons = None,
    norm: str = "l2",
    noise: float | None = None,
    captures: Captures | None = None,
    method: str | None = None,
    refine_seconds: float | None = None,
    new_head: bool = False,
    freeze_body: bool = False,
    image_size: int | Pair | None = None,
    pixel_max: float | None = None,
    input_max: float | None = None,
    device: str = "auto",
    strategy: str = "auto",
    xla: bool | None = None,
    verbose: bool = True,
    _command: Command | None = None,
    **options: object,
) -> Run | None:
    """Train a model and certify it, as `keras-lipconv train` does.

    Args:
        model: A name in the catalogue, a `keras.Model`, or the path of a stored one to start from.
            Your own model is trained in place. If it is compiled it keeps its optimiser and loss,
            unless you set `recipe`, `loss`, `learning_rate` or `train_radius`. `None` takes the
            best model for the data.
        data: Whatever `data.load` takes or returns: `(x, y)`, `(train, test)`, a
            `tf.data.Dataset`, a path. Without a test split, about a fifth is held out as one.
            `y` may hold rows of probabilities, and `(x, y, weights)` weighs the samples.
        task: `"classification"`, `"multilabel"`, `"segmentation"` or `"regression"`. By default
            the data show it, and where they leave a doubt an error asks. The model remembers it.
        teacher: Labels what the model sees: a Keras model or its path, a function from a batch to
            logits or probabilities, a name in the catalogue, which is trained first, or
            `"pretrained"`. It needs no bound. A function gets pixels in [0, 1].
        unlabeled: More samples, for the teacher to label: a folder, an archive, a table, an `.npy`
            or `.npz` file, an array or a `tf.data.Dataset`. Copies of test and validation samples
            are left out. Without `teacher`, one is made from the labelled data.
        out: The run folder. The same call resumes an unfinished run there. `None` writes nothing.
        overwrite: Whether to replace an earlier run in `out`, once the new one is complete.
        validation: Share of the training images to hold out, and certify after each epoch. The
            default is a tenth of a small set of photographs, and else none.
        epsilons: The radii to report: for pixels in [0, 1], for a table that is not bare numbers in
            each column's standard deviations, and else in the data's own units. The default fits
            the training samples, and for images holds 36, 72 and 108 over 255.
        norm: `"l2"`, or `"linf"` if `epsilons` are limits on each value.
        noise: The deviation of a Gaussian noise, in those units. Its radius is reported too.
        captures: Two folders, files or arrays with captures of the same scenes. The radius that
            covers all the pairs is reported too.
        method: As in `evaluate`: `"local"`, which is the default, or `"global"`.
        refine_seconds: As in `evaluate`, but the default is a fifth of the time that this call
            spent training, and at least 3.
        new_head: Train a copy of `model` with a fresh last layer. A model that `train` made gets
            one anyway if the data have other classes.
        freeze_body: Train only that new layer.
        image_size: As in `data.load`, but a small set of photographs gets a longer side of 64.
        pixel_max: As in `data.load`.
        input_max: The value that your own model takes for white. By default it gets arrays as they
            are, and files in [0, 1], or in 0-255 if it starts by scaling those down.
        device: `"auto"`, `"cpu"` or `"gpu"`.
        strategy: `"auto"`, `"none"`, `"mirrored"` or `"multi_worker"`.
        xla: Whether to compile the training step. By default, on one GPU only.
        verbose: Whether to show the data and the progress.
        **options: `epochs`, `batch_size`, `recipe`, `loss`, `learning_rate`, `train_radius`,
            `augment`, `seed`, `mixed_precision`, and the family's own, such as `width` and `k`.
            Also the fields of `data.Reading`, such as `label_column`, and `teacher_temperature`,
            `teacher_share`, `teacher_mix`, `teacher_views` and `teacher_epochs`.

    Returns:
        The run. Its `model` takes pixels in [0, 1] and carries the class names. On a worker that is
        not the chief, `None`.

    Raises:
        NoBoundError: Your model cannot be certified. This is found before training.

    Example:
        >>> run = train("mlp-3", "digits", width=4, epochs=1, verbose=False)
        >>> run.model.output_shape, run.metrics["test"]["count"]
        ((None, 10), 359)
    """
    reading = take(options) | {"image_size": image_size, "pixel_max": pixel_max}
    named = tasks.named(task)
    of_teacher = teacher_options.take(options)
    config = configure(model, options)
    wanted = Asked(epsilons, norm, noise, captures)
    refinement = Refinement(method, refine_seconds)
    if config.family and (new_head or freeze_body or input_max):
        raise ValueError(
            "`new_head`, `freeze_body` and `input_max` need a model to start from: a stored one, "
            f"or your own. Received: model={config.model!r}"
        )
    if not config.family and not is_path(model):
        strategy = _without_strategy(strategy)
    runtime = _command.runtime if _command else start_runtime(device, strategy, xla)
    asked = teaching.Teaching(teacher, unlabeled, of_teacher, config.seed, runtime.asks_for_xla)
    destination = Destination(out, overwrite, _command)
    _require_usable(destination, runtime)
    asked.refuse_to_lose(destination.given)

    start = None
    if not config.family:
        start = _Start(model, destination, runtime, new_head, freeze_body, input_max)
    named = named or (start and start.task) or destination.begun_task()
    source = inputs.TrainingSource(data, start and start.model, config.family, named, **reading)

    def make_job(whole: ImageData, begun: Config) -> Training:
        task = named or tasks.find(whole.task)
        task.require_method(refinement)
        images = inputs.with_validation(inputs.with_default_radii(whole, task), validation)
        course = asked.course(images, reading, verbose)
        chosen = config
        if model is None:
            chosen = default_model.chosen_for(config, images, task, course, begun)
        own = start.own_model(config, data, images, task) if start else None
        radii = wanted.radii(images, task.default_epsilons(images), reading)
        plan = Plan.of(chosen, images, task, own, course=course, replicas=runtime.replicas)
        plan = dataclasses.replace(plan, validation_epsilon=min(radii.l2.values()))
        return Training(plan, source.name, radii, refinement)

    job, folder = destination.choose(source, make_job)
    progress.say(job.plan.task.describe(job.plan.data), verbose)
    teaching.describe(job.plan.course, job.plan.data, verbose)
    if start and start.needs_new_head(job.plan.data):
        progress.say(f"Starting from {start.model.name} with a new head.", verbose)
    job.plan.blueprint.require_bound()
    return job.run(folder, runtime, overwrite, destination.about, verbose)


def _without_strategy(strategy: str) -> str:
    """The variables of a model that is built already belong to no strategy."""
    if strategy not in ("auto", "none"):
        raise ValueError("A `strategy` needs a model's name or file, to build it in its scope.")
    return "none"


def _require_usable(destination: Destination, runtime: Runtime) -> None:
    if runtime.workers > 1 and not destination.given:
        raise ValueError("Several workers need an explicit `out`.")
    if destination.given and not destination.overwrite:
        destination.given.refuse_if_finished()


class _Start:
    """The user's model, built or stored, and how to start from it. See `train` for the options."""

    def __init__(
        self,
        model: keras.Model | inputs.PathLike,
        destination: Destination,
        runtime: Runtime,
        new_head: bool,
        freeze_body: bool,
        input_max: float | None,
    ):
        self._origin = None
        if isinstance(model, str):
            model = migrations.start_named(model, destination.interrupted())
        if is_path(model):
            path = stored.locate(model)
            if destination.given:
                destination.given.refuse_to_lose(path)
            self._origin = hashlib.sha256(path.read_bytes()).hexdigest()[:16]
        with runtime.scope():
            self.model = inputs.model_of(model)
        self._runtime = runtime
        self._new_head = new_head
        self._freeze_body = freeze_body
        self._input_max = input_max

    @property
    def task(self) -> tasks.Task | None:
        """The model's own, unless it is a classifier, whose body can serve any job."""
        info = pixels.data_info(self.model)
        if info is None or info.task == CLASSIFICATION:
            return None
        return tasks.find(info.task)

    def needs_new_head(self, data: ImageData) -> bool:
        """Whether one was asked for, or the model was trained for other outputs."""
        if self._new_head or self._freeze_body:
            return True
        info = pixels.data_info(self.model)
        if info is None:
            return False
        return info.class_names != data.class_names or tasks.find(info.task).reads != data.task

    def own_model(
        self, config: TrainConfig, source: object, data: ImageData, task: tasks.Task
    ) -> OwnModel:
        """Return the model, or its copy with a new head, made to train on these data."""
        keras.utils.set_random_seed(config.seed)
        white = class_data.white_of(self.model, source, data, self._input_max)
        model = self.model
        with self._runtime.scope():
            if self.needs_new_head(data):
                model = with_new_head(model, data.class_names, freeze_body=self._freeze_body)
                model = task.finished(model, None if data.has_classes else TargetFacts.of(data))
            elif self._origin:  # Its own run may have frozen its body.
                model.trainable = True
            return OwnModel.of(model, config, data.image_shape, white, self._origin)


@dataclasses.dataclass(frozen=True)
class Training:
    """A plan, and how to report on it.

    Attributes:
        plan: What to train.
        data_name: A short name for the data.
        radii: Those to report.
        refinement: How to refine the test samples' radii.
    """

    plan: Plan
    data_name: str
    radii: Radii
    refinement: Refinement

    @property
    def settings(self) -> Config:
        """What must stay the same for it to resume."""
        return self.plan.settings

    @property
    def folder_name(self) -> str:
        """The name of its folder, if the user gives none."""
        if self.plan.blueprint.own:
            return f"{self.data_name}-{inputs.data_name(self.plan.model_name)}"
        return f"{self.data_name}-{self.plan.model_name}"

    @property
    def title(self) -> str:
        """The model and the data, in a few words."""
        return f"{self.plan.model_name} on {self.data_name}"

    def run(
        self,
        folder: RunFolder | None,
        runtime: Runtime,
        overwrite: bool,
        about: Config,
        verbose: bool,
    ) -> Run | None:
        """Train, certify and report. On a worker that is not the chief, only train."""
        progress.say(self._introduction(folder), verbose)
        with sharing.job(self.refinement.chosen_method):
            start = time.monotonic()
            if folder is None:
                trained = trainer.train(self.plan, None, runtime, verbose)
                return self._certified(trained, time.monotonic() - start, verbose)
            about = {**about, "class_names": self.plan.data.class_names}
            with folder.lock() if runtime.is_chief else contextlib.nullcontext():
                place = folder.place_for(self.settings, overwrite)
                trained = trainer.train(self.plan, place, runtime, verbose, overwrite, about)
                if not runtime.is_chief:
                    return None
                run = self._certified(trained, time.monotonic() - start, verbose)
                shown = dict(self.settings)
                for key in descriptions.KEYS:  # They are too long for a table.
                    shown.pop(key, None)
                dataclasses.replace(run, folder=place.path).write(self.title, settings=shown)
                folder.take_replacement()
            return dataclasses.replace(run, folder=folder.path)

    def _introduction(self, folder: RunFolder | None) -> str:
        plan = self.plan
        recipe = "as compiled" if plan.blueprint.as_compiled else f"recipe {plan.config.recipe}"
        text = f"Training {self.title}: {plan.epochs} epoch(s), {recipe}, augment {plan.augment}"
        if folder:
            text += f", in {folder.path}"
        return f"{text}."

    def _certified(self, trained: trainer.Trained, seconds: float, verbose: bool) -> Run:
        show_progress = verbose and progress.is_watched()
        refinement = self.refinement.after_fitting(seconds)
        data = scores.after_training(self.plan.data, self.plan.epochs)
        for note in data.notes[len(self.plan.data.notes) :]:
            progress.say(note, verbose)
        evaluation = self.plan.task.evaluate(
            trained.model, data, self.radii.l2, refinement, show_progress=show_progress
        )
        return Run(
            trained.model,
            evaluation,
            history=trained.history,
            teacher=trained.teacher,
            radii=self.radii,
        )
