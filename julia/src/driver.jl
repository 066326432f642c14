# The event driver: doses, infusions, resets and steady state, for one subject at a time.
#
# It moves the amounts only through the stepper's `configure!`, `infuse!`, `advance!`, `repeat_cycle`
# and `fixed_point`.

# From about this many whole dosing cycles between two rows, `repeat_cycle` beats walking them.
const CYCLES_WORTH_SKIPPING = 16

"All that one thread needs to solve a subject. It is reused, so solving allocates nothing."
mutable struct Driver{N,T,S}
    const stepper::S
    const inputs::Vector{T}
    const constants::Vector{T}
    const trains::Vector{Train{T}}  # the first `pending` are in use
    pending::Int
    off::NTuple{N,Bool}
    now::T
end

function Driver{T}(model::LinearModel{N}) where {N,T}
    n_inputs, n_constants = sizes(model)
    stepper = Exact{T}(model)
    off = ntuple(_ -> false, Val(N))
    return Driver(stepper, aligned_zeros(T, n_inputs), aligned_zeros(T, n_constants), Train{T}[], 0, off, zero(T))
end

@noinline function update_infusions!(driver::Driver{N,T}) where {N,T}
    infusions = ntuple(_ -> zero(T), Val(N))
    @inbounds for i in 1:driver.pending
        train = driver.trains[i]
        running = Float64(train.next - train.oldest)
        running > 0 && (infusions = add_at(infusions, train.compartment, running * train.rate))
    end
    return infuse!(driver.stepper, infusions, driver.off)
end

@noinline function update_equations!(driver::Driver)
    configure!(driver.stepper, driver.constants, driver.off)
    return update_infusions!(driver)
end

@inline function switch!(driver::Driver, compartment, off::Bool)
    driver.off[compartment] == off && return nothing
    driver.off = Base.setindex(driver.off, off, Int(compartment))
    return update_equations!(driver)
end

"The starting amounts, with the compartments that are off empty."
function baseline(driver::Driver)
    x = initial(driver.stepper.model, driver.constants)
    return choose(driver.off, zeros_like(x), x)
end

@noinline function reset!(driver::Driver{N,T}, time) where {N,T}
    driver.pending = 0
    driver.off = starts_off(driver.stepper.model)
    driver.now = T(time)
    update_equations!(driver)
    return set_amounts!(driver.stepper, baseline(driver))
end

"The train with the first event due by `time` (0 if none), and whether it is the end of an infusion."
@inline function next_event(driver::Driver, time)
    first, ends, earliest = 0, false, Inf
    @inbounds for i in 1:driver.pending
        train = driver.trains[i]
        start = value(train.start)
        stop = train.oldest < train.next ? start + train.oldest * train.interval + value(train.duration) : Inf
        due = min(stop, train.next <= train.last ? start + train.next * train.interval : Inf)
        if due < earliest && due <= time + TIE * abs(time) + train.slack
            first, ends, earliest = i, due == stop, due
        end
    end
    return first, ends
end

"Jump from an arrival of the only pending train over `count` whole cycles."
@noinline function skip_cycles!(driver::Driver{N,T}, train, count) where {N,T}
    stepper, interval = driver.stepper, train.interval
    once(x) = cycle(stepper, train, driver.off, x, T(interval))
    set_amounts!(stepper, repeat_cycle(stepper, once, amounts(stepper), interval, count))
    train.next += count
    train.oldest += count
    driver.now = arrival(train, train.next)
    return nothing
end

"Start the dose that has just arrived. Nothing else happens until `horizon`, if this train is alone."
@inline function deliver!(driver::Driver, train, horizon)
    switch!(driver, train.compartment, false)
    ahead = horizon - value(driver.now)
    if driver.pending == 1 && train.next < train.last && ahead >= CYCLES_WORTH_SKIPPING * train.interval &&
       train.next - train.oldest == overlap(train)
        count = unsafe_trunc(Int, min(ahead / train.interval, Float64(train.last - train.next)))
        skip_cycles!(driver, train, count)
    end
    train.next += 1
    is_bolus(train) || return nothing
    train.oldest = train.next
    @inbounds driver.stepper.amounts[train.compartment] += train.amount
    return nothing
end

"Move to a row's `time`. As in NONMEM, a lagged or additional dose due just then comes before the row."
@inline function run_until!(driver::Driver{N,T}, time) where {N,T}
    while true
        i, ends = next_event(driver, time)
        moment = i == 0 ? T(time) : event_time(@inbounds(driver.trains[i]), ends)
        span = moment - driver.now
        driver.now = moment
        vanishes(span) || advance!(driver.stepper, span, driver.stepper.flowing)
        i == 0 && return nothing
        train = @inbounds driver.trains[i]
        ends ? (train.oldest += 1) : deliver!(driver, train, time)
        is_finished(train) && retire!(driver, i)
        is_bolus(train) || update_infusions!(driver)
    end
end

@inline function retire!(driver::Driver, i)
    trains, last = driver.trains, driver.pending
    i == last || ((trains[i], trains[last]) = (trains[last], trains[i]))
    driver.pending -= 1
    return nothing
end

"Take in a dose row. Its doses are delivered by `run_until!`."
@inline function dose!(driver::Driver{N,T}, record::Record) where {N,T}
    record.steady == 1 && (driver.pending = 0)
    driver.pending == length(driver.trains) && push!(driver.trains, Train{T}())
    train = @inbounds driver.trains[driver.pending += 1]
    failure = prescribe!(train, record, dosing(driver.stepper.model, driver.constants, record.compartment)...)
    failure == SOLVED || return fail!(driver.stepper, failure)
    record.steady > 0 && steady_dose!(driver, train, record)
    return nothing
end

@noinline function steady_dose!(driver::Driver{N,T}, train, record) where {N,T}
    stepper, x = driver.stepper, amounts(driver.stepper)
    sinks(stepper.model)[train.compartment] && fail!(stepper, NO_STEADY_STATE)
    switch!(driver, train.compartment, false)
    if record.steady == 1
        steady = steady_state!(stepper, train, driver.off, baseline(driver), record.time)
    else
        # Add only what the doses bring, or an endogenous level would be counted twice.
        endogenous, stepper.production = stepper.production, zeros_like(x)
        steady = add(x, steady_state!(stepper, train, driver.off, zeros_like(x), record.time))
        stepper.production = endogenous
    end
    (is_endless(record) || is_finished(train)) && retire!(driver, driver.pending)
    update_infusions!(driver)
    return set_amounts!(stepper, steady)
end

"Act on a row's switch, after any observation on it."
@noinline function switch_row!(driver::Driver, record::Record)
    switch!(driver, record.compartment, record.switch < 0)
    x = amounts(driver.stepper)
    return set_amounts!(driver.stepper, choose(driver.off, zeros_like(x), x))
end
