"""The model of Bauer's tutorial 504, which several methods fit."""

import pysciml as ps


@ps.model
def bauer(m):
    effects = (ps.log(m.covariate("WT") / 70), ps.log(m.covariate("AGE") / 50), m.covariate("SEX"))
    cl, v = m.parameter("CL", 2, iiv_sd=0.3), m.parameter("V", 20, iiv_sd=0.3)
    for name, effect in zip(("WT", "AGE", "SEX"), effects, strict=True):
        cl *= ps.exp(m.coefficient(f"{name}_ON_CL", 0.5) * effect)
        v *= ps.exp(m.coefficient(f"{name}_ON_V", 0.5) * effect)
    m.correlate("CL", "V")
    central = m.compartment("central")
    m.ode(central, -cl / v * central)
    m.observe("conc", central / v, ps.Proportional(0.2))
