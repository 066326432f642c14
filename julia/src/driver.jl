# The event driver: doses, infusions, resets and steady state, for one subject at a time.
#
# It never sees the amounts. It commands a stepper, which either acts at once (Exact) or takes notes (Tape):
#
#     configure!, infuse!          take up new constants, and new infusion rates
#     set_amounts!, drain!         replace the amounts, and empty the compartments that are off
#     start_clock!, arrive!, move! start time afresh, give a dose, and let a span pass
#     set_aside!, settle!, take_back!  bring the amounts to steady state, but for those set aside
#     begin_row!, check_amounts!, sample!

# From about this many whole dosing cycles between two rows, `repeat!` beats walking them.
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

function Driver{T}(stepper) where {T}
    n_inputs, n_constants = sizes(stepper.model)
    off = starts_off(stepper.model)
    return Driver(stepper, aligned_zeros(T, n_inputs), aligned_zeros(T, n_constants), Train{T}[], 0, off, zero(T))
end

"Note why the solve cannot go on, unless there is an earlier reason."
@inline function fail!(stepper, failure::Failure)
    stepper.failure == SOLVED && (stepper.failure = failure)
    return nothing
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
    start_clock!(driver.stepper, driver.now)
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
    repeat!(() -> cycle!(stepper, train, driver.off, train.next, T(interval)), stepper, interval, count)
    train.next += count
    train.oldest += count
    driver.now = arrival(train, train.next)
    return nothing
end

"Start the dose that has just arrived. Nothing else happens until `horizon`, if this train is alone."
@inline function deliver!(driver::Driver, train, horizon)
    switch!(driver, train.compartment, false)
    ahead = horizon - value(driver.now)
    if skips_cycles(driver.stepper) && driver.pending == 1 && train.next < train.last &&
       ahead >= CYCLES_WORTH_SKIPPING * train.interval && train.next - train.oldest == overlap(train)
        count = unsafe_trunc(Int, min(ahead / train.interval, Float64(train.last - train.next)))
        skip_cycles!(driver, train, count)
    end
    train.next += 1
    is_bolus(train) && (train.oldest = train.next)
    return arrive!(driver.stepper, train, driver.now)
end

"Move to a row's `time`. As in NONMEM, a lagged or additional dose due just then comes before the row."
@inline function run_until!(driver::Driver{N,T}, time) where {N,T}
    while true
        i, ends = next_event(driver, time)
        moment = i == 0 ? T(time) : event_time(@inbounds(driver.trains[i]), ends)
        span = moment - driver.now
        driver.now = moment
        vanishes(span) || move!(driver.stepper, span, moment)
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
    stepper = driver.stepper
    sinks(stepper.model)[train.compartment] && return fail!(stepper, NO_STEADY_STATE)
    switch!(driver, train.compartment, false)
    record.steady == 1 && set_amounts!(stepper, baseline(driver))
    # SS 2 adds only what the doses bring, or an endogenous level would be counted twice.
    set_aside!(stepper, driver.constants, record.steady == 2)
    steady_state!(stepper, train, driver.off, record.time)
    take_back!(stepper, driver.constants, driver.off)
    (is_endless(record) || is_finished(train)) && retire!(driver, driver.pending)
    return update_infusions!(driver)
end

"Act on a row's switch, after any observation on it."
@noinline function switch_row!(driver::Driver, record::Record)
    switch!(driver, record.compartment, record.switch < 0)
    return drain!(driver.stepper, driver.off)
end

"Read the inputs and work out the constants, if any has changed. Returns whether one has."
@inline function load_inputs!(driver::Driver, batch, job, record, first, arriving)
    changed = read_inputs!(driver.inputs, batch, job, record, first, arriving)
    changed && constants!(driver.constants, driver.stepper.model, driver.inputs)
    return changed
end

"Walk one job's records. Returns the record (from 0) at which the stepper failed, or -1."
function walk!(driver::Driver, batch::Batch, job::Job)
    stepper, span = driver.stepper, span_of(batch, job)
    stepper.failure = SOLVED
    output = span.output
    varies = any(i -> unsafe_load(batch.inputs, i).variation != CONSTANT, eachindex(driver.inputs))
    for row in span.first:(span.stop - 1)
        record = unsafe_load(batch.records, row + 1)
        first = row == span.first
        begin_row!(stepper, row)
        if first || record.reset
            load_inputs!(driver, batch, job, row, first, false)
            reset!(driver, record.time)
        else
            changes(arriving) = varies && load_inputs!(driver, batch, job, row, false, arriving)
            changes(true) && update_equations!(driver)
            run_until!(driver, record.time)
            changes(false) && update_equations!(driver)
        end
        record.dose && dose!(driver, record)
        check_amounts!(stepper)
        if record.endpoint > 0
            sample!(stepper, driver.constants, record, batch, job, output)
            output += 1
        end
        record.switch != 0 && switch_row!(driver, record)
        stepper.failure == SOLVED || return row
    end
    return -1
end
