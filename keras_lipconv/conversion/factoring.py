"""A model within a budget, by factoring its layers.

A first sweep measures what each rank of each form would lose, and the budget is shared out by that.
A second sweep fits the layers in order. In it every form competes for the weights that a layer got.
"""

import dataclasses
import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import keras
import numpy as np

from keras_lipconv.conversion import budget, counting
from keras_lipconv.conversion.forms import Factors, Form, Split, Whole
from keras_lipconv.conversion.forms.base import LANES
from keras_lipconv.conversion.linear import Linear
from keras_lipconv.conversion.original import Fitted, FittedLayer, Original, linears_of
from keras_lipconv.conversion.regression import Problem

_TRIAL_STEPS = 30
_STEPS = 100
_SURVEY_STEPS = 40
# How much a share of the model's time counts, beside the same share of its weights.
_TIME = 1.0
# Later layers make up for most of an error, and nothing does for that of a last layer.
_LAST_LAYER = 10.0
# The most ranks of one form whose errors are measured. The others' are interpolated.
_MEASURED_RANKS = 12
_FITTED_RANKS = 4


class _Choice(NamedTuple):
    form: Form
    rank: int

    @property
    def weights(self) -> int:
        return self.form.weights(self.rank)

    @property
    def work(self) -> float:
        return self.form.work(self.rank)


@dataclasses.dataclass(frozen=True)
class Factoring:
    """Which forms the layers may take. One with a single tap may always be a `Split`.

    Attributes:
        planned: The class by whose errors the budget is shared out.
        rivals: Those that may take a layer from it, if they do better with its weights.
    """

    planned: type[Form]
    rivals: Sequence[type[Form]] = ()

    def fewest_weights(self, frozen: keras.Model) -> int:
        """Return the smallest budget that it can meet."""
        saved = 0
        for linear in linears_of(frozen):
            sizes = [choice.weights for choice in self._choices(linear)]
            saved += sizes[0] - min(sizes)
        return int(frozen.count_params()) - saved

    def fit(self, original: Original, limit: int, advance: Callable[[float], object]) -> Fitted:
        """Return the fitted model. `advance` is told each share of the work that is done."""
        share = 0.5 / max(len(original.linears), 1)
        planned = self._plan(original, limit, lambda: advance(share))
        stand_ins: dict[str, list[keras.Layer]] = {}
        rows = {}
        sweep = original.sweep()
        for call in sweep.calls:
            name = call.operation.name
            if name in planned:
                linear = original.linears[name]
                is_whole = isinstance(planned[name].form, Whole)
                use_bias = linear.layer.use_bias or not is_whole
                sensitivity = original.sensitivities[name]
                problem = Problem(linear.kernel(), *sweep.rows(call), use_bias, sensitivity)
                choice, factors, rows[name] = self._fit_layer(problem, planned[name])
                bias = problem.bias(choice.form.kernel(factors))
                stand_ins[name] = choice.form.layers(factors, bias, call.inputs[0].shape)
                advance(share)
            sweep.advance(call, stand_ins.get(name, ()))
        return Fitted(original.copy_with(stand_ins), list(rows.values()))

    def _planned_forms(self, linear: Linear) -> list[Form]:
        has_taps = max(linear.taps, default=1) > 1
        forms = self.planned.of(linear) if has_taps else Split.of(linear)
        return [form for form in forms if form.highest_rank]

    def _choices(self, linear: Linear) -> list[_Choice]:
        """Return the choice that the layer stays whole, and then the others."""
        choices = [_Choice(Whole(linear), 1)]
        for form in self._planned_forms(linear):
            choices += [_Choice(form, rank) for rank in _ranks(form)]
        return choices

    def _plan(
        self, original: Original, limit: int, advance: Callable[[], object]
    ) -> dict[str, _Choice]:
        """Share out the budget, and return each layer's choice by its name."""
        losses = {}

        def measure(linear: Linear, problem: Problem) -> None:
            by_form = [_losses(form, problem) for form in self._planned_forms(linear)]
            losses[linear.name] = np.concatenate([[0.0], *by_form])
            if not _leads_to_another(linear, original):
                losses[linear.name] *= _LAST_LAYER
            advance()

        original.survey(measure)
        choices = {name: self._choices(linear) for name, linear in original.linears.items()}
        sizes = {}
        works = {}
        for name, linear in original.linears.items():
            places = counting.output_places(linear.layer, original.sites)
            sizes[name] = np.array([choice.weights for choice in choices[name]])
            works[name] = np.array([choice.work * places for choice in choices[name]])
        total_size = sum(each[0] for each in sizes.values())
        total_work = sum(each[0] for each in works.values())
        menus = []
        for name in choices:
            costs = sizes[name] / total_size + _TIME * works[name] / total_work
            menus.append(budget.Menu(sizes[name], losses[name], costs))
        fixed = original.model.count_params() - total_size
        picks = budget.share_out(menus, limit - fixed)
        return {name: choices[name][pick] for name, pick in zip(choices, picks, strict=True)}

    def _contestants(self, planned: _Choice) -> list[_Choice]:
        """Return the planned choice, and each other form at the rank that its weights pay for."""
        linear = planned.form.linear
        contestants = [planned]
        if isinstance(planned.form, Whole):
            return contestants
        rivals = itertools.chain.from_iterable(kind.of(linear) for kind in self.rivals)
        for form in [*self._planned_forms(linear), *rivals]:
            rank = (planned.weights - linear.outputs) // form.weights_per_rank
            if rank and form.name != planned.form.name:
                contestants.append(_Choice(form, rank))
        return contestants

    def _fit_layer(
        self, problem: Problem, planned: _Choice
    ) -> tuple[_Choice, Factors, FittedLayer]:
        """Give each contestant a short trial, and fit the best one in full."""
        trials = {}
        errors = {}
        for choice in self._contestants(planned):
            (trials[choice],) = _trials(choice.form, problem, [choice.rank], _TRIAL_STEPS)
            errors[choice] = problem.error(choice.form.kernel(trials[choice]))
        # A slower form must be better by as much.
        best = min(errors, key=lambda choice: errors[choice] * choice.work)
        form = best.form
        fitted = form.improved(problem, trials[best], _STEPS)
        factors = min(trials[best], fitted, key=lambda each: problem.error(form.kernel(each)))
        row = FittedLayer(
            name=form.linear.name,
            form=form.name,
            rank=None if isinstance(form, Whole) else best.rank,
            weights_before=form.linear.layer.count_params(),
            weights_after=best.weights,
            error=problem.relative(problem.error(form.kernel(factors))),
            tried={choice.form.name: problem.relative(error) for choice, error in errors.items()},
        )
        return best, factors, row


