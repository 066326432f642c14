# Dosing does not depend on the amounts, so the driver can walk a subject before anything is solved. This
# stepper only writes down what it is told. Lanes then play many tapes at once, each at its own pace.

@enum Action::Int begin
    LOAD       # `count` values go into the segment's parameters, after `target`
    SET        # the amounts
    BOLUS      # into compartment `target`
    DRAIN      # the compartments that are off
    MOVE       # by a span of time
    SAMPLE     # endpoint `target`, from the two clocks, and the constants after position `count`
    SET_ASIDE  # every amount if `target` is 1, and otherwise the sinks'
    TAKE_BACK
    SETTLE     # the start of a dosing cycle that repeats until steady state
    CYCLE      # its end; SETTLE is instruction `target`
end

"One action for the record `row`. Its numbers follow position `source` in the tape's values."
struct Instruction
    action::Action
    target::Int
    count::Int
    source::Int
    row::Int
end

mutable struct Tape{N,T,M<:Model{N}}
    const model::M
    const instructions::Vector{Instruction}
    const values::Vector{T}
    constants::Int  # where the latest are in `values`
    now::T
    dosed::T        # when the latest dose arrived
    withheld::State{N,T}
    duration::Float64  # of all the spans
    course::Float64    # from the earliest record to the latest
    row::Int
    failure::Failure
end

function Tape{T}(model::Model{N}) where {N,T}
    none = ntuple(_ -> zero(T), Val(N))
    return Tape(model, Instruction[], T[], 0, zero(T), zero(T), none, 0.0, 0.0, 0, SOLVED)
end

function rewind!(tape::Tape, batch::Batch, job::Job)
    span = span_of(batch, job)
    earliest, latest = Inf, -Inf
    for row in (span.first + 1):span.stop
        time = unsafe_load(batch.records, row).time
        earliest, latest = min(earliest, time), max(latest, time)
    end
    tape.course = latest - earliest
    empty!(tape.instructions)
    empty!(tape.values)
    tape.duration = 0.0
    return nothing
end

@inline function write!(tape::Tape, action::Action, values=(); target=0, count=length(values))
    push!(tape.instructions, Instruction(action, target, count, length(tape.values), tape.row))
    for number in values
        push!(tape.values, number)
    end
    return nothing
end

@inline begin_row!(tape::Tape, row) = (tape.row = row; nothing)
@inline check_amounts!(::Tape) = nothing
@inline skips_cycles(::Tape) = false

function configure!(tape::Tape{N,T}, q, off) where {N,T}
    tape.constants = length(tape.values)
    write!(tape, LOAD, q; count=rate_constants(tape.model))
    return write!(tape, LOAD, unrolled(i -> T(Float64(!off[i])), Val(N)); target=on_offset(tape.model))
end

function infuse!(tape::Tape, infusions, off)
    return write!(tape, LOAD, subtract(infusions, tape.withheld); target=inflow_offset(tape.model))
end

set_amounts!(tape::Tape, x) = write!(tape, SET, x)
drain!(tape::Tape, off) = write!(tape, DRAIN)
start_clock!(tape::Tape, time) = (tape.now = tape.dosed = time; nothing)

@inline function arrive!(tape::Tape, train::Train, time)
    start_clock!(tape, time)
    return is_bolus(train) ? write!(tape, BOLUS, (train.amount,); target=train.compartment) : nothing
end

"Write a span that ends at `time`."
@inline function move!(tape::Tape, span, time)
    tape.duration += value(span)
    is_timed(tape.model) && (span = write_pieces!(tape, span, time))
    tape.now = time
    return write!(tape, MOVE, (span,))
end

# Where a rate follows a clock, a long step could pass over a brief input and see no error. So a span is cut
# into pieces that start short after a dose and lengthen, up to this share of the subject's course.
const FIRST_PIECE, LONGEST_PIECE = 1e-4, 0.01

"Write all of a span but its last piece, with the clock of each, and return what is left."
@noinline function write_pieces!(tape::Tape{N,T}, span, time) where {N,T}
    model = tape.model
    own = switch_moments(model, view(tape.values, (tape.constants + 1):length(tape.values)))
    any(moment -> isnan(value(moment)), own) && fail!(tape, NOT_FINITE)
    moments = map((clock, moment) -> clock == 1 ? moment : tape.dosed + moment, switch_clocks(model), own)
    passed = map(<(tape.now), moments)
    shortest = max(FIRST_PIECE * value(time - tape.dosed), 1e3 * TIE * abs(value(time)))
    longest = reads_time(model) ? max(LONGEST_PIECE * max(tape.course, value(span)), shortest) : Inf
    while true
        since = tape.now - tape.dosed
        write!(tape, LOAD, (tape.now, since, map(T, passed)...); target=clock_offset(model))
        piece = clamp(2 * value(since), shortest, longest)
        cut = 0 < 1.2 * piece < value(span)
        stop = cut ? tape.now + piece : time
        next = next_switch(moments, passed, stop)
        next == 0 && !cut && return span
        next == 0 || ((stop, passed) = (moments[next], Base.setindex(passed, true, next)))
        write!(tape, MOVE, (stop - tape.now,))
        span -= stop - tape.now
        tape.now = stop
    end
end

"The first switch still to be passed before `time`, or 0."
function next_switch(moments, passed, time)
    next = 0
    for i in eachindex(moments)
        !passed[i] && moments[i] < time && (next = i; time = moments[i])
    end
    return next
end

@inline function sample!(tape::Tape{N,T}, q, record::Record, batch, job, output) where {N,T}
    time = T(record.time)
    return write!(tape, SAMPLE, (time, time - tape.dosed); target=Int(record.endpoint), count=tape.constants)
end

function set_aside!(tape::Tape, q, superposed::Bool)
    superposed && (tape.withheld = production(tape.model, q))
    return write!(tape, SET_ASIDE; target=Int(superposed))
end

function take_back!(tape::Tape, q, off)
    tape.withheld = zeros_like(tape.withheld)
    return write!(tape, TAKE_BACK)
end

function settle!(cycle!::F, tape::Tape, interval) where {F}
    write!(tape, SETTLE)
    start = length(tape.instructions)
    cycle!()
    return write!(tape, CYCLE; target=start)
end
