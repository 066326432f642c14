# What the driver asks of a model. The Python package generates these methods from the equations.

"""
    LinearModel{N,Pattern}

A system `x' = K x + b` of `N` states. `Pattern` is a tuple of the `(row, column)` positions where
`K` can differ from zero.
"""
abstract type LinearModel{N,Pattern} end

"`sizes(model)`: the number of inputs `p` (parameters and covariates), and of constants `q`."
function sizes end

"`constants!(q, model, p)`: work out, once for each set of inputs, all that needs no state or time."
function constants! end

"`rate_matrix!(K, model, q)`: write the entries of `Pattern` into `K`, a column-major vector."
function rate_matrix! end

"`production(model, q)`: the tuple `b`."
function production end

"`initial(model, q)`: the tuple of amounts at the first record and after a reset."
function initial end

"`starts_off(model)`: whether each compartment is off until a dose or a record turns it on."
function starts_off end

"`dosing(model, q, compartment)`: lag, bioavailability, modelled duration and modelled rate."
function dosing end

"`observe(model, q, x, time, endpoint)`: the prediction."
function observe end

"Whether each state only collects (urine, an AUC), and so has no steady state."
@generated function sinks(::LinearModel{N,Pattern}) where {N,Pattern}
    return Tuple([!any([column == state for (_, column) in Pattern]) for state in 1:N])
end
