# Exact propagation of x' = K x + u.
#
# The stepper keeps exp(K h 2^level) for a step h with |K h| <= 1/16. Any time span is a sum of such
# steps, one for each set bit, and a remainder under h that a Taylor series covers to rounding error.
# So a subject needs one scaling and squaring, whatever its times, and no eigenvalues: equal, zero and
# complex rates are not special cases.

# Rounding error doubles with each level. Past this many it would reach the fourth digit.
const LEVELS = 40

mutable struct Exact{N,T,M<:LinearModel{N}}
    const model::M
    const amounts::Vector{T}       # x, changed in place: copying it between calls costs more than a step
    const rates::Vector{T}         # K
    const exponentials::Vector{T}  # exp(K h 2^level), filled as far as needed
    const integrals::Vector{T}     # their integrals over time, filled only under an inflow
    n_exponentials::Int
    n_integrals::Int
    step::Float64
    frequency::Float64             # 1 / h
    production::State{N,T}
    inflow::State{N,T}             # u: production plus infusions
    aside::State{N,T}
    flowing::Bool
    failure::Failure
end

function Exact{T}(model::LinearModel{N}) where {N,T}
    table() = aligned_zeros(T, N * N * LEVELS)
    none = ntuple(_ -> zero(T), Val(N))
    amounts, rates = aligned_zeros(T, N), aligned_zeros(T, N * N)
    return Exact(model, amounts, rates, table(), table(), 0, 0, 1.0, 1.0, none, none, none, false, SOLVED)
end

"Take up the equations for the constants `q`. Compartments that are `off` do not change."
function configure!(stepper::Exact{N,T}, q, off) where {N,T}
    rate_matrix!(stepper.rates, stepper.model, q)
    norm = 0.0
    @inbounds for j in 1:N
        total = 0.0
        for i in 1:N
            off[i] && (stepper.rates[(j - 1) * N + i] = zero(T))
            total += abs(value(stepper.rates[(j - 1) * N + i]))
        end
        norm = max(norm, total)
    end
    stepper.production = choose(off, zeros_like(stepper.production), production(stepper.model, q))
    (isfinite(norm) && all_finite(stepper.production)) || fail!(stepper, NOT_FINITE)
    # A power of two, so that whole hours leave no remainder.
    stepper.frequency = 32 * power_of_two_below(clamp(norm, 1e-30, 1e300))
    stepper.step = 1 / stepper.frequency
    stepper.n_exponentials = stepper.n_integrals = 0
    return nothing
end

@inline power_of_two_below(x) = reinterpret(Float64, reinterpret(UInt64, x) & Base.exponent_mask(Float64))

"Set the infusion rates, after `configure!` and whenever they change."
function infuse!(stepper::Exact, infusions, off)
    stepper.inflow = choose(off, zeros_like(infusions), add(stepper.production, infusions))
    stepper.flowing = !iszero(total_magnitude(stepper.inflow))
    return nothing
end

"`x` after a `span` of at most one step, under the inflow `u`."
@inline function taylor(stepper::Exact{N}, x, u, span, shape) where {N}
    slope = add(rate_product(stepper.model, stepper.rates, 0, x, shape), u)
    series = slope
    # Eight terms reach rounding error; a longer chain needs more for its far end to be reached at all.
    for order in max(8, N + 2):-1:2
        series = add_scaled(slope, span * (1 / order), rate_product(stepper.model, stepper.rates, 0, series, shape))
    end
    return add_scaled(x, span, series)
end

"Fill `levels` levels of the exponentials or, if `integral`, of their integrals."
@noinline function extend!(stepper::Exact{N,T}, levels, ::Val{integral}) where {N,T,integral}
    table = integral ? stepper.integrals : stepper.exponentials
    filled = integral ? stepper.n_integrals : stepper.n_exponentials
    none = zeros_like(stepper.inflow)
    filled == 0 && fill_columns!(stepper.model, table, 0) do j, shape
        unit = add_at(none, j, 1.0)
        taylor(stepper, integral ? none : unit, integral ? unit : none, stepper.step, shape)
    end
    for level in max(filled, 1):(levels - 1)
        below = (level - 1) * N * N
        fill_columns!(stepper.model, table, level * N * N) do j, shape
            half = column(table, below, j, Val(N))
            whole = flow_product(stepper.model, stepper.exponentials, below, half, shape)
            integral ? add(whole, half) : whole
        end
    end
    integral ? (stepper.n_integrals = levels) : (stepper.n_exponentials = levels)
    return nothing
end

@inline amounts(stepper::Exact{N}) where {N} = column(stepper.amounts, 0, 1, Val(N))
@inline set_amounts!(stepper::Exact, x) = set_column!(stepper.amounts, 0, 1, x)

"Move the amounts on by `span`. Without `flowing` the inflow is left out, which gives `exp(K span) x`."
@inline function advance!(stepper::Exact{N,T}, span::T, flowing::Bool) where {N,T}
    # Events that tie can leave a span just under zero; its derivatives still count.
    value(span) < 0 && (span -= value(span))
    steps = value(span) * stepper.frequency
    steps < 2.0^LEVELS || return fail!(stepper, TOO_FAST)
    bits = unsafe_trunc(Int, steps)
    remainder = span - bits * stepper.step
    levels = 64 - leading_zeros(bits)
    levels > stepper.n_exponentials && extend!(stepper, levels, Val(false))
    flowing && levels > stepper.n_integrals && extend!(stepper, levels, Val(true))
    x = amounts(stepper)
    while bits != 0
        offset = trailing_zeros(bits) * N * N
        x = flow_product(stepper.model, stepper.exponentials, offset, x, nothing)
        flowing && (x = add(x, flow_product(stepper.model, stepper.integrals, offset, stepper.inflow, nothing)))
        bits &= bits - 1
    end
    vanishes(remainder) || (x = taylor(stepper, x, flowing ? stepper.inflow : zeros_like(x), remainder, nothing))
    return set_amounts!(stepper, x)
end

"`x` after `span`. This overwrites the stepper's amounts."
@noinline function advance(stepper::Exact, x, span, flowing=stepper.flowing)
    set_amounts!(stepper, x)
    advance!(stepper, span, flowing)
    return amounts(stepper)
end

@inline move!(stepper::Exact, span, time) = advance!(stepper, span, stepper.flowing)
@inline begin_row!(::Exact, row) = nothing
@inline start_clock!(::Exact, time) = nothing
@inline skips_cycles(::Exact) = true
@inline check_amounts!(stepper::Exact) = all_finite(amounts(stepper)) ? nothing : fail!(stepper, NOT_FINITE)
drain!(stepper::Exact, off) = set_amounts!(stepper, choose(off, zeros_like(stepper.aside), amounts(stepper)))

@inline function arrive!(stepper::Exact, train::Train, time)
    is_bolus(train) && @inbounds stepper.amounts[train.compartment] += train.amount
    return nothing
end

@inline function sample!(stepper::Exact{N,T}, q, record::Record, batch, job, output) where {N,T}
    prediction = observe(stepper.model, q, stepper.amounts, (T(record.time),), record.endpoint)
    isfinite(prediction) || fail!(stepper, NOT_FINITE)
    return write_output(batch, job, output, prediction)
end
