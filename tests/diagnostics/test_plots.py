import io

import numpy as np
import pytest
from diagnostics.studies import bolus_fit, censor, study, study_with_visits, visits_fit
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import pysciml as ps

# Not valid mathtext, so drawing it as such would raise.
AWKWARD = r"$\cost_{$ <b>"

PLOTS = {
    "vpc": (2, lambda fit, data, ax: ps.vpc(fit, data, replicates=50).plot(ax, log=True, log_x=True)),
    "qvpc": (1, lambda fit, data, ax: ps.qvpc(fit, data, replicates=50).plot(ax)),
    "bvpc": (1, lambda fit, data, ax: ps.bvpc(fit, data, replicates=50).plot(ax, log=True)),
    "goodness": (3, lambda fit, data, ax: ps.goodness_of_fit(fit, data).plot(ax, log=True)),
    "predictions": (2, lambda fit, data, ax: ps.residuals(fit, data).plot_predictions(ax)),
    "residuals": (1, lambda fit, data, ax: ps.residuals(fit, data).plot(ax, kinds="NPDE", against="TAD")),
    "profiles": (1, lambda fit, data, ax: ps.individual_profiles(fit, data, ids=[1]).plot(ax, log=True)),
    "effects": (2, lambda fit, data, ax: ps.random_effects(fit, data).plot(ax)),
    "correlations": (1, lambda fit, data, ax: ps.random_effects(fit, data).plot_correlations(ax)),
    "covariates": (
        2,
        lambda fit, data, ax: ps.random_effects(fit, data, covariates="ARM").plot_covariates(ax),
    ),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("subjects", [1, 6])
@pytest.mark.parametrize("name", PLOTS)
def test_plots_draw_in_the_callers_axes_with_labels_and_a_legend(name, subjects):
    count, plot = PLOTS[name]
    figure = Figure()
    axes = figure.subplots(1, count)
    assert plot(bolus_fit(), censor(study(subjects), 3.5), axes) is figure
    figure.savefig(io.BytesIO(), dpi=30)
    assert len(figure.axes) == count
    assert all(ax.has_data() and ax.get_xlabel() and ax.get_ylabel() for ax in figure.axes)
    assert figure.axes[0].get_legend().get_texts()


def test_too_few_axes_are_refused():
    with pytest.raises(ValueError, match="has 2 panels, and ax holds 1"):
        ps.vpc(visits_fit(), replicates=50).plot(Figure().subplots())


def test_the_vpc_draws_its_table_with_units():
    check = ps.vpc(bolus_fit(), study(20, clearance=2), percentiles=[50])
    (ax,) = check.plot(points=False).axes
    lines = {line.get_label(): line.get_xydata() for line in ax.lines}
    assert_allclose(lines["Observed median"], check.table[["x", "observed"]])
    assert_allclose(lines["Outside the interval"], check.table.query("observed < lower")[["x", "observed"]])
    band = np.unique(ax.collections[0].get_paths()[0].vertices[:, 1])
    assert_allclose(band, np.unique(check.table[["lower", "upper"]]))
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("Time (h)", "conc (mg/L)")
    assert "20 simulated patients" in ax.figure.get_suptitle()


def test_the_vpc_shows_how_far_its_bins_reach():
    (ax,) = ps.vpc(bolus_fit(), bins=[0, 1, 5, 30], replicates=50).plot().axes
    assert [list(line.get_xdata()) for line in ax.lines if line.get_label() == "Bins"] == [[2, 4], [8, 24]]


def test_periods_that_overlap_have_their_own_colours():
    (ax,) = ps.individual_profiles(visits_fit(), ids=np.int64(1), endpoint="conc").plot().axes
    samples, curves = (
        [line.get_color() for line in ax.lines if line.get_label().startswith(label)]
        for label in ("Observations", "Reconstruction")
    )
    assert samples == curves
    assert len(set(curves)) == 2


def test_names_from_the_data_stay_text():
    data = study(6).assign(**{AWKWARD: lambda rows: np.where(rows["ID"] < 4, AWKWARD, "b")})
    data["ID"] = AWKWARD + data["ID"].astype(str)
    figures = [
        ps.vpc(bolus_fit(), data, stratify=AWKWARD, replicates=50).plot(),
        ps.random_effects(bolus_fit(), data, covariates=AWKWARD).plot_covariates(),
        ps.individual_profiles(bolus_fit(), data, ids=data["ID"][0]).plot(),
    ]
    for figure in figures:
        figure.savefig(io.BytesIO(), dpi=30)
        assert AWKWARD in figure.axes[0].get_title() + figure.axes[0].get_xticklabels()[0].get_text()


def test_what_used_its_own_value_is_called_reconstruction():
    data = study_with_visits(3)
    assert "Reconstruction" in ps.residuals(visits_fit(), data).plot_predictions().axes[3].get_xlabel()
    assert "reconstruction" in ps.goodness_of_fit(visits_fit(), data).plot().axes[5].get_title()


def test_training_curves_draw_each_recorded_figure():
    fit = bolus_fit()
    drawn = [ax.lines[0].get_ydata() for ax in ps.training_curves(fit).plot().axes]
    assert_allclose(np.transpose(drawn), fit.training[["loss", "held_out_loss"]])
