"""`dose`."""

import warnings
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

import pysciml as ps
from pysciml.cli import options
from pysciml.cli.messages import NO_ANSWER, Refusal, as_options, flag, say
from pysciml.cli.options import Engine, Overwrite, chosen, option
from pysciml.cli.outputs import FIGURE, TABLE, Outputs
from pysciml.cli.parsing import Many, items, number, number_or_text, numbers, pairs
from pysciml.cli.reading import Reading
from pysciml.cli.sources import Source

_TARGET, _ALLOWED, _PATIENT = "The target", "The allowed regimens", "The patient"
_MEASURES = {"auc": "AUC", "trough": "Trough", "peak": "Peak"}


@dataclass(frozen=True)
class Aim:
    auc: Annotated[str | None, option("LOW:HIGH", "A range such as 20:30, or 20: or :30.", _TARGET)] = None
    trough: Annotated[str | None, option("LOW:HIGH", "The level before a dose.", _TARGET)] = None
    peak: Annotated[str | None, option("LOW:HIGH", "The highest level.", _TARGET)] = None
    endpoint: Annotated[Many, option("NAME,...", "One endpoint, or several to add up.", _TARGET)] = None
    at: Annotated[
        Literal["steady state", "next dose", "single dose"] | None,
        option("WHEN", '"steady state", "next dose" or "single dose".', _TARGET),
    ] = None
    per: Annotated[float | None, option("TIME", "Scale an AUC to this length of time.", _TARGET)] = None
    chance: Annotated[float | None, option("P", "Of meeting a target with one end.", _TARGET)] = None
    unit: Annotated[str | None, option("UNIT", "Checked against the model's.", _TARGET)] = None

    def build(self) -> Any:
        settings = chosen(**vars(self) | {"endpoint": items(self.endpoint)})
        ranges = {name: settings.pop(name) for name in _MEASURES if name in settings}
        if len(ranges) != 1:
            raise Refusal("Give one target: --auc, --trough or --peak, as in --auc 20:30.")
        [(name, typed)] = ranges.items()
        ends = [end.strip() for end in typed.split(":")]
        if len(ends) != 2 or not any(ends):
            raise Refusal(
                f"{flag(name)} is {typed!r}. Write 20:30 for a range, 20: for at least, or :30 for at most."
            )
        target = getattr(ps, _MEASURES[name])
        options.check_applies(settings, target, flag(name))
        return target(*(number(name, end) if end else None for end in ends), **settings)


@dataclass(frozen=True)
class Allowed:
    doses: Annotated[Many, option("DOSE,...", "Those that exist, in the model's unit.", _ALLOWED)] = None
    step: Annotated[float | None, option("DOSE", "Or the size that they are multiples of.", _ALLOWED)] = None
    max_dose: Annotated[float | None, option("DOSE", "For one administration.", _ALLOWED)] = None
    intervals: Annotated[Many, option("TIME,...", "By default, the last dose's.", _ALLOWED)] = None
    duration: Annotated[float | None, option("TIME", "Of an infusion; 0 for a bolus.", _ALLOWED)] = None
    compartment: Annotated[str | None, option("NAME", "Or its number.", _ALLOWED)] = None
    start: Annotated[float | None, option("TIME", "Of the next dose.", _ALLOWED)] = None

    def parse(self) -> dict[str, Any]:
        parsed: dict[str, Any] = {name: numbers(name, getattr(self, name)) for name in ("doses", "intervals")}
        if self.compartment and self.compartment.isdecimal():
            parsed["compartment"] = int(self.compartment)
        return vars(self) | parsed


def dose(
    *,
    source: Source,
    data: Annotated[Path, typer.Argument(metavar="DATA", help="The patient's doses and samples so far.")],
    output: Annotated[Path | None, options.output("A table of every allowed regimen.")] = None,
    plot: Annotated[Path | None, option("PATH", "A figure of the patient's levels.")] = None,
    overwrite: Overwrite = False,
    aim: Aim,
    allowed: Allowed,
    subject: Annotated[str | None, option("ID", "Which, if the data holds several.", _PATIENT)] = None,
    covariates: Annotated[Many, option("NAME=VALUE,...", "Changes since the last row.", _PATIENT)] = None,
    accept: Annotated[Many, option("KIND,...", "Objections that you have looked into.", _PATIENT)] = None,
    reading: Reading,
    engine: Engine = None,
) -> None:
    """Advise one patient's next dose. For research use only."""
    outputs = Outputs((output, TABLE), (plot, FIGURE), inputs=[source.file, data], overwrite=overwrite)
    target, regimens = aim.build(), allowed.parse()
    source.check_belongs_to_a_drug()
    changes = {name: number_or_text(text) for name, text in pairs("covariates", covariates).items()}
    accepted: Any = items(accept) or ()

    from pysciml.data.dataset import show
    from pysciml.dosing.advice import DosingWarning
    from pysciml.estimation.unfitted import as_fit

    fit, records = as_fit(source.to_rely_on(engine), engine), _select(reading.read(data), subject)
    patient = ps.individualise(fit, records, covariates=changes, accept=accepted)
    with warnings.catch_warnings(action="ignore", category=DosingWarning):  # the advice says the same
        advice = patient.dose_for(target, **regimens)
    regimen = advice.alternatives
    outputs.table(
        output, lambda: regimen.assign(advised=advice.advised & (regimen.index == advice.best.name))
    )
    outputs.figure(plot, lambda: patient.plot(advice) if advice.advised else advice.plot())
    # Respelled before the advice wraps its lines.
    objections, notes = (tuple(map(as_options, texts)) for texts in (advice.objections, advice.notes))
    say(replace(advice, objections=objections, notes=notes))
    say(f"This is for subject {show(records.ids[0])} of {records.source}, under {source.model}.")
    if not advice.advised:
        raise typer.Exit(NO_ANSWER)


def _select(data: "ps.Dataset", subject: str | None) -> "ps.Dataset":
    from pysciml.data.dataset import show

    ids = {show(each): each for each in data.ids.tolist()}
    if subject is None and len(ids) > 1:
        raise Refusal(f"{data.source} holds {len(ids):,} subjects. Choose one with --subject.")
    if subject is not None and subject not in ids:
        # A near miss is another patient, so none is suggested.
        raise Refusal(f"{data.source} has no subject {subject!r}. Give the ID as the file has it.")
    return data if subject is None else data.select([ids[subject]])
