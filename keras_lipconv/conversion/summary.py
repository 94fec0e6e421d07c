"""What a conversion changed, layer by layer."""

import dataclasses

_MOST_NAMES = 6


@dataclasses.dataclass(frozen=True)
class ConvertedLayer:
    """One layer that `convert_to_psd` replaced.

    Attributes:
        kernel_change: |new kernel - old kernel| / |old kernel|, in the Frobenius norm.
        output_change: The same for its outputs before any activation, on held-out samples of `x`.
    """

    name: str
    rank: int
    weights_before: int
    weights_after: int
    kernel_change: float
    output_change: float | None = None


@dataclasses.dataclass(frozen=True)
class ConversionSummary:
    """What `convert_to_psd` changed. Print it for a table.

    Attributes:
        multiplications_before: Per sample, in convolutions and dense layers. `None` if the input's
            size is open.
        left: The names of the convolutions that stay as they were.
    """

    layers: tuple[ConvertedLayer, ...]
    weights_before: int
    weights_after: int
    multiplications_before: int | None = None
    multiplications_after: int | None = None
    left: tuple[str, ...] = ()

    @property
    def weights_saved(self) -> int:
        """How many fewer weights the new model has."""
        return self.weights_before - self.weights_after

    def __str__(self) -> str:
        lines = self._table()
        lines.append(
            f"{self.weights_before:,} weights became {self.weights_after:,}: "
            f"{self.weights_saved:,} saved."
        )
        if self.multiplications_before:
            lines.append(
                f"{self.multiplications_before:,} multiplications became "
                f"{self.multiplications_after:,}."
            )
        if self.left:
            names = ", ".join(self.left[:_MOST_NAMES])
            if len(self.left) > _MOST_NAMES:
                names += f" and {len(self.left) - _MOST_NAMES} more"
            lines.append(f"Not converted: {names}.")
        return "\n".join(lines)

    def _table(self) -> list[str]:
        width = max(len("layer"), *(len(row.name) for row in self.layers))
        header = f"{'layer':{width}}  rank  weights before  weights after  kernel change"
        if any(row.output_change is not None for row in self.layers):
            header += "  output change"
        lines = [header]
        for row in self.layers:
            line = (
                f"{row.name:{width}}  {row.rank:4}  {row.weights_before:14,}"
                f"  {row.weights_after:13,}  {row.kernel_change:13.0%}"
            )
            if row.output_change is not None:
                line += f"  {row.output_change:13.0%}"
            lines.append(line)
        return lines
