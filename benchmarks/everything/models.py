"""Three models that no other benchmark uses. with_nlmixr2.R has the same equations."""

import pysciml as ps
from pysciml.language.builder import ModelBuilder

linear = ps.models.compartmental(
    2,
    "first_order",
    weight="WT",
    iiv=["CL", "V", "KA"],
    error=ps.Proportional(0.2),
    CL=6,
    V=40,
    Q2=9,
    V2=90,
    KA=1.2,
)


@ps.model
def nonlinear(m: ModelBuilder) -> None:
    """The drug induces the enzyme that clears it."""
    size = m.covariate("WT") / 70
    cl, v = m.parameter("CL", 4, iiv_sd=0.3) * size**0.75, m.parameter("V", 50, iiv_sd=0.3) * size
    ka, slope = m.parameter("KA", 1.2, iiv_sd=0.3), m.parameter("SLOPE", 0.4)
    depot, central, enzyme = (
        m.compartment("depot"),
        m.compartment("central"),
        m.compartment("enzyme", initial=1),
    )
    m.ode(depot, -ka * depot)
    m.ode(central, ka * depot - cl * enzyme * central / v)
    m.ode(enzyme, 0.02 * (1 + slope * central / v - enzyme))
    m.observe("conc", central / v, ps.Proportional(0.2))


@ps.model
def stiff(m: ModelBuilder) -> None:
    """The drug binds to a protein within seconds, and only what is free is cleared."""
    size = m.covariate("WT") / 70
    cl, v = m.parameter("CL", 8, iiv_sd=0.3) * size**0.75, m.parameter("V", 40, iiv_sd=0.3) * size
    ka, sites = m.parameter("KA", 1.2, iiv_sd=0.3), m.parameter("SITES", 3)
    depot, free, bound = map(m.compartment, ("depot", "free", "bound"))
    binding = 200 * free * (sites - bound / v) - 300 * bound
    m.ode(depot, -ka * depot)
    m.ode(free, ka * depot - cl * free / v - binding)
    m.ode(bound, binding)
    m.observe("conc", (free + bound) / v, ps.Proportional(0.2))