def _leads_to_another(linear: Linear, original: Original) -> bool:
    """Whether another layer that is fitted depends on this one."""
    sites = original.sites
    reached = {id(call.outputs[0]) for call in sites.calls[id(linear.layer)]}
    for call in sites.graph.calls:
        if reached.intersection(map(id, call.inputs)):
            if call.operation.name in original.linears:
                return True
            reached.update(map(id, call.outputs))
    return False


def _ranks(form: Form) -> list[int]:
    """Return the ranks on offer. Large ones fill whole vectors of the CPU, or half ones."""
    ranks = range(1, form.highest_rank + 1)
    return [rank for rank in ranks if rank <= LANES or rank % (LANES // 2) == 0]


def _trials(form: Form, problem: Problem, ranks: Sequence[int], steps: int) -> list[Factors]:
    starts = form.starts(problem, ranks)
    return [form.improved(problem, start, steps) for start in starts]


def _losses(form: Form, problem: Problem) -> np.ndarray:
    """Return the error on held-out rows at each rank on offer."""
    ranks = _ranks(form)
    count = _MEASURED_RANKS if form.starts_well else _FITTED_RANKS
    steps = 0 if form.starts_well else _SURVEY_STEPS
    spread = np.linspace(1, np.sqrt(ranks[-1]), count) ** 2
    measured = sorted({round(rank) for rank in spread})
    trials = _trials(form, problem, measured, steps)
    errors = [problem.error(form.kernel(factors)) for factors in trials]
    # An error of 0 has no logarithm, and would tie with the whole layer's.
    logs = np.log(np.maximum(errors, 1e-12))
    return np.exp(np.interp(ranks, measured, logs))
